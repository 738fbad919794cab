//! Notices that a process has finished no work on a GPU for too long, and that it has again.

use std::time::{Duration, Instant};

use gputap_core::internal::{Collective, Hang, Kernel, Text, text, unix_now_ns};

/// The interceptor answers at its next flush, unless the process is stopped.
const ANSWER_PATIENCE: Duration = Duration::from_secs(5);

/// How long a silence is a hang, and how late records can come.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub(super) hang_after: Duration,
    pub(super) lag: Duration,
}

#[derive(Default)]
enum State {
    #[default]
    Watching,
    /// The vendor's library has been asked for all that it holds, since that may be work which did end.
    Asked(Instant),
    Silent(Box<Hang>),
}

/// What the watchdog wants done.
pub(super) enum Due {
    /// Says whether work has ended since the last one. If not, what that handed over unfinished still is.
    Flush(bool),
    Hang,
    /// The row that ends one.
    Back(Box<Hang>),
}

#[derive(Default)]
pub(super) struct Watchdog {
    state: State,
    /// When work last ended, else the first launch. `None` until there is one, and again after a pause.
    progress_ns: Option<i64>,
    /// The progress as of the answer to the last flush, and whether that answer is still to come.
    flushed: (Option<i64>, bool),
    /// The end and the name of the last kernel.
    last: (i64, Text),
    /// Of the kernels that were handed over unfinished, the one that was launched first.
    pub(super) stuck: Option<Kernel>,
}

impl Watchdog {
    #[inline]
    pub(super) fn launched(&mut self, time_ns: i64) {
        self.progress_ns.get_or_insert(time_ns);
    }

    /// The host runs only so far ahead of the GPU, so where work is not traced its launch stands for it.
    #[inline]
    pub(super) fn launched_untraced(&mut self, time_ns: i64) {
        self.ended(time_ns);
        self.last = (time_ns, Text::default());
    }

    #[inline]
    pub(super) fn ended(&mut self, end_ns: i64) {
        self.progress_ns = self.progress_ns.max(Some(end_ns));
    }

    #[inline]
    pub(super) fn kernel(&mut self, kernel: &Kernel) {
        match kernel.duration_ns.map(|duration_ns| kernel.start_ns + duration_ns) {
            Some(end_ns) if end_ns >= self.last.0 => {
                self.ended(end_ns);
                self.last.0 = end_ns;
                if self.last.1 != kernel.name {
                    self.last.1 = kernel.name.clone();
                }
            }
            None if self.stuck.as_ref().is_none_or(|it| it.correlation_id > kernel.correlation_id) => {
                self.stuck = Some(kernel.clone());
            }
            _ => {}
        }
    }

    /// `has_flushed` says, from before the last sweep, whether the interceptor has answered; `None` if it never does.
    pub(super) fn look(&mut self, paused: bool, has_flushed: Option<bool>, limits: Limits) -> Option<Due> {
        if self.flushed.1 {
            self.flushed = (self.progress_ns, has_flushed == Some(false));
        }
        if let State::Silent(_) = self.state {
            return self.come_back().map(Due::Back);
        }
        self.progress_ns.take_if(|_| paused);
        let silence_ns = self.progress_ns.map_or(0, |since_ns| unix_now_ns().saturating_sub(since_ns));
        match self.state {
            _ if silence_ns < limits.hang_after.as_nanos() as i64 => (self.state = State::Watching, None).1,
            State::Asked(when) => {
                let patience = has_flushed
                    .map_or(limits.lag, |done| if done { Duration::ZERO } else { limits.lag + ANSWER_PATIENCE });
                (when.elapsed() >= patience).then_some(Due::Hang)
            }
            _ => {
                let has_moved = self.progress_ns > self.flushed.0;
                self.stuck.take_if(|_| has_moved);
                (self.state, self.flushed.1) = (State::Asked(Instant::now()), true);
                Some(Due::Flush(has_moved))
            }
        }
    }

    /// The row of a hang that is due.
    pub(super) fn begin(&mut self, (collective, is_in_it): (Option<Collective>, bool), ranges: &[Text]) -> Hang {
        let (start_ns, stuck) = (self.progress_ns.unwrap_or(0), self.stuck.take());
        let hang = Hang {
            is_stuck: stuck.is_some(),
            name: stuck.map_or(self.last.1.clone(), |kernel| kernel.name),
            start_ns,
            duration_ns: Some(unix_now_ns().saturating_sub(start_ns)),
            state: text!("silent"),
            is_in_collective: is_in_it,
            communicator: collective.as_ref().and_then(|it| it.communicator.clone()),
            sequence: collective.as_ref().and_then(|it| it.sequence),
            peer: collective.as_ref().and_then(|it| it.peer),
            collective: collective.map(|it| it.name),
            open_ranges: (!ranges.is_empty()).then(|| ranges.join("\n").into()),
        };
        self.state = State::Silent(Box::new(hang.clone()));
        hang
    }

    /// The row that ends the hang, if work has ended since. Work that only arrives late is from its start.
    pub(super) fn come_back(&mut self) -> Option<Box<Hang>> {
        let State::Silent(hang) = &self.state else { return None };
        let back_ns = self.progress_ns.filter(|&it| it > hang.start_ns + hang.duration_ns.unwrap_or(0) / 2)?;
        self.end(text!("resumed"), back_ns)
    }

    /// The row that ends the hang, if there is one.
    pub(super) fn end(&mut self, state: Text, time_ns: i64) -> Option<Box<Hang>> {
        let State::Silent(mut hang) = std::mem::take(&mut self.state) else { return None };
        (hang.state, hang.duration_ns) = (state, Some(time_ns.saturating_sub(hang.start_ns)));
        Some(hang)
    }
}
