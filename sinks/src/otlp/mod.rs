//! The `otlp` sink: metrics, traces and logs, over HTTP or gRPC. Requests go out in tasks of their own, so a
//! receiver that is slow or away never keeps the sink from counting.

mod client;
mod exporter;
mod logs;
mod metrics;
mod receipts;
mod resource;
mod settings;
mod traces;

use std::time::Duration;

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use futures::future::OptionFuture;
use gputap_config::Options;
use gputap_core::{Receipt, Run, Sink};
use gputap_tables::Batch;

use exporter::Exporter;
use logs::Logs;
use metrics::Metrics;
use resource::{ProgramName, Resources};
use settings::Settings;
use traces::Traces;

const UNDELIVERED: &str = "the receiver did not take them";

/// Makes an `otlp` sink. `gets_raw` says whether raw kernels reach it, and is `None` where only the recording knows.
pub fn otlp(options: &Options, run: &Run, gets_raw: Option<bool>) -> Result<Box<dyn Sink>> {
    let settings = Settings::new(options)?;
    let receiver = settings.metrics.as_ref().or(settings.traces.as_ref()).map(settings::Target::shown);
    let exit_timeout = run.lag().map_or(Duration::MAX, |_| settings.exit_timeout);
    Ok(Box::new(OtlpSink {
        settings,
        run: run.clone(),
        gets_raw,
        receiver,
        exit_timeout,
        metrics: None,
        traces: None,
        logs: None,
        flushed: None,
    }))
}

struct OtlpSink {
    settings: Settings,
    run: Run,
    gets_raw: Option<bool>,
    receiver: Option<String>,
    exit_timeout: Duration,
    metrics: Option<Metrics>,
    traces: Option<Traces>,
    logs: Option<Logs>,
    /// Once there has been a flush, whether it succeeded.
    flushed: Option<bool>,
}

#[async_trait]
impl Sink for OtlpSink {
    async fn open(&mut self) -> Result<()> {
        let temporality = self.settings.temporality;
        let Settings { metrics, traces, logs, retry_for, interval, kernel_spans, attributes, .. } = &mut self.settings;
        let program = ProgramName::claim(self.run.tag(), self.receiver.as_deref().unwrap_or_default()).into();
        let resources = Resources { run: self.run.clone(), program, given: attributes.clone() };
        let exporter = |target| Exporter::new(target, *retry_for, self.run.lag().is_none());
        self.metrics = metrics
            .take()
            .map(exporter)
            .transpose()?
            .map(|exporter| Metrics::new(exporter, resources.clone(), *interval, self.gets_raw, temporality));
        self.logs = logs.take().map(exporter).transpose()?.map(|exporter| Logs::new(exporter, resources.clone()));
        self.traces =
            traces.take().map(exporter).transpose()?.map(|exporter| Traces::new(exporter, resources, *kernel_spans));
        Ok(())
    }

    fn label(&self) -> Option<String> {
        self.receiver.as_ref().map(|receiver| format!("otlp sink ({receiver})"))
    }

    /// A row that goes into two signals shares the fate of its span or its log record, since the metrics catch up.
    async fn write(&mut self, batch: Batch, mut receipt: Receipt) -> Result<()> {
        let logged = self.logs.as_mut().map_or(0, |logs| logs.add(&batch, &mut receipt));
        let spans = OptionFuture::from(self.traces.as_mut().map(|traces| traces.add(&batch, &mut receipt))).await;
        if let Some(metrics) = &mut self.metrics {
            let counted = metrics.add(&batch).saturating_sub(logged + spans.unwrap_or(0));
            if counted > 0 {
                metrics.hold(receipt.split(counted));
            }
            let left_out = metrics.beyond_the_last_rank(&batch).min(receipt.covers().1);
            if left_out > 0 {
                receipt.split(left_out).lost("one sink has metrics for up to 1,024 ranks");
            }
        }
        receipt.filtered();
        Ok(())
    }

    async fn tick(&mut self) -> Result<()> {
        let traces = OptionFuture::from(self.traces.as_mut().map(Traces::tick)).await;
        self.metrics
            .as_mut()
            .map_or(Ok(()), Metrics::tick)
            .and(traces.unwrap_or(Ok(())))
            .and(self.logs.as_mut().map_or(Ok(()), Logs::tick))
    }

    /// A receiver that failed at the first flush is not waited for again.
    async fn flush(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        if self.flushed != Some(false) {
            let metrics =
                OptionFuture::from(self.metrics.as_mut().map(|metrics| metrics.flush(self.flushed.is_some())));
            let traces = OptionFuture::from(self.traces.as_mut().map(Traces::flush));
            let all = futures::future::join3(metrics, traces, OptionFuture::from(self.logs.as_mut().map(Logs::flush)));
            outcome = match tokio::time::timeout(self.exit_timeout, all).await {
                Ok((metrics, traces, logs)) => metrics.into_iter().chain(traces).chain(logs).collect(),
                Err(_) => Err(anyhow!("the receiver did not take the last requests within exit_timeout")),
            };
            self.flushed = Some(outcome.is_ok());
        }
        self.metrics.iter_mut().for_each(Metrics::give_up);
        self.traces.iter_mut().for_each(Traces::give_up);
        outcome
    }

    fn may_hold_up_the_job(&self) -> bool {
        false
    }

    fn location(&self) -> Vec<String> {
        self.receiver
            .iter()
            .filter(|_| self.flushed == Some(true))
            .map(|receiver| format!("Sent OTLP to {receiver}"))
            .collect()
    }
}
