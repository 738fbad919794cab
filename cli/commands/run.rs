//! `gputap run`.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use gputap_host::{ARMNN_ADVICE, Agent, Job};
use gputap_tables::printable;

use super::capture::{self, Capture};
use crate::arguments::{OnError, RunFlags};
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
        let all = counters::available(&flags.capture.hardware.pmc, flags.capture.rocm_root.as_deref())
            .context("cannot list the counters")?;
        let lines: Vec<_> = all.iter().map(|(name, about)| printable(&format!("{name:<60} {about}"), 400)).collect();
        messages::show(io::stdout(), &lines);
        return Ok(ExitCode::SUCCESS);
    }
    if let Some(pid) = flags.attach {
        let duration = flags.attach_duration_msec.map(|milliseconds| Duration::from_millis(milliseconds.into()));
        return super::attach(pid, flags.attach_children, duration, &flags.capture, registry);
    }
    let (program, arguments) = flags.command.split_first().context("no command was given")?;
    if !is_chosen_rank(flags)? {
        return Ok(not_started(program, &Job::become_it(program, arguments, &flags.preload)));
    }
    let goes_on = flags.on_error == OnError::Continue;
    super::block_on(async {
        match start(program, arguments, flags, registry).await {
            Ok((Ok(job), capture)) => follow(job, capture).await,
            Ok((Err(error), _)) if !goes_on => Ok(not_started(program, &error)),
            Err(error) if !goes_on => Err(error),
            failure => {
                failure.err().into_iter().for_each(|error| tracing::error!("the job runs without gputap: {error:#}"));
                Ok(not_started(program, &Job::become_it(program, arguments, &flags.preload)))
            }
        }
    })
}

fn is_chosen_rank(flags: &RunFlags) -> Result<bool> {
    if flags.profile_mpi_ranks.is_empty() {
        return Ok(true);
    }
    let rank = match &flags.mpi_world_rank_variable {
        Some(name) => std::env::var(name)
            .ok()
            .and_then(|rank| rank.trim().parse().ok())
            .with_context(|| format!("{name} holds no rank"))?,
        None => gputap_host::own_rank(),
    };
    Ok(flags.profile_mpi_ranks.iter().any(|ranks| ranks.contains(rank)))
}

/// As a shell would have it.
fn not_started(program: &OsString, error: &io::Error) -> ExitCode {
    tracing::error!("cannot start {}: {error}", program.display());
    ExitCode::from(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
}

async fn start(
    program: &OsString,
    arguments: &[OsString],
    flags: &RunFlags,
    registry: &Registry,
) -> Result<(io::Result<Job>, Capture)> {
    let goes_on = flags.on_error == OnError::Continue;
    let mut capture = Capture::prepare(&flags.capture, &base_name(program), &flags.command, None, goes_on, registry)?;
    let agent = Agent::install(super::AGENT)?;
    if goes_on { capture.pipeline.open_what_works().await } else { capture.pipeline.open().await }?;
    Ok((Job::start(program, arguments, &flags.preload, agent, &mut capture.live), capture))
}

/// From here on, nothing that fails changes the job's status.
async fn follow(mut job: Job, Capture { config, dumps, pipeline, summary, live }: Capture) -> Result<ExitCode> {
    let (shutdown, ledger) = (live.shutdown_handle(), pipeline.ledger.clone());
    let drained = tokio::spawn(pipeline.run(Box::new(live)));
    let status = job.wait().await;
    if status.as_ref().is_ok_and(|status| !status.success()) {
        dumps.request();
    }
    if let Ok(status) = status {
        ledger.command_ended(status);
    }
    shutdown.command_ended(status.as_ref().ok().copied());
    let report = tokio::select! {
        report = drained => report.map_err(|error| tracing::error!("gputap failed: {error}")),
        () = job.interrupted() => {
            tracing::error!("interrupted. `gputap recover` finishes the Parquet files");
            Err(())
        }
    };
    if let Ok(report) = report {
        let lines = match shutdown.totals().processes {
            0 if !report.losses.is_empty() => {
                let losses = crate::summary::described_losses(&report).map(|line| format!("  {line}"));
                ["gputap: nothing was recorded.".to_owned()].into_iter().chain(losses).collect()
            }
            0 if let Some(status) = status.as_ref().ok().filter(|status| !status.success()) => {
                vec![format!(
                    "gputap: the command failed ({status}) and no process connected, so nothing was recorded."
                )]
            }
            0 if config.capture.armnn => {
                let advice = format!("  {ARMNN_ADVICE}, leave m_FileOnly off, and share gputap's network namespace.");
                vec!["gputap: no process connected, so nothing was recorded.".to_owned(), advice]
            }
            0 => {
                let amd = gputap_host::rocm::sdk(config.capture.rocm_root.as_deref())
                    .err()
                    .map(|cause| format!("  For AMD's GPUs and ROCTx, {cause}."));
                NOBODY_CONNECTED.map(str::to_owned).into_iter().chain(amd).collect()
            }
            _ => capture::lines(&summary, &report, shutdown.totals()),
        };
        messages::show(io::stderr(), &lines);
    }
    Ok(gputap_host::end_like(status.context("cannot tell how the job ended")?))
}

fn base_name(program: &OsString) -> String {
    Path::new(program).file_name().unwrap_or(program).to_string_lossy().into_owned()
}
