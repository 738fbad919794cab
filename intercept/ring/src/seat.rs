//! A seat: where a thread shows the ranges that it has open.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::record::{Range, UNFINISHED};

/// Ranges nested deeper than this are recorded when they close, but are not shown while open.
const SHOWN: usize = 64;
const DEPTH: usize = 0;
const TID: usize = 1;
const ENTRIES: usize = 16;
const ENTRY_WORDS: usize = 4;
pub(crate) const SEAT_WORDS: usize = ENTRIES + SHOWN * ENTRY_WORDS;

/// The words of one seat.
#[derive(Clone, Copy)]
pub struct Seat<'a>(pub(crate) &'a [AtomicU64; SEAT_WORDS]);

impl<'a> Seat<'a> {
    /// Says which thread sits here.
    pub fn set_tid(self, tid: u32) {
        self.0[TID].store(tid.into(), Relaxed);
    }

    /// Shows `range` as the innermost one, inside `level` others.
    #[inline]
    pub fn push(self, level: usize, range: &Range) {
        if level < SHOWN {
            let rest = u64::from(range.step) << 32 | u64::from(range.depth) << 16 | u64::from(range.flags);
            for (index, value) in [range.name, range.domain, range.start, rest].into_iter().enumerate() {
                self.0[ENTRIES + level * ENTRY_WORDS + index].store(value, Relaxed);
            }
        }
        self.truncate(level + 1);
    }

    /// Shows only the outermost `depth` ranges.
    #[inline]
    pub fn truncate(self, depth: usize) {
        self.0[DEPTH].store(depth as u64, Release);
    }

    /// The thread that sits here, or last did.
    pub fn tid(self) -> u32 {
        self.0[TID].load(Relaxed) as u32
    }

    /// The open ranges, outermost first. While the thread runs, an entry may mix two of its ranges.
    pub fn open_ranges(self) -> impl Iterator<Item = Range> + 'a {
        let depth = self.0[DEPTH].load(Acquire).min(SHOWN as u64) as usize;
        self.0[ENTRIES..].chunks_exact(ENTRY_WORDS).take(depth).map(|entry| {
            let [name, domain, start, rest] = std::array::from_fn(|index| entry[index].load(Relaxed));
            let (step, depth, flags) = ((rest >> 32) as u32, (rest >> 16) as u16, rest as u16 | UNFINISHED);
            Range { name, domain, start, end: start, step, depth, flags }
        })
    }
}
