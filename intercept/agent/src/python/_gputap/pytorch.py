"""The hooks in PyTorch and Lightning that tell `training.loop` what the job does."""

from __future__ import annotations

import gc
import sys
import weakref
from typing import Any

from . import hooks, native
from .training import Capture, loop

LIGHTNING_HELPERS = ("lightning.pytorch.utilities.model_helpers", "pytorch_lightning.utilities.model_helpers")

_compiled_optimizer = loop.compiled_optimizer
_captures: weakref.WeakKeyDictionary[Any, Capture] = weakref.WeakKeyDictionary()


def install(torch: Any) -> None:
    """Raises before it has changed anything, if this release lacks what is needed."""
    if not native.wants_steps():
        return
    optimizers = sys.modules["torch.optim.optimizer"]
    register_hook = optimizers.register_optimizer_step_post_hook
    step_code = optimizers.Optimizer.profile_hook_step(_nothing).__code__
    current_backward = torch._C._current_graph_task_id
    scaler = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
    graph = torch.cuda.CUDAGraph

    def optimizer_hook(optimizer: Any, args: Any, kwargs: Any) -> None:
        if hooks.is_compiling():
            _compiled_optimizer.has_stepped = True
        else:
            hooks.guarded(_optimizer_stepped, optimizer)

    def is_outermost_backward(*_: Any, **__: Any) -> bool:
        # Activation checkpointing runs backward passes within the backward pass.
        return bool(current_backward() == -1)

    loop.optimizers.step_code = step_code
    register_hook(optimizer_hook)
    hooks.wrap(optimizers.Optimizer, "__init__", after=_optimizer_created)
    hooks.wrap(scaler, "step", after=_scaler_stepped)
    has_one_entry = hasattr(torch.autograd, "_engine_run_backward")
    for name in ["_engine_run_backward"] if has_one_entry else ["backward", "grad"]:
        hooks.wrap(torch.autograd, name, before=_backward_begins, after=_backward_ended, when=is_outermost_backward)
    hooks.wrap(torch.nn.Module, "train", before=_mode_changes, when=_is_another_mode)
    hooks.wrap(graph, "capture_begin", before=_keep_cupti, after=_capture_began)
    hooks.wrap(graph, "capture_end", after=_capture_ended)
    hooks.wrap(graph, "replay", before=_replay_begins, after=_replay_ended)
    for name in ["cudaProfilerStart", "cudaProfilerStop"]:
        if hasattr(getattr(torch._C, "_cudart", None), name):
            hooks.wrap(torch._C._cudart, name, before=_keep_cupti)
    native.tells_of_graphs()
    for name in LIGHTNING_HELPERS:
        hooks.on_import(name, _install_in_lightning)
    hooks.on_poll(loop.poll)
    _find_existing_optimizers(optimizers.Optimizer)


def _nothing() -> None:
    pass


def _find_existing_optimizers(base: type) -> None:
    """Walking the heap takes a moment, so it is only done if an optimizer has been made. That marks its class."""
    classes = [base]
    for known in classes:
        classes.extend(known.__subclasses__())
    used = [known for known in classes if getattr(getattr(known, "step", None), "hooked", False)]
    if used:
        # A list of all objects would also hold the tuples that other threads are building, which makes those fail.
        for candidate in gc.get_referrers(*used):
            if type(candidate) in used:
                loop.optimizer_created(candidate)


def _optimizer_created(optimizer: Any, *_: Any, **__: Any) -> None:
    loop.optimizer_created(optimizer)


def _optimizer_stepped(optimizer: Any) -> None:
    if loop.optimizers.is_outermost_step(loop.is_routine()):
        loop.optimizer_stepped(optimizer)


def _scaler_stepped(_: Any, optimizer: Any, *args: Any, **kwargs: Any) -> None:
    loop.optimizer_stepped(optimizer)


def _backward_begins(*_: Any, **__: Any) -> None:
    loop.backward_begins()


def _backward_ended(*args: Any, **kwargs: Any) -> None:
    loop.backward_ended(args[0] if args else kwargs.get("tensors", kwargs.get("outputs")))


def _is_another_mode(module: Any = None, mode: Any = True, *_: Any, **__: Any) -> bool:
    # Some loops call `train()` at every step, and that visits every layer.
    return getattr(module, "training", mode) is not mode


def _mode_changes(module: Any, mode: Any = True, *_: Any, **__: Any) -> None:
    loop.mode_changes(module, bool(mode))


def _install_in_lightning(helpers: Any) -> None:
    """From release 2.2, Lightning ends a validation by setting each layer's mode without a call of `train`."""
    if hasattr(helpers, "_ModuleMode"):
        hooks.wrap(helpers._ModuleMode, "restore", after=lambda *_, **__: loop.evaluation_ends())


def _keep_cupti(*_: Any, **__: Any) -> None:
    native.keep_cupti()


def _capture_began(*_: Any, **__: Any) -> None:
    loop.capture_begins()


def _capture_ended(graph: Any, *_: Any, **__: Any) -> None:
    capture = loop.capture_ends()
    if capture is not None:
        _captures[graph] = capture


def _replay_begins(graph: Any, *_: Any, **__: Any) -> None:
    if graph in _captures:
        loop.replay_begins(_captures[graph])


def _replay_ended(graph: Any, *_: Any, **__: Any) -> None:
    if graph in _captures:
        loop.replay_ended(_captures[graph])
