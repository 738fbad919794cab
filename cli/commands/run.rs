//! `gputap run`.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use gputap_core::Run;
use gputap_host::{ARMNN_ADVICE, Agent, Job, Live, Seen};

use crate::arguments::RunFlags;
use crate::summary::counted;
use crate::{Registry, messages, settings};

const NOBODY_CONNECTED: [&str; 6] = [
    "gputap: no process connected, so nothing was recorded. A process connects when it first uses CUDA or NVTX.",
    "  If the job did use them, something stood between it and gputap:",
    "  - srun, ssh or mpirun started it on another host or from a daemon. Put gputap inside: srun gputap run -- ...",
    "  - a container or a sandbox hid gputap's socket or library. Run gputap inside the container",
    "  - sudo or `env -i` cleared CUDA_INJECTION64_PATH, NVTX_INJECTION64_PATH or GPUTAP_AGENT",
    "  `gputap doctor` says what this machine can capture.",
];

pub(crate) fn run(flags: &RunFlags, registry: &Registry) -> Result<ExitCode> {
    let config = settings::of_run(flags)?;
    let (program, arguments) = flags.command.split_first().context("no command was given")?;
    let mut run =
        Run::new(config.job.as_ref(), &base_name(program), gputap_host::own_rank()).live(config.capture.lag());
    let (mut pipeline, summary) = super::prepare(&config, &flags.output, &mut run, registry)?;
    let (agent, mut live) = (Agent::install(super::AGENT)?, Live::listen(&config.capture, &run)?);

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
        let drained = tokio::spawn({
            let run = run.clone();
            async move { pipeline.run(&run, Box::new(live)).await }
        });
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

        let Seen { processes, unjoined, paused } = ending.seen();
        let mut lines = Vec::new();
        if paused > 0 {
            lines.push(format!(
                "Left out {} launched while the capture was paused",
                counted(paused, "kernel", "kernels")
            ));
        }
        if unjoined > 0 {
            let work = counted(unjoined, "kernel or copy", "kernels or copies");
            lines.push(format!("No launch was seen for {work}, so `marker` and `step` are null there"));
        }
        let lines = match processes {
            0 if config.capture.armnn => {
                let advice = format!("  {ARMNN_ADVICE}, leave m_FileOnly off, and share gputap's network namespace.");
                vec!["gputap: no process connected, so nothing was recorded.".to_owned(), advice]
            }
            0 => NOBODY_CONNECTED.map(str::to_owned).into(),
            _ => summary.lines(&report, lines),
        };
        messages::show(std::io::stderr(), &lines);
        Ok(gputap_host::end_like(status?))
    })
}

fn base_name(program: &OsString) -> String {
    Path::new(program).file_name().unwrap_or(program).to_string_lossy().into_owned()
}
