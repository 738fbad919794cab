//! Says why a process's GPUs were idle: the rows of `idle_stats`, and the choice of the rows of `host_samples`.
//!
//! It follows the sweep over the process's work. `gap` divides one gap among its causes.

mod gap;
mod host;
mod launches;
mod lead;
#[cfg(test)]
mod tests;
mod window;

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use gputap_tables::{Batch, Cause, HostSample, IdleStat};

use super::samples::is_always_counted;
use super::work::{Kind, Work};
pub(super) use gap::Surroundings;
use host::{Entry, Host};
use launches::{Launch, Launches};
use lead::LostLead;
use window::Window;
pub(super) use window::{Blame, Boundary};

/// Kernels that are queued follow each other within this time, whatever the host does.
const QUEUED_GAP_NS: i64 = 4_000;
/// A shorter gap is the time between two launches, so the samples in it say nothing more.
const SAMPLED_GAP_NS: i64 = 100_000;
const MAX_THREADS: usize = 1024;

/// A pageable copy, until it is known whether a kernel runs beside it.
struct OpenCopy {
    work: Work,
    launch: Launch,
}

#[derive(Default)]
pub(super) struct Idle {
    /// Whether the samples are those of a running job, which do not say which operator a thread is in.
    is_live: bool,
    host: Host,
    launches: Launches,
    window: Window,
    lead: LostLead,
    /// The exact rows that have begun and may not have ended.
    active: Vec<Entry>,
    /// The thread that runs the job's loop, as far as is known.
    driver: Option<i64>,
    sampled_threads: HashSet<i64>,
    /// The cause in the driver's last sample.
    last_sampled: Option<Cause>,
    /// By the place and the operator of the launch that ended it, the last sample in a gap and the time that it explained.
    last_in_gap: HashMap<(u64, u64), (Entry, i64)>,
    /// The last wait for a data loader that had a sample, and that sample.
    last_in_loader: Option<(Entry, Entry)>,
    open_copy: Option<OpenCopy>,
    kernels_reach_ns: i64,
    /// The time before this is accounted for.
    cursor_ns: i64,
    /// Before this time no row falls due, and no window ends.
    quiet_until_ns: i64,
    /// Whether the time that is being explained lies between two samples.
    is_untraced: bool,
    /// Whether only samples of the work are traced. Else untraced time is a pause or a loss, of which nothing is said.
    pub(super) is_traced_in_part: bool,
    pub(super) has_samples: bool,
}

impl Idle {
    pub(super) fn new(is_live: bool) -> Self {
        Self { is_live, cursor_ns: i64::MIN, quiet_until_ns: i64::MIN, kernels_reach_ns: i64::MIN, ..Self::default() }
    }

    pub(super) fn bytes(&self) -> usize {
        self.host.bytes() + self.launches.bytes()
    }

    /// Whether what this thread does holds up the job's loop.
    pub(super) fn is_driver(&self, tid: Option<i64>) -> bool {
        self.driver.is_none() || tid.is_none() || self.driver == tid
    }

    /// Takes some rows of `kernels`, `copies` or `call_sites`.
    pub(super) fn add_launches(&mut self, batch: &Batch, rows: Range<usize>) {
        self.launches.add(batch, rows);
    }

    pub(super) fn add_sample(&mut self, row: &HostSample) {
        let &HostSample { start_ns, tid, call_site, is_exact, .. } = row;
        let (end_ns, cause) = (start_ns.saturating_add(row.duration_ns.max(0)), Cause::named(&row.cause));
        if cause == Cause::Evaluation {
            self.host.filtered += 1;
            return;
        }
        if !is_exact && self.sampled_threads.len() < MAX_THREADS {
            self.sampled_threads.extend(tid);
            self.driver = self.driver.or(tid);
        }
        self.host.add(Entry { start_ns, end_ns, tid, call_site, cause }, is_exact);
        (self.has_samples, self.quiet_until_ns) = (true, i64::MIN);
    }

    pub(super) fn add_boundary(&mut self, boundary: Boundary) {
        self.window.add_boundary(boundary);
        self.quiet_until_ns = i64::MIN;
    }

    /// Takes the next piece of work. All work before it reaches to `reach_ns`. Returns the main cause of a long gap.
    #[inline]
    pub(super) fn add_work(&mut self, work: &Work, reach_ns: i64, around: &Surroundings<'_>) -> Option<Blame> {
        if self.open_copy.is_some() {
            self.close_copy(if work.kind == Kind::Copy { i64::MAX } else { work.start_ns });
        }
        let launch = self.launches.take(work.start_ns);
        let from_ns = reach_ns.max(self.cursor_ns).min(work.start_ns);
        let gap_ns = work.start_ns.saturating_sub(from_ns);
        let is_plain = gap_ns < QUEUED_GAP_NS || (gap_ns < SAMPLED_GAP_NS && self.active.is_empty());
        let mut blame = None;
        if is_plain && work.start_ns < self.quiet_until_ns && around.untraced.overlap(from_ns, work.start_ns) == 0 {
            self.window.launch_overhead_ns += if gap_ns < QUEUED_GAP_NS { gap_ns } else { self.lead.explain(gap_ns) };
        } else {
            blame = self.explain_gap(from_ns, work.start_ns, launch.unwrap_or_default(), around);
        }
        if work.kind != Kind::Copy {
            self.kernels_reach_ns = self.kernels_reach_ns.max(work.end_ns);
        } else if let Some(launch) = launch.filter(|launch| launch.pageable_bytes.is_some()) {
            self.open_copy = Some(OpenCopy { work: *work, launch });
        }
        blame
    }

    /// Takes a time in which the process had no work, since it has never had any.
    pub(super) fn add_time_without_work(&mut self, from_ns: i64, to_ns: i64, around: &Surroundings<'_>) {
        let from_ns = if self.window.has_begun { self.cursor_ns } else { from_ns };
        self.explain_gap(from_ns.min(to_ns), to_ns, Launch::default(), around);
    }

    /// Takes the time from the last work to the end of a step that lies between two samples.
    pub(super) fn add_untraced_time(&mut self, reach_ns: i64, to_ns: i64, around: &Surroundings<'_>) {
        self.close_copy(i64::MAX);
        self.explain_gap(reach_ns.max(self.cursor_ns).min(to_ns), to_ns, Launch::default(), around);
    }

    #[cold]
    fn close_copy(&mut self, next_kernel_ns: i64) {
        let Some(OpenCopy { work, launch }) = self.open_copy.take() else { return };
        let exposed_ns = work.end_ns.min(next_kernel_ns).saturating_sub(work.start_ns.max(self.kernels_reach_ns));
        if exposed_ns <= 0 {
            return;
        }
        // The copies of a checkpoint are a part of its cost.
        let around = self.active.iter().find(|it| it.cause <= Cause::Compile && it.tid == launch.tid);
        let sampled = self.last_sampled.filter(|&cause| cause <= Cause::Compile && launch.tid == self.driver);
        let own = (sampled.unwrap_or(Cause::Synchronize), launch.call_site);
        let total = self.window.total(around.map_or(own, |it| (it.cause, it.call_site)), None);
        let share = exposed_ns as f64 / work.end_ns.saturating_sub(work.start_ns) as f64;
        let bytes = share * launch.pageable_bytes.unwrap_or(0) as f64;
        total.pageable_ns = total.pageable_ns.saturating_add(exposed_ns);
        total.pageable_bytes = total.pageable_bytes.saturating_add(bytes as i64);
    }

    fn write_lost_lead(&mut self) {
        let total = self.window.total((Cause::Synchronize, self.lead.call_site), None);
        total.idle_ns = total.idle_ns.saturating_add(std::mem::take(&mut self.lead.charged_ns));
    }

    fn begin_window(&mut self, next: Boundary) {
        self.write_lost_lead();
        if self.window.current.step.is_some() || next.step.is_none() {
            self.lead.end_step();
        }
        self.window.begin(next);
    }

    /// Moves on to `to_ns` through time that is not a gap's, and keeps its samples if `keeps_all` or the step is slow.
    pub(super) fn pass(&mut self, to_ns: i64, keeps_all: bool) {
        if !std::mem::replace(&mut self.window.has_begun, true) {
            // Before the first work, the GPU is idle and in no row of `gpu_time`.
            self.window.current.at_ns = self.host.next_ns().min(self.window.next_boundary_ns()).min(to_ns);
            return self.pass(to_ns, true);
        }
        loop {
            let next = self.window.take_boundary(to_ns);
            let (_, samples) = self.take_rows(next.map_or(to_ns, |next| next.at_ns));
            let keeps = keeps_all || self.window.current.excess_ns > 0;
            samples.iter().for_each(|sample| self.release_sample(sample, keeps));
            match next {
                Some(next) => self.begin_window(next),
                None => break,
            }
        }
        if to_ns >= self.window.next_second_ns() {
            self.begin_window(Boundary { at_ns: to_ns, ..Boundary::default() });
        }
        self.active.retain(|event| event.end_ns > to_ns);
        self.cursor_ns = self.cursor_ns.max(to_ns);
    }

    /// Writes and counts the exact rows that fall due before `to_ns`. Returns the waits among them, and the samples.
    fn take_rows(&mut self, to_ns: i64) -> (Vec<Entry>, Vec<Entry>) {
        let mut waits = Vec::new();
        while let Some(event) = self.host.events.pop_front_if(|event| event.start_ns < to_ns) {
            self.write_exact(&event);
            self.active.push(event);
        }
        while let Some(wait) = self.host.waits.pop_front_if(|wait| wait.end_ns < to_ns) {
            self.write_exact(&wait);
            // A thread that has no call site, such as one of NCCL's, can wait without holding up the job's loop.
            let is_backward = self.launches.site(wait.call_site).is_backward;
            if self.is_driver(wait.tid) || is_backward {
                self.write_lost_lead();
                self.lead.add(&wait, self.launches.site(wait.call_site).place);
                waits.push(wait);
            }
        }
        let mut samples = Vec::new();
        while let Some(sample) = self.host.samples.pop_front_if(|sample| sample.start_ns < to_ns) {
            let is_around = |it: &Entry| it.tid == sample.tid && (it.start_ns..it.end_ns).contains(&sample.start_ns);
            // Time that is blocked is not the host's work.
            if waits.iter().chain(self.host.waits.front()).any(is_around) {
                self.host.filtered += 1;
            } else {
                self.last_sampled = if sample.tid == self.driver { Some(sample.cause) } else { self.last_sampled };
                samples.push(sample);
            }
        }
        (waits, samples)
    }

    fn write_exact(&mut self, entry: &Entry) {
        self.host.keep(entry, self.window.current.step, true);
        if self.is_untraced && !is_always_counted(entry.cause) {
            return;
        }
        let total = self.window.total((entry.cause, entry.call_site), None);
        total.calls += 1;
        total.host_ns = total.host_ns.saturating_add(entry.duration_ns());
    }

    /// A sample within an exact row says nothing new.
    fn release_sample(&mut self, sample: &Entry, is_wanted: bool) {
        let is_around = |it: &Entry| it.tid == sample.tid && (it.start_ns..it.end_ns).contains(&sample.start_ns);
        if is_wanted && !self.active.iter().any(is_around) {
            self.host.keep(sample, self.window.current.step, false);
        } else {
            self.host.filtered += 1;
        }
    }

    /// Keeps the rows from before `to_ns`, in which time the process had no work on a GPU and no steps.
    pub(super) fn keep_rows_until(&mut self, to_ns: i64) {
        while let Some(event) = self.host.events.pop_front_if(|event| event.end_ns < to_ns) {
            self.host.keep(&event, None, true);
            self.active.push(event);
        }
        while let Some(sample) = self.host.samples.pop_front_if(|sample| sample.start_ns < to_ns) {
            self.release_sample(&sample, true);
        }
        self.active.clear();
    }

    /// Writes the rest. The last work reaches to `reach_ns`.
    pub(super) fn finish(&mut self, reach_ns: Option<i64>) {
        self.close_copy(i64::MAX);
        if reach_ns.is_some() || self.has_samples {
            reach_ns.into_iter().for_each(|reach_ns| self.pass(reach_ns, false));
            self.pass(i64::MAX, true);
            self.begin_window(Boundary::default());
        }
    }

    /// The rows of `idle_stats` that are complete.
    pub(super) fn rows(&mut self) -> &mut [IdleStat] {
        &mut self.window.rows
    }

    /// The rows that are complete, and how many rows of `host_samples` were left out.
    pub(super) fn take_output(&mut self) -> (Vec<IdleStat>, Vec<HostSample>, u64) {
        let Host { kept, filtered, .. } = &mut self.host;
        (std::mem::take(&mut self.window.rows), std::mem::take(kept), std::mem::take(filtered))
    }
}
