"""Reads the state of PyTorch's allocator at the end of each step, and when it runs out of memory."""

from __future__ import annotations

import functools
from typing import Any

from . import hooks, native

# A job can have imported PyTorch and launch through something else.
POLLS_FOR_CUDA = 100

_torch: Any = None
_is_followed = False
_polls = 0


def install(torch: Any) -> None:
    global _torch
    if hasattr(torch._C, "_cuda_attach_out_of_memory_observer"):
        _torch = torch
        hooks.on_poll(_poll)
        _poll()


def restart() -> None:
    if _is_followed:
        native.follow_allocator()


def step_ends() -> None:
    if _torch is not None and _follow():
        native.allocator_falls_due()
        _read_if_asked()


def _poll() -> None:
    global _polls
    if _follow():
        _read_if_asked()
    elif _polls < POLLS_FOR_CUDA:
        _polls += 1
        native.poll_after_next_launch()


def _follow() -> bool:
    """Asking the allocator would start CUDA, so that waits until the job has."""
    global _is_followed
    if not _is_followed and _torch.cuda.is_initialized():
        _is_followed = True
        _torch._C._cuda_attach_out_of_memory_observer(_ran_out)
        native.follow_allocator()
    return _is_followed


def _read_if_asked() -> None:
    if native.take_request_for_allocator():
        _write(_torch.cuda.current_device(), 0)


def _ran_out(device: int, requested: int, *_: Any) -> None:
    hooks.guarded(_write, device, requested)


@functools.lru_cache(None)
def _total_bytes(device: int) -> int:
    return int(_torch.cuda.get_device_properties(device).total_memory)


def _write(device: int, requested: int) -> None:
    try:
        stats = _torch._C._cuda_memoryStats(device)
    except RuntimeError:
        # An allocator of the job's own keeps no statistics.
        return
    allocated, reserved = stats["allocated_bytes"]["all"], stats["reserved_bytes"]["all"]["current"]
    if reserved or requested:
        fraction = _torch._C._cuda_getMemoryFraction(device) if hasattr(_torch._C, "_cuda_getMemoryFraction") else 1
        limit = int(fraction * _total_bytes(device))
        native.write_allocator_state(device, allocated["current"], reserved, allocated["peak"], limit, requested)
