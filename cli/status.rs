//! What a running capture tells `gputap top`.

use std::sync::atomic::Ordering::Relaxed;

use gputap_core::{Gauge, Ledger, LedgerReport, Run};
use gputap_tables::{Finding, Table, printable};
use serde::{Deserialize, Serialize};

use crate::summary;
use crate::totals::{Share, StepTimes, Summary};

/// With these, it fits into a socket's buffer, so a client that does not read holds nothing up.
const KERNELS: usize = 20;
const LINES: usize = 5;
const LOSSES: usize = 10;
const WIDTH: usize = 200;

/// The two ends may be of different releases.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Status {
    pub(crate) job: String,
    pub(crate) program: String,
    pub(crate) is_paused: bool,
    pub(crate) steps: u64,
    /// The latest steps, of all ranks.
    pub(crate) recent_ns: Vec<StepTimes>,
    /// For a job with no steps: the share of the latest window in which kernels ran.
    pub(crate) kernel_share: Option<f64>,
    pub(crate) kernels: Vec<Share>,
    pub(crate) lines: Vec<Share>,
    pub(crate) findings: Vec<LiveFinding>,
    /// Sentences on sampling and its cost.
    pub(crate) sampling: Vec<String>,
    pub(crate) losses: Vec<String>,
    pub(crate) lost: u64,
    pub(crate) sinks: Vec<SinkStatus>,
    pub(crate) spool_bytes: u64,
    pub(crate) has_failed: bool,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct LiveFinding {
    pub(crate) id: String,
    pub(crate) rank: i32,
    pub(crate) share: Option<f64>,
    pub(crate) title: String,
}

/// In rows.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct SinkStatus {
    pub(crate) name: String,
    pub(crate) written: u64,
    pub(crate) waiting: u64,
    pub(crate) lost: u64,
}

fn sinks(report: &LedgerReport) -> Vec<SinkStatus> {
    let mut all = Vec::new();
    for (name, tables) in &report.sinks {
        let mut sink = SinkStatus { name: printable(&report.labels[name], WIDTH), ..SinkStatus::default() };
        for (_, rows) in tables.iter().filter(|(table, _)| **table != Table::Losses) {
            sink.written += rows.written;
            sink.waiting += rows.waiting();
            sink.lost = sink.lost.saturating_add(rows.lost);
        }
        all.push(sink);
    }
    all
}

/// What a capture's status is read from.
pub(crate) struct StatusSource {
    pub(crate) run: Run,
    pub(crate) summary: Summary,
    pub(crate) ledger: Ledger,
    pub(crate) spool_bytes: Gauge,
}

impl StatusSource {
    pub(crate) fn now(&self, is_paused: bool) -> Status {
        let Self { run, summary, ledger, spool_bytes } = self;
        let report = ledger.report();
        let (steps, recent_ns, kernel_share) = summary.lately();
        let shown = |(name, calls, ns, share): Share| (printable(&name, WIDTH), calls, ns, share);
        let finding = |(rank, Finding { finding, share, title, .. })| LiveFinding {
            id: finding.to_string(),
            rank,
            share,
            title: printable(&title, WIDTH),
        };
        Status {
            findings: summary.findings().into_iter().map(finding).collect(),
            sampling: summary.sampling(),
            job: run.job().into(),
            program: run.tag().into(),
            is_paused,
            steps,
            recent_ns,
            kernel_share,
            kernels: summary.top_kernels(KERNELS).into_iter().map(shown).collect(),
            lines: summary.top_lines(LINES).into_iter().map(shown).collect(),
            losses: summary::described_losses(&report).map(|line| printable(&line, 2 * WIDTH)).take(LOSSES).collect(),
            lost: report.losses.values().fold(0, |all, &count| all.saturating_add(count)),
            sinks: sinks(&report),
            spool_bytes: spool_bytes.load(Relaxed),
            has_failed: report.failed,
        }
    }
}
