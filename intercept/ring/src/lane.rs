//! A lane: the queue of records. The crate's documentation gives the protocol.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, Ordering, fence};

use crate::record::{Body, Kind, MAX_WORDS, Record};

#[cfg(test)]
mod tests;

/// One word of shared memory. It is a trait so that the model checker can run this very code.
pub trait Word {
    fn load(&self, order: Ordering) -> u64;
    fn store(&self, value: u64, order: Ordering);
    fn add(&self, value: u64);
    fn exchange(&self, old: u64, new: u64) -> bool;
}

macro_rules! impl_word {
    ($type:ty) => {
        impl Word for $type {
            #[inline]
            fn load(&self, order: Ordering) -> u64 {
                <$type>::load(self, order)
            }
            #[inline]
            fn store(&self, value: u64, order: Ordering) {
                <$type>::store(self, value, order);
            }
            #[inline]
            fn add(&self, value: u64) {
                self.fetch_add(value, Relaxed);
            }
            #[inline]
            fn exchange(&self, old: u64, new: u64) -> bool {
                self.compare_exchange(old, new, Relaxed, Relaxed).is_ok()
            }
        }
    };
}
impl_word!(AtomicU64);
#[cfg(test)]
impl_word!(loom::sync::atomic::AtomicU64);

/// The words of one lane. The length of `data` is a power of two.
pub(crate) struct Lane<'a, W> {
    pub(crate) head: &'a W,
    pub(crate) tail: &'a W,
    pub(crate) drops: &'a [W],
    pub(crate) data: &'a [W],
    pub(crate) shared: bool,
}

impl<W> Lane<'_, W> {
    #[inline]
    fn word(&self, position: u64) -> &W {
        &self.data[position as usize & (self.data.len() - 1)]
    }

    /// Never subtracts from the size: `tail` may be so stale that more than the whole lane seems to be in use.
    #[inline]
    fn has_room(&self, head: u64, tail: u64, words: u64) -> bool {
        head.wrapping_sub(tail).saturating_add(words) <= self.data.len() as u64
    }
}

/// A header is the kind in bits 0 to 7, this mark, the length in words in bits 16 to 31, and the thread id above.
const PENDING: u64 = 1 << 8;

/// The job's end of a lane. It takes no lock, allocates nothing and makes no system call.
pub struct Writer<'a, W = AtomicU64> {
    lane: Lane<'a, W>,
    tid: u32,
    /// Copies for an own lane, so that a write reads nothing that the reader writes until the lane seems full.
    head: u64,
    tail: u64,
}

impl<'a, W: Word> Writer<'a, W> {
    pub(crate) fn new(lane: Lane<'a, W>, tid: u32) -> Self {
        Self { head: lane.head.load(Relaxed), tail: lane.tail.load(Acquire), lane, tid }
    }

    /// Publishes a record. While the lane is full it tries again for as long as `wait` says so, so that
    /// nothing is ever put aside for a later retry.
    #[inline]
    pub fn write<B: Body>(&mut self, body: &B, mut wait: impl FnMut() -> bool) -> bool {
        let body: &[u64] = bytemuck::cast_slice(std::slice::from_ref(body));
        let header = B::KIND as u64 | (body.len() as u64 + 1) << 16 | u64::from(self.tid) << 32;
        loop {
            if if self.lane.shared { self.write_shared(header, body) } else { self.write_own(header, body) } {
                return true;
            }
            if !wait() {
                return false;
            }
        }
    }

    /// Counts records that will never be written.
    pub fn count_dropped(&self, kind: Kind, count: u64) {
        self.lane.drops[kind as usize].add(count);
    }

    #[inline]
    fn write_own(&mut self, header: u64, body: &[u64]) -> bool {
        let words = body.len() as u64 + 1;
        if !self.lane.has_room(self.head, self.tail, words) {
            self.tail = self.lane.tail.load(Acquire);
            if !self.lane.has_room(self.head, self.tail, words) {
                return false;
            }
        }
        self.lane.word(self.head).store(header, Relaxed);
        self.fill(self.head, body);
        self.head = self.head.wrapping_add(words);
        self.lane.head.store(self.head, Release);
        true
    }

    fn write_shared(&self, header: u64, body: &[u64]) -> bool {
        let Some(start) = self.reserve(body.len() as u64 + 1) else { return false };
        self.lane.word(start).store(header | PENDING, Relaxed);
        // Wherever the process is killed, no word of the body is there without the header.
        fence(Release);
        self.fill(start, body);
        self.lane.word(start).store(header, Release);
        true
    }

    fn reserve(&self, words: u64) -> Option<u64> {
        let mut tail = self.lane.tail.load(Acquire);
        loop {
            // `head` is read after `tail`, so it is never behind it.
            let head = self.lane.head.load(Relaxed);
            if self.lane.has_room(head, tail, words) {
                if self.lane.head.exchange(head, head.wrapping_add(words)) {
                    return Some(head);
                }
            } else if std::mem::replace(&mut tail, self.lane.tail.load(Acquire)) == tail {
                // Only a `tail` that stood still around the reading of `head` shows that the lane was full.
                return None;
            }
        }
    }

    #[inline]
    fn fill(&self, start: u64, body: &[u64]) {
        for (index, &value) in body.iter().enumerate() {
            self.lane.word(start.wrapping_add(index as u64 + 1)).store(value, Relaxed);
        }
    }
}

/// What the reader found.
#[derive(Debug, PartialEq)]
pub enum Item {
    /// A record, and the thread that wrote it.
    Record(Record, u32),
    /// This many records were counted and not written.
    Dropped(Kind, u64),
    /// A record whose writer died before it was whole.
    Torn(Option<Kind>),
    /// Words that no writer of ours would have written.
    Corrupt,
}

/// gputap's end of a lane. It outlives each borrow of the segment, and trusts nothing in it.
#[derive(Default)]
pub struct Reader {
    tail: u64,
    end: u64,
    drops: [u64; Kind::ALL.len()],
}

/// Room is given back in stretches of this many words, to keep the writers' cache line quiet.
const RELEASE_WORDS: u64 = 1024;

impl Reader {
    /// Fixes how far the next [`Self::drain`] goes.
    pub(crate) fn mark<W: Word>(&mut self, lane: &Lane<'_, W>) {
        self.end = lane.head.load(Acquire);
    }

    /// Hands over all that is whole before the mark, and returns the words taken. `dead` says that no writer lives.
    pub(crate) fn drain<W: Word>(&mut self, lane: &Lane<'_, W>, dead: bool, each: &mut impl FnMut(Item)) -> u64 {
        let start = self.tail;
        let mut released = start;
        if self.end.wrapping_sub(self.tail) > lane.data.len() as u64 {
            each(Item::Corrupt);
            self.tail = self.end.wrapping_sub(lane.data.len() as u64);
            self.pass(lane, lane.data.len() as u64);
        }
        while self.tail != self.end {
            let Some((item, words)) = self.look(lane, dead) else { break };
            self.pass(lane, words);
            if self.tail.wrapping_sub(released) >= RELEASE_WORDS {
                released = self.tail;
                lane.tail.store(released, Release);
            }
            each(item);
        }
        if self.tail != released {
            lane.tail.store(self.tail, Release);
        }
        for ((seen, counter), &kind) in self.drops.iter_mut().zip(lane.drops).zip(Kind::ALL) {
            let count = counter.load(Relaxed);
            if count > *seen {
                each(Item::Dropped(kind, count - std::mem::replace(seen, count)));
            }
        }
        self.tail.wrapping_sub(start).min(lane.data.len() as u64)
    }

    /// The item at the tail and its length; `None` while its writer is still at work.
    #[inline]
    fn look<W: Word>(&self, lane: &Lane<'_, W>, dead: bool) -> Option<(Item, u64)> {
        let at = |offset: u64| lane.word(self.tail.wrapping_add(offset));
        let left = self.end.wrapping_sub(self.tail);
        let header = at(0).load(Acquire);
        let unfinished = lane.shared && (header == 0 || header & PENDING != 0);
        if unfinished && !dead {
            return None;
        }
        if unfinished && header == 0 {
            return Some((Item::Torn(None), (1..left).find(|&offset| at(offset).load(Relaxed) != 0).unwrap_or(left)));
        }
        let words = header >> 16 & 0xffff;
        let kind = Kind::ALL.get(header as u8 as usize).copied();
        let (Some(kind), true) = (kind, (1..=left.min(MAX_WORDS as u64)).contains(&words)) else {
            return Some((Item::Corrupt, left));
        };
        if unfinished {
            return Some((Item::Torn(Some(kind)), words));
        }
        let mut body = [0; MAX_WORDS];
        let body = &mut body[..words as usize - 1];
        for (index, word) in body.iter_mut().enumerate() {
            *word = at(index as u64 + 1).load(Relaxed);
        }
        Some((
            Record::decode(kind, body).map_or(Item::Corrupt, |body| Item::Record(body, (header >> 32) as u32)),
            words,
        ))
    }

    #[inline]
    fn pass<W: Word>(&mut self, lane: &Lane<'_, W>, words: u64) {
        if lane.shared {
            (0..words).for_each(|offset| lane.word(self.tail.wrapping_add(offset)).store(0, Relaxed));
        }
        self.tail = self.tail.wrapping_add(words);
    }
}
