//! The `flight_recorder` stage: holds the latest detail back, and passes it on only when something has happened.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::HashMap;
use gputap_config::{Bytes, Options, Period};
use gputap_tables::{Batch, Origin, Process, Step};
use serde::Deserialize;

use crate::pipeline::HELD_BYTES;
use crate::steps::serving::StepClass;
use crate::{DumpListener, Emitter, Stage};

/// A step is compared with the median of up to this many before it.
const HISTORY: usize = 100;
/// With fewer than this, the job is still warming up.
const WARM_UP: usize = 10;
const MAX_HISTORIES: usize = 4096;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Config {
    keep: Period,
    size: Bytes,
    slow_step: f64,
}

impl Default for Config {
    fn default() -> Self {
        Self { keep: Period(Duration::from_secs(20)), size: Bytes(HELD_BYTES as u64), slow_step: 3.0 }
    }
}

/// Makes a `flight_recorder` stage. `lag` is how late records can come.
pub fn flight_recorder(
    options: &Options,
    lag: Duration,
    is_lossless: bool,
    dumps: DumpListener,
) -> Result<Box<dyn Stage>> {
    let config: Config = options.parse()?;
    if config.slow_step.is_nan() || config.slow_step <= 1.0 {
        return Err(options.error("slow_step", "must be above 1").into());
    }
    if config.size.0 > HELD_BYTES as u64 && !is_lossless {
        return Err(options
            .error("size", "may be over 96 MiB only with `lossless`: a sink takes no more at once")
            .into());
    }
    Ok(Box::new(Recorder {
        config,
        lag,
        dumps,
        held: VecDeque::new(),
        bytes: 0,
        steps: HashMap::default(),
        open_until: None,
    }))
}

struct Recorder {
    config: Config,
    lag: Duration,
    held: VecDeque<(Instant, Batch)>,
    bytes: usize,
    /// The durations of each process's latest steps, by their class.
    steps: HashMap<(Origin, StepClass), VecDeque<i64>>,
    dumps: DumpListener,
    /// Rows from before an event still come for a while after it, and go straight on.
    open_until: Option<Instant>,
}

impl Recorder {
    fn is_open(&self) -> bool {
        self.open_until.is_some_and(|until| Instant::now() < until)
    }

    fn write_out(&mut self, why: impl FnOnce() -> String, out: &mut Emitter) {
        if !self.is_open() {
            tracing::info!("the flight recorder is written out: {}", why());
        }
        self.held.drain(..).for_each(|(_, batch)| out.pass(batch));
        (self.bytes, self.open_until) = (0, Some(Instant::now() + 2 * self.lag));
    }

    /// The median of the steps before it, if this one is slow.
    fn median_if_slow(&mut self, alike: (Origin, StepClass), duration_ns: i64) -> Option<i64> {
        if self.steps.len() >= MAX_HISTORIES && !self.steps.contains_key(&alike) {
            self.steps.clear();
        }
        let history = self.steps.entry(alike).or_default();
        let mut before = Vec::from_iter(history.iter().copied());
        history.drain(..history.len().saturating_sub(HISTORY - 1));
        history.push_back(duration_ns);
        let middle = Some(before.len()).filter(|&count| count >= WARM_UP)? / 2;
        let median_ns = *before.select_nth_unstable(middle).1;
        (duration_ns as f64 > self.config.slow_step * median_ns as f64).then_some(median_ns)
    }
}

impl Stage for Recorder {
    fn drops_kernels(&self) -> bool {
        true
    }

    fn process(&mut self, batch: Batch, out: &mut Emitter) -> Result<()> {
        for (origin, Step { step, duration_ns, kind, tokens, .. }) in batch.rows() {
            let (rank, class) = (origin.rank, StepClass::of(kind.as_ref(), tokens));
            if let Some((duration_ns, median_ns)) =
                duration_ns.and_then(|ns| Some((ns, self.median_if_slow((origin, class), ns)?)))
            {
                let ratio = duration_ns as f64 / median_ns as f64;
                self.write_out(|| format!("step {step} of rank {rank} took {ratio:.1} times as long as usual"), out);
            }
        }
        for (origin, Process { ended, .. }) in batch.rows() {
            self.steps.retain(|alike, _| alike.0 != origin);
            if ended.is_some_and(|how| how == "signal" || how == "abrupt") {
                self.write_out(|| format!("process {} has died", origin.pid), out);
            }
        }
        if batch.table().is_thinned() && !self.is_open() {
            self.bytes += batch.bytes();
            self.held.push_back((Instant::now(), batch));
        } else {
            out.pass(batch);
        }
        self.tick(out)
    }

    fn tick(&mut self, out: &mut Emitter) -> Result<()> {
        if self.dumps.take_request() {
            self.write_out(|| "the job has failed or hangs, or a dump was asked for".into(), out);
        }
        // A step's row comes this much later than its work.
        let (keep, size) = (self.config.keep.0 + 2 * self.lag, self.config.size.0 as usize);
        // A job that hangs sends nothing more, and what it did last must stay.
        let Some(&(newest, _)) = self.held.back() else { return Ok(()) };
        while let Some((_, batch)) = self.held.pop_front_if(|(since, _)| self.bytes > size || newest - *since > keep) {
            self.bytes -= batch.bytes();
            out.filtered(batch.table(), batch.count());
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut Emitter) -> Result<()> {
        self.tick(out)?;
        self.held.drain(..).for_each(|(_, batch)| out.filtered(batch.table(), batch.count()));
        Ok(())
    }
}
