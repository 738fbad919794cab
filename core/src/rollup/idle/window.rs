//! Adds up the rows of `idle_stats`, for one step or second at a time.

use std::collections::{BTreeMap, VecDeque};

use gputap_tables::{Cause, IdleStat, Text};

use crate::rollup::samples::is_always_counted;

const SECOND_NS: i64 = 1_000_000_000;
/// Steps with no work after them wait for some. Past this many boundaries, the oldest are forgotten.
const MAX_BOUNDARIES: usize = 1 << 16;

/// A cause, and its call site.
pub(in crate::rollup) type Blame = (Cause, Option<i64>);

/// From this time on, this step is the current one, or none is.
#[derive(Clone, Copy, Default)]
pub(in crate::rollup) struct Boundary {
    pub(in crate::rollup) at_ns: i64,
    pub(in crate::rollup) step: Option<i64>,
    /// By how much a slow step is longer than usual, and else 0.
    pub(in crate::rollup) excess_ns: i64,
}

#[derive(Default)]
pub(super) struct Window {
    /// Where the window began.
    pub(super) current: Boundary,
    pub(super) has_begun: bool,
    /// Whether it is a slow step between two samples. Its rows explain that step, and count for nothing in an estimate.
    pub(super) is_untraced: bool,
    coming: VecDeque<Boundary>,
    totals: BTreeMap<(Blame, Option<Text>), IdleStat>,
    /// It is added to for nearly every kernel, so it is not in the map.
    pub(super) launch_overhead_ns: i64,
    pub(super) rows: Vec<IdleStat>,
}

impl Window {
    pub(super) fn add_boundary(&mut self, boundary: Boundary) {
        if self.coming.len() == MAX_BOUNDARIES {
            self.coming.drain(..2);
        }
        self.coming.push_back(boundary);
    }

    /// When the next step begins or ends.
    pub(super) fn next_boundary_ns(&self) -> i64 {
        self.coming.front().map_or(i64::MAX, |next| next.at_ns)
    }

    /// Outside steps, the time from which a new window begins.
    pub(super) fn next_second_ns(&self) -> i64 {
        if self.current.step.is_some() { i64::MAX } else { self.current.at_ns.saturating_add(SECOND_NS) }
    }

    pub(super) fn take_boundary(&mut self, until_ns: i64) -> Option<Boundary> {
        self.coming.pop_front_if(|next| next.at_ns <= until_ns)
    }

    pub(super) fn total(&mut self, blame: Blame, host_range: Option<Text>) -> &mut IdleStat {
        self.totals.entry((blame, host_range)).or_default()
    }

    /// Writes this window's rows, and begins the next.
    pub(super) fn begin(&mut self, next: Boundary) {
        self.total((Cause::LaunchOverhead, None), None).idle_ns += std::mem::take(&mut self.launch_overhead_ns);
        let Boundary { at_ns: start_ns, step, .. } = std::mem::replace(&mut self.current, next);
        let is_untraced = std::mem::take(&mut self.is_untraced);
        for (((cause, call_site), host_range), total) in std::mem::take(&mut self.totals) {
            if total != IdleStat::default() {
                let (cause, weight) = (cause.name(), (!is_always_counted(cause)).then_some(i32::from(!is_untraced)));
                self.rows.push(IdleStat { start_ns, step, cause, call_site, host_range, weight, ..total });
            }
        }
    }
}
