//! The `aggregate` stage: makes `kernel_stats`, and adds up the work of each row of `steps`.

mod steps;
mod windows;

use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::HashMap;
use gputap_config::{Options, Period};
use serde::Deserialize;

use crate::table::declarations::{KernelStat, Step};
use crate::table::{Origin, Text, batches};
use crate::{Batch, Emitter, Run, Stage, Table};
use steps::Steps;
use windows::Windows;

/// With more than this open, the older half is written early.
const LIVE_BYTES: usize = 16 << 20;
/// A recording comes nearly in order, so little of it needs to be open.
const RECORDING_BYTES: usize = 8 << 20;
/// A process is forgotten after this, in case a filter has taken its row of `processes`.
const IDLE: Duration = Duration::from_secs(3600);

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Config {
    window: Period,
    keep_raw: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self { window: Period(Duration::from_secs(10)), keep_raw: true }
    }
}

/// Makes an `aggregate` stage.
pub fn aggregate(options: &Options, run: &Run) -> Result<Box<dyn Stage>> {
    Ok(Box::new(Aggregate {
        config: options.parse()?,
        lag: run.lag(),
        recomputes: run.has_raw.filter(|&has_raw| has_raw),
        processes: HashMap::default(),
    }))
}

/// Which of the open windows and steps to write.
#[derive(Clone, Copy)]
enum Due {
    /// Those that have ended, and have had no record for this long.
    Quiet(Duration),
    OlderHalf,
    All,
}

struct Process {
    windows: Windows,
    steps: Steps,
    /// Whether its raw rows came before any aggregates of them. Those are then replaced. Else they stand: an earlier
    /// stage has dropped the raw rows, or a recording has brought its own.
    recomputes: Option<bool>,
    is_sampled: bool,
    touched: Instant,
}

struct Aggregate {
    config: Config,
    lag: Option<Duration>,
    /// What is known of [`Process::recomputes`] beforehand.
    recomputes: Option<bool>,
    processes: HashMap<Origin, Process>,
}

impl Aggregate {
    fn of(&mut self, origin: Origin) -> &mut Process {
        let (windows, now) = (Windows::new(self.config.window.0), Instant::now());
        let (steps, recomputes) = (Steps::default(), self.recomputes);
        let fresh = Process { windows, steps, recomputes, is_sampled: false, touched: now };
        let process = self.processes.entry(origin).or_insert(fresh);
        process.touched = now;
        process
    }

    fn add_work(&mut self, batch: &Batch) {
        let is_kernel = batch.table() == Table::Kernels;
        let (names, devices) = (batch.column::<Text>("name"), batch.column("device"));
        let [starts, durations, steps, samples] =
            ["start_ns", "duration_ns", "step", "sample"].map(|column| batch.column::<i64>(column));
        for (origin, rows) in batch.by_origin() {
            let process = self.of(origin);
            if !*process.recomputes.get_or_insert(true) {
                continue;
            }
            process.is_sampled |= rows.iter().any(|&row| samples[row].is_some());
            for row in rows {
                let (start_ns, duration_ns) = (starts[row].unwrap_or(0), durations[row]);
                if let (true, Some(name), Some(duration_ns)) = (is_kernel, &names[row], duration_ns) {
                    process.windows.add((name.clone(), devices[row]), start_ns, duration_ns, process.touched);
                }
                if let Some(step) = steps[row] {
                    process.steps.add(step, is_kernel, start_ns, duration_ns.unwrap_or(0), process.touched);
                }
            }
        }
    }

    fn add_steps(&mut self, batch: &Batch, out: &mut Emitter) -> Result<()> {
        let mut passing = Vec::new();
        for (origin, step) in batch.rows::<Step>() {
            let (process, is_added_up) = (self.of(origin), step.is_added_up());
            let recomputes = *process.recomputes.get_or_insert(!is_added_up);
            let passes = is_added_up && !recomputes;
            if !(passes || (recomputes && process.steps.bound(step, process.touched))) {
                out.filtered(Table::Steps, 1);
            }
            passing.push(passes);
        }
        out.pass(batch.filter(passing)?);
        Ok(())
    }

    fn write(&mut self, due: Due, only: Option<&Origin>, out: &mut Emitter) {
        let (mut stats, mut steps, mut late) = (Vec::new(), Vec::new(), Vec::new());
        for (origin, process) in self.processes.iter_mut().filter(|(origin, _)| only.is_none_or(|only| only == *origin))
        {
            let sampled = process.is_sampled.then_some(true);
            stats.extend(process.windows.take(due).into_iter().map(|row| (origin, KernelStat { sampled, ..row })));
            for row in process.steps.take(due, process.is_sampled) {
                if row.rule == steps::LATE { late.push((origin, row)) } else { steps.push((origin, row)) }
            }
        }
        batches(steps).into_iter().for_each(|batch| out.pass(batch));
        batches(stats).into_iter().chain(batches(late)).for_each(|batch| out.create(batch));
    }
}

impl Stage for Aggregate {
    fn drops_kernels(&self) -> bool {
        !self.config.keep_raw
    }

    fn process(&mut self, batch: Batch, out: &mut Emitter) -> Result<()> {
        let table = batch.table();
        let mut kept = vec![self.config.keep_raw || !table.is_detail(); batch.count() as usize];
        match table {
            Table::Kernels | Table::Copies => self.add_work(&batch),
            Table::Steps => self.add_steps(&batch, out)?,
            Table::KernelStats => {
                let replaced = batch
                    .by_origin()
                    .into_iter()
                    .filter(|(origin, _)| *self.of(origin.clone()).recomputes.get_or_insert(false));
                replaced.flat_map(|(_, rows)| rows).for_each(|row| kept[row] = false);
            }
            Table::Processes => {
                for (origin, _) in batch.by_origin() {
                    self.write(Due::All, Some(&origin), out);
                    self.processes.remove(&origin);
                }
            }
            _ => {}
        }
        if table != Table::Steps {
            let kept = batch.filter(kept)?;
            out.filtered(table, batch.count() - kept.count());
            out.pass(kept);
        }
        let bytes: usize = self.processes.values().map(|process| process.windows.bytes + process.steps.bytes).sum();
        if bytes > if self.lag.is_some() { LIVE_BYTES } else { RECORDING_BYTES } {
            self.write(Due::OlderHalf, None, out);
        }
        Ok(())
    }

    fn tick(&mut self, out: &mut Emitter) -> Result<()> {
        if let Some(lag) = self.lag {
            self.write(Due::Quiet(lag), None, out);
            let is_open = |process: &Process| process.windows.bytes + process.steps.bytes > 0;
            self.processes.retain(|_, process| is_open(process) || process.touched.elapsed() < IDLE);
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut Emitter) -> Result<()> {
        self.write(Due::All, None, out);
        Ok(())
    }
}
