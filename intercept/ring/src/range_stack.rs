//! Where a thread shows the ranges that it has open.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::record::{Range, RangeFlags};

/// The most ranges that one thread can have open.
pub const MAX_OPEN_RANGES: usize = 256;
const DEPTH: usize = 0;
const TID: usize = 1;
const PYTHON_STATE: usize = 2;
const FIRST_ENTRY: usize = 16;
const ENTRY_WORDS: usize = 4;
pub(crate) const RANGE_STACK_WORDS: usize = FIRST_ENTRY + MAX_OPEN_RANGES * ENTRY_WORDS;

/// One thread's stack of open ranges in the shared memory.
#[derive(Clone, Copy)]
pub struct RangeStack<'a>(pub(crate) &'a [AtomicU64; RANGE_STACK_WORDS]);

impl<'a> RangeStack<'a> {
    /// Says which thread owns this stack.
    pub fn set_tid(self, tid: u32) {
        self.0[TID].store(tid.into(), Relaxed);
    }

    /// The thread that owns this stack, or last did.
    pub fn tid(self) -> u32 {
        self.0[TID].load(Relaxed) as u32
    }

    /// Has gputap sample the thread's Python stack, whose `PyThreadState` is at this address. With 0, it stops.
    pub fn set_python_state(self, address: u64) {
        self.0[PYTHON_STATE].store(address, Release);
    }

    /// The address of the thread's `PyThreadState`, if its stack is to be sampled.
    pub fn python_state(self) -> Option<u64> {
        Some(self.0[PYTHON_STATE].load(Acquire)).filter(|&address| address != 0)
    }

    /// Shows `range` as the innermost one, inside `level` others. `level` is less than [`MAX_OPEN_RANGES`].
    #[inline]
    pub fn push(self, level: usize, range: &Range) {
        let packed = u64::from(range.step) << 32 | u64::from(range.depth) << 16 | u64::from(range.flags.bits());
        let entry = &self.0[FIRST_ENTRY + level * ENTRY_WORDS..][..ENTRY_WORDS];
        for (word, value) in entry.iter().zip([range.name, range.domain, range.start, packed]) {
            word.store(value, Relaxed);
        }
        self.truncate(level + 1);
    }

    /// Shows only the outermost `depth` ranges.
    #[inline]
    pub fn truncate(self, depth: usize) {
        self.0[DEPTH].store(depth as u64, Release);
    }

    /// The open ranges, outermost first. While the thread runs, an entry may mix two of its ranges.
    pub fn open_ranges(self) -> impl Iterator<Item = Range> + 'a {
        let depth = self.0[DEPTH].load(Acquire).min(MAX_OPEN_RANGES as u64) as usize;
        self.0[FIRST_ENTRY..].chunks_exact(ENTRY_WORDS).take(depth).map(|entry| {
            let [name, domain, start, packed] = std::array::from_fn(|index| entry[index].load(Relaxed));
            let flags = RangeFlags::from_bits_retain(packed as u16) | RangeFlags::UNFINISHED;
            Range { name, domain, start, end: start, step: (packed >> 32) as u32, depth: (packed >> 16) as u16, flags }
        })
    }
}
