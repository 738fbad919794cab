//! Stretches of time in which work was not recorded, so that the GPU is not known to have been idle.

/// The oldest stretches are forgotten past this many.
const MAX_STRETCHES: usize = 4096;

/// Sorted stretches that do not overlap. A pause that has not ended reaches to `i64::MAX`.
#[derive(Default)]
pub(super) struct Stretches(Vec<(i64, i64)>);

impl Stretches {
    pub(super) fn add(&mut self, from_ns: i64, to_ns: i64) {
        if from_ns >= to_ns {
            return;
        }
        let first = self.0.partition_point(|stretch| stretch.1 < from_ns);
        let end = self.0.partition_point(|stretch| stretch.0 <= to_ns);
        let merged = self.0[first..end].iter().fold((from_ns, to_ns), |all, it| (all.0.min(it.0), all.1.max(it.1)));
        self.0.splice(first..end, [merged]);
        if self.0.len() > MAX_STRETCHES {
            self.0.drain(..MAX_STRETCHES / 4);
        }
    }

    /// Adds the time from `from_ns` to `to_ns` or, if some of it is in a stretch already, the time from that stretch on.
    pub(super) fn extend(&mut self, from_ns: i64, to_ns: i64) {
        let next = self.0.get(self.0.partition_point(|stretch| stretch.1 <= from_ns));
        self.add(next.filter(|next| next.0 < to_ns).map_or(from_ns, |next| next.0.max(from_ns)), to_ns);
    }

    /// Ends the pause that is open, if there is one.
    pub(super) fn resume(&mut self, time_ns: i64) {
        if let Some((from_ns, _)) = self.0.pop_if(|last| last.1 == i64::MAX) {
            self.add(from_ns, time_ns);
        }
    }

    /// How much of the time from `from_ns` to `to_ns` is in a stretch.
    #[inline]
    pub(super) fn overlap(&self, from_ns: i64, to_ns: i64) -> i64 {
        if self.0.last().is_none_or(|last| last.1 <= from_ns) {
            return 0;
        }
        let later = &self.0[self.0.partition_point(|stretch| stretch.1 <= from_ns)..];
        let overlapping = later.iter().take_while(|stretch| stretch.0 < to_ns);
        overlapping.fold(0, |sum, it| sum.saturating_add(it.1.min(to_ns).saturating_sub(it.0.max(from_ns))))
    }
}
