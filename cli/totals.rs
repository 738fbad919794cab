//! What a run adds up as it goes, for its summary and for `gputap top`.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use anyhow::Result;
use gputap_core::call_sites::{CallSiteLookup, place_of};
use gputap_core::{Emitter, Stage};
use gputap_tables::{
    Batch, CallSiteStat, Finding, Histogram, KernelStat, Overhead, Process, Step, Table, Text, describe_overhead, text,
};
use parking_lot::Mutex;

use crate::statistics::Tally;

const RECENT_STEPS: usize = 300;
/// Names past this many bytes are counted together.
const MAX_NAME_BYTES: usize = 4 << 20;
const MAX_LINES: usize = 10_000;

/// The wall time and the busy time. A step between two samples has no busy time.
pub(crate) type StepTimes = (i64, Option<i64>);

/// The launches and the nanoseconds of a kernel or a line.
#[derive(Clone, Copy, Default)]
struct Total {
    /// Of the samples of steps, which stand for the steps since the last of them too.
    of_steps: [u64; 2],
    other: [u64; 2],
}

impl Total {
    fn add(&mut self, amounts: [i64; 2], weight: Option<i32>, is_of_steps: bool) {
        let sums = if is_of_steps { &mut self.of_steps } else { &mut self.other };
        for (sum, amount) in sums.iter_mut().zip(amounts) {
            *sum = sum.saturating_add((amount as u64).saturating_mul(weight.unwrap_or(1).max(0) as u64));
        }
    }

    fn estimate(&self, scale: f64) -> [u64; 2] {
        [0, 1].map(|it| self.other[it].saturating_add((self.of_steps[it] as f64 * scale).round() as u64))
    }
}

#[derive(Default)]
pub(crate) struct Totals {
    kernels: HashMap<Text, Total>,
    /// Work that has no line is under `None`.
    lines: HashMap<Option<Text>, Total>,
    call_sites: CallSiteLookup,
    name_bytes: usize,
    pub(crate) steps: Histogram,
    pub(crate) busy: Histogram,
    recent_ns: VecDeque<StepTimes>,
    /// The start of the latest window, and the share of it that each process's kernels took.
    window: (i64, HashMap<i64, f64>),
    pub(crate) is_sampled: bool,
    /// How many steps followed the first, and how many of them the samples stand for.
    later_steps: f64,
    weights: f64,
    /// Whether a step has had each weight. What a job did before its steps was traced in slices of time, with others.
    is_of_steps: HashMap<i32, bool>,
    /// The latest of each rank.
    overhead: BTreeMap<i32, Overhead>,
    /// Those that hold, by their id and their process, each with its rank.
    findings: BTreeMap<(Text, i64), (i32, Finding)>,
    /// On request.
    pub(crate) statistics: Option<Tally>,
}

/// A stage that passes everything on and adds up the aggregates.
#[derive(Clone, Default)]
pub(crate) struct Summary(pub(crate) Arc<Mutex<Totals>>);

impl Stage for Summary {
    fn process(&mut self, batch: Batch, out: &mut Emitter) -> Result<()> {
        let mut totals = self.0.lock();
        totals.note_weights(&batch);
        for (origin, KernelStat { name, calls, total_ns, start_ns, duration_ns, sampled, weight, .. }) in batch.rows() {
            totals.is_sampled |= sampled.is_some();
            if start_ns > totals.window.0 {
                totals.window = (start_ns, HashMap::new());
            }
            if let Some(length_ns) = duration_ns.filter(|_| start_ns == totals.window.0 && sampled.is_none()) {
                *totals.window.1.entry(origin.pid).or_default() += total_ns as f64 / length_ns.max(1) as f64;
            }
            let is_of_steps = totals.is_of_steps(weight);
            totals.of_kernel(name).add([calls, total_ns], weight, is_of_steps);
        }
        totals.call_sites.add(&batch);
        for (_, CallSiteStat { call_site, kernels, copies, total_ns, weight, .. }) in batch.rows() {
            let has_room = totals.lines.len() < MAX_LINES;
            let line = totals.call_sites.get(call_site).and_then(place_of);
            let line = line.filter(|line| has_room || totals.lines.contains_key(&Some(line.clone())));
            let is_of_steps = totals.is_of_steps(weight);
            totals.lines.entry(line).or_default().add([kernels + copies, total_ns], weight, is_of_steps);
        }
        for (origin, overhead) in batch.rows() {
            totals.overhead.insert(origin.rank, overhead);
        }
        for (_, Step { duration_ns, busy_ns, sampled, step, weight, .. }) in batch.rows() {
            if let Some(duration_ns) = duration_ns {
                if step > 0 {
                    totals.later_steps += 1.0;
                    totals.weights += weight.map_or(0.0, f64::from);
                }
                totals.steps.add(duration_ns);
                let busy_ns = (sampled != Some(false)).then(|| busy_ns.unwrap_or(0));
                busy_ns.into_iter().for_each(|busy_ns| totals.busy.add(busy_ns));
                let is_full = totals.recent_ns.len() == RECENT_STEPS;
                totals.recent_ns.pop_front_if(|_| is_full);
                totals.recent_ns.push_back((duration_ns, busy_ns));
            }
        }
        for (origin, finding) in batch.rows::<Finding>() {
            let key = (finding.finding.clone(), origin.pid);
            if finding.is_active {
                totals.findings.insert(key, (origin.rank, finding))
            } else {
                totals.findings.remove(&key)
            };
        }
        for (origin, _) in batch.rows::<Process>() {
            totals.findings.retain(|key, _| key.1 != origin.pid);
        }
        if let Some(statistics) = &mut totals.statistics {
            statistics.add(&batch);
        }
        out.pass(batch);
        Ok(())
    }
}

impl Totals {
    /// Kernels and copies come ahead of their aggregates.
    fn note_weights(&mut self, batch: &Batch) {
        if !matches!(batch.table(), Table::Kernels | Table::Copies) {
            return;
        }
        let columns = batch.shared_columns();
        let Some((weights, steps)) = columns.weight.zip(columns.step) else { return };
        for (weight, step) in (0..batch.count() as usize).filter_map(|row| Some((weights.get(row)?, steps.get(row)))) {
            *self.is_of_steps.entry(weight).or_default() |= step > Some(0);
        }
    }

    fn is_of_steps(&self, weight: Option<i32>) -> bool {
        weight.is_some_and(|weight| self.is_of_steps.get(&weight) != Some(&false))
    }

    /// Makes the samples stand for the steps since the last of them too.
    fn scale(&self) -> f64 {
        if self.weights > 0.0 { self.later_steps / self.weights } else { 1.0 }
    }

    fn of_kernel(&mut self, mut name: Text) -> &mut Total {
        if !self.kernels.contains_key(&name) {
            self.name_bytes += name.len() + 100;
            name = if self.name_bytes > MAX_NAME_BYTES { text!("(other kernels)") } else { name };
        }
        self.kernels.entry(name).or_default()
    }
}

impl Summary {
    /// Has it start with rocprofv3's statistics.
    pub(crate) fn add_statistics(&self, tally: Tally) {
        self.0.lock().statistics = Some(tally);
    }

    /// How many steps there were, the latest, and the share of the latest window that a process's kernels took.
    pub(crate) fn lately(&self) -> (u64, Vec<StepTimes>, Option<f64>) {
        let Totals { steps, recent_ns, window: (_, shares), .. } = &*self.0.lock();
        let share = (!shares.is_empty()).then(|| shares.values().sum::<f64>() / shares.len() as f64);
        (steps.count as u64, recent_ns.iter().copied().collect(), share)
    }

    /// Each finding that holds, on the rank where it costs most. The dearest are first, after those about memory.
    pub(crate) fn findings(&self) -> Vec<(i32, Finding)> {
        let mut all = Vec::from_iter(self.0.lock().findings.values().cloned());
        all.sort_by(|a, b| b.1.share.unwrap_or(f64::MAX).total_cmp(&a.1.share.unwrap_or(f64::MAX)));
        let mut seen = HashSet::new();
        all.retain(|(_, finding)| seen.insert(finding.finding.clone()));
        all
    }

    pub(crate) fn top_kernels(&self, count: usize) -> Vec<Share> {
        let totals = self.0.lock();
        let named =
            totals.kernels.iter().map(|(name, &total)| (Some(name.strip_prefix("void ").unwrap_or(name)), total));
        largest(named, count, totals.scale())
    }

    pub(crate) fn top_lines(&self, count: usize) -> Vec<Share> {
        let totals = self.0.lock();
        largest(totals.lines.iter().map(|(line, &total)| (line.as_deref(), total)), count, totals.scale())
    }

    /// Where only samples are traced, sentences on that and on its cost.
    pub(crate) fn sampling(&self) -> Vec<String> {
        let totals = self.0.lock();
        let highest = totals.overhead.values().max_by(|a, b| a.ratio.total_cmp(&b.ratio));
        let note =
            totals.is_sampled.then(|| "Kernels and copies are samples, and their totals are estimates".to_owned());
        note.into_iter().chain(highest.into_iter().flat_map(describe_overhead)).collect()
    }
}

/// A name, its calls, its nanoseconds and its share of all.
pub(crate) type Share = (String, u64, u64, f64);

fn largest<'a>(totals: impl Iterator<Item = (Option<&'a str>, Total)>, count: usize, scale: f64) -> Vec<Share> {
    let mut totals = Vec::from_iter(totals.map(|(name, total)| (name, total.estimate(scale))));
    totals.sort_by_key(|&(name, [_, nanoseconds])| (std::cmp::Reverse(nanoseconds), name));
    let all = totals.iter().map(|(_, [_, nanoseconds])| *nanoseconds as f64).sum::<f64>().max(1.0);
    let share = |(name, [calls, ns]): (Option<&str>, [u64; 2])| Some((name?.to_owned(), calls, ns, ns as f64 / all));
    totals.into_iter().filter_map(share).take(count).collect()
}
