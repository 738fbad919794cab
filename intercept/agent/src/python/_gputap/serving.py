"""Steps of vLLM and SGLang, which open their own step ranges only while their profiler runs.

Each step is a range with a name of SGLang's form, from which gputap takes its kind and its tokens.
"""

from __future__ import annotations

from typing import Any

from . import hooks, native

_open_range = 0
# Whether vLLM followed the last forward pass with a call of its own for the sampling, and whether it has this one.
_samples_apart = False
_has_sampled = False


def install() -> None:
    if native.wants_steps():
        hooks.on_import("vllm.v1.worker.gpu_worker", _install_in_vllm)
        hooks.on_import("sglang.srt.model_executor.model_runner", _install_in_sglang)


def _begin(mode: str, requests: int, tokens: int | None) -> None:
    global _open_range
    _end()
    _open_range = native.start_span(f"step[{mode} bs={requests}{'' if tokens is None else f' toks={tokens}'}]")


def _end(*_: Any, **__: Any) -> None:
    global _open_range
    if _open_range:
        native.end_span(_open_range)
    _open_range = 0


def _install_in_vllm(module: Any) -> None:
    hooks.wrap(module.Worker, "execute_model", before=_vllm_executes, after=_vllm_executed)
    if hasattr(module.Worker, "sample_tokens"):
        hooks.wrap(module.Worker, "sample_tokens", after=_vllm_sampled)


def _vllm_executes(worker: Any, scheduler_output: Any, *_: Any, **__: Any) -> None:
    global _samples_apart, _has_sampled
    _end()
    scheduled, drafts = scheduler_output.num_scheduled_tokens, scheduler_output.scheduled_spec_decode_tokens
    if not scheduled:
        return
    _samples_apart, _has_sampled = _has_sampled, False
    prefills = sum(tokens > 1 + len(drafts.get(request, ())) for request, tokens in scheduled.items())
    mode = "DECODE" if prefills == 0 else "EXTEND" if prefills == len(scheduled) else "MIXED"
    _begin(mode, len(scheduled), scheduler_output.total_num_scheduled_tokens)


def _vllm_executed(*_: Any, **__: Any) -> None:
    if not _samples_apart:
        _end()


def _vllm_sampled(*_: Any, **__: Any) -> None:
    global _has_sampled
    _has_sampled = True
    _end()


def _install_in_sglang(module: Any) -> None:
    hooks.wrap(module.ModelRunner, "forward", before=_sglang_runs, after=_end)


def _sglang_runs(runner: Any, forward_batch: Any, *_: Any, **__: Any) -> None:
    mode = "DRAFT" if getattr(runner, "is_draft_worker", False) else forward_batch.forward_mode.name
    _begin(mode, forward_batch.batch_size, forward_batch.extend_num_tokens if mode in ("EXTEND", "MIXED") else None)
