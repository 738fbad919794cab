//! When the capture was paused. Records come late, so each is judged by the time of its launch.

use std::collections::VecDeque;

use gputap_config::CollectionPeriod;

/// Only this many changes are kept. An older record is judged by the state before the oldest kept change.
const MAX_CHANGES: usize = 4096;

/// The times at which the capture was paused and resumed. Each thread reports its own, so they come in any order.
#[derive(Default)]
pub(super) struct PauseHistory {
    /// When the pause began that holds before the first of `changes`.
    paused_since_ns: Option<i64>,
    /// The pauses that had ended by then.
    earlier: PausedTime,
    /// In order of time: when, and whether it is paused from then on.
    changes: VecDeque<(i64, bool)>,
}

impl PauseHistory {
    pub(super) fn new(paused: bool) -> Self {
        Self { paused_since_ns: paused.then_some(0), ..Self::default() }
    }

    pub(super) fn set(&mut self, paused: bool, time_ns: i64) {
        self.changes.insert(self.changes_until(time_ns), (time_ns, paused));
        if self.changes.len() > MAX_CHANGES {
            self.forget_oldest();
        }
    }

    #[inline]
    pub(super) fn paused_at(&self, time_ns: i64) -> bool {
        let last = self.changes_until(time_ns).checked_sub(1);
        last.map_or(self.paused_since_ns.is_some(), |index| self.changes[index].1)
    }

    /// All its pauses, with the last one ended at `end_ns`.
    pub(super) fn total(mut self, end_ns: i64) -> PausedTime {
        self.changes.push_back((end_ns, false));
        while !self.changes.is_empty() {
            self.forget_oldest();
        }
        self.earlier
    }

    #[inline]
    fn changes_until(&self, time_ns: i64) -> usize {
        self.changes.partition_point(|&(change_ns, _)| change_ns <= time_ns)
    }

    fn forget_oldest(&mut self) {
        let Some((time_ns, paused)) = self.changes.pop_front() else { return };
        if paused {
            self.paused_since_ns.get_or_insert(time_ns);
        } else if let Some(start_ns) = self.paused_since_ns.take() {
            self.earlier.add(PausedTime { windows: 1, total_ns: time_ns.saturating_sub(start_ns).max(0) as u64 });
        }
    }
}

/// How often and for how long the capture was paused.
#[derive(Clone, Copy, Default)]
pub struct PausedTime {
    /// The number of pauses.
    pub windows: u64,
    /// Their total length.
    pub total_ns: u64,
}

impl PausedTime {
    pub(super) fn add(&mut self, other: Self) {
        self.windows += other.windows;
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
    }
}

/// The pauses that apply to all processes: `gputap pause`, and the collection periods.
pub(super) struct ExternalPauses {
    /// The pauses that `gputap pause` and `gputap resume` asked for.
    pub(super) requests: PauseHistory,
    periods: Vec<CollectionPeriod>,
    start_ns: i64,
}

impl ExternalPauses {
    pub(super) fn new(periods: Vec<CollectionPeriod>, start_ns: i64) -> Self {
        Self { requests: PauseHistory::default(), periods, start_ns }
    }

    #[inline]
    pub(super) fn paused_at(&self, time_ns: i64) -> bool {
        self.requests.paused_at(time_ns) || (!self.periods.is_empty() && !self.collects_at(time_ns))
    }

    fn collects_at(&self, time_ns: i64) -> bool {
        let mut elapsed = time_ns.saturating_sub(self.start_ns).max(0);
        for &CollectionPeriod { delay, duration, repeat } in &self.periods {
            let cycle = delay.saturating_add(duration);
            if repeat == 0 || elapsed / cycle < repeat.into() {
                return elapsed % cycle >= delay;
            }
            elapsed -= cycle * i64::from(repeat);
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drawn(pauses: &ExternalPauses) -> String {
        (100..120).map(|time_ns| if pauses.paused_at(time_ns) { '.' } else { '#' }).collect()
    }

    #[test]
    fn the_order_in_which_threads_report_their_pauses_does_not_matter() {
        let changes = [(true, 10), (false, 20), (true, 30), (false, 45)];
        for order in [[0, 1, 2, 3], [0, 2, 1, 3], [1, 3, 0, 2], [3, 2, 1, 0]] {
            let mut history = PauseHistory::default();
            order.map(|index| changes[index]).into_iter().for_each(|(paused, at)| history.set(paused, at));
            assert_eq!([5, 15, 25, 35, 50].map(|at| history.paused_at(at)), [false, true, false, true, false]);
            let total = history.total(100);
            assert_eq!((total.windows, total.total_ns), (2, 25));
        }
    }

    #[test]
    fn pauses_that_are_no_longer_kept_still_count() {
        let mut history = PauseHistory::default();
        (0..10_001).for_each(|change| history.set(change % 2 == 0, 10 * change));
        let total = history.total(100_005);
        assert_eq!((total.windows, total.total_ns), (5_001, 50_005));
    }

    #[test]
    fn periods_follow_each_other_and_requests_pause_them_too() {
        let periods = |texts: &[&str]| texts.iter().map(|text| CollectionPeriod::parse(text, "ns").unwrap()).collect();
        assert_eq!(drawn(&ExternalPauses::new(periods(&["2:1:2", "0:3:1"]), 100)), "..#..####...........");
        let mut endless = ExternalPauses::new(periods(&["1:3:0"]), 100);
        assert_eq!(drawn(&endless), ".###.###.###.###.###");
        [(true, 106), (true, 108), (false, 114)].into_iter().for_each(|(paused, at)| endless.requests.set(paused, at));
        assert_eq!(drawn(&endless), ".###.#........##.###");
    }
}
