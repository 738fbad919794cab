"""Which optimizers' updates make up one iteration of the job's loop."""

from __future__ import annotations

import functools
import sys
import types
import weakref
from typing import Any


def parameter_ids(optimizer: Any) -> set[int]:
    groups = getattr(optimizer, "param_groups", ())
    return {id(parameter) for group in groups for parameter in group["params"]}


class Optimizers:
    """An iteration is complete when each optimizer that belongs to it has stepped.

    Optimizers that were made together belong to it, until one of them misses an iteration.
    """

    def __init__(self) -> None:
        # By their ids. Going through a `WeakValueDictionary` would take longer than all else at a step's end.
        self._expected: dict[int, weakref.ref[Any]] = {}
        # Whether an iteration has shown that all the expected optimizers really step.
        self._is_confirmed = False
        self._have_nested = False
        # For each optimizer that has stepped in this iteration, how many backward passes the process had run by then.
        self.stepped: dict[int, int] = {}
        # The code of the wrapper that PyTorch puts around each optimizer's `step`.
        self.step_code: types.CodeType | None = None

    def open_steps(self) -> int:
        """How many calls of an optimizer's `step` the calling thread is in."""
        count = 0
        frame: types.FrameType | None = sys._getframe()
        while frame is not None:
            count += frame.f_code is self.step_code
            frame = frame.f_back
        return count

    def is_outermost_step(self, is_routine: bool) -> bool:
        """An optimizer may call the `step` of another, or of its base class. Most never do, and looking is dear."""
        is_inner = (self._have_nested or not is_routine) and self.open_steps() > 1
        self._have_nested |= is_inner
        return not is_inner

    def have_lost_their_hooks(self) -> bool:
        """In PyTorch 2.0, torch.compile takes the wrapper that calls the hooks off each optimizer's `step`."""
        for optimizer in self.expected():
            step = getattr(type(optimizer), "step", None)
            while step is not None:
                if getattr(step, "__code__", None) is self.step_code:
                    return False
                step = getattr(step, "__wrapped__", None)
        return self.exist()

    def exist(self) -> bool:
        return len(self._expected) > 0

    def expected(self) -> list[Any]:
        optimizers = [reference() for reference in list(self._expected.values())]
        return [optimizer for optimizer in optimizers if optimizer is not None]

    def _expect(self, optimizer: Any) -> None:
        self._expected[id(optimizer)] = weakref.ref(optimizer, functools.partial(self._expected.pop, id(optimizer)))

    def add(self, optimizer: Any) -> None:
        if self._is_confirmed:
            # A new phase of the job begins, and the last phase's optimizers may live on without stepping.
            self._expected.clear()
            self._is_confirmed = False
        self._expect(optimizer)

    def have_all_stepped(self) -> bool:
        is_complete = self._expected.keys() <= self.stepped.keys()
        if is_complete or self._is_confirmed:
            return is_complete
        # One that has the parameters of another wraps it, is wrapped by it, or has been replaced by it.
        updated: set[int] = set()
        missing = []
        for optimizer in self.expected():
            if id(optimizer) in self.stepped:
                updated |= parameter_ids(optimizer)
            else:
                missing.append(optimizer)
        for optimizer in missing:
            parameters = parameter_ids(optimizer)
            if parameters and parameters.isdisjoint(updated):
                return False
        return True

    def end_iteration(self, last: Any = None) -> None:
        """From now on only those that have stepped are expected, and `last` among them."""
        if self.stepped:
            for key in list(self._expected):
                if key not in self.stepped:
                    self._expected.pop(key, None)
            if last is not None and not self._expected:
                self._expect(last)
        self._is_confirmed = True
        self.stepped.clear()
