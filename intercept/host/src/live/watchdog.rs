//! Notices that a process has finished no work on a GPU for too long, and that it has again.
//!
//! Such a silence is a hang only if the process waits for work that it has launched. Otherwise the process is idle, as
//! during a checkpoint, and that is recorded only where it may explain why other ranks wait.

use std::time::Duration;

use gputap_tables::{Collective, Hang, Kernel, Text, text};

/// The interceptor answers at its next flush, unless the process is stopped.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);
/// A shorter time between two launches is part of the work.
const MIN_REST_NS: i64 = 500_000_000;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// How long a silence must be to count.
    pub(super) hang_after: Duration,
    /// How late records can come.
    pub(super) lag: Duration,
    /// Whether an idle process counts as hung too.
    pub(super) idle_is_hang: bool,
}

#[derive(Default)]
enum State {
    #[default]
    Watching,
    /// At this time the vendor's library was asked for all that it holds, since that may be work which did end.
    Flushing(i64),
    Silent(Box<Hang>),
}

/// What the watchdog wants done.
#[derive(Debug, PartialEq)]
pub(super) enum Action {
    /// Ask the interceptor to flush. If no work has ended since the last flush, what that one handed over unfinished
    /// still is.
    Flush { has_progressed: bool },
    /// Call [`Watchdog::begin_silence`].
    BeginSilence,
    /// Write this row, which ends a silence.
    EndSilence(Box<Hang>),
}

/// How a process ended.
#[derive(Clone, Copy)]
pub(super) enum Exit {
    /// It ran its exit handlers, and is not known to have failed.
    Success,
    Failure,
    Abrupt,
}

/// Where a silent process is.
#[derive(Default)]
pub(super) struct Whereabouts {
    /// The operation that it waits in, else the last that it called.
    pub(super) collective: Option<Collective>,
    pub(super) is_in_collective: bool,
    pub(super) open_ranges: Vec<Text>,
    pub(super) stack: Option<Text>,
    /// Whether there is a sign, beside a stuck kernel or a collective, that it waits for the GPU.
    pub(super) may_be_waiting: bool,
}

#[derive(Default)]
pub(super) struct Watchdog {
    state: State,
    /// When work last ended, else the first launch. `None` until there is one, and again after a pause.
    progress_ns: Option<i64>,
    /// The progress as of the answer to the last flush.
    progress_at_flush_ns: Option<i64>,
    is_flush_pending: bool,
    last_launch_ns: i64,
    /// Whether the last launch was between two samples, so that nothing tells whether its work has ended.
    pub(super) is_untraced: bool,
    /// When the host first did something after the silence was noticed.
    host_active_ns: Option<i64>,
    last_kernel_end_ns: i64,
    last_kernel_name: Text,
    /// Of the kernels that were handed over unfinished, the one that was launched first.
    pub(super) stuck: Option<Kernel>,
}

impl Watchdog {
    #[inline]
    pub(super) fn launched(&mut self, time_ns: i64) {
        let previous_ns = std::mem::replace(&mut self.last_launch_ns, time_ns);
        self.is_untraced = false;
        // The time for which a process was idle does not count against the work that it launches then.
        let ends_a_rest = time_ns.saturating_sub(previous_ns) >= MIN_REST_NS && self.may_be_idle(previous_ns);
        if self.progress_ns.is_none() || ends_a_rest {
            self.ended(time_ns);
        }
    }

    /// Whether work has ended since a launch, and none is known to be stuck.
    fn may_be_idle(&self, launch_ns: i64) -> bool {
        match &self.state {
            State::Silent(hang) => hang.state == "idle",
            _ => self.stuck.is_none() && self.progress_ns > Some(launch_ns),
        }
    }

    pub(super) fn is_silent(&self) -> bool {
        matches!(self.state, State::Silent(_))
    }

    /// For how long no work has ended.
    pub(super) fn silence(&self, now_ns: i64) -> Duration {
        Duration::from_nanos(self.progress_ns.map_or(0, |since_ns| now_ns.saturating_sub(since_ns).max(0) as u64))
    }

    /// Notes that a range or a call ended on the host.
    #[inline]
    pub(super) fn host_was_active(&mut self, time_ns: i64) {
        if let State::Silent(hang) = &self.state
            && time_ns > hang.start_ns + hang.duration_ns.unwrap_or(0)
        {
            self.host_active_ns.get_or_insert(time_ns);
        }
    }

    /// The host runs only so far ahead of the GPU, so where work is not traced its launch stands for it.
    #[inline]
    pub(super) fn launched_untraced(&mut self, time_ns: i64) {
        self.ended(time_ns);
        self.is_untraced = true;
        self.last_kernel_end_ns = time_ns;
        self.last_kernel_name = Text::default();
    }

    #[inline]
    pub(super) fn ended(&mut self, end_ns: i64) {
        self.progress_ns = self.progress_ns.max(Some(end_ns));
    }

    #[inline]
    pub(super) fn kernel(&mut self, kernel: &Kernel) {
        match kernel.duration_ns.map(|duration_ns| kernel.start_ns + duration_ns) {
            Some(end_ns) if end_ns >= self.last_kernel_end_ns => {
                self.ended(end_ns);
                self.last_kernel_end_ns = end_ns;
                if !Text::ptr_eq(&self.last_kernel_name, &kernel.name) {
                    self.last_kernel_name = kernel.name.clone();
                }
            }
            None if self.stuck.as_ref().is_none_or(|it| it.correlation_id > kernel.correlation_id) => {
                self.stuck = Some(kernel.clone());
            }
            _ => {}
        }
    }

    /// `has_flushed` says whether the interceptor had answered before the ring was last read; `None` if it never does.
    pub(super) fn check(
        &mut self,
        now_ns: i64,
        is_paused: bool,
        has_flushed: Option<bool>,
        limits: Limits,
    ) -> Option<Action> {
        if self.is_flush_pending {
            self.progress_at_flush_ns = self.progress_ns;
            self.is_flush_pending = has_flushed == Some(false);
        }
        if let State::Silent(_) = self.state {
            return self.end_if_resumed().map(Action::EndSilence);
        }
        if is_paused {
            self.progress_ns = None;
        }
        let has_passed = |since_ns: i64, time: Duration| now_ns.saturating_sub(since_ns) >= time.as_nanos() as i64;
        if !self.progress_ns.is_some_and(|since_ns| has_passed(since_ns, limits.hang_after)) {
            self.state = State::Watching;
            return None;
        }
        if let State::Flushing(asked_ns) = self.state {
            let timeout = match has_flushed {
                Some(true) => Duration::ZERO,
                Some(false) => limits.lag + FLUSH_TIMEOUT,
                None => limits.lag,
            };
            return has_passed(asked_ns, timeout).then_some(Action::BeginSilence);
        }
        let has_progressed = self.progress_ns > self.progress_at_flush_ns;
        self.stuck.take_if(|_| has_progressed);
        self.state = State::Flushing(now_ns);
        self.is_flush_pending = true;
        Some(Action::Flush { has_progressed })
    }

    /// The row that begins a silence.
    pub(super) fn begin_silence(&mut self, now_ns: i64, whereabouts: Whereabouts) -> Hang {
        let Whereabouts { collective, is_in_collective, open_ranges, stack, may_be_waiting } = whereabouts;
        let start_ns = self.progress_ns.unwrap_or(0);
        let stuck = self.stuck.take();
        self.host_active_ns = None;
        let hang = Hang {
            state: if stuck.is_some() || is_in_collective || may_be_waiting { text!("silent") } else { text!("idle") },
            is_stuck: stuck.is_some(),
            name: stuck.map_or(self.last_kernel_name.clone(), |kernel| kernel.name),
            start_ns,
            duration_ns: Some(now_ns.saturating_sub(start_ns)),
            is_in_collective,
            communicator: collective.as_ref().and_then(|it| it.communicator.clone()),
            sequence: collective.as_ref().and_then(|it| it.sequence),
            peer: collective.as_ref().and_then(|it| it.peer),
            collective: collective.map(|it| it.name),
            open_ranges: (!open_ranges.is_empty()).then(|| open_ranges.join("\n").into()),
            stack,
        };
        self.state = State::Silent(Box::new(hang.clone()));
        hang
    }

    /// The row that ends the silence, if work has ended since. Work from its first half has only arrived late.
    fn end_if_resumed(&mut self) -> Option<Box<Hang>> {
        let State::Silent(hang) = &self.state else { return None };
        let resumed_ns = self.progress_ns.filter(|&it| it > hang.start_ns + hang.duration_ns.unwrap_or(0) / 2)?;
        self.end_silence(text!("resumed"), resumed_ns)
    }

    /// The row that ends the silence of a process that has ended, unless it was killed while silent.
    pub(super) fn finish(&mut self, now_ns: i64, exit: Exit) -> Option<Box<Hang>> {
        self.end_if_resumed().or_else(|| match (exit, self.host_active_ns) {
            (Exit::Abrupt, _) => None,
            // Kernels that were handed over unfinished are not reported again, so only the host shows that they ended.
            (Exit::Success, Some(active_ns)) => self.end_silence(text!("resumed"), active_ns),
            _ => self.end_silence(text!("exited"), now_ns),
        })
    }

    fn end_silence(&mut self, state: Text, time_ns: i64) -> Option<Box<Hang>> {
        let State::Silent(mut hang) = std::mem::take(&mut self.state) else { return None };
        hang.state = state;
        hang.duration_ns = Some(time_ns.saturating_sub(hang.start_ns));
        Some(hang)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: i64 = 1_000_000_000;
    const LIMITS: Limits =
        Limits { hang_after: Duration::from_secs(10), lag: Duration::from_secs(1), idle_is_hang: false };

    fn kernel(name: &str, id: i64, start: i64, duration: Option<i64>) -> Kernel {
        let (start_ns, duration_ns) = (start * SECOND, duration.map(|seconds| seconds * SECOND));
        Kernel { name: name.into(), correlation_id: Some(id), start_ns, duration_ns, ..Kernel::default() }
    }

    /// A watchdog whose last kernel ended at second 2, and that asked for a flush at second 12.
    fn flushing() -> Watchdog {
        let mut watchdog = Watchdog::default();
        watchdog.kernel(&kernel("last", 1, 1, Some(1)));
        assert_eq!(watchdog.check(11 * SECOND, false, Some(true), LIMITS), None);
        assert_eq!(
            watchdog.check(12 * SECOND, false, Some(true), LIMITS),
            Some(Action::Flush { has_progressed: true })
        );
        watchdog
    }

    #[test]
    fn the_first_launched_of_the_unfinished_kernels_is_the_stuck_one_until_work_ends_again() {
        let mut watchdog = flushing();
        watchdog.kernel(&kernel("queued", 3, 2, None));
        watchdog.kernel(&kernel("stuck", 2, 2, None));
        assert_eq!(watchdog.check(13 * SECOND, false, Some(true), LIMITS), Some(Action::BeginSilence));
        let hang = watchdog.begin_silence(13 * SECOND, Whereabouts::default());
        assert_eq!((hang.name.as_str(), hang.is_stuck, hang.duration_ns), ("stuck", true, Some(11 * SECOND)));

        watchdog.kernel(&kernel("delivered late", 0, 2, Some(1)));
        assert_eq!(watchdog.check(14 * SECOND, false, Some(true), LIMITS), None);
        watchdog.kernel(&kernel("next", 4, 19, Some(1)));
        let Some(Action::EndSilence(hang)) = watchdog.check(21 * SECOND, false, Some(true), LIMITS) else { panic!() };
        assert_eq!((hang.state.as_str(), hang.duration_ns), ("resumed", Some(18 * SECOND)));
    }

    #[test]
    fn a_process_with_nothing_to_wait_for_is_idle_and_its_next_kernel_gets_the_whole_time() {
        let mut watchdog = flushing();
        assert_eq!(watchdog.check(13 * SECOND, false, Some(true), LIMITS), Some(Action::BeginSilence));
        assert_eq!(watchdog.begin_silence(13 * SECOND, Whereabouts::default()).state, "idle");
        watchdog.launched(100 * SECOND);
        assert!(matches!(watchdog.check(101 * SECOND, false, Some(true), LIMITS), Some(Action::EndSilence(_))));
        assert_eq!(watchdog.check(109 * SECOND, false, Some(true), LIMITS), None);
        assert!(matches!(watchdog.check(110 * SECOND, false, Some(true), LIMITS), Some(Action::Flush { .. })));
    }

    #[test]
    fn launches_behind_a_stuck_kernel_do_not_put_the_alarm_off() {
        let mut watchdog = Watchdog::default();
        watchdog.kernel(&kernel("last", 1, 1, Some(1)));
        for second in 3..13 {
            watchdog.launched(second * SECOND);
        }
        assert!(matches!(watchdog.check(14 * SECOND, false, Some(true), LIMITS), Some(Action::Flush { .. })));
    }

    #[test]
    fn a_process_whose_host_goes_on_and_exits_well_has_resumed() {
        for (active, exit, state) in [
            (20, Exit::Success, Some("resumed")),
            (12, Exit::Success, Some("exited")),
            (20, Exit::Failure, Some("exited")),
            (20, Exit::Abrupt, None),
        ] {
            let mut watchdog = flushing();
            watchdog.kernel(&kernel("stuck", 2, 2, None));
            watchdog.begin_silence(13 * SECOND, Whereabouts::default());
            watchdog.host_was_active(active * SECOND);
            assert_eq!(watchdog.finish(30 * SECOND, exit).as_ref().map(|hang| hang.state.as_str()), state);
        }
    }

    #[test]
    fn work_that_the_flush_brings_ends_the_suspicion() {
        let mut watchdog = flushing();
        watchdog.kernel(&kernel("held back", 2, 8, Some(1)));
        assert_eq!(watchdog.check(13 * SECOND, false, Some(true), LIMITS), None);
    }

    #[test]
    fn a_process_that_does_not_answer_is_silent_after_a_timeout() {
        let mut watchdog = flushing();
        assert_eq!(watchdog.check(17 * SECOND, false, Some(false), LIMITS), None);
        assert_eq!(watchdog.check(18 * SECOND, false, Some(false), LIMITS), Some(Action::BeginSilence));
    }

    #[test]
    fn neither_a_pause_nor_a_process_that_never_launched_is_silent() {
        assert_eq!(Watchdog::default().check(1000 * SECOND, false, None, LIMITS), None);
        let mut watchdog = flushing();
        assert_eq!(watchdog.check(13 * SECOND, true, Some(true), LIMITS), None);
        assert_eq!(watchdog.check(1000 * SECOND, false, Some(true), LIMITS), None);
    }
}
