"""Where the interceptor starts this package."""

from __future__ import annotations

import atexit
import types
from typing import Any

from . import activities, allocator, call_sites, generation, hooks, native, pytorch, ranks, serving, training, xla

OLDEST_PYTORCH = 2

_is_installed = False


def start(codes: list[types.CodeType]) -> None:
    """Called whenever a gputap begins to record the process. `codes` is the code of this package's modules."""
    hooks.guarded(_start, codes)


def _start(codes: list[types.CodeType]) -> None:
    global _is_installed
    training.loop.restart()
    call_sites.restart()
    activities.restart()
    allocator.restart()
    if not _is_installed:
        _is_installed = True
        hooks.on_import("torch", lambda torch: _install_in_pytorch(torch, codes))
        hooks.on_import("torch", call_sites.install)
        if native.wants_host_samples():
            activities.install()
            hooks.on_import("torch", allocator.install)
        xla.install()
        serving.install()
        ranks.install()
        atexit.register(hooks.guarded, _job_ends)
    ranks.tell_what_is_known()


def _job_ends() -> None:
    native.interpreter_shuts_down()
    training.loop.look_for_update()
    native.suspend_step()


def _install_in_pytorch(torch: Any, codes: list[types.CodeType]) -> None:
    try:
        if int(torch.__version__.split(".")[0]) < OLDEST_PYTORCH:
            raise ValueError("it is too old")
        hooks.hide_from_compiler(torch, codes)
        ranks.install_in_pytorch()
        pytorch.install(torch)
    except (AttributeError, KeyError, TypeError, ValueError) as cause:
        version = getattr(torch, "__version__", "of an unknown version")
        native.notice(f"PyTorch {version} cannot be asked for its steps, so they come from its kernels: {cause}")
    else:
        generation.install()
