//! The few lines that end a run: the top lines and kernels, what was lost, and where the data is.

use std::collections::BTreeMap;

use gputap_core::{LedgerReport, LossCause, NO_ROOM};
use gputap_tables::{IN_RUN, Table, counted, describe_loss, grouped, human_time, printable};

use crate::statistics::Tally;
use crate::totals::{Share, Summary, Totals};

pub(crate) const NO_LOSS: &str = "Lost nothing";
const SHOWN_LINES: usize = 3;
const SHOWN_KERNELS: usize = 8;
const NAME_WIDTH: usize = 80;
/// A path is shown whole, since its end says the most.
const PATH_WIDTH: usize = 4096;

impl Summary {
    /// `remarks` qualify the counts, and stand with the losses.
    pub(crate) fn lines(&self, report: &LedgerReport, remarks: Vec<String>) -> Vec<String> {
        self.lines_of_part(report, None, remarks)
    }

    /// `kept` has the rows of each table that a cut has left.
    pub(crate) fn lines_of_part(
        &self,
        report: &LedgerReport,
        kept: Option<&BTreeMap<Table, u64>>,
        remarks: Vec<String>,
    ) -> Vec<String> {
        let produced = |table| match kept {
            Some(kept) => kept.get(&table).copied().unwrap_or(0),
            None => report.sinks.first().and_then(|(_, tables)| tables.get(&table)).map_or(0, |rows| rows.produced),
        };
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
        lines.extend(shares("line", PATH_WIDTH, self.top_lines(SHOWN_LINES)));
        lines.extend(shares("kernel", NAME_WIDTH, self.top_kernels(SHOWN_KERNELS)));
        lines.extend(self.sampling());
        lines.extend(losses(report));
        lines.extend(remarks);
        lines.extend(report.locations.iter().map(|line| printable(line, PATH_WIDTH)));
        let (statistics, file) = self.0.lock().statistics.as_ref().map(Tally::deliver).unwrap_or_default();
        lines.extend(file.map(|line| printable(&line, PATH_WIDTH)));
        lines.iter_mut().skip(1).for_each(|line| line.insert_str(0, "  "));
        [statistics, lines].concat()
    }

    /// Medians, since the first steps are many times slower.
    fn steps(&self) -> Option<String> {
        let Totals { steps, busy, .. } = &*self.0.lock();
        let [wall, work] = [steps, busy].map(|durations| human_time(durations.percentile(50) as f64));
        let work = if busy.total_ns > 0 { format!(", with {work} of work on the GPU") } else { String::new() };
        (steps.count > 0)
            .then(|| format!("{}; the median is {wall}{work}", counted(steps.count as u64, "step", "steps")))
    }
}

/// A table of GPU time by line or by kernel, or nothing if there is none.
fn shares(subject: &str, width: usize, shares: Vec<Share>) -> Vec<String> {
    let heading = (!shares.is_empty()).then(|| format!("{:>10} {:>6} {:>11}  {subject}", "GPU time", "share", "calls"));
    let rows = shares.into_iter().map(|(name, calls, nanoseconds, share)| {
        let (time, name) = (human_time(nanoseconds as f64), printable(&name, width));
        format!("{time:>10} {:>5.1}% {:>11}  {name}", 100.0 * share, grouped(calls))
    });
    heading.into_iter().chain(rows).collect()
}

/// A sentence for each loss.
pub(crate) fn described_losses(report: &LedgerReport) -> impl Iterator<Item = String> {
    report.losses.iter().map(|(LossCause { place, reason, table, sink }, &count)| {
        let label = sink.as_ref().and_then(|sink| report.labels.get(sink));
        let place = match (label, place.as_str()) {
            (None, place) | (_, place @ IN_RUN) => place.to_owned(),
            (Some(label), "sink") => label.clone(),
            (Some(label), place) => format!("{place} of the {label}"),
        };
        describe_loss(&place, reason, table.map(Table::name), count)
    })
}

fn losses(report: &LedgerReport) -> Vec<String> {
    let mut lines: Vec<_> = described_losses(report).collect();
    if lines.is_empty() {
        lines.push(if report.failed { "No loss was counted, but there were errors" } else { NO_LOSS }.to_owned());
    } else if report.losses.keys().any(|cause| NO_ROOM.contains(&cause.reason.as_str())) {
        lines.push("With --lossless the job would have waited instead".to_owned());
    }
    lines
}
