//! Rows into metrics. Every export holds all that the receiver lacks, so one that fails costs nothing for good.

mod delta;
mod points;
mod rank;
mod top;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::OptionFuture;
use gputap_core::Receipt;
use gputap_tables::{Batch, Histogram, Kernel, KernelStat, Loss, Origin, Phase, Table, Text, unix_now_ns};
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::metrics::v1::{ResourceMetrics, ScopeMetrics};
use prost::Message;
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use super::client::Request;
use super::exporter::Exporter;
use super::receipts::Receipts;
use super::resource::{Resources, scope, short};
use super::settings::Temporality;
use delta::Totals;
use points::Covered;
use rank::Rank;

/// More than one host runs. A recording may have more.
const MAX_RANKS: usize = 1024;
/// Receivers take 4 MiB.
const MAX_REQUEST_BYTES: usize = 3 << 20;

pub(super) struct Metrics {
    exporter: Arc<Exporter>,
    resources: Resources,
    interval: Duration,
    start_ns: i64,
    ranks: BTreeMap<(Text, i32), Rank>,
    /// Rows that no export has held yet, and those of the export that is under way.
    unsent: Receipts,
    sent: Receipts,
    /// At most one export. It gives the number of rejected data points.
    export: JoinSet<Result<u64>>,
    exported: Instant,
    gets_raw: Option<bool>,
    /// With delta temporality, what the receiver has.
    delivered: Option<Arc<Mutex<Totals>>>,
}

impl Metrics {
    pub(super) fn new(
        exporter: Arc<Exporter>,
        resources: Resources,
        interval: Duration,
        gets_raw: Option<bool>,
        temporality: Temporality,
    ) -> Self {
        let (ranks, unsent, sent, export) = Default::default();
        Self {
            exporter,
            resources,
            interval,
            start_ns: unix_now_ns(),
            ranks,
            unsent,
            sent,
            export,
            exported: Instant::now(),
            gets_raw,
            delivered: (temporality == Temporality::Delta).then(Arc::default),
        }
    }

    fn rank(&mut self, origin: Origin) -> Option<&mut Rank> {
        let key = (origin.job.clone(), origin.rank);
        let fits = self.ranks.len() < MAX_RANKS || self.ranks.contains_key(&key);
        fits.then(|| self.ranks.entry(key).or_insert_with(|| Rank::new(origin, self.gets_raw)))
    }

    /// Counts a batch's rows, and returns how many of them went into a series.
    pub(super) fn add(&mut self, batch: &Batch) -> u64 {
        let table = batch.table();
        let kernels = |rank: &'_ mut Rank| *rank.kernels_from.get_or_insert(table) == table;
        let used = match table {
            Table::Kernels => {
                let Some(columns) = batch.columns::<Kernel>() else { return 0 };
                let (name_of, mut used) = (columns.name.map(short), 0);
                for (origin, rows) in batch.origins().iter().cloned() {
                    let Some(rank) = self.rank(origin).and_then(|rank| kernels(rank).then_some(rank)) else { continue };
                    rank.is_sampled |= rows.clone().any(|row| columns.sample.get(row).is_some());
                    for row in rows {
                        let Some((name, duration_ns)) = name_of(row).zip(columns.duration_ns.get(row)) else {
                            continue;
                        };
                        let calls = rank.kernels.calls_of(name);
                        match columns.weight.get(row) {
                            None => calls.add(duration_ns),
                            Some(weight) => calls.merge(&Histogram::of_one(duration_ns).times(weight.into())),
                        }
                        used += 1;
                    }
                }
                used
            }
            Table::KernelStats => {
                let add = |(origin, row): (Origin, KernelStat)| {
                    let rank = self.rank(origin)?;
                    rank.is_sampled |= row.sampled.is_some();
                    kernels(rank).then(|| {
                        rank.kernels
                            .calls_of(short(&row.name))
                            .merge(&Histogram::of_row(&row).times(row.weight.unwrap_or(1).into()))
                    })
                };
                batch.rows().filter_map(add).count()
            }
            Table::Steps => {
                batch.rows().filter_map(|(origin, step)| self.rank(origin).map(|rank| rank.add_step(&step))).count()
            }
            Table::Metrics => {
                batch.rows().filter_map(|(origin, row)| self.rank(origin)?.add_reading(row).then_some(())).count()
            }
            Table::Memory => {
                batch.rows().filter_map(|(origin, row)| self.rank(origin).map(|rank| rank.add_memory(row))).count()
            }
            Table::Overhead => {
                batch.rows().filter_map(|(origin, row)| self.rank(origin).map(|rank| rank.overhead = Some(row))).count()
            }
            Table::Findings => {
                batch.rows().filter_map(|(origin, row)| self.rank(origin).map(|rank| rank.add_finding(&row))).count()
            }
            Table::Phases => {
                let starts = batch.rows::<Phase>().filter(|(_, phase)| phase.name == "startup");
                starts.for_each(|(it, _)| {
                    self.ranks.get_mut(&(it.job, it.rank)).into_iter().for_each(Rank::end_findings)
                });
                0
            }
            Table::Losses => batch.rows().filter_map(|(origin, loss)| self.add_loss(origin, &loss)).count(),
            _ => 0,
        };
        used as u64
    }

    /// How many of a batch's rows would have gone into a series, had there been room for their rank.
    pub(super) fn beyond_the_last_rank(&self, batch: &Batch) -> u64 {
        let has_series = [Table::Kernels, Table::KernelStats, Table::Steps, Table::Memory, Table::Findings];
        if self.ranks.len() < MAX_RANKS || !has_series.contains(&batch.table()) {
            return 0;
        }
        let left_out = batch.origins().iter().filter(|(it, _)| !self.ranks.contains_key(&(it.job.clone(), it.rank)));
        left_out.map(|(_, rows)| rows.len() as u64).sum()
    }

    fn add_loss(&mut self, origin: Origin, loss: &Loss) -> Option<()> {
        // gputap itself is rank 0 on every host of a torchrun job, so its own losses go to a rank that it has.
        let is_own = origin == *self.resources.run.origin() && !self.ranks.is_empty();
        let rank = if is_own { self.ranks.values_mut().next() } else { self.rank(origin) };
        rank.map(|rank| rank.add_loss(&loss.place, loss.count))
    }

    /// Takes the receipt for rows that were added. They are written once an export with them has arrived.
    pub(super) fn hold(&mut self, receipt: Receipt) {
        self.unsent.add(receipt);
    }

    fn start_export(&mut self) {
        let covered = Covered { start_ns: self.start_ns, end_ns: unix_now_ns() };
        let mut requests = vec![ExportMetricsServiceRequest::default()];
        for rank in self.ranks.values_mut() {
            let scope_metrics =
                vec![ScopeMetrics { scope: scope(), metrics: rank.export(covered), ..Default::default() }];
            let of_rank =
                ResourceMetrics { resource: self.resources.of(&rank.origin), scope_metrics, ..Default::default() };
            match requests
                .last_mut()
                .filter(|request| request.encoded_len() + of_rank.encoded_len() < MAX_REQUEST_BYTES)
            {
                Some(request) => request.resource_metrics.push(of_rank),
                None => requests.push(ExportMetricsServiceRequest { resource_metrics: vec![of_rank] }),
            }
        }
        self.sent.extend(std::mem::take(&mut self.unsent));
        self.exported = Instant::now();
        let (exporter, delivered) = (self.exporter.clone(), self.delivered.clone());
        // This drops an export that is still being retried: the new one holds all that it did.
        self.export = JoinSet::new();
        self.export.spawn(async move {
            let mut rejected = 0_u64;
            let mut delivered = OptionFuture::from(delivered.map(Mutex::lock_owned)).await;
            for mut request in requests {
                let totals = delivered.as_ref().map(|before| before.subtract_from(&mut request));
                rejected = rejected.saturating_add(exporter.deliver(&Request::Metrics(request)).await?);
                delivered.iter_mut().zip(totals).for_each(|(before, totals)| before.update(totals));
            }
            Ok(rejected)
        });
    }

    fn settle(&mut self, outcome: Result<u64>) -> Result<()> {
        let rejected = outcome?;
        std::mem::take(&mut self.sent).written_as_metrics(rejected);
        self.ranks.values_mut().for_each(Rank::delivered);
        Ok(())
    }

    pub(super) fn tick(&mut self) -> Result<()> {
        let outcome = self.export.try_join_next().map_or(Ok(()), |outcome| self.settle(outcome?));
        if self.export.is_empty() && self.exported.elapsed() >= self.interval && !self.ranks.is_empty() {
            self.start_export();
        }
        outcome
    }

    pub(super) async fn flush(&mut self, again: bool) -> Result<()> {
        if self.ranks.is_empty() || (again && self.unsent.is_empty()) {
            return Ok(());
        }
        // The receiver may have the export that is under way, and must not get its deltas or its readings again.
        let patience = if self.delivered.is_some() { Duration::MAX } else { Duration::from_secs(1) };
        if let Ok(Some(outcome)) = tokio::time::timeout(patience, self.export.join_next()).await {
            // If it failed, the next one makes up for it.
            _ = self.settle(outcome?);
        }
        self.start_export();
        let Some(outcome) = self.export.join_next().await else { return Ok(()) };
        self.settle(outcome?)
    }

    pub(super) fn give_up(&mut self) {
        self.export = JoinSet::new();
        [&mut self.sent, &mut self.unsent]
            .into_iter()
            .for_each(|receipts| std::mem::take(receipts).lost(super::UNDELIVERED));
    }
}
