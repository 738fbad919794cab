//! What `run` and `attach` share: all but how the interceptor gets into the job.

use std::ffi::OsString;

use anyhow::{Result, anyhow};
use gputap_config::Config;
use gputap_core::{DumpSignal, LedgerReport, Pipeline, Run};
use gputap_host::{CaptureTotals, Live, PipelineLinks};
use gputap_tables::{counted, human_time};

use crate::arguments::CaptureFlags;
use crate::status::StatusSource;
use crate::totals::Summary;
use crate::wiring::Wiring;
use crate::{Registry, counters, settings};

pub(super) struct Capture {
    pub(super) config: Config,
    pub(super) dumps: DumpSignal,
    pub(super) pipeline: Pipeline,
    pub(super) summary: Summary,
    pub(super) live: Live,
}

impl Capture {
    /// Refuses all that can be known to be wrong. `attached` is the user of the process that is to be attached to.
    pub(super) fn prepare(
        flags: &CaptureFlags,
        program: &str,
        command: &[OsString],
        attached: Option<u32>,
        goes_on: bool,
        registry: &Registry,
    ) -> Result<Self> {
        let mut config = settings::of_capture(flags)?;
        let job = config.job.clone().or_else(|| gputap_host::job_id(command)?.parse().ok());
        let run = Run::new(job.as_ref(), program, gputap_host::own_rank()).live(config.capture.lag());
        let mut wiring = Wiring {
            is_lossless: config.capture.lossless,
            continues_on_error: goes_on,
            drain_timeout: config.capture.drain_timeout.0,
            ..Wiring::new(run.clone())
        };
        let (pipeline, summary) = super::prepare(&config, &flags.output, &mut wiring, Vec::new(), registry)?;
        config.capture.att_folder = Some(settings::trace_folder(&config, &flags.output, &run));
        if let Some(root) = &config.capture.rocm_root {
            gputap_host::rocm::sdk(Some(root)).map_err(|cause| anyhow!("{}: {cause}", root.display()))?;
        }
        counters::check(&config.capture)?;
        let status = StatusSource {
            run: run.clone(),
            summary: summary.clone(),
            ledger: pipeline.ledger.clone(),
            spool_bytes: wiring.spool_bytes.clone(),
        };
        let links = PipelineLinks {
            code_objects: wiring.code_objects,
            step_reporters: wiring.step_reporters,
            dumps: wiring.dumps.clone(),
            queue_bytes: pipeline.queue_bytes.clone(),
            spool_bytes: wiring.spool_bytes,
            status: Box::new(move |is_paused| serde_json::to_string(&status.now(is_paused)).unwrap_or_default()),
        };
        let live = Live::listen(&config.capture, &run, attached, links)?;
        Ok(Self { config, dumps: wiring.dumps, pipeline, summary, live })
    }
}

/// The summary of a capture that some process connected to.
pub(super) fn lines(
    summary: &Summary,
    report: &LedgerReport,
    CaptureTotals { unjoined, paused, own_profilers, .. }: CaptureTotals,
) -> Vec<String> {
    let mut remarks = Vec::new();
    if paused > 0 {
        remarks
            .push(format!("Left out {} launched while the capture was paused", counted(paused, "kernel", "kernels")));
    }
    if own_profilers.windows > 0 {
        let (times, length) =
            (counted(own_profilers.windows, "time", "times"), human_time(own_profilers.total_ns as f64));
        remarks.push(format!("Paused {times} for the job's own profiler, for {length} in all"));
    }
    if unjoined > 0 {
        let work = counted(unjoined, "kernel or copy", "kernels or copies");
        remarks.push(format!("No launch was seen for {work}, so `marker` and `launch_ns` are null there"));
    }
    summary.lines(report, remarks)
}
