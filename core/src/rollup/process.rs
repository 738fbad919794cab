//! The rollup of one process: reads its batches, and decides when a stretch of its time is complete.

use std::cmp::Reverse;
use std::ops::Range;
use std::time::{Duration, Instant};

use gputap_tables::{
    ApiCall, Batch, Cause, Fields, Gap, HostSample, Kernel, Marker, Phase, RangeStat, Step, Table, TextColumn,
    Transfer, is_collective, unix_now_ns,
};

use super::breakdown::{Breakdown, LONG_GAP_NS, Note};
use super::call_sites::CallSiteTotals;
use super::gaps::{Gaps, HostSpan, MIN_SPAN_NS, WINDOW_NS};
use super::idle::{Boundary, Idle, Surroundings};
use super::phases::Phases;
use super::ranges::{RangeTotals, Unmarked, UnmarkedKey};
use super::rows::RollupRows;
use super::samples::Samples;
use super::step_bounds::{Bounds, ClosedStep, Extent, StepBounds};
use super::untraced::Stretches;
use super::usual_steps::UsualSteps;
use super::work::{Kind, Work, WorkQueue};
use crate::lateness::complete_at;
use crate::steps::serving::Workload;

/// A shorter range cannot be around another thread's launch.
const MIN_RANGE_NS: i64 = 10_000;
/// The host runs at most this far ahead of the GPU, so spans that ended earlier than that are of no more use.
const HOST_LEAD_NS: i64 = 5_000_000_000;
const MAX_SPANS: usize = 1 << 15;
/// A process that has had no work and no step keeps its samples once they are this old.
const LONE_SAMPLE_NS: i64 = 30_000_000_000;

/// How much of a process to settle.
#[derive(Clone, Copy, PartialEq)]
pub enum Settle {
    /// What has waited long enough for records that come out of order.
    Due,
    /// The oldest part, to free memory.
    Oldest,
    /// Everything, because the process has ended.
    All,
}

/// The rollup of one process.
#[derive(Default)]
pub struct ProcessRollup {
    lag: Option<Duration>,
    queue: WorkQueue,
    steps: StepBounds,
    /// The last step whose start the breakdown has been told of.
    begun: Option<i64>,
    /// The last closed step, and whether it lacked work.
    previous: Option<(Bounds, bool)>,
    breakdown: Breakdown,
    samples: Samples,
    /// The end of the last closed step, if that lies between two samples.
    untraced_until_ns: Option<i64>,
    pauses: Stretches,
    spans: Vec<HostSpan>,
    gaps: Gaps,
    ranges: RangeTotals,
    call_sites: CallSiteTotals,
    idle: Idle,
    phases: Phases,
    usual_steps: UsualSteps,
    /// Whether no work has come, although it would have if there were any.
    is_without_work: bool,
    /// When the first rows came that `gaps`, `ranges` and `call_sites` may still hold.
    unflushed_since: Option<Instant>,
    finished_steps: Vec<Step>,
}

impl ProcessRollup {
    /// The tables that [`Self::add`] reads.
    pub const INPUTS: [Table; 5] = [Table::Kernels, Table::Copies, Table::Markers, Table::ApiCalls, Table::CallSites];

    /// `lag` is how late a live source's records can come, and `None` for a recording.
    pub fn new(lag: Option<Duration>) -> Self {
        Self { lag, idle: Idle::new(lag.is_some()), is_without_work: true, ..Self::default() }
    }

    /// Says that the process's kernels are not traced, so that their absence shows no idle time.
    pub(super) fn expect_no_kernels(&mut self) {
        self.is_without_work = false;
    }

    /// Takes a row of `host_samples`, which [`Self::settle`] gives back or counts as left out.
    pub(super) fn add_sample(&mut self, row: &HostSample) {
        let cause = Cause::named(&row.cause);
        if cause == Cause::Evaluation || self.idle.is_driver(row.tid) {
            self.phases.add(cause, row.start_ns, row.duration_ns);
        }
        self.idle.add_sample(row);
    }

    /// The memory that settling would free.
    pub fn bytes(&self) -> usize {
        let sums = size_of_val(&self.ranges.rows[..]) + size_of_val(&self.call_sites.rows[..]);
        self.queue.bytes() + self.steps.bytes() + self.breakdown.bytes() + self.idle.bytes() + sums
    }

    fn complete_at(&self, end_ns: i64) -> Option<Instant> {
        self.lag.map(|lag| complete_at(end_ns, lag))
    }

    /// Takes a row of `steps`, which [`Self::settle`] gives back.
    pub fn add_step(&mut self, row: Step) {
        let complete_at = self.complete_at(row.start_ns.saturating_add(row.duration_ns.unwrap_or(0)));
        self.finished_steps.extend(self.steps.add_row(row, complete_at));
    }

    /// Takes some rows of a batch, which must all be of this process.
    pub fn add(&mut self, batch: &Batch, rows: Range<usize>) {
        self.unflushed_since.get_or_insert_with(Instant::now);
        self.idle.add_launches(batch, rows.clone());
        if let Some(kernels) = batch.columns::<Kernel>() {
            // A recording may have been renamed.
            let kind = |name: &str| {
                if is_collective(name) || name.contains("nccl") { Kind::Communication } else { Kind::Compute }
            };
            let (original, present) = (kernels.original_name.map(kind), kernels.name.map(kind));
            self.add_work(batch, rows.clone(), |row| original(row).or(present(row)).unwrap_or(Kind::Compute));
            self.add_kernel_details(batch, rows);
        } else if let Some(copies) = batch.columns::<Transfer>() {
            self.add_work(batch, rows.clone(), |_| Kind::Copy);
            for row in rows {
                let is_pageable =
                    [&copies.source_memory, &copies.target_memory].iter().any(|it| it.get(row) == Some("pageable"));
                if let Some(duration_ns) = copies.duration_ns.get(row).filter(|_| is_pageable) {
                    let note = Note::PageableCopy { bytes: copies.bytes.get(row).unwrap_or(0), duration_ns };
                    let gpu = self.breakdown.position_of(copies.device.get(row));
                    self.breakdown.add_note(copies.start_ns.values()[row], gpu, note);
                }
            }
        } else if let Some(calls) = batch.columns::<ApiCall>() {
            if self.lag.is_some() {
                self.count_launches(&calls, rows.clone());
            }
            for row in rows {
                if let Some(duration_ns) = calls.duration_ns.get(row).filter(|&ns| ns >= MIN_SPAN_NS) {
                    let (name, start_ns) =
                        (calls.name.text(row).cloned().unwrap_or_default(), calls.start_ns.values()[row]);
                    let end_ns = start_ns.saturating_add(duration_ns);
                    self.add_span(HostSpan { name, start_ns, end_ns, tid: None, is_call: true, is_step: false });
                }
            }
        } else {
            self.add_markers(batch, rows);
        }
    }

    fn count_launches(&mut self, calls: &<ApiCall as Fields>::Columns, rows: Range<usize>) {
        let launches_a_kernel = calls.name.map(|name| name.contains("Launch") && !name.contains("HostFunc"));
        let steps = rows.filter(|&row| launches_a_kernel(row) == Some(true)).filter_map(|row| calls.step.get(row));
        let mut steps = steps.peekable();
        while let Some(step) = steps.next() {
            let launches = 1 + std::iter::from_fn(|| steps.next_if_eq(&step)).count() as i64;
            self.steps.add_launches(step, launches);
        }
    }

    fn add_work(&mut self, batch: &Batch, rows: Range<usize>, kind_of: impl Fn(usize) -> Kind) {
        self.is_without_work = false;
        self.call_sites.add(batch, rows.clone());
        let columns = batch.shared_columns();
        let (Some(starts), Some(durations), Some(steps), Some(samples), Some(devices), Some(weights), Some(launches)) = (
            columns.start_ns,
            columns.duration_ns,
            columns.step,
            columns.sample,
            columns.device,
            columns.weight,
            columns.launch_ns,
        ) else {
            return;
        };
        let mut all = Vec::with_capacity(rows.len());
        let (mut last_gpu, mut held_up_ns) = (None, Vec::new());
        for row in rows {
            let Some(duration_ns) = durations.get(row) else { continue };
            let device = devices.get(row);
            let gpu = match last_gpu {
                Some((last, gpu)) if last == device => gpu,
                _ => last_gpu.insert((device, self.breakdown.position_of(device))).1,
            };
            let start_ns = starts.values()[row];
            all.push(Work {
                start_ns,
                end_ns: start_ns.saturating_add(duration_ns.max(0)),
                step: steps.get(row).and_then(|step| step.try_into().ok()).unwrap_or(-1),
                gpu,
                kind: kind_of(row),
                sample: self.samples.place_of((samples.get(row), weights.get(row))),
            });
            if weights.get(row) == Some(0)
                && launches.get(row).is_some_and(|it| start_ns.saturating_sub(it) > LONG_GAP_NS)
            {
                held_up_ns.push(start_ns);
            }
        }
        let complete_at = all.iter().map(|work| work.end_ns).max().and_then(|end_ns| self.complete_at(end_ns));
        for run in all.chunk_by(|a, b| a.step == b.step).filter(|run| run[0].step >= 0) {
            let mut extent = Extent::default();
            for work in run {
                extent.first_ns = extent.first_ns.min(work.start_ns);
                extent.end_ns = extent.end_ns.max(work.end_ns);
            }
            extent.weight = self.samples.at(run[0].sample).1;
            extent.is_behind_untraced = extent.weight == Some(0) && held_up_ns.contains(&extent.first_ns);
            if run[0].kind != Kind::Copy {
                (extent.first_kernel_ns, extent.kernels) = (extent.first_ns, run.len() as i64);
            }
            self.steps.add_work(run[0].step.into(), extent, complete_at);
        }
        self.queue.push(all, complete_at);
    }

    /// Counts the kernels that have no time, and adds the others' time to their ranges.
    fn add_kernel_details(&mut self, batch: &Batch, rows: Range<usize>) {
        let Some(kernels) = batch.columns::<Kernel>() else { return };
        let mut totals = NameTotals::new(&kernels.marker);
        let mut launcher = None;
        let mut unmarked: Vec<(UnmarkedKey, Unmarked)> = Vec::new();
        for row in rows {
            let start_ns = kernels.start_ns.values()[row];
            let Some(kernel_ns) = kernels.duration_ns.get(row) else {
                if let Some(step) = kernels.step.get(row) {
                    let is_unfinished = kernels.unfinished.is_set(row);
                    self.steps.add_work(step, Extent { kernels: 1, is_unfinished, ..Extent::default() }, None);
                }
                if kernels.unfinished.is_set(row) {
                    let gpu = self.breakdown.position_of(kernels.device.get(row));
                    self.breakdown.add_note(start_ns, gpu, Note::UnfinishedKernel);
                }
                continue;
            };
            let (tid, kernel_ns) =
                (kernels.tid.get(row), kernel_ns.saturating_mul(kernels.weight.get(row).unwrap_or(1).into()));
            if let Some(total) = totals.of(row, start_ns) {
                total.kernel_ns = total.kernel_ns.saturating_add(kernel_ns);
                if let Some(tid) = tid.filter(|_| std::mem::replace(&mut launcher, tid) != tid) {
                    self.ranges.add_launcher(tid);
                }
            } else if let (Some((step, tid)), Some(first_launch_ns)) =
                (kernels.step.get(row).zip(tid), kernels.launch_ns.get(row))
            {
                let key = (step, tid, first_launch_ns / 1_000_000);
                match unmarked.last_mut() {
                    Some((last, total)) if *last == key => {
                        total.first_launch_ns = total.first_launch_ns.min(first_launch_ns);
                        total.kernel_ns = total.kernel_ns.saturating_add(kernel_ns);
                    }
                    _ => unmarked.push((key, Unmarked { first_launch_ns, kernel_ns })),
                }
            }
        }
        totals.finish().for_each(|total| self.ranges.add(total, false));
        unmarked.into_iter().for_each(|(key, part)| self.ranges.add_unmarked(key, part));
    }

    fn add_markers(&mut self, batch: &Batch, rows: Range<usize>) {
        let Some(markers) = batch.columns::<Marker>() else { return };
        let is_range = markers.kind.map(|kind| kind == "range" || kind == "span");
        let workloads = Vec::from_iter(markers.name.dictionary().map(Workload::named));
        let mut totals = NameTotals::new(&markers.name);
        for row in rows {
            let start_ns = markers.start_ns.values()[row];
            if is_range(row) != Some(true) {
                for stretches in [&mut self.pauses, &mut self.breakdown.untraced] {
                    match markers.kind.get(row) {
                        Some("pause") => stretches.add(start_ns, i64::MAX),
                        Some("resume") => stretches.resume(start_ns),
                        _ => {}
                    }
                }
                continue;
            }
            let Some(duration_ns) = markers.duration_ns.get(row) else { continue };
            let name = || markers.name.text(row).cloned().unwrap_or_default();
            let is_step = markers.is_step.is_set(row);
            if let Some((step, workload)) =
                markers.step.get(row).zip(markers.name.key(row).and_then(|key| workloads[key].as_ref()))
            {
                self.steps.describe(step, workload);
            }
            if is_step {
                self.ranges.add(RangeStat { name: name(), start_ns, ..RangeStat::default() }, true);
            } else if let Some(total) = totals.of(row, start_ns) {
                total.calls += 1;
                total.host_ns = total.host_ns.saturating_add(duration_ns);
            }
            if duration_ns >= LONG_GAP_NS && !is_step && self.idle.is_driver(markers.tid.get(row)) {
                self.phases.add_range(markers.name.get(row).unwrap_or_default(), start_ns, duration_ns);
            }
            if duration_ns >= if is_step { MIN_SPAN_NS } else { MIN_RANGE_NS } {
                let (end_ns, tid) = (start_ns.saturating_add(duration_ns), markers.tid.get(row));
                self.add_span(HostSpan { name: name(), start_ns, end_ns, tid, is_call: false, is_step });
            }
        }
        totals.finish().for_each(|total| self.ranges.add(total, false));
    }

    fn add_span(&mut self, span: HostSpan) {
        if self.spans.len() == MAX_SPANS {
            // The long ones explain the long gaps, and the new ones the work that has not been settled.
            let older = &mut self.spans[..MAX_SPANS * 3 / 4];
            older.select_nth_unstable_by_key(MAX_SPANS / 4, |span| Reverse(span.duration_ns()));
            self.spans.drain(MAX_SPANS / 4..MAX_SPANS * 3 / 4);
        }
        self.spans.push(span);
    }

    /// Completes the rows of the process's oldest time.
    pub fn settle(&mut self, settle: Settle) -> RollupRows {
        let now = Instant::now();
        self.idle.is_traced_in_part = self.samples.exist();
        let spans = std::mem::take(&mut self.spans);
        let is_long_range = |span: &&HostSpan| !span.is_call && !span.is_step && span.duration_ns() >= MIN_SPAN_NS;
        let mut ranges: Vec<_> = spans.iter().filter(is_long_range).collect();
        ranges.sort_by_key(|range| (range.start_ns, Reverse(range.end_ns)));
        let mut until_ns = match settle {
            Settle::Due => self.queue.complete_until(now),
            Settle::Oldest => self.queue.oldest_until(),
            Settle::All => Some(i64::MAX),
        };
        // Where steps and not work fill the memory, the older half of them is closed.
        let most_steps = if self.steps.bytes() > self.queue.bytes() { self.steps.count() / 2 } else { usize::MAX };
        while let Some(first) = self.steps.first() {
            let is_closed = match settle {
                Settle::Due => self.steps.first_has_ended() && self.steps.first_is_complete(now),
                Settle::Oldest => {
                    self.steps.first_has_ended() && (Some(first.end_ns) < until_ns || self.steps.count() > most_steps)
                }
                Settle::All => true,
            };
            if !is_closed {
                // Its work waits for its row, unless the memory is needed.
                if settle == Settle::Oldest && Some(first.start_ns) < until_ns {
                    self.begin_step(first, &ranges);
                } else {
                    until_ns = until_ns.map(|until_ns| until_ns.min(first.start_ns));
                }
                break;
            }
            if let Some(closed) = self.steps.close_first() {
                self.close_step(closed, &ranges);
            }
        }
        let work = until_ns.map(|until_ns| self.queue.take(until_ns)).unwrap_or_default();
        work.iter().for_each(|work| self.sweep(work, &spans, &ranges));
        if let Some(until_ns) = self.untraced_until_ns.take_if(|until_ns| self.queue.begins_after(*until_ns)) {
            let around = Surroundings { untraced: &self.breakdown.untraced, ranges: &ranges };
            self.idle.add_untraced_time(self.breakdown.reach_ns().unwrap_or(until_ns), until_ns, &around);
        }
        self.spans = spans;
        self.gaps.explain(&self.spans);
        if let Some((previous, _)) = self.previous {
            self.ranges.assign_unmarked(previous.step, &self.spans);
        }
        if let Some(reach_ns) = self.breakdown.reach_ns().filter(|_| !work.is_empty() && settle != Settle::All) {
            self.spans.retain(|span| span.end_ns > reach_ns.saturating_sub(HOST_LEAD_NS));
        }
        if settle == Settle::All {
            self.breakdown.finish();
            self.idle.finish(self.breakdown.reach_ns());
            if let Some((Bounds { step, end_ns, .. }, _)) = self.previous {
                self.phases
                    .write_named((end_ns, i64::MAX), &Phase { start_ns: end_ns, step: Some(step), ..Phase::default() });
            }
        } else if settle == Settle::Due && self.breakdown.reach_ns().is_none() && self.steps.count() == 0 {
            self.idle.keep_rows_until(unix_now_ns() - LONE_SAMPLE_NS);
        }
        let window = Duration::from_nanos(WINDOW_NS as u64);
        if settle == Settle::All || (settle == Settle::Due && self.unflushed_since.is_some_and(|it| now - it > window))
        {
            self.gaps.flush(&self.spans);
            self.ranges.flush();
            self.call_sites.flush();
            self.unflushed_since = (self.queue.bytes() > 0).then_some(now);
        }
        self.samples.weigh(&mut self.breakdown.rows, self.idle.rows());
        self.samples.forget_rows();
        let (idle_stats, host_samples, filtered_samples) = self.idle.take_output();
        RollupRows {
            idle_stats,
            host_samples,
            filtered_samples,
            phases: std::mem::take(&mut self.phases.rows),
            steps: std::mem::take(&mut self.finished_steps),
            gpu_time: std::mem::take(&mut self.breakdown.rows),
            gaps: std::mem::take(&mut self.gaps.rows),
            range_stats: std::mem::take(&mut self.ranges.rows),
            call_site_stats: std::mem::take(&mut self.call_sites.rows),
        }
    }

    fn begin_step(&mut self, bounds: Bounds, ranges: &[&HostSpan]) {
        if self.begun.replace(bounds.step) == Some(bounds.step) {
            return;
        }
        if let Some((previous, lacked_work)) = self.previous {
            // Steps that are missing were filtered out or lost, and their time was not idle.
            let lacks_steps = previous.step + 1 != bounds.step;
            if lacked_work || lacks_steps {
                self.breakdown.untraced.add(previous.end_ns, bounds.start_ns);
            }
            let (from_ns, to_ns) = (previous.end_ns, bounds.start_ns.max(previous.end_ns));
            let unrecorded_ns =
                if lacks_steps { to_ns.saturating_sub(from_ns) } else { self.pauses.overlap(from_ns, to_ns) };
            let around = Surroundings { untraced: &self.breakdown.untraced, ranges };
            self.phases.write_between(previous.step, (from_ns, to_ns), unrecorded_ns, &around);
        } else {
            self.phases
                .write_named((i64::MIN, bounds.start_ns), &Phase { start_ns: bounds.start_ns, ..Phase::default() });
        }
        self.breakdown.add_boundary(bounds.start_ns, Some(bounds.step));
        let excess_ns = self.usual_steps.excess_ns(bounds.class, bounds.end_ns.saturating_sub(bounds.start_ns));
        self.idle.add_boundary(Boundary { at_ns: bounds.start_ns, step: Some(bounds.step), excess_ns });
    }

    fn close_step(&mut self, ClosedStep { bounds, row, lacks_work, has_work }: ClosedStep, ranges: &[&HostSpan]) {
        // A step whose only trace is a kernel with no time has no place.
        if row.is_none() && bounds.start_ns == bounds.end_ns {
            return;
        }
        self.begin_step(bounds, ranges);
        self.breakdown.add_boundary(bounds.end_ns, None);
        self.idle.add_boundary(Boundary { at_ns: bounds.end_ns, ..Boundary::default() });
        let is_between_samples = !has_work && self.samples.exist();
        self.untraced_until_ns = if is_between_samples { Some(bounds.end_ns) } else { self.untraced_until_ns };
        if lacks_work || is_between_samples {
            let from_ns = self.previous.map_or(bounds.start_ns, |(previous, _)| previous.end_ns.min(bounds.start_ns));
            self.breakdown.untraced.add(from_ns, bounds.end_ns);
        }
        if self.is_without_work && self.idle.has_samples {
            let around = Surroundings { untraced: &self.breakdown.untraced, ranges };
            self.idle.add_time_without_work(bounds.start_ns, bounds.end_ns, &around);
        } else if self.breakdown.reach_ns().is_none() && self.queue.bytes() == 0 && self.idle.has_samples {
            self.idle.pass(bounds.end_ns, false);
        }
        self.previous = Some((bounds, lacks_work));
        if let Some(mut row) = row {
            // A step that no range marks would otherwise take in all the steps that a pause hid.
            if row.rule != "marker" {
                let paused_ns = self.pauses.overlap(bounds.start_ns, bounds.end_ns);
                row.duration_ns = row.duration_ns.map(|ns| ns - paused_ns);
                self.phases.write_unrecorded(bounds.start_ns, paused_ns, bounds.step);
            }
            self.finished_steps.push(row);
        }
    }

    #[inline]
    fn sweep(&mut self, work: &Work, spans: &[HostSpan], ranges: &[&HostSpan]) {
        let reach_ns = self.breakdown.reach_ns().unwrap_or(work.start_ns);
        let stamp = self.samples.at(work.sample);
        if stamp.0 != self.samples.current.0 {
            self.breakdown.untraced.extend(reach_ns, work.start_ns);
        }
        let around = Surroundings { untraced: &self.breakdown.untraced, ranges };
        if let Some((cause, call_site)) = self.idle.add_work(work, reach_ns, &around)
            && around.untraced.overlap(reach_ns, work.start_ns) == 0
        {
            let (duration_ns, cause) = (work.start_ns.saturating_sub(reach_ns), Some(cause.name()));
            let step = (work.step >= 0).then_some(work.step.into());
            self.gaps.add(Gap { start_ns: reach_ns, duration_ns, step, cause, call_site, ..Gap::default() }, spans);
        }
        self.breakdown.add(work);
        if stamp != self.samples.current {
            self.samples.weigh(&mut self.breakdown.rows, self.idle.rows());
            self.samples.current = stamp;
        }
    }
}

/// Sums for each text of a column, kept by its key so that no text is hashed for a row.
struct NameTotals<'a> {
    names: &'a TextColumn,
    totals: Vec<Option<RangeStat>>,
}

impl<'a> NameTotals<'a> {
    fn new(names: &'a TextColumn) -> Self {
        Self { names, totals: vec![None; names.dictionary().len()] }
    }

    /// The sums for a row's text, unless that is null.
    #[inline]
    fn of(&mut self, row: usize, start_ns: i64) -> Option<&mut RangeStat> {
        let fresh =
            || RangeStat { name: self.names.get(row).unwrap_or_default().into(), start_ns, ..RangeStat::default() };
        Some(self.totals[self.names.key(row)?].get_or_insert_with(fresh))
    }

    fn finish(self) -> impl Iterator<Item = RangeStat> {
        self.totals.into_iter().flatten()
    }
}
