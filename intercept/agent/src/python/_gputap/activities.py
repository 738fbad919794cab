"""Tells the interceptor when the job loads data, compiles, saves or collects garbage."""

from __future__ import annotations

import gc
from typing import Any

from . import hooks, native

# As in the ring's `Activity`.
DATA_LOADING, COMPILE, CHECKPOINT, EVALUATION = range(4)

_on_collection: Any = None


def install() -> None:
    hooks.on_import("torch.utils.data.dataloader", _install_in_data_loader)
    hooks.on_import("torch._dynamo.callback", _install_in_compiler)
    # These inner functions are looked up at each call, so it does not matter how the job has imported `save`.
    hooks.on_import("torch.serialization", lambda module: _time(module, "_save", CHECKPOINT))
    hooks.on_import(
        "torch.distributed.checkpoint.state_dict_saver", lambda module: _time(module, "_save_state_dict", CHECKPOINT)
    )


def restart() -> None:
    """A new recording begins, perhaps through another copy of the interceptor."""
    global _on_collection
    if _on_collection in gc.callbacks:
        gc.callbacks.remove(_on_collection)
    if native.wants_host_samples():
        _on_collection = native.on_collection
        gc.callbacks.append(_on_collection)
        if hooks.is_main_thread():
            native.sample_this_thread()


def _time(owner: Any, name: str, activity: int) -> None:
    """Where a release lacks the function, the samples of the stack still show it."""
    if hasattr(owner, name):
        hooks.wrap(
            owner,
            name,
            before=lambda *_, **__: native.begin_activity(activity),
            after=lambda *_, **__: native.end_activity(activity),
        )


def _install_in_data_loader(module: Any) -> None:
    _time(getattr(module, "_BaseDataLoaderIter", None), "__next__", DATA_LOADING)
    # It starts the workers, in each epoch.
    _time(module.DataLoader, "__iter__", DATA_LOADING)


def _install_in_compiler(module: Any) -> None:
    """`torch._dynamo.reset` forgets the registered callbacks, so the functions that run them are wrapped."""
    handler: Any = getattr(module, "callback_handler", None)
    if not (hasattr(handler, "run_start_callbacks") and hasattr(handler, "run_end_callbacks")):
        return
    run_start_callbacks, run_end_callbacks = handler.run_start_callbacks, handler.run_end_callbacks

    def starts(*args: Any, **kwargs: Any) -> Any:
        # A job records its CUDA graphs in its first few steps, with nothing wrong.
        if not (args and "CUDAGRAPH" in str(getattr(args[0], "callback_trigger", ""))):
            native.begin_activity(COMPILE)
        return run_start_callbacks(*args, **kwargs)

    def ends(*args: Any, **kwargs: Any) -> Any:
        native.end_activity(COMPILE)
        return run_end_callbacks(*args, **kwargs)

    handler.run_start_callbacks, handler.run_end_callbacks = starts, ends
