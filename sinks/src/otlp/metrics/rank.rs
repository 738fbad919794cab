//! All the series of one rank.

use std::collections::BTreeMap;

use gputap_core::findings::LIVE_FINDINGS;
use gputap_tables::{Finding, Histogram, MemoryReading, Origin, Overhead, Step, Table, Text};
use opentelemetry_proto::tonic::metrics::v1::Metric;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value::{AsDouble, AsInt};

use super::points::{About, Covered, Kind, histograms, numbers};
use super::top::TopKernels;
use crate::otlp::resource::text;

/// Over a whole run, and not only at one time.
const MAX_SERIES: usize = 100;
const PLACES: [&str; 5] = ["job", "ring", "stage", "sink", "other"];
/// Those of steps, of losses, of findings, of the allocator and of the overhead.
const FIXED_SERIES: usize = 3 + PLACES.len() + LIVE_FINDINGS.len() + 2 + 3;

const KERNEL_DURATION: About = ("gputap.kernel.duration", "s", "How long kernels ran on the GPU");
const STEP_DURATION: About = ("gputap.step.duration", "s", "The wall time of training steps");
const BUSY_TIME: About = ("gputap.gpu.busy.time", "s", "How long the steps' kernels and copies kept a GPU busy");
const BUSY_SHARE: About = ("gputap.gpu.busy", "1", "That time over the wall time, in the latest steps");
const LOSSES: About = ("gputap.losses", "{record}", "Records that gputap lost");
const FINDINGS: About = ("gputap.finding", "1", "The share of the time that a finding costs; 1 for one about memory");
const OVERHEAD: About = (
    "gputap.overhead",
    "1",
    "By how much sampling slows the steps. Traced steps are compared with untraced ones, so what is always on is estimated or unseen",
);
const ALLOCATED: About = ("gputap.allocator.allocated", "By", "What tensors took at the end of the last step");
const RESERVED: About = ("gputap.allocator.reserved", "By", "What the framework's allocator has from the driver");
/// By their names in the `metrics` table.
const READINGS: [(&str, Kind, About); 12] = [
    ("gpu_utilization_ratio", Kind::Gauge, ("hw.gpu.utilization", "1", "The share of time in which a kernel ran")),
    ("memory_used_bytes", Kind::UpDownCounter, ("hw.gpu.memory.usage", "By", "GPU memory in use")),
    ("memory_total_bytes", Kind::UpDownCounter, ("hw.gpu.memory.limit", "By", "The size of the GPU's memory")),
    ("power_watts", Kind::Gauge, ("hw.power", "W", "The power that the GPU draws")),
    ("temperature_celsius", Kind::Gauge, ("hw.temperature", "Cel", "The GPU's temperature")),
    ("compute_clock_hertz", Kind::Gauge, ("gputap.gpu.clock", "Hz", "The clock of the GPU's multiprocessors")),
    (
        "throttle_reasons",
        Kind::Gauge,
        ("gputap.gpu.throttle.reasons", "{flags}", "Why the clock is held down; 0 if it is not"),
    ),
    ("gputap_ring_fill_ratio", Kind::Gauge, ("gputap.ring.fill", "1", "How full the fullest lane of a ring got")),
    ("gputap_queue_bytes", Kind::Gauge, ("gputap.queue.size", "By", "What waited before the slowest sink")),
    ("gputap_lag_seconds", Kind::Gauge, ("gputap.lag", "s", "How long after its end a record was read, at most")),
    ("gputap_spool_bytes", Kind::Gauge, ("gputap.spool.size", "By", "Closed files that are not in their store yet")),
    ("gputap_memory_bytes", Kind::Gauge, ("gputap.memory.usage", "By", "gputap's resident memory")),
];

/// A reading keeps its own time, so a receiver that has it would reject it as a duplicate.
#[derive(Default)]
struct Reading {
    time_ns: i64,
    value: f64,
    /// The times of the last one that was exported, and of the last that arrived.
    exported_ns: Option<i64>,
    delivered_ns: Option<i64>,
}

pub(super) struct Rank {
    pub(super) origin: Origin,
    pub(super) kernels: TopKernels,
    /// `kernels` or `kernel_stats`. Where the config does not settle it, whichever comes first.
    pub(super) kernels_from: Option<Table>,
    steps: Histogram,
    /// Whether its totals are estimates from samples.
    pub(super) is_sampled: bool,
    /// The wall time of the steps whose work was traced.
    traced_ns: i64,
    busy_ns: i64,
    /// The wall time and the busy time at the last export that had new steps, and the share then.
    exported: (i64, i64, Option<f64>),
    /// By the place in `READINGS` and the GPU, which for gputap's own is empty.
    readings: BTreeMap<(usize, Text), Reading>,
    losses: [i64; PLACES.len()],
    /// By the place in `LIVE_FINDINGS`. One that has ended has 0.
    findings: [Option<f64>; LIVE_FINDINGS.len()],
    allocator: Option<MemoryReading>,
    pub(super) overhead: Option<Overhead>,
}

impl Rank {
    pub(super) fn new(origin: Origin, has_raw: Option<bool>) -> Self {
        let (kernels, steps, exported, readings, losses) = Default::default();
        Self {
            origin,
            kernels,
            kernels_from: has_raw.map(|has_raw| if has_raw { Table::Kernels } else { Table::KernelStats }),
            steps,
            is_sampled: false,
            traced_ns: 0,
            busy_ns: 0,
            exported,
            readings,
            losses,
            findings: [None; _],
            allocator: None,
            overhead: None,
        }
    }

    fn room(&self) -> usize {
        MAX_SERIES.saturating_sub(FIXED_SERIES + self.kernels.len() + self.readings.len())
    }

    pub(super) fn add_step(&mut self, step: &Step) {
        step.duration_ns.into_iter().for_each(|duration_ns| self.steps.add(duration_ns));
        let weighed =
            |time_ns: Option<i64>| time_ns.unwrap_or(0).saturating_mul(step.weight.unwrap_or(1).max(0).into());
        self.traced_ns =
            self.traced_ns.saturating_add(weighed(step.duration_ns.filter(|_| step.sampled != Some(false))));
        self.busy_ns = self.busy_ns.saturating_add(weighed(step.busy_ns));
    }

    /// Whether there is a series for it.
    pub(super) fn add_reading(&mut self, reading: gputap_tables::Metric) -> bool {
        let unnamed = || format!("gpu{}", reading.device.unwrap_or(0)).into();
        let gpu =
            if reading.name.starts_with("gputap_") { Text::default() } else { reading.uuid.unwrap_or_else(unnamed) };
        let key = READINGS.iter().position(|known| known.0 == reading.name).map(|index| (index, gpu));
        let Some(key) = key.filter(|key| self.room() > 0 || self.readings.contains_key(key)) else { return false };
        let latest = self.readings.entry(key).or_default();
        if reading.time_ns > latest.time_ns {
            (latest.time_ns, latest.value) = (reading.time_ns, reading.value);
        }
        true
    }

    pub(super) fn add_finding(&mut self, finding: &Finding) {
        if let Some(index) = LIVE_FINDINGS.iter().position(|id| finding.finding == *id) {
            self.findings[index] = Some(if finding.is_active { finding.share.unwrap_or(1.0) } else { 0.0 });
        }
    }

    /// What was found in a process says nothing of the one that takes its rank after a restart.
    pub(super) fn end_findings(&mut self) {
        self.findings.iter_mut().flatten().for_each(|share| *share = 0.0);
    }

    pub(super) fn add_memory(&mut self, reading: MemoryReading) {
        self.allocator = Some(reading);
    }

    pub(super) fn add_loss(&mut self, place: &str, count: i64) {
        let total = &mut self.losses[PLACES.iter().position(|known| *known == place).unwrap_or(PLACES.len() - 1)];
        *total = total.saturating_add(count);
    }

    /// Says that the receiver has the last export.
    pub(super) fn delivered(&mut self) {
        self.kernels.delivered();
        self.readings.values_mut().for_each(|reading| reading.delivered_ns = reading.exported_ns);
    }

    pub(super) fn export(&mut self, covered: Covered) -> Vec<Metric> {
        let (wall_ns, busy_ns) = (self.traced_ns - self.exported.0, self.busy_ns - self.exported.1);
        if wall_ns > 0 {
            // A job that does not wait for the GPU can open its ranges faster than the GPU does their work.
            self.exported = (self.traced_ns, self.busy_ns, Some((busy_ns as f64 / wall_ns as f64).min(1.0)));
        }
        let (room, has_steps) = (self.room(), self.steps.count > 0);
        let sampled = Vec::from_iter(
            [text("gputap.preset", "light"), text("gputap.estimated", "true")].into_iter().filter(|_| self.is_sampled),
        );
        let about = |name| [text("gputap.kernel.name", name)].into_iter().chain(sampled.clone()).collect();
        let kernels = self.kernels.export(room).map(|(name, calls)| covered.histogram(about(name), calls));
        let losses = PLACES
            .iter()
            .zip(self.losses)
            .map(|(place, count)| covered.number(vec![text("gputap.loss.place", place)], AsInt(count)));
        let plain = |value| covered.number(Vec::new(), AsDouble(value));
        let findings = LIVE_FINDINGS
            .iter()
            .zip(self.findings)
            .filter_map(|(id, share)| Some(covered.number(vec![text("gputap.finding.id", id)], AsDouble(share?))));
        let overhead = self.overhead.iter().flat_map(|it| [("estimate", it.ratio), ("low", it.low), ("high", it.high)]);
        let overhead =
            overhead.map(|(bound, share)| covered.number(vec![text("gputap.overhead.bound", bound)], AsDouble(share)));
        let allocator = self.allocator.as_ref();
        let own = [
            numbers(OVERHEAD, Kind::Gauge, overhead),
            numbers(FINDINGS, Kind::Gauge, findings),
            numbers(ALLOCATED, Kind::UpDownCounter, allocator.map(|it| plain(it.allocated_bytes as f64))),
            numbers(RESERVED, Kind::UpDownCounter, allocator.map(|it| plain(it.reserved_bytes as f64))),
            histograms(KERNEL_DURATION, kernels),
            histograms(STEP_DURATION, has_steps.then(|| covered.histogram(Vec::new(), &self.steps))),
            numbers(BUSY_TIME, Kind::Counter, has_steps.then(|| plain(self.busy_ns as f64 / 1e9))),
            numbers(BUSY_SHARE, Kind::Gauge, self.exported.2.map(plain)),
            numbers(LOSSES, Kind::Counter, losses),
        ];
        self.readings.values_mut().for_each(|reading| reading.exported_ns = Some(reading.time_ns));
        let readings = READINGS.iter().enumerate().map(|(index, &(_, kind, about))| {
            let new = self.readings.iter().filter(|(key, it)| key.0 == index && it.delivered_ns != it.exported_ns);
            let points = new.map(|((_, gpu), &Reading { time_ns: end_ns, value, .. })| {
                let about = if gpu.is_empty() { Vec::new() } else { vec![text("hw.id", gpu), text("hw.type", "gpu")] };
                Covered { end_ns, ..covered }.number(about, AsDouble(value))
            });
            numbers(about, kind, points)
        });
        own.into_iter().chain(readings).flatten().collect()
    }
}
