//! The few lines that end a run: the top kernels, what was lost, and where the data is.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use anyhow::Result;
use gputap_core::internal::{
    AnyRow, Cause, Histogram, KernelStat, NO_ROOM, Report, Step, Text, counted, grouped, printable, shown_time, text,
};
use gputap_core::{Batch, Emitter, Stage, Table};
use gputap_formats::Statistics;
use parking_lot::Mutex;

const SHOWN_KERNELS: usize = 8;
const NAME_WIDTH: usize = 80;
const RECENT_STEPS: usize = 300;
/// Names past this many bytes are counted together.
const MAX_NAME_BYTES: usize = 4 << 20;

#[derive(Default)]
struct Totals {
    /// The calls and the nanoseconds of each kernel.
    kernels: HashMap<Text, (u64, u64)>,
    name_bytes: usize,
    steps: Histogram,
    busy: Histogram,
    /// The wall time and the busy time of the latest steps. One between two samples has no busy time.
    recent_ns: VecDeque<(i64, Option<i64>)>,
    /// The start of the latest window, and the share of it that each process's kernels took.
    window: (i64, HashMap<i64, f64>),
    is_sampled: bool,
    /// On request.
    statistics: Option<Statistics>,
}

/// A stage that passes everything on and adds up the aggregates.
#[derive(Clone, Default)]
pub(crate) struct Summary(Arc<Mutex<Totals>>);

impl Stage for Summary {
    fn process(&mut self, batch: Batch, out: &mut Emitter) -> Result<()> {
        let mut totals = self.0.lock();
        for (origin, KernelStat { name, calls, total_ns, start_ns, duration_ns, sampled, .. }) in batch.rows() {
            totals.is_sampled |= sampled.is_some();
            if start_ns > totals.window.0 {
                totals.window = (start_ns, HashMap::new());
            }
            if let Some(length_ns) = duration_ns.filter(|_| start_ns == totals.window.0 && sampled.is_none()) {
                *totals.window.1.entry(origin.pid).or_default() += total_ns as f64 / length_ns.max(1) as f64;
            }
            totals.add(name, calls as u64, total_ns as u64);
        }
        for (_, Step { duration_ns, busy_ns, sampled, .. }) in batch.rows() {
            if let Some(duration_ns) = duration_ns {
                totals.steps.add(duration_ns);
                let busy_ns = (sampled != Some(false)).then(|| busy_ns.unwrap_or(0));
                busy_ns.into_iter().for_each(|busy_ns| totals.busy.add(busy_ns));
                let is_full = totals.recent_ns.len() == RECENT_STEPS;
                totals.recent_ns.pop_front_if(|_| is_full);
                totals.recent_ns.push_back((duration_ns, busy_ns));
            }
        }
        if let Some(statistics) = &mut totals.statistics {
            AnyRow::of(&batch).for_each(|(_, row)| statistics.add(&row));
        }
        out.pass(batch);
        Ok(())
    }
}

impl Totals {
    fn add(&mut self, mut name: Text, calls: u64, nanoseconds: u64) {
        if !self.kernels.contains_key(&name) {
            self.name_bytes += name.len() + 100;
            name = if self.name_bytes > MAX_NAME_BYTES { text!("(other kernels)") } else { name };
        }
        let total = self.kernels.entry(name).or_default();
        *total = (total.0 + calls, total.1.saturating_add(nanoseconds));
    }
}

impl Summary {
    /// Has it start with rocprofv3's statistics.
    pub(crate) fn add_statistics(&self) {
        self.0.lock().statistics = Some(Statistics::default());
    }

    fn statistics(&self) -> Vec<String> {
        let line = |[name, numbers @ ..]: [String; 8]| {
            format!("{}  {}", numbers.map(|number| format!("{number:>16}")).join(" "), printable(&name, 2 * NAME_WIDTH))
        };
        let table = |(domain, lines): (&str, Vec<_>)| {
            let lines = [Statistics::HEADER.map(str::to_owned)].into_iter().chain(lines).map(line);
            [format!("{}:", domain.to_uppercase())].into_iter().chain(lines).chain([String::new()])
        };
        self.0.lock().statistics.iter().flat_map(Statistics::tables).flat_map(table).collect()
    }

    /// `remarks` qualify the counts, and stand with the losses.
    pub(crate) fn lines(&self, report: &Report, remarks: Vec<String>) -> Vec<String> {
        let produced =
            |table| report.sinks.first().and_then(|(_, tables)| tables.get(&table)).map_or(0, |rows| rows.produced);
        let counts = [
            (Table::Kernels, "kernel", "kernels"),
            (Table::Copies, "copy", "copies"),
            (Table::ApiCalls, "API call", "API calls"),
            (Table::Markers, "marker", "markers"),
            (Table::Processes, "process", "processes"),
        ];
        let [counts @ .., processes] = counts.map(|(table, one, many)| counted(produced(table), one, many));
        let rare = [
            (Table::Collectives, "collective", "collectives"),
            (Table::Counters, "counter value", "counter values"),
            (Table::PcSamples, "PC sample", "PC samples"),
            (Table::ThreadTraces, "thread trace", "thread traces"),
            (Table::Waves, "traced wave", "traced waves"),
        ];
        let rare = rare
            .into_iter()
            .filter(|kind| produced(kind.0) > 0)
            .map(|(table, one, many)| counted(produced(table), one, many));
        let mut lines =
            vec![format!("gputap: {} from {processes}", counts.into_iter().chain(rare).collect::<Vec<_>>().join(", "))];
        lines.extend(self.steps());
        lines.extend(self.kernel_lines());
        lines
            .extend(self.0.lock().is_sampled.then(|| "Kernels and copies are samples, by the light preset".to_owned()));
        lines.extend(losses(report));
        lines.extend(remarks);
        lines.extend(report.locations.iter().map(|line| printable(line, 4096)));
        lines.iter_mut().skip(1).for_each(|line| line.insert_str(0, "  "));
        [self.statistics(), lines].concat()
    }

    /// Medians, since the first steps are many times slower.
    fn steps(&self) -> Option<String> {
        let Totals { steps, busy, .. } = &*self.0.lock();
        let [wall, work] = [steps, busy].map(|durations| shown_time(durations.percentile(50) as f64));
        let work = if busy.total_ns > 0 { format!(", with {work} of work on the GPU") } else { String::new() };
        (steps.count > 0)
            .then(|| format!("{}; the median is {wall}{work}", counted(steps.count as u64, "step", "steps")))
    }

    /// How many steps there were, the latest, and the share of the latest window that a process's kernels took.
    pub(crate) fn lately(&self) -> (u64, Vec<(i64, Option<i64>)>, Option<f64>) {
        let Totals { steps, recent_ns, window: (_, shares), .. } = &*self.0.lock();
        let share = (!shares.is_empty()).then(|| shares.values().sum::<f64>() / shares.len() as f64);
        (steps.count as u64, recent_ns.iter().copied().collect(), share)
    }

    /// The name, the calls, the nanoseconds and the share of each.
    pub(crate) fn top_kernels(&self, count: usize) -> Vec<(String, u64, u64, f64)> {
        let totals = self.0.lock();
        let mut kernels = Vec::from_iter(&totals.kernels);
        kernels.sort_by_key(|&(name, &(_, nanoseconds))| (std::cmp::Reverse(nanoseconds), name));
        let all = kernels.iter().map(|(_, total)| total.1 as f64).sum::<f64>().max(1.0);
        let described = |(name, &(calls, nanoseconds)): (&Text, &(u64, u64))| {
            (name.strip_prefix("void ").unwrap_or(name).to_owned(), calls, nanoseconds, nanoseconds as f64 / all)
        };
        kernels.into_iter().take(count).map(described).collect()
    }

    fn kernel_lines(&self) -> Vec<String> {
        let kernels = self.top_kernels(SHOWN_KERNELS);
        let heading =
            (!kernels.is_empty()).then(|| format!("{:>10} {:>6} {:>11}  kernel", "GPU time", "share", "calls"));
        let rows = kernels.into_iter().map(|(name, calls, nanoseconds, share)| {
            let (time, name) = (shown_time(nanoseconds as f64), printable(&name, NAME_WIDTH));
            format!("{time:>10} {:>5.1}% {:>11}  {name}", 100.0 * share, grouped(calls))
        });
        heading.into_iter().chain(rows).collect()
    }
}

pub(crate) fn loss((Cause { place, reason, table, sink }, &count): (&Cause, &u64)) -> String {
    let what = match table {
        Some(table) => format!("{} of {}", counted(count, "row", "rows"), table.name()),
        None => counted(count, "record", "records"),
    };
    let place = sink.as_ref().map_or(place.to_string(), |sink| format!("{sink} {place}"));
    printable(&format!("Lost {what} in the {place}: {reason}"), 200)
}

fn losses(report: &Report) -> Vec<String> {
    let mut lines: Vec<_> = report.losses.iter().map(loss).collect();
    if lines.is_empty() {
        lines.push("Lost nothing".to_owned());
    } else if report.losses.keys().any(|cause| NO_ROOM.contains(&cause.reason.as_str())) {
        lines.push("With --lossless the job would have waited instead".to_owned());
    }
    lines
}
