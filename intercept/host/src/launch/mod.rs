//! Runs the job's command in gputap's terminal and process group, waits for it, and exits with its status.
#![allow(unsafe_code)]

mod orphans;
mod signal_probe;

use std::ffi::{OsString, c_int};
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use futures::stream::{self, BoxStream, SelectAll, StreamExt};
use gputap_ring::SETTINGS_VARIABLE;
use rustix::process::{DumpableBehavior, Pid, Signal};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};

use crate::{Agent, Live};
use signal_probe::SignalProbes;

/// Signals that are meant for the job. gputap outlives them, to drain what the job does next.
const JOB_SIGNALS: [Signal; 6] = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2];
/// People press Ctrl-C several times, so for this long after the job has ended, a Ctrl-C does not stop gputap
/// from writing its output.
const IGNORE_CTRL_C_FOR: Duration = Duration::from_secs(2);
const INJECTION_VARIABLES: [&str; 2] = ["CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH"];

/// The running command.
pub struct Job {
    child: Child,
    signals: SelectAll<BoxStream<'static, Signal>>,
    probes: SignalProbes,
    /// Where the interceptor is served from memory, its path is valid only while this lives.
    _agent: Agent,
}

impl Job {
    /// Starts `program` so that it and all its descendants report to `live`.
    pub fn start(
        program: &OsString,
        arguments: &[OsString],
        preload: &[OsString],
        agent: Agent,
        live: &mut Live,
    ) -> io::Result<Self> {
        let mut command = Command::new(program);
        command.args(arguments).env(SETTINGS_VARIABLE, live.settings().encode());
        let rocm = crate::rocm::Setup::for_job(live.settings(), agent.path());
        let kokkos = live.settings().kokkos.then_some("KOKKOS_TOOLS_LIBS");
        command.envs(rocm.variables);
        command.envs(ld_preload(preload, rocm.preload));
        for variable in INJECTION_VARIABLES.into_iter().chain(rocm.tool_variable).chain(kokkos) {
            if let Some(other) = std::env::var_os(variable).filter(|other| !other.is_empty()) {
                tracing::warn!("{variable} named {}, which gputap takes the place of", other.display());
            }
            command.env(variable, agent.path());
        }
        // Where SIGCHLD is ignored, the kernel throws the job's status away. The job inherits what we did.
        // SAFETY: `signal` is async-signal-safe. Having a hook also makes this a fork and an exec, as a shell's is:
        // glibc's `posix_spawn` would leave two signals ignored in the job.
        unsafe {
            let ignored = is_ignored(libc::SIGCHLD) && libc::signal(libc::SIGCHLD, libc::SIG_DFL) == libc::SIG_IGN;
            command.pre_exec(move || {
                libc::signal(libc::SIGCHLD, if ignored { libc::SIG_IGN } else { libc::SIG_DFL });
                Ok(())
            });
        }
        let probes = SignalProbes::start()?;
        let mut signals = SelectAll::new();
        // A signal that is ignored, as under nohup, stays ignored for the job only if we set no handler.
        for number in JOB_SIGNALS.into_iter().filter(|number| !is_ignored(number.as_raw())) {
            let mut arrivals = signal(SignalKind::from_raw(number.as_raw()))?;
            signals.push(stream::poll_fn(move |context| arrivals.poll_recv(context)).map(move |()| number).boxed());
        }
        let child = command.spawn()?;
        live.set_command(child.id());
        Ok(Self { child, signals, probes, _agent: agent })
    }

    /// Makes this process the job, with nothing of gputap in it. It returns only if that fails.
    pub fn become_it(program: &OsString, arguments: &[OsString], preload: &[OsString]) -> io::Error {
        std::process::Command::new(program).args(arguments).envs(ld_preload(preload, None)).exec()
    }

    /// Waits for the command's end, and sees to it that the job gets each signal once.
    ///
    /// It must run on the main thread.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        let (command, mut deaths) = (self.child.id(), signal(SignalKind::child())?);
        loop {
            // This runs before the first wait too, for orphans that died before the handler was set.
            if std::process::id() == 1 {
                orphans::reap(command);
            }
            tokio::select! {
                status = self.child.wait() => return status,
                Some(signal) = self.signals.next() => self.forward(signal).await,
                Some(()) = deaths.recv() => {}
            }
        }
    }

    /// After the command has ended, waits for a Ctrl-C that is meant for gputap, and is not a late one for the job.
    pub async fn interrupted(mut self) {
        let ended = Instant::now();
        while let Some(signal) = self.signals.next().await {
            if signal == Signal::INT && ended.elapsed() > IGNORE_CTRL_C_FOR {
                return;
            }
        }
        std::future::pending().await
    }

    async fn forward(&mut self, signal: Signal) {
        // The child is not reaped yet, so its pid is still its own.
        let Some(pid) = self.child.id().and_then(|pid| Pid::from_raw(pid as i32)) else { return };
        // SAFETY: they take and give plain numbers. rustix's cannot give the 0 of a group outside our PID namespace.
        let in_our_group = unsafe { libc::getpgid(pid.as_raw_pid()) == libc::getpgrp() };
        if !self.probes.also_received(signal.as_raw(), in_our_group).await {
            let _ = rustix::process::kill_process(pid, signal);
        }
    }
}

/// The job's `LD_PRELOAD`, if anything is to be added to it. `last` goes after all other libraries.
fn ld_preload(flags: &[OsString], last: Option<OsString>) -> Option<(&'static str, OsString)> {
    let [asked, inherited] =
        ["ROCPROF_PRELOAD", "LD_PRELOAD"].map(|name| std::env::var_os(name).filter(|value| !value.is_empty()));
    let adds = asked.is_some() || !flags.is_empty() || last.is_some();
    let libraries: Vec<_> = asked.into_iter().chain(flags.iter().cloned()).chain(inherited).chain(last).collect();
    adds.then(|| ("LD_PRELOAD", libraries.join(":".as_ref())))
}

/// Makes a write past `ulimit -f` fail instead of killing gputap. A handler is used, since the job would inherit an
/// ignored signal.
pub fn survive_size_limits() {
    extern "C" fn nothing(_: c_int) {}
    if !is_ignored(libc::SIGXFSZ) {
        // SAFETY: the handler does nothing.
        unsafe { libc::signal(libc::SIGXFSZ, nothing as *const () as libc::sighandler_t) };
    }
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: this only reads the disposition, into plain data.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Gives the job's exit code, or dies of the job's signal, so that a shell or a scheduler sees what it would without us.
pub fn end_like(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else { return ExitCode::from(status.code().unwrap_or(1) as u8) };
    // A core of gputap would overwrite the job's.
    let _ = rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
    // SAFETY: the default action needs nothing of ours.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    // PID 1 cannot be killed by its own signals.
    ExitCode::from(128 + signal as u8)
}
