"""Safe ways into the job's frameworks: noticing imports, wrapping functions, and staying out of torch.compile."""

from __future__ import annotations

import _thread
import functools
import os
import sys
import types
from typing import Any, Callable

from . import native

Callback = Callable[..., None]

_waiting: list[tuple[str, Callback]] = []
_pollers: list[Callback] = []


def _never() -> bool:
    return False


# PyTorch's own functions take their place once the job has imported it.
is_compiling: Callable[[], bool] = _never
_set_eval_frame: Callable[[Any], Any] | None = None


def is_main_thread() -> bool:
    return _thread.get_native_id() == os.getpid()


def guarded(callback: Callback, *args: Any, **kwargs: Any) -> None:
    """Calls `callback` unseen by torch.compile. If it fails, the user is told and the job is not."""
    set_eval_frame = _set_eval_frame
    compiler = set_eval_frame(None) if set_eval_frame else None
    try:
        callback(*args, **kwargs)
    except Exception as error:
        if _comes_from_a_signal_handler(error):
            raise
        native.notice(f"steps or ranks may be wrong: asking the job's framework failed with {error!r}")
    finally:
        if set_eval_frame:
            set_eval_frame(compiler)


def _comes_from_a_signal_handler(error: Exception) -> bool:
    """The job's signal handlers can run in the middle of our code, and what they raise is meant for the job."""
    signal = sys.modules.get("signal")
    if signal is None:
        return False
    handler_codes = set()
    for number in signal.valid_signals():
        handler = signal.getsignal(number)
        if callable(handler):
            handler = getattr(handler, "func", handler)
            handler_codes.add(getattr(handler, "__code__", None) or getattr(handler.__call__, "__code__", None))
    traceback = error.__traceback__
    while traceback is not None:
        if traceback.tb_frame.f_code in handler_codes:
            return True
        traceback = traceback.tb_next
    return False


def wrap(
    owner: Any,
    name: str,
    before: Callback | None = None,
    after: Callback | None = None,
    when: Callable[..., bool] | None = None,
) -> None:
    """Has `before` and `after` called around a function of a class or a module, with the function's arguments.

    `when` is a quick test of the same arguments, which must not raise. Nothing is called in code that torch.compile
    traces, so its graphs are as they would be without us.
    """
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if is_compiling() or (when is not None and not when(*args, **kwargs)):
            return original(*args, **kwargs)
        if before is not None:
            guarded(before, *args, **kwargs)
        try:
            return original(*args, **kwargs)
        finally:
            if after is not None:
                guarded(after, *args, **kwargs)

    setattr(owner, name, wrapper)


def on_import(name: str, callback: Callback) -> None:
    """Has `callback` called once with the module `name`, soon after the job has imported it, or now if it has.

    Soon is at the next import of any module, or after the next launch.
    """
    _waiting.append((name, callback))
    if _ImportWatcher not in sys.meta_path:
        sys.meta_path.insert(0, _ImportWatcher)
    _call_for_imported_modules()


def on_poll(callback: Callback) -> None:
    """Has `callback` called on the main thread after each `native.poll_after_next_launch()`."""
    _pollers.append(callback)


def poll() -> None:
    """The interceptor calls this, between two instructions of the job's main thread."""
    guarded(_call_for_imported_modules)
    for callback in _pollers:
        guarded(callback)


def _call_for_imported_modules() -> None:
    for entry in tuple(_waiting):
        name, callback = entry
        module = sys.modules.get(name)
        if module is None:
            continue
        if getattr(getattr(module, "__spec__", None), "_initializing", False):
            native.poll_after_next_launch()
            continue
        try:
            _waiting.remove(entry)
        except ValueError:
            # Another thread, or an import within a callback, was quicker.
            continue
        guarded(callback, module)


class _ImportWatcher:
    """An entry of `sys.meta_path` that finds nothing, so modules load exactly as they would without it."""

    @staticmethod
    def find_spec(*_: Any, **__: Any) -> None:
        guarded(_call_for_imported_modules)
        native.poll_after_next_launch()


def hide_from_compiler(torch: Any, codes: list[types.CodeType]) -> None:
    """Keeps torch.compile from compiling the functions in `codes` when a compiled function's graph break calls them."""
    global is_compiling, _set_eval_frame
    frames = getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None)
    if frames is None:
        return
    codes = list(codes)
    while codes:
        code = codes.pop()
        codes.extend(constant for constant in code.co_consts if isinstance(constant, types.CodeType))
        if hasattr(frames, "set_code_exec_strategy"):
            actions = frames._FrameAction
            frames.set_code_exec_strategy(code, frames._FrameExecStrategy(actions.SKIP, actions.DEFAULT))
        else:
            frames.skip_code(code)
    _set_eval_frame = frames.set_eval_frame
    is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", None) or torch._utils.is_compiling
