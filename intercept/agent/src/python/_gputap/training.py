"""Turns what happens in a training loop into steps.

A step ends when its optimizers have stepped, and the next begins there. Where the update does not pass through
torch.optim's hooks, the parameters are watched in their place.
"""

from __future__ import annotations

import weakref
from typing import Any

from . import allocator, native
from .activities import EVALUATION
from .optimizers import Optimizers, parameter_ids
from .updates import Watch, parameters_behind

# A loop can do a little with the loss before its update, and that looks like a forward pass.
POLLS_IN_FORWARD = 32
# An update through `.data` leaves no trace but its launches: at least so many for each parameter.
LAUNCHES_OF_AN_UPDATE = 2
# A sharpness-aware optimizer changes the parameters once before it steps, so one update without a hook proves nothing.
UNREPORTED_UPDATES = 2
# Watching costs a job that is bound by its launches about 1%. It rests once hooks have ended so many steps in a row.
STEPS_OF_A_ROUTINE = 8
MAX_REMEMBERED_MODULES = 100_000
NOW = 0
UNWATCHED = Watch((), is_needed=False)


class CompiledOptimizer:
    """Code that torch.compile has traced cannot call us, but it can set a flag without changing its graph."""

    def __init__(self) -> None:
        self.has_stepped = False


class Capture:
    """What a CUDA graph does at each replay."""

    def __init__(self, backwards: int, backwards_at_last_end: int) -> None:
        self.has_backward = False
        self.steps = 0
        self.counts_before = (backwards, backwards_at_last_end)


class Loop:
    """The training loop of this process."""

    def __init__(self) -> None:
        self.optimizers = Optimizers()
        self.compiled_optimizer = CompiledOptimizer()
        self.capture: Capture | None = None
        self._backwards = 0
        self._backwards_at_last_end = 0
        self._last_update_time = NOW
        self._has_seen_a_hook = False
        self._hooks_are_bypassed = False
        self._unreported_update_times: list[int] = []
        # How many steps in a row hooks have ended, and how many backward passes the last of them had.
        self._hooked_steps = 0
        self._usual_backwards = 0
        # When an update was due that nothing watched and no hook reported.
        self._unwatched_update_times: list[int] = []
        self._watch: Watch | None = None
        self._has_seen_a_change = False
        # The parameters of a job that has no torch.optim.Optimizer.
        self._plain_parameters: set[int] = set()
        self._evaluated_model: weakref.ref[Any] | None = None
        # By a module's id, whether putting it into evaluation mode is the beginning of a validation.
        self._is_validated: dict[int, bool] = {}

    def restart(self) -> None:
        """A new recording begins, in which steps count from 0 again."""
        self._watch = None
        self._evaluated_model = None
        if self.optimizers.exist():
            native.begin_step_at_forward()

    def is_training(self) -> bool:
        return self._backwards > 0 or self.optimizers.exist()

    def _has_new_gradients(self) -> bool:
        return self._backwards > self._backwards_at_last_end

    def is_routine(self) -> bool:
        """Whether hooks have long been ending the steps, and this step has so far been like the last."""
        is_on_time = self._backwards - self._backwards_at_last_end <= self._usual_backwards
        return is_on_time and self._hooked_steps >= STEPS_OF_A_ROUTINE

    def _end_step(self, time: int = NOW, last_optimizer: Any = None) -> None:
        self._hooked_steps = 0 if last_optimizer is None else self._hooked_steps + 1
        self._usual_backwards = self._backwards - self._backwards_at_last_end
        self._backwards_at_last_end = self._backwards
        self._watch = None
        self.optimizers.end_iteration(last_optimizer)
        if self.capture is None:
            allocator.step_ends()
            native.end_step(time)
        else:
            self.capture.steps += 1

    def optimizer_created(self, optimizer: Any) -> None:
        self.optimizers.add(optimizer)
        self._hooked_steps = 0
        self._is_validated.clear()
        if self._evaluated_model is None:
            native.begin_step_at_forward()

    def optimizer_stepped(self, optimizer: Any) -> None:
        """Also called for a step that GradScaler has skipped, since the job's loop counts that one too."""
        self._has_seen_a_hook = True
        self._hooks_are_bypassed = False
        self._unreported_update_times.clear()
        self._unwatched_update_times.clear()
        self._watch = None
        earlier = self.optimizers.stepped.get(id(optimizer))
        if self._backwards > 0 and (earlier == self._backwards or not self._has_new_gradients()):
            # With no new gradients this is a further part of the same update.
            return
        if earlier is not None:
            # The loop has come round without an optimizer that was expected, so the last step is long over.
            self._end_step(self._last_update_time, optimizer)
            self._backwards_at_last_end = earlier
        self._begin_step()
        self.optimizers.stepped[id(optimizer)] = self._backwards
        self._last_update_time = native.now()
        if self.optimizers.have_all_stepped():
            self._end_step(NOW, optimizer)

    def _begin_step(self) -> None:
        if self._evaluated_model is not None:
            # The job trains it in evaluation mode.
            self._is_validated[id(self._evaluated_model())] = False
            self._evaluated_model = None
            native.end_activity(EVALUATION)
        native.begin_step()

    def backward_begins(self) -> None:
        self.look_for_update()
        self.compiled_optimizer.has_stepped = False
        self._watch = None
        self._backwards += 1
        if self.capture is not None:
            self.capture.has_backward = True
        self._begin_step()

    def backward_ended(self, losses: Any) -> None:
        if not self._has_new_gradients():
            # The optimizers have stepped within the backward pass.
            return
        if not self._has_seen_a_hook and self.optimizers.have_lost_their_hooks():
            self._hooks_are_bypassed = True
        is_watch_needed = self._hooks_are_bypassed or not self._has_seen_a_hook
        if self.is_routine() and self.optimizers.exist() and not is_watch_needed:
            self._watch = UNWATCHED
            return
        self._watch = Watch(losses, is_watch_needed)
        if not self.optimizers.exist() and not self._plain_parameters:
            self._plain_parameters = {id(parameter) for parameter in parameters_behind(losses)}
            self._is_validated.clear()
        if is_watch_needed:
            native.poll_after_next_launch()

    def _relies_on_watch(self) -> bool:
        if self.compiled_optimizer.has_stepped:
            self._hooks_are_bypassed = True
        return self._hooks_are_bypassed or not self.optimizers.exist()

    def poll(self) -> None:
        """Ends the step as soon as the watched parameters have been updated, ahead of the next step's launches."""
        watch = self._watch
        if watch is None or watch is UNWATCHED:
            return
        watch.count_launch()
        if self._relies_on_watch():
            is_complete = watch.all_are_updated() or watch.all_gradients_are_gone()
            if (is_complete or watch.launches_in_forward > 0) and self._shows_an_update(watch):
                native.needs_launches()
                self._end_step()
                return
        if watch.launches_in_forward < POLLS_IN_FORWARD:
            native.poll_after_next_launch()

    def _shows_an_update(self, watch: Watch) -> bool:
        if watch.all_are_updated():
            self._has_seen_a_change = True
        if self.compiled_optimizer.has_stepped or watch.any_has_changed():
            return True
        if self._has_seen_a_change or not self._plain_parameters:
            return False
        if watch.got_no_gradients():
            return True
        return watch.launches_before_forward >= LAUNCHES_OF_AN_UPDATE * len(self._plain_parameters)

    def look_for_update(self) -> None:
        """Called where any update of the last backward pass's gradients must be over."""
        watch = self._watch
        if watch is None:
            return
        if self._relies_on_watch():
            if self._shows_an_update(watch):
                self._end_step()
        elif watch is UNWATCHED:
            if self._backwards - self._backwards_at_last_end == self._usual_backwards:
                self._unwatched_update_times = [native.now()]
        elif watch.all_are_updated() and self.optimizers.open_steps() == 0:
            self._watch = None
            self._unreported_update_times.append(native.now())
            if len(self._unreported_update_times) == UNREPORTED_UPDATES:
                self._hooks_are_bypassed = True
                for time in self._unwatched_update_times + self._unreported_update_times:
                    self._end_step(time)
                self._unwatched_update_times.clear()
                self._unreported_update_times.clear()

    def mode_changes(self, module: Any, is_training: bool) -> None:
        """Between two steps, the time that the trained model spends in evaluation mode is a validation."""
        if is_training == (self._evaluated_model is None) or not self._is_the_trained_model(module):
            return
        if is_training:
            self.evaluation_ends()
            return
        self.look_for_update()
        if not self._has_new_gradients():
            self._evaluated_model = weakref.ref(module)
            native.suspend_step()
            native.begin_activity(EVALUATION)

    def _is_the_trained_model(self, module: Any) -> bool:
        """Whether it has most of an optimizer's parameters. A frozen layer or a teacher does not."""
        if not self.is_training():
            return False
        if id(module) not in self._is_validated:
            if len(self._is_validated) == MAX_REMEMBERED_MODULES:
                self._is_validated.clear()
            own = {id(parameter) for parameter in module.parameters()}
            trained = [parameter_ids(optimizer) for optimizer in self.optimizers.expected()] + [self._plain_parameters]
            self._is_validated[id(module)] = any(2 * len(own & ids) > len(ids) for ids in trained)
        return self._is_validated[id(module)]

    def evaluation_ends(self) -> None:
        if self._evaluated_model is None:
            return
        self._evaluated_model = None
        native.end_activity(EVALUATION)
        if self._backwards > 0:
            native.begin_step()
        else:
            native.begin_step_at_forward()

    def capture_begins(self) -> None:
        self.look_for_update()
        self.capture = Capture(self._backwards, self._backwards_at_last_end)
        # A graph may hold the optimizer alone, with the gradients still to come from another.
        self._backwards += 1

    def capture_ends(self) -> Capture | None:
        """Nothing has run yet, so the loop is where it was before the capture."""
        self.look_for_update()
        capture = self.capture
        if capture is not None:
            self.capture = None
            self._watch = None
            self._backwards, self._backwards_at_last_end = capture.counts_before
        return capture

    def replay_begins(self, capture: Capture) -> None:
        if capture.has_backward:
            self.backward_begins()

    def replay_ended(self, capture: Capture) -> None:
        for _ in range(capture.steps):
            self._end_step()


loop = Loop()
