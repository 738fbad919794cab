//! `gputap attach`.

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use gputap_host::{Shutdown, Target};
use tokio::signal::unix::{SignalKind, signal};

use super::capture::{self, Capture};
use crate::arguments::CaptureFlags;
use crate::{Registry, messages};

/// The interceptor loads on a thread of its own, which may have to wait for the job's loader.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const GLANCE: Duration = Duration::from_millis(5);

/// A flag that is set once the user wants gputap to leave.
fn leave_on_signals() -> Result<Arc<AtomicBool>> {
    let flag = Arc::<AtomicBool>::default();
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        let (flag, mut arrivals) = (flag.clone(), signal(kind)?);
        tokio::spawn(async move { arrivals.recv().await.inspect(|()| flag.store(true, Relaxed)) });
    }
    Ok(flag)
}

async fn stay(
    targets: &[Target],
    shutdown: &Shutdown,
    duration: Option<Duration>,
    must_leave: &AtomicBool,
) -> Result<()> {
    let until = async |done: &dyn Fn() -> bool, limit: Duration| {
        let start = Instant::now();
        while !done() && !must_leave.load(Relaxed) && !targets.iter().all(Target::is_gone) && start.elapsed() < limit {
            tokio::time::sleep(GLANCE).await;
        }
    };
    until(&|| shutdown.answered().is_some(), ANSWER_TIMEOUT).await;
    ensure!(
        shutdown.answered().context("the interceptor did not load, or could not connect")?,
        "it did not take the interceptor"
    );
    tracing::info!("attached{}", if duration.is_none() { "; Ctrl-C leaves" } else { "" });
    until(&|| false, duration.unwrap_or(Duration::MAX)).await;
    Ok(())
}

pub(crate) fn attach(
    pid: u32,
    with_descendants: bool,
    duration: Option<Duration>,
    flags: &CaptureFlags,
    registry: &Registry,
) -> Result<ExitCode> {
    let refusal = || format!("cannot attach to process {pid}");
    let check = |pid| Target::check(pid, super::AGENT).with_context(|| format!("cannot attach to process {pid}"));
    let pids = if with_descendants { Target::family(pid) } else { vec![pid] };
    let targets = pids.into_iter().map(check).collect::<Result<Vec<_>>>()?;
    let target = &targets[0];
    let Capture { config, mut pipeline, summary, mut live, .. } =
        Capture::prepare(flags, &target.program, &[], Some(target.uid), false, registry)?;
    ensure!(!config.capture.armnn, "Arm NN connects only as its runtime starts, so `--armnn` needs `gputap run`");

    super::block_on(async {
        pipeline.open().await?;
        let must_leave = leave_on_signals()?;
        let explained = |cause| if must_leave.load(Relaxed) { anyhow!("interrupted; it runs on") } else { cause };
        let helpers = targets.iter().map(|target| target.attach(&mut live, &|| must_leave.load(Relaxed)));
        let helpers = helpers.collect::<Result<Vec<_>>>().map_err(explained).with_context(refusal)?;
        let shutdown = live.shutdown_handle();
        let drained = tokio::spawn(pipeline.run(Box::new(live)));
        let stayed = stay(&targets, &shutdown, duration, &must_leave).await;
        tokio::task::block_in_place(|| drop(helpers));
        shutdown.command_ended(None);
        let report = drained.await?;
        stayed.map_err(explained).with_context(refusal)?;
        messages::show(std::io::stderr(), &capture::lines(&summary, &report, shutdown.totals()));
        Ok(if report.failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    })
}
