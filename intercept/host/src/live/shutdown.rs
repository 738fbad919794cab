//! What the command line and the live source tell each other of the end.

use std::process::ExitStatus;
use std::sync::OnceLock;
use std::time::Duration;

use rustix::process::Pid;

use super::life::End;
use super::pauses::PausedTime;

/// How long processes that outlive the command are still read. They may be dying of the same Ctrl-C.
pub(super) const GRACE: Duration = Duration::from_secs(2);

/// What the source saw, for the summary.
#[derive(Clone, Copy, Default)]
pub struct CaptureTotals {
    /// The processes that connected.
    pub processes: u64,
    /// Kernels and copies that found no launch.
    pub unjoined: u64,
    /// Kernels that were launched during a pause.
    pub paused: u64,
    /// The pauses for the job's own profilers.
    pub own_profilers: PausedTime,
}

/// Tells the source that the command has ended, and holds what the source saw once it has ended too.
#[derive(Default)]
pub struct Shutdown {
    pub(super) command_pid: OnceLock<u32>,
    pub(super) answered: OnceLock<bool>,
    command: OnceLock<Option<ExitStatus>>,
    pub(super) totals: OnceLock<CaptureTotals>,
}

impl Shutdown {
    /// Has the source finish soon.
    pub fn command_ended(&self, status: Option<ExitStatus>) {
        self.command.get_or_init(|| status);
    }

    /// Whether the first process that connected was taken. `None` until one has.
    pub fn answered(&self) -> Option<bool> {
        self.answered.get().copied()
    }

    pub(super) fn is_requested(&self) -> bool {
        self.command.get().is_some()
    }

    /// The end of a process that is dead. `None` for the command, until its status is known.
    pub(super) fn end_of(&self, pid: Pid) -> Option<End> {
        if *self.command_pid.get()? == pid.as_raw_pid() as u32 {
            self.command.get().copied().map(End::Died)
        } else {
            Some(End::Died(None))
        }
    }

    /// What the source saw.
    pub fn totals(&self) -> CaptureTotals {
        self.totals.get().copied().unwrap_or_default()
    }
}
