//! `gputap pause`, `resume` and `dump`.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use gputap_host::control::{Capture, Order};

use crate::arguments::Chosen;

pub(crate) fn steer(order: Order, chosen: &Chosen) -> Result<ExitCode> {
    let mut captures = Capture::all()?;
    let listed: Vec<_> = captures.iter().map(|capture| format!("pid {} (run {})", capture.pid, capture.run)).collect();
    ensure!(!captures.is_empty(), "no capture of yours is running on this host, in this container");
    captures.retain(|capture| {
        chosen.pid.is_none_or(|pid| pid == capture.pid) && chosen.job.as_ref().is_none_or(|job| capture.is_of(job))
    });
    ensure!(!captures.is_empty(), "no such capture is running; there is {}", listed.join(", "));
    let is_clear = chosen.all || captures.iter().all(|capture| capture.shares_job_with(&captures[0]));
    ensure!(is_clear, "several jobs are running. Give --job ID, --all, or one of {}", listed.join(", "));

    let mut status = ExitCode::SUCCESS;
    for capture in captures {
        match capture.tell(order) {
            Ok(()) if order == Order::Dump => {
                tracing::info!("run {} writes what it holds, within seconds", capture.run)
            }
            Ok(()) => {
                tracing::info!("{} run {}", if order == Order::Resume { "resumed" } else { "paused" }, capture.run)
            }
            Err(error) => {
                tracing::error!("run {} (pid {}) did not take the order: {error:#}", capture.run, capture.pid);
                status = ExitCode::FAILURE;
            }
        }
    }
    Ok(status)
}
