//! The job's end of a buffer.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use super::{Buffer, Header, MAX_RECORD_WORDS, Word};
use crate::prefetch_bytes;
use crate::record::{Body, Kind};

/// Writes records to one buffer. It takes no lock, allocates nothing and makes no system call.
pub struct Writer<'a, W = AtomicU64> {
    buffer: Buffer<'a, W>,
    tid: u32,
    /// A single writer's copies of the indices. With them, a write reads nothing that the reader writes until the
    /// buffer seems full.
    head: u64,
    tail: u64,
}

impl<'a, W: Word> Writer<'a, W> {
    pub(crate) fn new(buffer: Buffer<'a, W>, tid: u32) -> Self {
        Self { head: buffer.head.load(Relaxed), tail: buffer.tail.load(Acquire), buffer, tid }
    }

    /// Publishes a record, and returns whether it found room. While the buffer is full, it tries again for as long
    /// as `keep_waiting` returns true, so that nothing is ever put aside for a later retry.
    #[inline]
    pub fn write<B: Body>(&mut self, body: &B, keep_waiting: impl FnMut() -> bool) -> bool {
        self.write_with_payload(body, &[], keep_waiting)
    }

    /// Like [`Self::write`], with bytes after the struct. A record that could never fit is refused at once.
    #[inline]
    pub fn write_with_payload<B: Body>(
        &mut self,
        body: &B,
        payload: &[u8],
        mut keep_waiting: impl FnMut() -> bool,
    ) -> bool {
        let body: &[u64] = bytemuck::cast_slice(std::slice::from_ref(body));
        let payload_words = payload.len().div_ceil(8);
        let words = 1 + body.len() + payload_words;
        if words > MAX_RECORD_WORDS.min(self.buffer.data.len()) {
            return false;
        }
        let header = Header::new(B::KIND, words, payload_words * 8 - payload.len(), self.tid);
        loop {
            let is_written = if self.buffer.has_many_writers {
                self.write_among_many(header, body, payload)
            } else {
                self.write_alone(header, body, payload)
            };
            if is_written || !keep_waiting() {
                return is_written;
            }
        }
    }

    /// Counts records that will never be written.
    pub fn count_dropped(&self, kind: Kind, count: u64) {
        self.buffer.drops[kind as usize].add(count);
    }

    #[inline]
    fn write_alone(&mut self, header: Header, body: &[u64], payload: &[u8]) -> bool {
        if !self.buffer.has_room(self.head, self.tail, header.words()) {
            self.tail = self.buffer.tail.load(Acquire);
            if !self.buffer.has_room(self.head, self.tail, header.words()) {
                return false;
            }
        }
        self.buffer.word(self.head).store(header.0, Relaxed);
        self.store_after_header(self.head, body, payload);
        self.head = self.head.wrapping_add(header.words());
        self.buffer.head.store(self.head, Release);
        // Otherwise the job's next atomic instruction after a write waits for its lines.
        prefetch_bytes(std::ptr::from_ref(self.buffer.word(self.head.wrapping_add(8))).addr(), 128);
        true
    }

    fn write_among_many(&self, header: Header, body: &[u64], payload: &[u8]) -> bool {
        let Some(start) = self.reserve(header.words()) else { return false };
        self.buffer.word(start).store(header.0 | Header::PENDING, Relaxed);
        // Wherever the process is killed, no word of the body is there without the header.
        fence(Release);
        self.store_after_header(start, body, payload);
        self.buffer.word(start).store(header.0, Release);
        true
    }

    /// Returns the position of `words` words that no other writer will use, or `None` if the buffer is full.
    fn reserve(&self, words: u64) -> Option<u64> {
        let mut tail = self.buffer.tail.load(Acquire);
        loop {
            // `head` is read after `tail`, so it is never behind it.
            let head = self.buffer.head.load(Relaxed);
            if self.buffer.has_room(head, tail, words) {
                if self.buffer.head.exchange(head, head.wrapping_add(words)) {
                    return Some(head);
                }
                continue;
            }
            // Only a `tail` that stood still around the reading of `head` shows that the buffer was full.
            let newer_tail = self.buffer.tail.load(Acquire);
            if newer_tail == tail {
                return None;
            }
            tail = newer_tail;
        }
    }

    #[inline]
    fn store_after_header(&self, start: u64, body: &[u64], payload: &[u8]) {
        let body_start = start.wrapping_add(1);
        let (first, wrapped) = self.buffer.slices(body_start, body.len());
        if wrapped.is_empty() {
            // The length is a constant here, so this loop is unrolled.
            for (word, &value) in first[..body.len()].iter().zip(body) {
                word.store(value, Relaxed);
            }
        } else {
            for (word, &value) in first.iter().chain(wrapped).zip(body) {
                word.store(value, Relaxed);
            }
        }
        let payload_start = body_start.wrapping_add(body.len() as u64);
        for (index, chunk) in payload.chunks(8).enumerate() {
            let mut bytes = [0; 8];
            bytes[..chunk.len()].copy_from_slice(chunk);
            self.buffer.word(payload_start.wrapping_add(index as u64)).store(u64::from_ne_bytes(bytes), Relaxed);
        }
    }
}
