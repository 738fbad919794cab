//! What `run` and `attach` share: all but how the interceptor gets into the job.

use anyhow::Result;
use gputap_config::Config;
use gputap_core::Run;
use gputap_core::internal::{Manner, Pipeline, Report, counted};
use gputap_host::{Live, Seen};

use crate::arguments::CaptureFlags;
use crate::status::Status;
use crate::totals::Summary;
use crate::{Registry, counters, settings};

pub(super) struct Capture {
    pub(super) config: Config,
    pub(super) run: Run,
    pub(super) pipeline: Pipeline,
    pub(super) summary: Summary,
    pub(super) live: Live,
}

impl Capture {
    /// Refuses all that can be known to be wrong. `attached` is the user of the process that is to be attached to.
    pub(super) fn prepare(
        flags: &CaptureFlags,
        program: &str,
        attached: Option<u32>,
        goes_on: bool,
        registry: &Registry,
    ) -> Result<Self> {
        let mut config = settings::of_capture(flags)?;
        let mut run = Run::new(config.job.as_ref(), program, gputap_host::own_rank()).live(config.capture.lag());
        let deadline = Some(config.capture.drain_timeout.0);
        run.manner = Manner { is_lossless: config.capture.lossless, goes_on, deadline };
        let (pipeline, summary) = super::prepare(&config, &flags.output, &mut run, registry)?;
        config.capture.att_folder = Some(settings::trace_folder(&config, &flags.output, &run));
        counters::check(&config.capture.pmc)?;
        let (of_run, totals) = (run.clone(), summary.clone());
        let status =
            move |is_paused| serde_json::to_string(&Status::of(&of_run, &totals, is_paused)).unwrap_or_default();
        Ok(Self {
            live: Live::listen(&config.capture, &run, attached, Box::new(status))?,
            config,
            run,
            pipeline,
            summary,
        })
    }
}

/// The summary of a capture that some process connected to.
pub(super) fn lines(summary: &Summary, report: &Report, Seen { unjoined, paused, .. }: Seen) -> Vec<String> {
    let mut remarks = Vec::new();
    if paused > 0 {
        remarks
            .push(format!("Left out {} launched while the capture was paused", counted(paused, "kernel", "kernels")));
    }
    if unjoined > 0 {
        let work = counted(unjoined, "kernel or copy", "kernels or copies");
        remarks.push(format!("No launch was seen for {work}, so `marker` and `step` are null there"));
    }
    summary.lines(report, remarks)
}
