//! `gputap run`.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use gputap_core::internal::printable;
use gputap_host::{ARMNN_ADVICE, Agent, Job};

use super::capture::{self, Capture};
use crate::arguments::RunFlags;
use crate::{Registry, counters, messages};

const NOBODY_CONNECTED: [&str; 6] = [
    "gputap: no process connected, so nothing was recorded. A process connects when it first uses a GPU or a range.",
    "  If the job did use them, something stood between it and gputap:",
    "  - srun, ssh or mpirun started it on another host or from a daemon. Put gputap inside: srun gputap run -- ...",
    "  - a container or a sandbox hid gputap's socket or library. Run gputap inside the container",
    "  - sudo or `env -i` cleared GPUTAP_AGENT, or the variables that name the interceptor",
    "  `gputap doctor` says what this machine can capture.",
];

pub(crate) fn run(flags: &RunFlags, registry: &Registry) -> Result<ExitCode> {
    if flags.list_avail {
        let all = counters::available(&flags.capture.hardware.pmc).context("cannot list the counters")?;
        let lines: Vec<_> = all.iter().map(|(name, about)| printable(&format!("{name:<60} {about}"), 400)).collect();
        messages::show(std::io::stdout(), &lines);
        return Ok(ExitCode::SUCCESS);
    }
    if let Some(pid) = flags.attach {
        let duration = flags.attach_duration_msec.map(|milliseconds| Duration::from_millis(milliseconds.into()));
        return super::attach(pid, duration, &flags.capture, registry);
    }
    let (program, arguments) = flags.command.split_first().context("no command was given")?;
    let Capture { config, run, mut pipeline, summary, mut live } =
        Capture::prepare(&flags.capture, &base_name(program), None, registry)?;
    let agent = Agent::install(super::AGENT)?;

    super::block_on(async {
        pipeline.open().await?;
        let mut job = match Job::start(program, arguments, &flags.preload, &agent, &mut live) {
            Ok(job) => job,
            Err(error) => {
                tracing::error!("cannot start {}: {error}", program.display());
                // As a shell would have it.
                return Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }));
            }
        };
        let ending = live.ending();
        let drained = tokio::spawn(async move { pipeline.run(&run, Box::new(live)).await });
        let status = job.wait().await;
        ending.command_ended(status.as_ref().ok().copied());
        let status = status.context("cannot tell how the job ended");
        let report = tokio::select! {
            report = drained => report?,
            () = job.interrupted() => {
                tracing::error!("interrupted: what the sinks had not stored yet is lost");
                return Ok(gputap_host::end_like(status?));
            }
        };

        let lines = match ending.seen().processes {
            0 if config.capture.armnn => {
                let advice = format!("  {ARMNN_ADVICE}, leave m_FileOnly off, and share gputap's network namespace.");
                vec!["gputap: no process connected, so nothing was recorded.".to_owned(), advice]
            }
            0 => {
                let amd = gputap_host::rocm::sdk().err().map(|cause| format!("  For AMD's GPUs and ROCTx, {cause}."));
                NOBODY_CONNECTED.map(str::to_owned).into_iter().chain(amd).collect()
            }
            _ => capture::lines(&summary, &report, ending.seen()),
        };
        messages::show(std::io::stderr(), &lines);
        Ok(gputap_host::end_like(status?))
    })
}

fn base_name(program: &OsString) -> String {
    Path::new(program).file_name().unwrap_or(program).to_string_lossy().into_owned()
}
