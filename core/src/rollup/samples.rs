//! The samples of a process whose work is not all traced, and the weights of their rows.

use gputap_tables::{Cause, GpuTime, IdleStat};

/// A sample's number and a weight. A sample's first step has another weight than its others.
pub(super) type Stamp = (Option<i64>, Option<i32>);

pub(super) struct Samples {
    /// Work refers to one by its place, so that it stays small. No work waits for as many samples as this holds.
    stamps: Box<[Stamp; 256]>,
    newest: u8,
    /// That of the work that was swept last.
    pub(super) current: Stamp,
    /// How many of the rows of `gpu_time` and of `idle_stats` that wait to be taken have their weights.
    weighted: [usize; 2],
}

impl Default for Samples {
    fn default() -> Self {
        Self { stamps: Box::new([(None, None); _]), newest: 0, current: (None, None), weighted: [0; 2] }
    }
}

/// Whether a cause is recorded between samples too, and rare enough that samples would misjudge it.
pub(super) fn is_always_counted(cause: Cause) -> bool {
    cause <= Cause::GarbageCollection
}

impl Samples {
    pub(super) fn exist(&self) -> bool {
        self.stamps[usize::from(self.newest)].0.is_some()
    }

    #[inline]
    pub(super) fn place_of(&mut self, stamp: Stamp) -> u8 {
        let mut places = (0..8).map(|age| self.newest.wrapping_sub(age));
        places.find(|&place| self.stamps[usize::from(place)] == stamp).unwrap_or_else(|| {
            self.newest = self.newest.wrapping_add(1);
            self.stamps[usize::from(self.newest)] = stamp;
            self.newest
        })
    }

    #[inline]
    pub(super) fn at(&self, place: u8) -> Stamp {
        self.stamps[usize::from(place)]
    }

    /// Gives the rows that have been written since the last call the current weight. Those of `idle_stats` that are to
    /// get one have 1 until then.
    pub(super) fn weigh(&mut self, gpu_time: &mut [GpuTime], idle_stats: &mut [IdleStat]) {
        let weight = self.current.1;
        gpu_time[self.weighted[0]..].iter_mut().for_each(|row| row.weight = weight);
        idle_stats[self.weighted[1]..]
            .iter_mut()
            .filter(|row| row.weight == Some(1))
            .for_each(|row| row.weight = weight);
        self.weighted = [gpu_time.len(), idle_stats.len()];
    }

    /// Says that the rows have been taken.
    pub(super) fn forget_rows(&mut self) {
        self.weighted = [0; 2];
    }
}
