//! Where each step begins and ends. This is the one definition of a step's time.
//!
//! The host runs ahead of the GPU, so a range on the host alone does not say how long a step took. A step begins when its
//! range has opened and the previous step's work has ended. It ends when its range has closed and its own work has
//! ended. For a job that waits for the GPU in each step, that is the range itself.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use gputap_tables::Step;

use crate::steps::serving::{StepClass, Workload};

/// How much longer a step waits for work that it is known to have launched, as when the GPU is seconds behind the host.
const LAUNCHED_WORK_TIMEOUT: Duration = Duration::from_secs(30);
/// The same once a later step's work has come. Each launching thread has a buffer of its own in the vendor's library.
const OVERTAKEN_WORK_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_LAUNCHING_STEPS: usize = 1 << 14;

/// What has arrived of one step's work.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub(super) first_ns: i64,
    /// Copies can be launched far ahead on another stream, so only a kernel shows that a step has begun on the GPU.
    pub(super) first_kernel_ns: i64,
    pub(super) end_ns: i64,
    pub(super) kernels: i64,
    pub(super) weight: Option<i32>,
    /// Whether it is the first step of a sample, and its work has had to wait for work that was not traced.
    pub(super) is_behind_untraced: bool,
    /// Whether a kernel of it was handed over at a hang before it had ended, so that its own end is unknown.
    pub(super) is_unfinished: bool,
}

impl Default for Extent {
    fn default() -> Self {
        Self {
            first_ns: i64::MAX,
            first_kernel_ns: i64::MAX,
            end_ns: i64::MIN,
            kernels: 0,
            weight: None,
            is_behind_untraced: false,
            is_unfinished: false,
        }
    }
}

#[derive(Default)]
struct OpenStep {
    row: Option<Step>,
    work: Extent,
    workload: Option<Workload>,
    /// When no more of it is expected. `None` in a recording.
    complete_at: Option<Instant>,
}

/// A step's place in time.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub(super) step: i64,
    pub(super) start_ns: i64,
    pub(super) end_ns: i64,
    pub(super) class: StepClass,
}

/// A step of which no more is expected.
pub(super) struct ClosedStep {
    pub(super) bounds: Bounds,
    /// `None` for a step that only its work has told of.
    pub(super) row: Option<Step>,
    /// Whether some of its kernels were filtered out before they were stored.
    pub(super) lacks_work: bool,
    pub(super) has_work: bool,
}

/// One process's open steps.
#[derive(Default)]
pub(super) struct StepBounds {
    open: BTreeMap<i64, OpenStep>,
    /// How many kernels each step that is not closed has launched.
    launches: BTreeMap<i64, i64>,
    last_closed: Option<i64>,
    /// When the work of the last closed step ended.
    last_work_end_ns: Option<i64>,
}

impl StepBounds {
    pub(super) fn count(&self) -> usize {
        self.open.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.open.len() * 2 * size_of::<OpenStep>()
    }

    fn step(&mut self, step: i64, complete_at: Option<Instant>) -> Option<&mut OpenStep> {
        let open = (Some(step) > self.last_closed).then(|| self.open.entry(step).or_default())?;
        open.complete_at = open.complete_at.max(complete_at);
        Some(open)
    }

    pub(super) fn add_work(&mut self, step: i64, extent: Extent, complete_at: Option<Instant>) {
        if let Some(OpenStep { work, .. }) = self.step(step, complete_at) {
            if extent.first_ns < work.first_ns {
                (work.weight, work.is_behind_untraced) = (extent.weight, extent.is_behind_untraced);
            }
            work.first_ns = work.first_ns.min(extent.first_ns);
            work.first_kernel_ns = work.first_kernel_ns.min(extent.first_kernel_ns);
            work.end_ns = work.end_ns.max(extent.end_ns);
            work.kernels += extent.kernels;
            work.is_unfinished |= extent.is_unfinished;
        }
    }

    /// Takes what a range in a step says of it.
    pub(super) fn describe(&mut self, step: i64, workload: &Workload) {
        if let Some(open) = self.step(step, None) {
            open.workload.get_or_insert_with(|| workload.clone());
        }
    }

    pub(super) fn add_launches(&mut self, step: i64, count: i64) {
        if Some(step) > self.last_closed && self.launches.len() < MAX_LAUNCHING_STEPS {
            *self.launches.entry(step).or_default() += count;
        }
    }

    /// Gives the row back if its step is closed or has a row already.
    pub(super) fn add_row(&mut self, mut row: Step, complete_at: Option<Instant>) -> Option<Step> {
        if let Some(Workload { kind, tokens }) = Workload::named(&row.name) {
            (row.kind, row.tokens) = (Some(kind), tokens);
        }
        match self.step(row.step, complete_at) {
            Some(open) if open.row.is_none() => open.row.replace(row),
            _ => Some(row),
        }
    }

    /// The bounds of the first open step by what has arrived, and when its work ends.
    fn first_with_work_end(&self) -> Option<(Bounds, Option<i64>)> {
        let mut steps = self.open.iter();
        let (&step, OpenStep { row, work, workload, .. }) = steps.next()?;
        let class = match (row, workload) {
            (Some(Step { kind: Some(kind), tokens, .. }), _) | (_, Some(Workload { kind, tokens })) => {
                StepClass::of(Some(kind), *tokens)
            }
            _ => StepClass::default(),
        };
        let range = row.as_ref().map(|row| (row.start_ns, row.start_ns.saturating_add(row.duration_ns.unwrap_or(0))));
        if work.first_ns == i64::MAX {
            let (start_ns, end_ns) = range.unwrap_or_default();
            return Some((Bounds { step, start_ns, end_ns, class }, None));
        }
        // Work that runs on beside the next step's, such as a long copy, does not lengthen this one.
        let next_begins_ns = steps.next().map_or(i64::MAX, |(_, next)| next.work.first_kernel_ns);
        let work_end_ns = work.end_ns.min(next_begins_ns).max(work.first_ns);
        let previous_ns = self.last_work_end_ns.filter(|_| self.last_closed == step.checked_sub(1));
        // A server's trace begins while the GPU is still at a step that it does not have.
        let is_queued = class != StepClass::default()
            && self.last_closed.is_none()
            && range.is_some_and(|(_, end_ns)| end_ns < work.first_ns);
        let previous_ns = previous_ns.or((work.is_behind_untraced || is_queued).then_some(work.first_ns));
        let (start_ns, end_ns) = match range {
            Some((start_ns, end_ns)) => (previous_ns.map_or(start_ns, |it| it.max(start_ns)), end_ns.max(work_end_ns)),
            None => (previous_ns.unwrap_or(work.first_ns), work_end_ns),
        };
        Some((Bounds { step, start_ns: start_ns.min(end_ns), end_ns, class }, Some(work_end_ns)))
    }

    /// The bounds of the first open step, by what has arrived.
    pub(super) fn first(&self) -> Option<Bounds> {
        self.first_with_work_end().map(|(bounds, _)| bounds)
    }

    /// Whether the first open step is known to have ended on the host: its row has come, or a later step has.
    pub(super) fn first_has_ended(&self) -> bool {
        self.open.len() > 1 || self.open.values().any(|open| open.row.is_some())
    }

    pub(super) fn first_is_complete(&self, now: Instant) -> bool {
        let mut steps = self.open.iter();
        let Some((step, first)) = steps.next() else { return false };
        // A launch can also have no work to come: it failed, or was captured into a graph.
        let timeout = if self.launches.get(step) <= Some(&first.work.kernels) {
            Duration::ZERO
        } else if steps.any(|(_, later)| later.work.kernels > 0) {
            OVERTAKEN_WORK_TIMEOUT
        } else {
            LAUNCHED_WORK_TIMEOUT
        };
        first.complete_at.is_some_and(|at| at + timeout <= now)
    }

    pub(super) fn close_first(&mut self) -> Option<ClosedStep> {
        let (bounds, work_end_ns) = self.first_with_work_end()?;
        let (step, OpenStep { mut row, work, workload, .. }) = self.open.pop_first()?;
        self.last_closed = Some(step);
        self.launches.extract_if(..=step, |_, _| true).for_each(drop);
        self.last_work_end_ns = work_end_ns;
        if let Some(row) = row.as_mut().filter(|row| row.duration_ns.is_some()) {
            row.start_ns = bounds.start_ns;
            row.duration_ns = (!work.is_unfinished).then(|| bounds.end_ns.saturating_sub(bounds.start_ns));
        }
        if let Some(row) = &mut row {
            row.weight = row.weight.or(work.weight);
            if let Some(Workload { kind, tokens }) = workload.filter(|_| row.kind.is_none()) {
                (row.kind, row.tokens) = (Some(kind), tokens);
            }
        }
        let lacks_work = row.as_ref().is_some_and(|row| row.launches > Some(work.kernels));
        Some(ClosedStep { bounds, row, lacks_work, has_work: work_end_ns.is_some() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_whose_kernel_never_gave_its_end_has_no_duration() {
        let mut steps = StepBounds::default();
        for (step, is_unfinished) in [(0, true), (1, false)] {
            steps.add_row(Step { step, start_ns: 100 * step, duration_ns: Some(50), ..Step::default() }, None);
            steps.add_work(step, Extent { kernels: 1, is_unfinished, ..Extent::default() }, None);
        }
        assert_eq!([(); 2].map(|()| steps.close_first().unwrap().row.unwrap().duration_ns), [None, Some(50)]);
    }

    #[test]
    fn a_step_waits_for_the_kernels_that_it_launched() {
        let (mut steps, now) = (StepBounds::default(), Instant::now());
        let kernels = |kernels| Extent { kernels, ..Extent::default() };
        for step in 0..2 {
            steps.add_launches(step, 3);
            steps.add_row(Step { step, ..Step::default() }, Some(now));
        }
        steps.add_work(0, kernels(2), None);
        assert!(!steps.first_is_complete(now) && steps.first_is_complete(now + LAUNCHED_WORK_TIMEOUT));
        steps.add_work(1, kernels(3), None);
        assert!(!steps.first_is_complete(now) && steps.first_is_complete(now + OVERTAKEN_WORK_TIMEOUT));
        steps.close_first();
        assert!(steps.first_is_complete(now));
    }
}
