//! The stage that judges a running job's last minutes, and makes the rows of `findings`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::HashMap;
use gputap_tables::{
    Batch, CallSite, Finding, GpuTime, IdleStat, MemoryReading, Origin, Process, Step, Text, batches, unix_now_ns,
};

use super::{CauseTotal, Extent, MemoryBin, Place, host_findings, memory_growth, out_of_memory};
use crate::cache::GenerationalCache;
use crate::pipeline::{Emitter, Stage};

const JUDGE_EVERY: Duration = Duration::from_secs(1);
const REPEAT_EVERY: Duration = Duration::from_secs(300);
/// A process is judged by the period that is being filled, and the one before it.
const PERIOD_NS: f64 = 300e9;
/// Less says too little. A job with no steps needs the time alone.
const LEAST_STEPS: f64 = 10.0;
const LEAST_NS_WITHOUT_STEPS: f64 = 30e9;
/// A finding ends only once it has been absent for this long, so that one near its threshold does not come and go.
const ENDS_AFTER: Duration = Duration::from_secs(30);
const MAX_TOTALS: usize = 2048;
const MAX_BINS: usize = 32;
const SITE_BYTES: usize = 2 << 20;

/// The cause, the line, the operator and the range.
type TotalKey = (Text, Place, Option<Text>, Option<Text>);

#[derive(Default)]
struct Period {
    /// Each with the start of the last step or second in which it stalled.
    totals: BTreeMap<TotalKey, (CauseTotal, Option<i64>)>,
    wall_ns: f64,
    steps: f64,
}

impl Period {
    fn add(&mut self, (mut total, stalled_ns): (CauseTotal, Option<i64>)) {
        let key = (total.cause.name(), total.place.clone(), total.operator.clone(), total.host_range.clone());
        if let Some((known, last_stalled_ns)) = self.totals.get_mut(&key) {
            if stalled_ns.is_some() && std::mem::replace(last_stalled_ns, stalled_ns) == stalled_ns {
                total.stalls = 0.0;
            }
            known.add(&total);
        } else if self.totals.len() < MAX_TOTALS {
            self.totals.insert(key, (total, stalled_ns));
        }
    }
}

/// A finding that has a row which says that it holds.
struct Active {
    finding: Finding,
    written: Instant,
    last_found: Instant,
}

#[derive(Default)]
struct Watched {
    periods: [Period; 2],
    /// What has come since the last step. It counts once another follows, so a job's last checkpoint is no stall.
    outside_steps: Period,
    has_steps: bool,
    has_work: bool,
    last_step_end_ns: Option<i64>,
    bins: Vec<MemoryBin>,
    /// How many readings a full bin has, less one, and how many the last still takes.
    bin_size: (u64, u64),
    /// The last request that failed, unless a step has ended since.
    failure: Option<Finding>,
    active: BTreeMap<Text, Active>,
    has_news: bool,
}

impl Watched {
    fn add_time(&mut self, wall_ns: i64) {
        if self.periods[1].wall_ns > PERIOD_NS {
            self.periods = [std::mem::take(&mut self.periods[1]), Period::default()];
        }
        self.periods[1].wall_ns += wall_ns.max(0) as f64;
    }

    fn add_step(&mut self, step: &Step) {
        let Some(duration_ns) = step.duration_ns else { return };
        let end_ns = step.start_ns.saturating_add(duration_ns);
        let since_ns = self.last_step_end_ns.replace(end_ns).map(|last_ns| end_ns.saturating_sub(last_ns));
        self.has_steps = true;
        if let Some(since_ns) = since_ns.filter(|_| step.step > 0) {
            self.add_time(since_ns);
            self.periods[1].steps += 1.0;
        } else {
            self.periods = Default::default();
        }
    }

    fn add_gpu_time(&mut self, row: &GpuTime) {
        self.has_work = true;
        let parts =
            [row.process_compute_ns, row.process_exposed_comm_ns, row.process_exposed_copy_ns, row.process_idle_ns];
        let wall_ns = parts.into_iter().flatten().reduce(i64::saturating_add).unwrap_or(row.duration_ns);
        if !self.has_steps {
            self.add_time(wall_ns.saturating_mul(row.weight.unwrap_or(1).into()));
        }
    }

    fn add_idle(&mut self, row: &IdleStat, (place, operator): (Place, Option<Text>)) {
        let total = CauseTotal::of(row, place, operator, self.has_steps);
        let stalled_ns = (total.stalls > 0.0).then_some(row.start_ns);
        let total = (total, stalled_ns);
        match row.step {
            None if self.has_steps => self.outside_steps.add(total),
            Some(0) => self.outside_steps = Period::default(),
            _ => {
                let earlier = std::mem::take(&mut self.outside_steps).totals.into_values();
                earlier.chain([total]).for_each(|total| self.periods[1].add(total));
            }
        }
    }

    fn add_reading(&mut self, row: &MemoryReading) {
        let Some(step) = row.step.filter(|&step| step > 0) else { return };
        let bin = MemoryBin {
            step: step as f64,
            last_step: step as f64,
            start_ns: row.start_ns as f64,
            allocated_bytes: row.allocated_bytes as f64,
            peak_bytes: row.peak_bytes as f64,
            limit_bytes: row.limit_bytes as f64,
        };
        if let Some(last) = self.bins.last_mut().filter(|_| self.bin_size.1 > 0) {
            (*last, self.bin_size.1) = (last.merged(bin), self.bin_size.1 - 1);
            return;
        }
        if self.bins.len() == MAX_BINS {
            self.bins = self.bins.as_chunks().0.iter().map(|[first, second]| first.merged(*second)).collect();
            self.bin_size.0 = 2 * self.bin_size.0 + 1;
        }
        self.bins.push(bin);
        self.bin_size.1 = self.bin_size.0;
    }

    fn findings(&self) -> Vec<Finding> {
        let [earlier, later] = &self.periods;
        let (wall_ns, steps) = (earlier.wall_ns + later.wall_ns, earlier.steps + later.steps);
        let totals = Vec::from_iter(earlier.totals.values().chain(later.totals.values()).map(|it| it.0.clone()));
        let has_enough = if self.has_steps { steps >= LEAST_STEPS } else { wall_ns >= LEAST_NS_WITHOUT_STEPS };
        let host = has_enough.then(|| host_findings(&totals, Extent { wall_ns, steps, has_work: self.has_work }));
        host.into_iter().flatten().chain(memory_growth(&self.bins)).chain(self.failure.clone()).collect()
    }

    /// The rows that are due.
    fn judge(&mut self, now: Instant) -> Vec<Finding> {
        let mut rows = Vec::new();
        if !std::mem::take(&mut self.has_news) {
            return rows;
        }
        for finding in self.findings() {
            let written = self.active.get(&finding.finding).map(|active| active.written);
            let written = written.filter(|&written| now - written < REPEAT_EVERY);
            rows.extend(written.is_none().then(|| finding.clone()));
            self.active
                .insert(finding.finding.clone(), Active { finding, written: written.unwrap_or(now), last_found: now });
        }
        let ended = self.active.extract_if(.., |_, active| now - active.last_found > ENDS_AFTER);
        rows.extend(ended.map(|(_, active)| Finding { is_active: false, ..active.finding }));
        rows
    }
}

/// The stage. It passes everything on.
pub struct LiveFindings {
    processes: HashMap<Origin, Watched>,
    sites: GenerationalCache<i64, (Place, Option<Text>)>,
    judged: Instant,
}

impl Default for LiveFindings {
    fn default() -> Self {
        Self { processes: HashMap::default(), sites: GenerationalCache::new(SITE_BYTES), judged: Instant::now() }
    }
}

impl LiveFindings {
    fn watched(&mut self, origin: Origin) -> &mut Watched {
        let watched = self.processes.entry(origin).or_default();
        watched.has_news = true;
        watched
    }

    fn site(&mut self, call_site: Option<i64>) -> (Place, Option<Text>) {
        call_site.and_then(|id| self.sites.get(&id).cloned()).unwrap_or_default()
    }

    fn judge(&mut self, out: &mut Emitter) {
        self.judged = Instant::now();
        for (origin, watched) in &mut self.processes {
            let rows =
                watched.judge(self.judged).into_iter().map(|row| (origin, Finding { time_ns: unix_now_ns(), ..row }));
            batches(rows).into_iter().for_each(|batch| out.create(batch));
        }
    }
}

impl Stage for LiveFindings {
    fn process(&mut self, batch: Batch, out: &mut Emitter) -> Result<()> {
        for (_, site) in batch.rows::<CallSite>() {
            self.sites.keep(site.call_site, (Place::of(&site), site.operator), 0);
        }
        batch.rows().for_each(|(origin, step)| self.watched(origin).add_step(&step));
        batch.rows().for_each(|(origin, row)| self.watched(origin).add_gpu_time(&row));
        for (origin, row) in batch.rows::<IdleStat>() {
            let site = self.site(row.call_site);
            self.watched(origin).add_idle(&row, site);
        }
        for (origin, row) in batch.rows::<MemoryReading>() {
            let ((place, _), watched) = (self.site(row.call_site), self.watched(origin));
            match row.requested_bytes {
                Some(_) => watched.failure = Some(out_of_memory(&row, &place)),
                None => {
                    watched.failure = None;
                    watched.add_reading(&row);
                }
            }
        }
        for (origin, _) in batch.rows::<Process>() {
            self.judge(out);
            self.processes.remove(&origin);
        }
        out.pass(batch);
        Ok(())
    }

    fn tick(&mut self, out: &mut Emitter) -> Result<()> {
        if self.judged.elapsed() >= JUDGE_EVERY {
            self.judge(out);
        }
        Ok(())
    }
}
