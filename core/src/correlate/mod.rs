//! The correlator: ties work on the GPU to its launch, and so to its thread, range, step and call site. Every
//! source uses it.
//!
//! A launch and its work share a correlation id. A live source delivers the two in either order, so work may wait a
//! little for its launch. A recording is sorted first, and nothing waits. Work whose launch is never seen is written all
//! the same, with null in `tid`, `marker`, `step` and `launch_ns`, and is counted in `processes.unjoined`. Where the step
//! finder infers steps from the kernels, it gives such work a step by the time at which it ran.

mod collectives;
mod dispatches;
mod launches;
mod ranges;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::Duration;

use gputap_tables::{Collective, Counter, Kernel, Origin, PcSample, Table, Text, Transfer, operation_named, text};

use crate::ledger::LossCause;
use crate::pipeline::SourceOutput;
pub use collectives::{CollectiveCall, Collectives};
use dispatches::Dispatches;
use launches::LaunchTable;
pub use launches::{Launch, LaunchBudget};
pub use ranges::RangeTracker;

/// Work can be delivered before the call that launched it has returned. It waits this long for its launch.
const UNMATCHED_WORK_TIMEOUT: Duration = Duration::from_millis(500);
const MAX_UNMATCHED_WORK: usize = 16_384;

/// How a source delivers its records.
#[derive(Clone, Copy)]
pub struct Delivery {
    /// Whether each launch comes before its work, as in a recording.
    pub is_ordered: bool,
    /// Whether rows of `collectives` are to be made from calls and kernels.
    pub has_collective_calls: bool,
}

/// What a source knows of a kernel or a copy beyond its row.
#[derive(Clone, Copy, Default)]
pub struct WorkInfo {
    /// The vendor gave no start, so the launch's time stands in for it.
    pub lacks_start: bool,
    /// Whether the capture was paused when it ran. That decides only if its launch is never seen.
    pub ran_while_paused: bool,
    /// What its counter values and samples know a kernel by, if it can have any.
    pub dispatch_key: Option<u64>,
}

/// Totals for the process's row and for the summary.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    /// Kernels and copies that found no launch.
    pub unjoined: i64,
    /// Kernels that were left out, because they were launched during a pause.
    pub paused_kernels: u64,
}

enum Work {
    Kernel(Box<Kernel>),
    Copy(Box<Transfer>),
}

struct Unmatched {
    work: Work,
    info: WorkInfo,
    deadline: Duration,
}

/// Fills in the columns that kernels and copies take from their launch. What a recording or a graph's node says
/// itself stands.
macro_rules! stamp {
    ($row:ident, $launch:ident, $info:ident) => {
        $row.tid = $row.tid.or($launch.tid);
        $row.call_site = $row.call_site.or($launch.call_site);
        $row.step = $launch.step;
        $row.launch_ns = Some($launch.start_ns);
        $row.sample = $launch.sample;
        $row.weight = $launch.weight;
        if $launch.marker.is_some() {
            $row.marker = $launch.marker;
        }
        if $info.lacks_start {
            $row.start_ns = $launch.start_ns;
        }
    };
}

/// The correlator of one process.
pub struct Correlator {
    origin: Origin,
    delivery: Delivery,
    launches: LaunchTable,
    unmatched: VecDeque<Unmatched>,
    /// The time that has passed for unmatched work; see [`Self::tick`].
    clock: Duration,
    dispatches: Dispatches,
    collectives: Collectives,
    /// Whether a launch has fallen between two samples. Work with no known launch is then taken to be of such a launch.
    has_untraced_launches: bool,
    newest_matched_ns: i64,
    counts: Counts,
}

impl Correlator {
    /// A correlator whose rows have this origin.
    pub fn new(origin: Origin, delivery: Delivery, budget: &LaunchBudget) -> Self {
        Self {
            origin,
            delivery,
            launches: LaunchTable::new(budget),
            unmatched: VecDeque::new(),
            clock: Duration::ZERO,
            dispatches: Dispatches::new(),
            collectives: Collectives::default(),
            has_untraced_launches: false,
            newest_matched_ns: 0,
            counts: Counts::default(),
        }
    }

    /// The process.
    #[inline]
    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    /// Gives the process its rank, before any of its rows is made.
    pub fn set_rank(&mut self, rank: i32) {
        self.origin.rank = rank;
    }

    /// The totals so far.
    pub fn counts(&self) -> Counts {
        self.counts
    }

    /// The process's collectives, if their calls are traced.
    pub fn collectives(&mut self) -> Option<&mut Collectives> {
        self.delivery.has_collective_calls.then_some(&mut self.collectives)
    }

    /// Takes a launch.
    #[inline]
    pub fn launch(&mut self, correlation: u64, launch: Launch) {
        self.has_untraced_launches |= launch.sample.is_some_and(|sample| sample > 0);
        self.launches.insert(correlation, launch);
    }

    /// Notes a launch between two samples.
    pub fn launch_untraced(&mut self) {
        self.has_untraced_launches = true;
    }

    #[inline]
    fn find_launch(&mut self, correlation_id: Option<i64>, may_have_more: bool) -> Option<Launch> {
        // A recording does not say which launches have several kernels.
        let launch = self.launches.find(correlation_id? as u64, may_have_more || self.delivery.is_ordered)?;
        self.newest_matched_ns = self.newest_matched_ns.max(launch.start_ns);
        Some(launch)
    }

    fn may_wait(&self) -> bool {
        !self.delivery.is_ordered && self.unmatched.len() < MAX_UNMATCHED_WORK
    }

    #[cold]
    fn wait(&mut self, work: Work, info: WorkInfo) {
        self.unmatched.push_back(Unmatched { work, info, deadline: self.clock + UNMATCHED_WORK_TIMEOUT });
    }

    /// Takes a kernel, and writes it unless it has to wait for its launch.
    #[inline]
    pub fn kernel(&mut self, row: &mut Kernel, info: WorkInfo, output: &mut SourceOutput) {
        match self.find_launch(row.correlation_id, row.graph_id.is_some()) {
            None if self.may_wait() => self.wait(Work::Kernel(Box::new(row.clone())), info),
            launch => self.write_kernel(row, info, launch, output),
        }
    }

    /// Takes a copy or a memset, and writes it unless it has to wait for its launch.
    pub fn copy(&mut self, row: &mut Transfer, info: WorkInfo, output: &mut SourceOutput) {
        match self.find_launch(row.correlation_id, true) {
            None if self.may_wait() => self.wait(Work::Copy(Box::new(row.clone())), info),
            launch => self.write_copy(row, info, launch, output),
        }
    }

    #[inline]
    fn write_kernel(&mut self, row: &mut Kernel, info: WorkInfo, launch: Option<Launch>, output: &mut SourceOutput) {
        let mut is_paused = info.ran_while_paused;
        let mut is_replayed = row.graph_id.is_some();
        if let Some(launch) = launch {
            is_paused = launch.is_paused;
            is_replayed |= launch.has_many;
            if launch.grid_is_in_threads {
                undo_grid_scaling(row);
            }
            stamp!(row, launch, info);
        } else if self.has_untraced_launches {
            return output.filtered(Table::Kernels);
        } else {
            self.counts.unjoined += i64::from(!is_paused);
        }
        self.counts.paused_kernels += u64::from(is_paused);
        if self.delivery.has_collective_calls {
            self.collectives.kernel(row, is_replayed, is_paused);
        }
        output.push_unless(is_paused, &self.origin, row);
        if let Some(key) = info.dispatch_key {
            for counter in self.dispatches.add_kernel(key, row, is_paused) {
                output.push_unless(is_paused, &self.origin, &counter);
            }
        }
    }

    fn write_copy(&mut self, row: &mut Transfer, info: WorkInfo, launch: Option<Launch>, output: &mut SourceOutput) {
        let mut is_paused = info.ran_while_paused;
        if let Some(launch) = launch {
            is_paused = launch.is_paused;
            stamp!(row, launch, info);
        } else if self.has_untraced_launches {
            return output.filtered(Table::Copies);
        } else {
            self.counts.unjoined += i64::from(!is_paused);
        }
        output.push_unless(is_paused, &self.origin, row);
    }

    /// Takes a counter's value for the kernel with this [`WorkInfo::dispatch_key`], which may come later.
    pub fn counter_value(&mut self, key: u64, counter: Text, value: f64, output: &mut SourceOutput) {
        match self.dispatches.get(key) {
            Some(kernel) => output.push_unless(kernel.is_paused, &self.origin, &kernel.counter(counter, value)),
            None => self.dispatches.add_early_value(key, (counter, value)),
        }
    }

    /// Writes a recording's counter with the step of its kernel, whose key is its `dispatch_id`.
    pub fn recorded_counter(&mut self, row: &mut Counter, output: &mut SourceOutput) {
        if let Some(kernel) = self.dispatches.get(row.dispatch_id as u64) {
            kernel.stamp_counter(row);
        }
        output.push(&self.origin, row);
    }

    /// Writes a recording's PC sample with the name and the step of its kernel, whose key is its `dispatch_id`.
    pub fn recorded_sample(&mut self, row: &mut PcSample, output: &mut SourceOutput) {
        if let Some(kernel) = row.dispatch_id.and_then(|id| self.dispatches.get(id as u64)) {
            kernel.stamp_sample(row);
        }
        output.push(&self.origin, row);
    }

    /// Writes a recording's collective, which has its kernel's columns and lacks those of its call.
    pub fn recorded_collective(&mut self, row: &mut Collective, output: &mut SourceOutput) {
        let launch = self.find_launch(row.correlation_id, true);
        if row.name.is_empty() {
            let range = launch.as_ref().and_then(|launch| launch.marker.as_ref()?.strip_prefix("nccl:"));
            row.name = operation_named(range.unwrap_or_default());
        }
        row.call_site = launch.as_ref().and_then(|launch| launch.call_site);
        (row.tid, row.step, row.launch_ns) =
            launch.map_or((None, None, None), |it| (it.tid, it.step, Some(it.start_ns)));
        self.collectives.number(row);
        output.push(&self.origin, row);
    }

    /// Writes the work whose launch has come since, or that has waited long enough, and the collectives that are ready.
    ///
    /// `elapsed` is the time since the last call in which the source was reading. Time in which it was held up must not
    /// count, because a lossless job with a launch to write was held up too.
    pub fn tick(&mut self, elapsed: Duration, output: &mut SourceOutput) {
        self.clock += elapsed;
        while let Some(mut first) = self.unmatched.pop_front() {
            let launch = match &first.work {
                Work::Kernel(row) => self.find_launch(row.correlation_id, row.graph_id.is_some()),
                Work::Copy(row) => self.find_launch(row.correlation_id, true),
            };
            if launch.is_none() && self.clock < first.deadline {
                self.unmatched.push_front(first);
                break;
            }
            match &mut first.work {
                Work::Kernel(row) => self.write_kernel(row, first.info, launch, output),
                Work::Copy(row) => self.write_copy(row, first.info, launch, output),
            }
        }
        for (row, is_paused) in self.collectives.done.drain(..) {
            output.push_unless(is_paused, &self.origin, &row);
        }
        if self.dispatches.lost > 0 {
            let cause = LossCause::new(text!("job"), text!("their kernel never came"), Some(Table::Counters));
            output.lost(&self.origin, cause, std::mem::take(&mut self.dispatches.lost));
        }
        self.launches.keep_to_budget();
    }

    /// Forgets the counters of kernels that are still running when gputap detaches. They are not part of the capture.
    pub fn forget_running_kernels(&mut self) {
        self.dispatches.take_early_values();
    }

    /// Writes everything that still waits.
    pub fn finish(&mut self, output: &mut SourceOutput) {
        self.tick(UNMATCHED_WORK_TIMEOUT, output);
        self.collectives.finish();
        self.dispatches.lost += self.dispatches.take_early_values();
        self.tick(Duration::ZERO, output);
    }

    /// How many launches have had no work, of those from at most `window_ns` before the newest one that has. Earlier
    /// ones never had work to come: they were, for example, captured into a graph.
    pub fn launches_without_work(&self, window_ns: i64) -> u64 {
        let since_ns = self.newest_matched_ns.saturating_sub(window_ns);
        self.launches.waiting().filter(|launch| launch.start_ns > since_ns && !launch.is_paused).count() as u64
    }
}

fn undo_grid_scaling(row: &mut Kernel) {
    let grid = [&mut row.grid_threads_x, &mut row.grid_threads_y, &mut row.grid_threads_z];
    for (threads, block) in grid.into_iter().zip([row.block_x, row.block_y, row.block_z]) {
        *threads = threads.zip(block).and_then(|(threads, block)| threads.checked_div(block.into()));
    }
}
