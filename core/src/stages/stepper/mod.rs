//! Finds the steps, ahead of every other stage, and makes a row of `steps` for each.
//!
//! A process that opens step ranges comes with its steps numbered. For any other, the optimizer's kernels say where
//! a step ends. Those come late and out of order, so such a process's rows are held back until they have all come.

mod timeline;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::HashMap;
use gputap_config::Pattern;

use crate::pipeline::HELD_BYTES;
use crate::run::unix_now_ns;
use crate::table::declarations::{Marker, Step};
use crate::table::{Origin, batches, text};
use crate::{Batch, Emitter, Run, Stage, Table};
use timeline::{Event, Kind, Moment, Timeline};

/// With more waiting, the oldest are numbered by what is known. A recording comes nearly in order, and needs less.
const RECORDING_BYTES: usize = 16 << 20;

/// The stage.
pub struct Stepper {
    optimizer: Pattern,
    lag: Option<Duration>,
    /// Batches in the order of their arrival, each with the time until which it has to wait.
    held: VecDeque<(Option<Instant>, Batch)>,
    held_bytes: usize,
    processes: HashMap<Origin, Rule>,
}

enum Rule {
    /// What is added to the ranges' numbers: a warm-up outside any range may have taken the first ones.
    Ranges(i64),
    Optimizer(Box<Timeline>),
}

impl Rule {
    fn timeline(&mut self) -> Option<&mut Timeline> {
        if let Self::Optimizer(timeline) = self { Some(timeline) } else { None }
    }
}

/// Each row's place in the order of launching.
fn moments(batch: &Batch) -> Vec<Moment> {
    let times =
        batch.column::<i64>("start_ns").into_iter().map(Option::unwrap_or_default).zip(batch.column("launch_ns"));
    times
        .map(|(start_ns, launch_ns)| launch_ns.map_or((start_ns, i64::MIN), |launch_ns| (launch_ns, start_ns)))
        .collect()
}

/// What came before a batch's work is at most `lag` later than that work's end. Part of it has passed already.
fn patience(batch: &Batch, lag: Duration) -> Duration {
    let spans = batch.column::<i64>("start_ns").into_iter().zip(batch.column::<i64>("duration_ns"));
    let end_ns = spans.filter_map(|(start_ns, duration_ns)| start_ns?.checked_add(duration_ns?)).max();
    let age = Duration::from_nanos(end_ns.map_or(0, |end_ns| unix_now_ns().saturating_sub(end_ns).max(0) as u64));
    // After gputap was held up, all of a backlog is old, and still comes out of order.
    lag.saturating_sub(age).max(lag / 3)
}

fn is_numbered(table: Table) -> bool {
    table.is_detail() && table.has("step")
}

/// What the batch's rows mean for a timeline.
fn events_of(batch: &Batch, Pattern(optimizer): &Pattern) -> Vec<Option<Event>> {
    let kinds = match batch.table() {
        Table::Kernels => {
            // A recording may have been renamed.
            let [original, present] =
                ["original_name", "name"].map(|column| batch.derive(column, |name| optimizer.is_match(name)));
            let kind = |matches| Some(if matches == Some(true) { Kind::Optimizer } else { Kind::Work });
            original.into_iter().zip(present).map(|(original, present)| kind(original.or(present))).collect()
        }
        _ => {
            let kind = |kind: &str| {
                [("pause", Kind::Pause), ("resume", Kind::Resume)].into_iter().find(|known| known.0 == kind)
            };
            batch.derive("kind", kind).into_iter().map(|known| Some(known??.1)).collect::<Vec<_>>()
        }
    };
    let (starts, durations, tids) = (batch.column("start_ns"), batch.column("duration_ns"), batch.column("tid"));
    let samples = batch.column("sample");
    let event = |(row, (kind, moment)): (usize, (Option<Kind>, _))| {
        let start_ns: i64 = starts[row]?;
        Some(Event {
            kind: kind?,
            moment,
            start_ns,
            end_ns: durations[row].map(|duration_ns| start_ns.saturating_add(duration_ns)),
            tid: tids[row],
            sample: samples[row],
        })
    };
    kinds.into_iter().zip(moments(batch)).enumerate().map(event).collect()
}

impl Stepper {
    /// `optimizer` matches the names of the optimizer's kernels.
    pub fn new(optimizer: Pattern, run: &Run) -> Self {
        Self { optimizer, lag: run.lag(), held: VecDeque::new(), held_bytes: 0, processes: HashMap::default() }
    }

    /// Takes note of a batch, and says whether it must wait.
    fn learn(&mut self, batch: &Batch) -> bool {
        let (table, steps, mut events, mut waits) = (batch.table(), batch.column::<i64>("step"), None, false);
        for (origin, rows) in batch.by_origin() {
            if table == Table::Processes {
                self.processes.get_mut(&origin).and_then(Rule::timeline).into_iter().for_each(Timeline::end);
            } else if rows.iter().any(|&row| steps[row].is_some()) {
                let rule = self.processes.entry(origin).or_insert(Rule::Ranges(0));
                if let Some(offset) = rule.timeline().map(|timeline| timeline.next_number()) {
                    *rule = Rule::Ranges(offset);
                }
            } else if (table != Table::Markers || self.processes.contains_key(&origin))
                && let Some(timeline) =
                    self.processes.entry(origin).or_insert_with(|| Rule::Optimizer(Box::default())).timeline()
            {
                let events: &Vec<_> = events.get_or_insert_with(|| events_of(batch, &self.optimizer));
                timeline.learn(rows.iter().filter_map(|&row| events[row]));
                waits = true;
            }
        }
        waits
    }

    fn number(&mut self, mut batch: Batch, out: &mut Emitter) -> Result<()> {
        let mut found = Vec::new();
        if batch.table() == Table::Processes {
            for (origin, _) in batch.by_origin() {
                if self.processes.get_mut(&origin).and_then(Rule::timeline).is_none_or(|timeline| timeline.has_ended())
                {
                    self.processes.remove(&origin);
                }
            }
        } else if is_numbered(batch.table()) && self.processes.values().any(|rule| !matches!(rule, Rule::Ranges(0))) {
            let (mut steps, moments) = (batch.column::<i64>("step"), moments(&batch));
            for (origin, rows) in batch.by_origin() {
                match self.processes.get_mut(&origin) {
                    Some(Rule::Optimizer(timeline)) => {
                        let until = rows.iter().map(|&row| moments[row]).max().unwrap_or_default();
                        found.extend(timeline.settle(until).into_iter().map(|step| (origin.clone(), step)));
                        rows.into_iter().for_each(|row| steps[row] = timeline.step_at(moments[row]));
                    }
                    Some(Rule::Ranges(offset)) => rows
                        .into_iter()
                        .for_each(|row| steps[row] = steps[row].map(|step| step.saturating_add(*offset))),
                    None => {}
                }
            }
            batch = batch.with_column("step", steps)?;
        }
        if batch.table() == Table::Markers {
            let ranges = batch.filter(batch.column("is_step").into_iter().map(|is_step| is_step == Some(true)))?;
            found.extend(ranges.rows().filter_map(|(origin, Marker { name, start_ns, duration_ns, step, .. })| {
                Some((
                    origin,
                    Step { name, start_ns, duration_ns, step: step?, rule: text!("marker"), ..Step::default() },
                ))
            }));
        }
        out.pass(batch);
        batches(found.iter().map(|(origin, step)| (origin, step.clone())))
            .into_iter()
            .for_each(|steps| out.create(steps));
        Ok(())
    }

    fn release(&mut self, all: bool, out: &mut Emitter) -> Result<()> {
        let (is_live, budget) = (self.lag.is_some(), if self.lag.is_some() { HELD_BYTES } else { RECORDING_BYTES });
        let is_due = |until: Option<Instant>| until.is_none_or(|until| is_live && Instant::now() >= until);
        while let Some((_, batch)) =
            self.held.pop_front_if(|(until, _)| all || self.held_bytes > budget || is_due(*until))
        {
            self.held_bytes -= batch.bytes();
            self.number(batch, out)?;
        }
        Ok(())
    }
}

impl Stage for Stepper {
    fn process(&mut self, batch: Batch, out: &mut Emitter) -> Result<()> {
        if batch.table() == Table::Hangs {
            // The job may be killed at any moment now.
            out.pass(batch);
            return Ok(());
        }
        let waits = (is_numbered(batch.table()) || batch.table() == Table::Processes) && self.learn(&batch);
        self.held_bytes += batch.bytes();
        self.held.push_back((waits.then(|| Instant::now() + patience(&batch, self.lag.unwrap_or_default())), batch));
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
