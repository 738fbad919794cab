//! Counters and their dispatches, which come apart and in either order.

use std::collections::BTreeMap;

use gputap_core::internal::{Counter, Generations, Kernel, Text};
use gputap_ring::record::CounterValue;

use super::join::Key;

/// About 20,000 dispatches that wait for their other half.
const GENERATION_BYTES: usize = 8 << 20;

#[derive(Default)]
struct Halves {
    /// What its rows share, and whether it was launched during a pause.
    dispatch: Option<(Counter, bool)>,
    values: Vec<(Text, f64)>,
    total: usize,
}

/// The rows of one dispatch, and whether they are left out.
pub(super) type Whole = (Vec<Counter>, bool);

pub(super) struct Counters {
    open: Generations<Key, Halves>,
    /// Each process's values that were given up, since their dispatch never came.
    lost: BTreeMap<u64, u64>,
}

impl Counters {
    pub(super) fn new() -> Self {
        Self { open: Generations::new(GENERATION_BYTES), lost: BTreeMap::new() }
    }

    fn update(&mut self, key: Key, change: impl FnOnce(&mut Halves)) -> Option<Whole> {
        let mut halves = self.open.remove(&key).unwrap_or_default();
        change(&mut halves);
        if !halves.values.is_empty() && halves.values.len() >= halves.total && halves.dispatch.is_some() {
            let (shared, paused) = halves.dispatch?;
            let row = |(counter, value)| Counter { counter, value, ..shared.clone() };
            return Some((halves.values.into_iter().map(row).collect(), paused));
        }
        let bytes = size_of_val(&halves.values[..]);
        self.open.insert(key, halves, bytes);
        if self.open.is_full() {
            for ((serial, _), halves) in self.open.retire() {
                *self.lost.entry(serial).or_default() += halves.values.len() as u64;
            }
        }
        None
    }

    pub(super) fn dispatch(&mut self, key: Key, kernel: &Kernel, paused: bool) -> Option<Whole> {
        let Kernel { start_ns, duration_ns, correlation_id, device, step, launch_ns, .. } = *kernel;
        let (name, start_ns, dispatch_id) = (kernel.name.clone(), Some(start_ns), kernel.dispatch_id?);
        let shared = Counter {
            name,
            start_ns,
            duration_ns,
            dispatch_id,
            correlation_id,
            device,
            step,
            launch_ns,
            ..Counter::default()
        };
        self.update(key, |halves| halves.dispatch = Some((shared, paused)))
    }

    pub(super) fn value(&mut self, key: Key, name: Text, record: &CounterValue) -> Option<Whole> {
        self.update(key, |halves| {
            halves.values.push((name, f64::from_bits(record.value)));
            halves.total = record.total as usize;
        })
    }

    /// Gives up what a process leaves open.
    pub(super) fn forget(&mut self, serial: u64) {
        *self.lost.entry(serial).or_default() +=
            self.open.remove_where(|key| key.0 == serial).iter().map(|halves| halves.values.len() as u64).sum::<u64>();
    }

    pub(super) fn take_lost(&mut self, serial: u64) -> u64 {
        self.lost.remove(&serial).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_that_another_process_crowds_out_are_lost_to_their_own() {
        let mut counters = Counters::new();
        let mut add = |key| counters.update(key, |halves| halves.values.push((Text::new(), 1.0)));
        assert!((0..3).all(|id| add((1, id)).is_none()) && (0..100_000).all(|id| add((2, id)).is_none()));
        counters.forget(2);
        assert_eq!([2, 1, 1].map(|serial| counters.take_lost(serial)), [100_000, 3, 0]);
    }
}
