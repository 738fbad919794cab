//! The times of kernels and copies, which arrive in any order and leave in the order of their starts.

use std::collections::VecDeque;
use std::time::Instant;

/// What a piece of work counts as. An earlier kind hides a later one that runs at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Compute,
    Communication,
    Copy,
}

/// A kernel or a copy.
#[derive(Clone, Copy)]
pub(super) struct Work {
    pub(super) start_ns: i64,
    pub(super) end_ns: i64,
    /// Its step, or -1.
    pub(super) step: i32,
    /// Its GPU's position in the breakdown.
    pub(super) gpu: u16,
    pub(super) kind: Kind,
    /// The place of its sample and its weight in the process's [`super::samples::Samples`].
    pub(super) sample: u8,
}

/// The work of one batch, sorted.
struct Chunk {
    work: Vec<Work>,
    taken: usize,
    /// When all work that began before this chunk's will have arrived. `None` in a recording.
    complete_at: Option<Instant>,
}

/// Work that waits until everything before it has arrived.
#[derive(Default)]
pub(super) struct WorkQueue {
    /// In the order of their arrival.
    chunks: VecDeque<Chunk>,
    bytes: usize,
}

impl WorkQueue {
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn push(&mut self, mut work: Vec<Work>, complete_at: Option<Instant>) {
        if !work.is_empty() {
            work.sort_by_key(|work| work.start_ns);
            self.bytes += size_of::<Chunk>() + work.capacity() * size_of::<Work>();
            self.chunks.push_back(Chunk { work, taken: 0, complete_at });
        }
    }

    fn after(chunk: &Chunk) -> i64 {
        chunk.work[chunk.work.len() - 1].start_ns.saturating_add(1)
    }

    /// The time before which all work has arrived by `now`.
    pub(super) fn complete_until(&self, now: Instant) -> Option<i64> {
        self.chunks.iter().take_while(|chunk| chunk.complete_at.is_some_and(|at| at <= now)).map(Self::after).max()
    }

    /// Whether all work that waits begins at or after this time.
    pub(super) fn begins_after(&self, time_ns: i64) -> bool {
        self.chunks.iter().all(|chunk| chunk.work[chunk.taken].start_ns >= time_ns)
    }

    /// The time before which the oldest eighth of the work began.
    pub(super) fn oldest_until(&self) -> Option<i64> {
        self.chunks.iter().take(self.chunks.len().div_ceil(8)).map(Self::after).max()
    }

    /// Takes out the work that began before `until_ns`, sorted.
    pub(super) fn take(&mut self, until_ns: i64) -> Vec<Work> {
        let mut taken = Vec::new();
        self.chunks.retain_mut(|chunk| {
            let rest = &chunk.work[chunk.taken..];
            let count = rest.partition_point(|work| work.start_ns < until_ns || until_ns == i64::MAX);
            taken.extend_from_slice(&rest[..count]);
            chunk.taken += count;
            let is_spent = chunk.taken == chunk.work.len();
            if is_spent {
                self.bytes -= size_of::<Chunk>() + chunk.work.capacity() * size_of::<Work>();
            }
            !is_spent
        });
        taken.sort_by_key(|work| work.start_ns);
        taken
    }
}
