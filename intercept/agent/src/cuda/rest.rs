//! What CUPTI does between samples.
//!
//! A CUPTI that is loaded and idle still slows each launch, and only `cuptiFinalize` ends that. But finalizing can crash
//! a job that has CUDA graphs, and it waits for the GPU, which could deadlock a collective. So it is done only where
//! it helps and none of those can be: in a PyTorch job that is bound by its launches, and that gputap has seen from its start.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Instant;

use gputap_ring::record::BetweenSamples;

use super::guest::GUEST;
use super::subscription::GUEST_CLIENT;
use super::tracer;
use crate::collectives::HAS_COLLECTIVES;
use crate::sampling::{Rest, Switch};
use crate::session::Session;

/// With a GPU that is busier, the host has the time for an idle CUPTI.
const BUSY_SHARE: f64 = 0.75;
/// The rest of a longer gap is not the launches' doing.
const LAUNCH_GAP_NS: u64 = 50_000;
/// What an idle CUPTI adds to a launch where the GPU waits for the host and where it does not, and to a graph's node.
const IDLE_NS_FOR_A_LAUNCH: f64 = 1000.0;
const IDLE_NS_FOR_A_QUEUED_LAUNCH: f64 = 200.0;
const IDLE_NS_FOR_A_NODE: f64 = 80.0;
/// What a launch still costs once CUPTI is finalized, with its share of the hooks in Python.
const FINALIZED_NS_FOR_A_LAUNCH: f64 = 200.0;

/// Each finalizing leaves some of CUPTI's memory behind. So it is done only so often at first, and so often in an hour.
const FINALIZINGS: [u64; 2] = [192, 2];

static FINALIZED: AtomicU64 = AtomicU64::new(0);
/// Whether PyTorch says when it is about to capture a graph.
static IS_TOLD_OF_GRAPHS: AtomicBool = AtomicBool::new(false);
static HAS_GRAPHS: AtomicBool = AtomicBool::new(false);
static MUST_STAY: AtomicBool = AtomicBool::new(false);

/// The work of the present or the last sample.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    /// Work from before this time is the job's start, and is not counted.
    warm_ns: u64,
    last_ns: u64,
    busy_ns: u64,
    gaps_ns: u64,
    launches: u64,
    nodes: u64,
    longest_node_ns: u64,
    /// When tracing was switched off, or 0.
    pub(super) switched_off_ns: u64,
}

impl Load {
    /// Forgets the job's start, once that is known to be over.
    pub(super) fn begin_at(&mut self, warm_ns: u64) {
        if warm_ns > self.warm_ns {
            let Self { longest_node_ns, switched_off_ns, .. } = *self;
            *self = Self { warm_ns, longest_node_ns, switched_off_ns, ..Self::default() };
        }
    }

    /// Returns whether the kernel's end can be believed.
    ///
    /// Once tracing is off, a graph's further replays overwrite the ends of its last traced replay, until CUPTI has
    /// delivered those. The step that leads a sample out takes that damage for every graph that it replays.
    #[inline]
    pub(super) fn add(&mut self, start_ns: u64, end_ns: u64, is_node: bool) -> bool {
        let duration_ns = end_ns.saturating_sub(start_ns);
        if is_node {
            if (1..end_ns).contains(&self.switched_off_ns) && (1..duration_ns / 2).contains(&self.longest_node_ns) {
                return false;
            }
            self.longest_node_ns = self.longest_node_ns.max(duration_ns);
            HAS_GRAPHS.store(true, Relaxed);
        }
        if start_ns < self.warm_ns {
            return true;
        }
        self.gaps_ns += start_ns.saturating_sub(self.last_ns).min(LAUNCH_GAP_NS);
        self.last_ns = self.last_ns.max(end_ns);
        self.busy_ns = self.busy_ns.saturating_add(duration_ns);
        *(if is_node { &mut self.nodes } else { &mut self.launches }) += 1;
        true
    }

    fn span_ns(&self) -> f64 {
        self.busy_ns.saturating_add(self.gaps_ns).max(1) as f64
    }

    fn is_bound_by_the_host(&self) -> bool {
        self.launches > 0 && (self.busy_ns as f64) < BUSY_SHARE * self.span_ns()
    }

    /// The share of the time that an idle CUPTI is estimated to cost.
    pub(super) fn idle_share(&self) -> f64 {
        let launch_ns = if self.is_bound_by_the_host() { IDLE_NS_FOR_A_LAUNCH } else { IDLE_NS_FOR_A_QUEUED_LAUNCH };
        (self.launches as f64 * launch_ns + self.nodes as f64 * IDLE_NS_FOR_A_NODE) / self.span_ns()
    }

    /// The share of the time that is estimated to be lost while CUPTI is finalized.
    pub(super) fn finalized_share(&self) -> f64 {
        self.launches as f64 * FINALIZED_NS_FOR_A_LAUNCH / self.span_ns()
    }
}

pub(crate) fn is_told_of_graphs() {
    IS_TOLD_OF_GRAPHS.store(true, Relaxed);
}

/// Says that CUPTI must never be finalized again. It is safe inside a callback.
pub(super) fn forbid_finalizing() {
    MUST_STAY.store(true, Relaxed);
}

pub(super) fn has_graphs() {
    HAS_GRAPHS.store(true, Relaxed);
}

/// Brings CUPTI back if it has been finalized, and keeps it. The job is about to do something that CUPTI must see.
pub(crate) fn keep_cupti() {
    forbid_finalizing();
    tracer::current().inspect(|tracer| tracer.wake());
}

pub(super) fn count_finalizing() {
    FINALIZED.fetch_add(1, Relaxed);
}

fn has_finalized_enough() -> bool {
    static SINCE: LazyLock<Instant> = LazyLock::new(Instant::now);
    FINALIZED.load(Relaxed) >= FINALIZINGS[0] + FINALIZINGS[1] * SINCE.elapsed().as_secs() / 3600
}

pub(super) fn may_finalize(session: &Session, load: &Load) -> bool {
    let settings = &session.settings;
    let has_had_a_guest = GUEST_CLIENT.is_subscribed() || GUEST.has_been_here();
    let needs_cupti = settings.attached || settings.allocations || settings.starts_paused || has_had_a_guest;
    let has_graphs = HAS_GRAPHS.load(Relaxed) || MUST_STAY.load(Relaxed) || !IS_TOLD_OF_GRAPHS.load(Relaxed);
    !needs_cupti
        && !has_graphs
        && !HAS_COLLECTIVES.load(Relaxed)
        && load.is_bound_by_the_host()
        && !has_finalized_enough()
}

pub(super) fn switch() -> Switch {
    let rest = || -> Rest { tracer::current().map_or((BetweenSamples::Off, 0.0), |tracer| tracer.rest()) };
    let follow_level = || tracer::current().into_iter().for_each(|tracer| tracer.follow_level());
    Switch { follow_level, rest, needs_lead_out: HAS_GRAPHS.load(Relaxed) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_end_that_a_later_replay_has_overwritten_is_not_believed() {
        let mut load = Load::default();
        assert!(load.add(1_000, 1_200, true) && load.add(1_200, 9_000, false));
        load.switched_off_ns = 10_000;
        assert!(load.add(10_100, 10_350, true), "the GPU may be behind the host");
        assert!(!load.add(9_100, 50_000, true) && load.add(9_100, 50_000, false));
    }

    #[test]
    fn the_launches_of_a_jobs_start_say_nothing_of_its_graphs() {
        let mut load = Load::default();
        load.add(1_000, 1_001, false);
        load.begin_at(10_000);
        load.add(9_000, 9_001, false);
        (0..10).for_each(|node| _ = load.add(10_000 + 8_000 * node, 18_000 + 8_000 * node, true));
        assert_eq!((load.launches, load.nodes, load.busy_ns), (0, 10, 80_000));
    }

    #[test]
    fn a_busy_gpu_pays_less_for_an_idle_cupti_and_a_long_pause_does_not_change_that() {
        let load = |kernel_ns, gap_ns: fn(u64) -> u64| {
            let (mut load, mut now_ns) = (Load::default(), 0);
            for launch in 0..1000 {
                now_ns += gap_ns(launch) + kernel_ns;
                load.add(now_ns - kernel_ns, now_ns, false);
            }
            load
        };
        assert!(!load(60_000, |launch| if launch == 500 { 1_000_000_000 } else { 1_000 }).is_bound_by_the_host());
        assert!(load(5_000, |_| 15_000).is_bound_by_the_host());
        assert_eq!([load(5_000, |_| 15_000).idle_share(), load(50_000, |_| 0).idle_share()], [0.05, 0.004]);
    }
}
