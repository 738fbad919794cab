//! A process's life, from when it connects to its row in `processes`.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use gputap_ring::Hello;
use gputap_tables::{Origin, Process, text, unix_now_ns};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags};
use rustix::time::{ClockId, clock_gettime};

use super::socket::descriptor_share;

/// How a process came to its end.
#[derive(Clone, Copy)]
pub(super) enum End {
    /// With its status, if it was gputap's own child.
    Died(Option<ExitStatus>),
    /// Another program under the same pid has connected.
    Exec,
    /// It outlives the run.
    Running,
}

/// A number in a process's `stat`, by the place that proc(5) gives it.
pub(super) fn stat_field(pid: Pid, place: usize) -> Option<u64> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(')')?.1.split_whitespace().nth(place - 3)?.parse().ok()
}

pub(crate) struct Life {
    pub(super) pid: Pid,
    /// Absent if it had gone before we could ask, if descriptors are scarce, or if the kernel has no pidfds.
    pub(super) pidfd: Option<OwnedFd>,
    pub(super) hello: Hello,
    connected: (i64, Instant),
}

impl Life {
    pub(crate) fn new(pid: Pid, hello: Hello) -> Self {
        let pidfd = rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok();
        // A new descriptor gets the lowest free number.
        let pidfd = pidfd.filter(|pidfd| (pidfd.as_raw_fd() as usize) < descriptor_share());
        Self { pid, pidfd, hello, connected: (unix_now_ns(), Instant::now()) }
    }

    pub(super) fn origin(&self, own: &Origin) -> Origin {
        Origin { pid: self.pid.as_raw_pid().into(), rank: self.hello.rank.unwrap_or(0), ..own.clone() }
    }

    pub(super) fn connected_ns(&self) -> i64 {
        self.connected.0
    }

    /// When the process was forked.
    pub(super) fn born_ns(&self) -> Option<i64> {
        let after_boot = stat_field(self.pid, 22)? as f64 / rustix::param::clock_ticks_per_second() as f64;
        let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?;
        Some(unix_now_ns() - (1e9 * (uptime.as_secs_f64() - after_boot)) as i64)
    }

    pub(crate) fn is_over(&self) -> bool {
        match &self.pidfd {
            Some(pidfd) => {
                rustix::event::poll(&mut [PollFd::new(pidfd, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
            }
            None => rustix::process::test_kill_process(self.pid) == Err(Errno::SRCH),
        }
    }

    /// `in_order` says whether it ran its exit handlers, where that is known.
    pub(super) fn row(self, end: End, in_order: Option<bool>, unjoined: i64) -> Process {
        let status = if let End::Died(status) = end { status } else { None };
        let (exit_code, signal) = (status.and_then(|status| status.code()), status.and_then(|status| status.signal()));
        let ended = match end {
            End::Exec => Some(text!("exec")),
            End::Running => Some(text!("running")),
            End::Died(_) if signal.is_some() => Some(text!("signal")),
            End::Died(_) if exit_code.is_some() => Some(text!("exit")),
            End::Died(_) => in_order.map(|in_order| if in_order { text!("exit") } else { text!("abrupt") }),
        };
        Process {
            name: self.hello.program.into(),
            start_ns: self.connected.0,
            duration_ns: Some(self.connected.1.elapsed().as_nanos() as i64),
            clock: text!("unix"),
            attempt: self.hello.attempt,
            ended,
            exit_code,
            signal,
            unjoined,
            cpu_cores: crate::cpu_cores(),
        }
    }
}
