//! Finds the steps, ahead of every other stage, and makes a row of `steps` for each.
//!
//! A process that opens step ranges, or whose framework reports its steps ([`reported`]), comes with its steps numbered.
//! For any other, the kernels say where a step ends: see [`optimizer`] and [`period`]. Kernels come late and out of order,
//! so such a process's rows are held back for a while. `docs/steps.md` lists the reasons why a row can have no step.

mod kernels;
mod optimizer;
mod period;
mod reported;
pub(crate) mod serving;
#[cfg(test)]
mod tests;
mod timeline;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::HashMap;
use gputap_config::Pattern;
use gputap_tables::{Batch, Marker, Origin, SharedColumns, Step, Table, batches, text};

use crate::lateness::complete_at;
use crate::pipeline::{Emitter, HELD_BYTES, Stage};
use kernels::{Launched, Moment};
use reported::Reported;
pub use reported::StepReporters;
use timeline::Timeline;

/// With more waiting, the oldest are numbered by what is known. A recording comes nearly in order, and needs less.
const RECORDING_BYTES: usize = 16 << 20;

/// The stage.
pub struct StepFinder {
    optimizer: Pattern,
    lag: Option<Duration>,
    /// In the order of their arrival.
    held: VecDeque<Held>,
    held_bytes: usize,
    processes: HashMap<Origin, Rule>,
    reporters: StepReporters,
}

/// What a batch waits for.
#[derive(Default)]
struct Awaited {
    /// Kernels that come out of order, from which steps are inferred.
    earlier_kernels: bool,
    /// The ends of these reported steps.
    open_steps: Vec<(Origin, i64)>,
}

struct Held {
    batch: Batch,
    /// Its own, and in a recording those of what the timeline keeps of its kernels.
    bytes: usize,
    awaited: Awaited,
    /// It waits no longer than this.
    deadline: Instant,
}

enum Rule {
    /// The source numbers the steps. `offset` is added, since a warm-up before its first step may have taken numbers.
    Numbered {
        offset: i64,
    },
    Reported(Reported),
    Inferred(Box<Timeline>),
}

impl Rule {
    fn timeline(&mut self) -> Option<&mut Timeline> {
        if let Self::Inferred(timeline) = self { Some(timeline) } else { None }
    }

    fn renumbers(&self, table: Table) -> bool {
        match self {
            Self::Numbered { offset } => *offset != 0,
            Self::Reported(reported) => reported.renumbers(),
            Self::Inferred(_) => table.is_detail(),
        }
    }
}

/// Whether a table's rows have the step of their launch. The rollup gives `host_samples` their steps, by the time.
fn is_stamped(table: Table) -> bool {
    table.is_detail() && table != Table::HostSamples
}

fn latest_end_ns(columns: &SharedColumns) -> Option<i64> {
    let spans = columns.start_ns.as_ref()?.iter().zip(columns.duration_ns.as_ref()?.iter());
    spans.filter_map(|(start_ns, duration_ns)| start_ns?.checked_add(duration_ns?)).max()
}

impl StepFinder {
    /// `optimizer` matches the names of the optimizer's kernels. `lag` is how late a live source's records can come.
    pub fn new(optimizer: Pattern, lag: Option<Duration>) -> Self {
        let (held, processes, reporters) = Default::default();
        Self { optimizer, lag, held, held_bytes: 0, processes, reporters }
    }

    /// The same finder, for a live source that says which processes report their own steps.
    #[must_use]
    pub fn with_reporters(self, reporters: StepReporters) -> Self {
        Self { reporters, ..self }
    }

    fn take_reports(&mut self, origin: &Origin) {
        let Some(false_starts) = self.reporters.take(origin) else { return };
        let rule = self.processes.entry(origin.clone()).or_insert(Rule::Numbered { offset: 0 });
        if !matches!(rule, Rule::Reported(_)) {
            *rule = Rule::Reported(Reported::new(rule.timeline().map_or(0, |timeline| timeline.next_number())));
        }
        if let Rule::Reported(reported) = rule {
            reported.add_false_starts(false_starts);
        }
    }

    /// Takes note of a batch, and says what it must wait for.
    fn learn(&mut self, batch: &Batch, columns: &SharedColumns) -> Awaited {
        let mut awaited = Awaited::default();
        for (origin, rows) in batch.origins() {
            self.take_reports(origin);
            if let Some(Rule::Reported(reported)) = self.processes.get_mut(origin) {
                reported.learn(batch, rows.clone());
                let last_step =
                    columns.step.as_ref().and_then(|steps| rows.clone().filter_map(|row| steps.get(row)).max());
                awaited.open_steps.extend(last_step.map(|step| (origin.clone(), step)));
                continue;
            }
            if batch.table() == Table::Processes {
                if let Some(Rule::Inferred(timeline)) = self.processes.get_mut(origin) {
                    timeline.end();
                }
                continue;
            }
            let Some(steps) = columns.step.as_ref().filter(|_| is_stamped(batch.table())) else { continue };
            if rows.clone().any(|row| steps.get(row).is_some()) {
                let rule = self.processes.entry(origin.clone()).or_insert(Rule::Numbered { offset: 0 });
                if let Some(offset) = rule.timeline().map(|timeline| timeline.next_number()) {
                    *rule = Rule::Numbered { offset };
                }
            } else if batch.table() != Table::Markers || self.processes.contains_key(origin) {
                let rule = self
                    .processes
                    .entry(origin.clone())
                    .or_insert_with(|| Rule::Inferred(Box::new(Timeline::new(self.lag.is_some()))));
                if let Some(timeline) = rule.timeline() {
                    timeline.learn(|all| kernels::append(batch, rows.clone(), &self.optimizer, all));
                    awaited.earlier_kernels = true;
                }
            }
        }
        awaited
    }

    /// Fills in a batch's steps, and adds the steps that end in it to `found`.
    fn number(&mut self, batch: Batch, found: &mut Vec<(Origin, Step)>) -> Result<Batch> {
        let is_renumbered =
            |(origin, _): &(Origin, _)| self.processes.get(origin).is_some_and(|rule| rule.renumbers(batch.table()));
        let is_live_and_numbered = matches!(batch.table(), Table::Steps | Table::Memory) && self.lag.is_some();
        let has_source_numbers = is_stamped(batch.table()) || is_live_and_numbered;
        if !(has_source_numbers && batch.origins().iter().any(is_renumbered)) {
            return Ok(batch);
        }
        let columns = batch.shared_columns();
        let Some(column) = &columns.step else { return Ok(batch) };
        let mut steps: Vec<_> = column.iter().collect();
        for (origin, rows) in batch.origins() {
            match self.processes.get_mut(origin) {
                Some(Rule::Inferred(timeline)) if batch.table().is_detail() => {
                    let until = rows.clone().map(|row| Moment::of(&columns, row)).max().unwrap_or_default();
                    found.extend(timeline.settle(until).into_iter().map(|step| (origin.clone(), step)));
                    for row in rows.clone() {
                        let moment = Moment::of(&columns, row);
                        let is_unknown = columns.launch_ns.is_some() && timeline.was_launched_earlier(moment);
                        steps[row] = timeline.step_at(moment).filter(|_| !is_unknown);
                    }
                }
                Some(Rule::Numbered { offset }) => {
                    steps[rows.clone()].iter_mut().flatten().for_each(|step| *step = step.saturating_add(*offset));
                }
                Some(Rule::Reported(reported)) => {
                    for row in rows.clone() {
                        steps[row] =
                            steps[row].and_then(|step| reported.number(step, Moment::of(&columns, row).time_ns));
                    }
                }
                _ => {}
            }
        }
        batch.with_column(column, |row| steps[row])
    }

    fn pass_on(&mut self, batch: Batch, out: &mut Emitter) -> Result<()> {
        batch.origins().iter().for_each(|(origin, _)| self.take_reports(origin));
        let mut found = Vec::new();
        let batch = self.number(batch, &mut found)?;
        if let Some(markers) = batch.columns::<Marker>() {
            for (origin, rows) in batch.origins() {
                for row in rows.clone().filter(|&row| markers.is_step.is_set(row)) {
                    let Some(step) = markers.step.get(row) else { continue };
                    let name = markers.name.text(row).cloned().unwrap_or_default();
                    let (start_ns, duration_ns) = (markers.start_ns.values()[row], markers.duration_ns.get(row));
                    let row = Step { name, start_ns, duration_ns, step, rule: text!("marker"), ..Step::default() };
                    found.push((origin.clone(), row));
                }
            }
        } else if batch.table() == Table::Processes {
            for (origin, _) in batch.origins() {
                // A process that became another program goes on.
                if self.processes.get_mut(origin).and_then(Rule::timeline).is_none_or(|timeline| timeline.has_ended()) {
                    self.processes.remove(origin);
                }
            }
        }
        out.pass(batch);
        batches(found.iter().map(|(origin, step)| (origin, step.clone()))).into_iter().for_each(|it| out.create(it));
        Ok(())
    }

    fn release(&mut self, all: bool, out: &mut Emitter) -> Result<()> {
        let is_live = self.lag.is_some();
        let budget = if is_live { HELD_BYTES } else { RECORDING_BYTES };
        let is_due = |held: &Held, processes: &HashMap<Origin, Rule>| {
            let is_open = |(origin, step): &(Origin, i64)| matches!(processes.get(origin), Some(Rule::Reported(reported)) if reported.is_open(*step));
            let waits = held.awaited.earlier_kernels || held.awaited.open_steps.iter().any(is_open);
            !waits || (is_live && Instant::now() >= held.deadline)
        };
        while let Some(Held { batch, bytes, .. }) =
            self.held.pop_front_if(|held| all || self.held_bytes > budget || is_due(held, &self.processes))
        {
            self.held_bytes -= bytes;
            self.pass_on(batch, out)?;
        }
        Ok(())
    }
}

impl Stage for StepFinder {
    fn process(&mut self, batch: Batch, out: &mut Emitter) -> Result<()> {
        if batch.table() == Table::Hangs {
            // The job may be killed at any moment now.
            out.pass(batch);
            return Ok(());
        }
        let columns = batch.shared_columns();
        let awaited = self.learn(&batch, &columns);
        let may_wait = awaited.earlier_kernels || !awaited.open_steps.is_empty();
        let end_ns = may_wait.then(|| latest_end_ns(&columns)).flatten().unwrap_or(i64::MAX);
        let deadline = complete_at(end_ns, self.lag.unwrap_or_default());
        let is_in_timeline = self.lag.is_none() && awaited.earlier_kernels && batch.table() == Table::Kernels;
        let bytes = batch.bytes() + if is_in_timeline { batch.count() as usize * size_of::<Launched>() } else { 0 };
        self.held_bytes += bytes;
        self.held.push_back(Held { batch, bytes, awaited, deadline });
        self.release(false, out)
    }

    fn tick(&mut self, out: &mut Emitter) -> Result<()> {
        self.release(false, out)
    }

    fn finish(&mut self, out: &mut Emitter) -> Result<()> {
        self.processes.values_mut().filter_map(Rule::timeline).for_each(Timeline::end);
        self.release(true, out)
    }
}
