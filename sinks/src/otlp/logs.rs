//! A log record for each row of `hangs` and of `findings`, sent at once.

use std::sync::Arc;

use anyhow::Result;
use gputap_core::Receipt;
use gputap_tables::{Batch, Finding, Hang, Origin, describe_hang, unix_now_ns};
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::logs::v1::{LogRecord, ResourceLogs, ScopeLogs, SeverityNumber};
use tokio::task::JoinSet;

use super::UNDELIVERED;
use super::client::Request;
use super::exporter::Exporter;
use super::resource::{Resources, number, scope, short, text};

/// Requests that wait for a receiver.
const MAX_WAITING: usize = 1024;
const RECORDS_IN_A_REQUEST: usize = 256;

pub(super) struct Logs {
    exporter: Arc<Exporter>,
    resources: Resources,
    sending: JoinSet<Result<()>>,
}

fn hang_record(origin: &Origin, hang: &Hang) -> LogRecord {
    let (severity, word) =
        if hang.state == "silent" { (SeverityNumber::Error, "ERROR") } else { (SeverityNumber::Info, "INFO") };
    let texts = [
        ("gputap.hang.state", Some(&hang.state)),
        ("gputap.kernel.name", Some(&hang.name)),
        ("gputap.collective.name", hang.collective.as_ref()),
        ("gputap.collective.communicator", hang.communicator.as_ref()),
    ];
    let texts = texts.into_iter().filter_map(|(key, value)| Some(text(key, &short(value?))));
    LogRecord {
        time_unix_nano: hang.start_ns.saturating_add(hang.duration_ns.unwrap_or(0)) as u64,
        observed_time_unix_nano: unix_now_ns() as u64,
        severity_number: severity.into(),
        severity_text: word.into(),
        event_name: "gputap.hang".into(),
        body: text("", &describe_hang(origin.rank, hang)).value,
        attributes: texts.chain(hang.sequence.map(|it| number("gputap.collective.sequence", it))).collect(),
        ..LogRecord::default()
    }
}

fn finding_record(finding: &Finding) -> LogRecord {
    let (severity, word) = match finding.finding.as_str() {
        _ if !finding.is_active => (SeverityNumber::Info, "INFO"),
        "out_of_memory" => (SeverityNumber::Error, "ERROR"),
        _ => (SeverityNumber::Warn, "WARN"),
    };
    let Finding { title, evidence, advice, .. } = finding;
    let body =
        if finding.is_active { format!("{title}. {evidence} {advice}") } else { format!("No longer found: {title}") };
    let attributes = [
        Some(text("gputap.finding.id", &finding.finding)),
        Some(text("gputap.finding.state", if finding.is_active { "active" } else { "ended" })),
        finding.cost_ns.map(|cost_ns| number("gputap.finding.cost_ns", cost_ns)),
        finding.file.as_ref().map(|file| text("code.file.path", &short(file))),
        finding.line.map(|line| number("code.line.number", line.into())),
        finding.function.as_ref().map(|function| text("code.function.name", &short(function))),
    ];
    LogRecord {
        time_unix_nano: finding.time_ns as u64,
        observed_time_unix_nano: unix_now_ns() as u64,
        severity_number: severity.into(),
        severity_text: word.into(),
        event_name: "gputap.finding".into(),
        body: text("", &body).value,
        attributes: attributes.into_iter().flatten().collect(),
        ..LogRecord::default()
    }
}

impl Logs {
    pub(super) fn new(exporter: Arc<Exporter>, resources: Resources) -> Self {
        Self { exporter, resources, sending: JoinSet::new() }
    }

    /// Takes its rows' part of the receipt, and returns how many they are.
    pub(super) fn add(&mut self, batch: &Batch, receipt: &mut Receipt) -> u64 {
        let of_row = |(origin, record): &(Origin, LogRecord)| ResourceLogs {
            resource: self.resources.of(origin),
            scope_logs: vec![ScopeLogs { scope: scope(), log_records: vec![record.clone()], ..Default::default() }],
            ..Default::default()
        };
        let hangs = batch.rows().map(|(origin, hang)| (origin.clone(), hang_record(&origin, &hang)));
        let findings = batch.rows().map(|(origin, finding)| (origin, finding_record(&finding)));
        let records = Vec::from_iter(hangs.chain(findings));
        for rows in records.chunks(RECORDS_IN_A_REQUEST) {
            let (mut receipt, exporter) = (receipt.split(rows.len() as u64), self.exporter.clone());
            if self.sending.len() >= MAX_WAITING {
                receipt.lost(UNDELIVERED);
                continue;
            }
            let request = Request::Logs(ExportLogsServiceRequest { resource_logs: rows.iter().map(of_row).collect() });
            self.sending.spawn(async move {
                let rejected = exporter.deliver(&request).await;
                receipt.split(*rejected.as_ref().unwrap_or(&u64::MAX)).lost(UNDELIVERED);
                receipt.written();
                rejected.map(drop)
            });
        }
        records.len() as u64
    }

    pub(super) fn tick(&mut self) -> Result<()> {
        std::iter::from_fn(|| self.sending.try_join_next()).try_for_each(|sent| sent?)
    }

    pub(super) async fn flush(&mut self) -> Result<()> {
        std::mem::take(&mut self.sending).join_all().await.into_iter().collect()
    }
}
