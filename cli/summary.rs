//! The few lines that end a run: the top kernels, what was lost, and where the data is.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use gputap_core::internal::{Cause, Report, Text, printable, text};
use gputap_core::{Batch, Emitter, Stage, Table};
use parking_lot::Mutex;

const SHOWN_KERNELS: usize = 8;
const NAME_WIDTH: usize = 80;
/// Names past this many bytes are counted together.
const MAX_NAME_BYTES: usize = 4 << 20;

#[derive(Default)]
struct Totals {
    /// The calls and the nanoseconds of each kernel.
    kernels: HashMap<Text, (u64, u64)>,
    name_bytes: usize,
}

/// A stage that passes everything on and adds up the kernels.
#[derive(Clone, Default)]
pub(crate) struct Summary(Arc<Mutex<Totals>>);

impl Stage for Summary {
    fn process(&mut self, batch: Batch, out: &mut Emitter) -> Result<()> {
        if batch.table() == Table::Kernels
            && let Some((names, durations)) = batch.column::<Text>("name").zip(batch.column::<i64>("duration_ns"))
        {
            let mut totals = self.0.lock();
            for (name, duration) in names.zip(durations).filter_map(|(name, duration)| name.zip(duration)) {
                totals.add(name, 1, duration as u64);
            }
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
    pub(crate) fn lines(&self, report: &Report) -> Vec<String> {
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
        let mut lines = vec![format!("gputap: {} from {processes}", counts.join(", "))];
        lines.extend(self.top_kernels());
        lines.extend(losses(report));
        lines.extend(report.locations.iter().map(|line| printable(line, 4096)));
        lines.iter_mut().skip(1).for_each(|line| line.insert_str(0, "  "));
        lines
    }

    fn top_kernels(&self) -> Vec<String> {
        let totals = self.0.lock();
        let mut kernels: Vec<_> =
            totals.kernels.iter().map(|(name, &(calls, nanoseconds))| (nanoseconds as f64, calls, name)).collect();
        kernels.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.2.cmp(b.2)));
        let all = kernels.iter().map(|kernel| kernel.0).sum::<f64>().max(1.0);
        let heading =
            (!kernels.is_empty()).then(|| format!("{:>10} {:>6} {:>11}  kernel", "GPU time", "share", "calls"));
        let rows = kernels.iter().take(SHOWN_KERNELS).map(|&(nanoseconds, calls, name)| {
            let name = printable(name.strip_prefix("void ").unwrap_or(name), NAME_WIDTH);
            format!("{:>10} {:>5.1}% {:>11}  {name}", time(nanoseconds), 100.0 * nanoseconds / all, grouped(calls))
        });
        heading.into_iter().chain(rows).collect()
    }
}

fn losses(report: &Report) -> Vec<String> {
    let line = |(Cause { place, reason, table, sink }, &count): (&Cause, &u64)| {
        let what = match table {
            Some(table) => format!("{} of {}", counted(count, "row", "rows"), table.name()),
            None => counted(count, "record", "records"),
        };
        let place = sink.as_ref().map_or(place.to_string(), |sink| format!("{sink} {place}"));
        printable(&format!("Lost {what} in the {place}: {reason}"), 200)
    };
    let mut lines: Vec<_> = report.losses.iter().map(line).collect();
    if lines.is_empty() {
        lines.push("Lost nothing".to_owned());
    } else if report.losses.keys().any(|cause| ["it was full", "it was too slow"].contains(&cause.reason.as_str())) {
        lines.push("With --lossless the job would have waited instead".to_owned());
    }
    lines
}

pub(crate) fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{} {}", grouped(count), if count == 1 { one } else { many })
}

fn grouped(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", grouped(number / 1000), number % 1000) }
}

fn time(nanoseconds: f64) -> String {
    let (size, unit) = [(1e9, "s"), (1e6, "ms")].into_iter().find(|unit| nanoseconds >= unit.0).unwrap_or((1e3, "µs"));
    format!("{:.1} {unit}", nanoseconds / size)
}
