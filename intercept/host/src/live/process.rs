//! One connected process, from its greeting to its row in `processes`.

use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use gputap_core::internal::{self, Cause, Intake, Marker, Origin, text, unix_now_ns};
use gputap_ring::{Hello, LANES, Reader, Segment, Settings};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags};

use super::decode::{Decoder, Shared};
use super::socket::Arrival;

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

pub(super) struct Process {
    pub(super) pid: Pid,
    /// Absent if it had gone before we could ask, or the kernel has no pidfds.
    pub(super) pidfd: Option<OwnedFd>,
    pub(super) segment: Segment,
    hello: Hello,
    readers: Box<[Reader; LANES + 1]>,
    pub(super) decoder: Decoder,
    connected: (i64, Instant),
}

impl Process {
    pub(super) fn new(Arrival { pid, hello, segment }: Arrival, own: &Origin, serial: u64, paused: bool) -> Self {
        let origin = Origin { pid: pid.as_raw_pid().into(), rank: hello.rank, ..own.clone() };
        Self {
            pid,
            pidfd: rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok(),
            segment,
            hello,
            readers: Box::new(std::array::from_fn(|_| Reader::default())),
            decoder: Decoder::new(origin, serial, paused),
            connected: (unix_now_ns(), Instant::now()),
        }
    }

    /// Ends a pause that the process began itself, or began in.
    pub(super) fn resume(&mut self) {
        self.segment.resumes().fetch_max(1, Relaxed);
        self.decoder.inside.set(false, unix_now_ns());
    }

    /// Marks a pause or a resume that came from outside.
    pub(super) fn mark(&self, paused: bool, intake: &mut Intake) {
        let (name, kind) =
            if paused { (text!("gputap pause"), text!("pause")) } else { (text!("gputap resume"), text!("resume")) };
        let mark = Marker { name, kind, start_ns: unix_now_ns(), duration_ns: Some(0), ..Marker::default() };
        intake.push(&self.decoder.origin, &mark);
    }

    /// For a process with no pidfd to say so.
    pub(super) fn seems_dead(&self) -> bool {
        self.pidfd.is_none() && rustix::process::test_kill_process(self.pid) == Err(Errno::SRCH)
    }

    /// Reads what it has published, and returns how many words that was.
    pub(super) fn read(&mut self, dead: bool, shared: &mut Shared, intake: &mut Intake) -> u64 {
        let words = self.segment.sweep(&mut self.readers, dead, |item| self.decoder.take(item, shared, intake));
        self.decoder.release_orphans(false, shared, intake);
        words
    }

    /// Writes all that is left of it, and returns how much of its work found no launch.
    pub(super) fn finish(mut self, end: End, settings: &Settings, shared: &mut Shared, intake: &mut Intake) -> u64 {
        if self.segment.is_closed() {
            shared.notice(
                format!(
                    "process {} stopped recording early: it could no longer reach gputap, or the interceptor failed",
                    self.pid
                )
                .into(),
            );
        } else if matches!(end, End::Running) {
            shared.notice(format!("process {} outlives the command, and is no longer recorded", self.pid).into());
        }
        self.segment.close();
        self.read(!matches!(end, End::Running), shared, intake);
        let undelivered = self.decoder.finish(&self.segment, settings, shared, intake);
        let (origin, in_order) = (&self.decoder.origin, self.segment.has_exited());
        if !in_order && settings.kernels {
            let reason = text!("the vendor's library still held the work of these launches");
            intake.lost(origin, Cause::new(text!("job"), reason, None), undelivered);
        }

        let status = if let End::Died(status) = end { status } else { None };
        let (exit_code, signal) = (status.and_then(|status| status.code()), status.and_then(|status| status.signal()));
        let ended = match end {
            End::Exec => text!("exec"),
            End::Running => text!("running"),
            End::Died(_) if signal.is_some() => text!("signal"),
            End::Died(_) if exit_code.is_some() || in_order => text!("exit"),
            End::Died(_) => text!("abrupt"),
        };
        let row = internal::Process {
            name: self.hello.program.into(),
            start_ns: self.connected.0,
            duration_ns: Some(self.connected.1.elapsed().as_nanos() as i64),
            clock: text!("unix"),
            attempt: self.hello.attempt,
            ended: Some(ended),
            exit_code,
            signal,
            unjoined: self.decoder.unjoined,
        };
        intake.push(origin, &row);
        row.unjoined as u64
    }
}
