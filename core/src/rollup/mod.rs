//! Works out what a report needs, once and before any filter: the tables `gpu_time`, `gaps`, `idle_stats`, `phases`,
//! `range_stats` and `call_site_stats`, and the start and end of each step.
//!
//! Detail passes through at once. Only the times of the work are kept, until all that came before them has arrived too.

mod breakdown;
mod call_sites;
mod gaps;
mod idle;
mod phases;
mod process;
mod ranges;
mod rows;
mod samples;
mod step_bounds;
#[cfg(test)]
mod tests;
mod untraced;
mod usual_steps;
mod work;

use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::HashMap;
use gputap_tables::{Batch, BatchBuilder, HostSample, Origin, Step, Table};

use crate::lateness::live_budget;
use crate::pipeline::{Emitter, Stage};
pub use process::{ProcessRollup, Settle};
pub use rows::RollupRows;

/// Each settling makes small batches of several tables, and a sink pays for each batch.
const SETTLE_EVERY: Duration = Duration::from_secs(1);
/// A recording comes nearly in order, so little of it needs to wait.
const RECORDING_BYTES: usize = 2 << 20;

struct Process {
    rollup: ProcessRollup,
    /// The tables that its recording brought along. Those were made before any filter, so they are not made again.
    stored: Vec<Table>,
}

/// The stage.
pub struct Rollup {
    lag: Option<Duration>,
    has_kernels: bool,
    processes: HashMap<Origin, Process>,
    builder: BatchBuilder,
    last_settled: Instant,
}

impl Rollup {
    /// `lag` is how late a live source's records can come, and `None` for a recording.
    pub fn new(lag: Option<Duration>) -> Self {
        let (processes, builder) = Default::default();
        Self { lag, has_kernels: true, processes, builder, last_settled: Instant::now() }
    }

    /// The same stage, for a source that traces kernels or does not.
    #[must_use]
    pub fn with_kernels(self, has_kernels: bool) -> Self {
        Self { has_kernels, ..self }
    }

    fn process_of(&mut self, origin: &Origin) -> &mut Process {
        self.processes.entry(origin.clone()).or_insert_with(|| {
            let mut rollup = ProcessRollup::new(self.lag);
            if !self.has_kernels {
                rollup.expect_no_kernels();
            }
            Process { rollup, stored: Vec::new() }
        })
    }

    /// Settles the chosen processes, and sends on the rows that are then complete.
    fn settle(&mut self, settle: Settle, is_chosen: impl Fn(&Origin) -> bool, out: &mut Emitter) {
        let mut batches = Vec::new();
        for (origin, process) in self.processes.iter_mut().filter(|(origin, _)| is_chosen(origin)) {
            let mut rows = process.rollup.settle(settle);
            process.stored.iter().for_each(|&table| rows.clear(table));
            out.filtered(Table::HostSamples, rows.filtered_samples);
            rows.push_to(origin, &mut self.builder, &mut batches);
        }
        for batch in batches.into_iter().chain(self.builder.finish()) {
            // These rows are those that this stage was given.
            if matches!(batch.table(), Table::Steps | Table::HostSamples) { out.pass(batch) } else { out.create(batch) }
        }
    }

    fn keep_to_budget(&mut self, out: &mut Emitter) {
        let held = || self.processes.values().map(|process| process.rollup.bytes());
        let budget = if self.lag.is_some() { live_budget(held()) } else { RECORDING_BYTES };
        let mut total: usize = held().sum();
        while total > budget
            && let Some((origin, process)) = self.processes.iter().max_by_key(|(_, process)| process.rollup.bytes())
        {
            let (origin, before) = (origin.clone(), process.rollup.bytes());
            self.settle(Settle::Oldest, |other| *other == origin, out);
            let freed = before.saturating_sub(self.processes[&origin].rollup.bytes());
            total = if freed == 0 { 0 } else { total - freed };
        }
    }
}

impl Stage for Rollup {
    fn process(&mut self, batch: Batch, out: &mut Emitter) -> Result<()> {
        match batch.table() {
            Table::Steps => {
                // Rows that a recording has brought along are final.
                let mut is_final = Vec::new();
                for (origin, step) in batch.rows::<Step>() {
                    is_final.push(step.is_added_up());
                    if !step.is_added_up() {
                        self.process_of(&origin).rollup.add_step(step);
                    }
                }
                out.pass(batch.filter(is_final)?);
            }
            Table::HostSamples => {
                let mut is_final = Vec::new();
                for (origin, sample) in batch.rows::<HostSample>() {
                    let process = self.process_of(&origin);
                    is_final.push(process.stored.contains(&Table::IdleStats));
                    if is_final.last() == Some(&false) {
                        process.rollup.add_sample(&sample);
                    }
                }
                out.pass(batch.filter(is_final)?);
            }
            Table::Processes => {
                let has_ended = |origin: &Origin| batch.origins().iter().any(|(ended, _)| ended == origin);
                self.settle(Settle::All, has_ended, out);
                self.processes.retain(|origin, _| !has_ended(origin));
                out.pass(batch);
            }
            table @ (Table::GpuTime | Table::RangeStats | Table::CallSiteStats | Table::IdleStats) => {
                // A run that has `gpu_time` and no `gaps` had none.
                let implied: &[Table] = match table {
                    Table::GpuTime => &[table, Table::Gaps, Table::IdleStats, Table::Phases],
                    Table::IdleStats => &[table, Table::Phases],
                    _ => &[table],
                };
                for (origin, _) in batch.origins() {
                    let stored = &mut self.process_of(origin).stored;
                    if !stored.contains(&table) {
                        stored.extend(implied);
                    }
                }
                out.pass(batch);
            }
            table => {
                if ProcessRollup::INPUTS.contains(&table) {
                    for (origin, rows) in batch.origins() {
                        self.process_of(origin).rollup.add(&batch, rows.clone());
                    }
                }
                out.pass(batch);
            }
        }
        self.keep_to_budget(out);
        Ok(())
    }

    fn tick(&mut self, out: &mut Emitter) -> Result<()> {
        if self.lag.is_some() && self.last_settled.elapsed() >= SETTLE_EVERY {
            self.last_settled = Instant::now();
            self.settle(Settle::Due, |_| true, out);
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut Emitter) -> Result<()> {
        self.settle(Settle::All, |_| true, out);
        Ok(())
    }
}
