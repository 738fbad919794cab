//! The mapping of one process's shared memory, and where each part lies in it.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustix::fs::{MemfdFlags, SealFlags};
use rustix::mm::{Advice, MapFlags, ProtFlags};
use rustix::process::Resource;

use crate::lane::{Item, Lane, Reader, Writer};
use crate::record::Kind;
use crate::seat::{SEAT_WORDS, Seat};

/// The threads that can have a lane of their own at one time.
pub const LANES: usize = 32;
/// The threads that can show their open ranges at one time.
pub const SEATS: usize = 256;
const SHARED_LANE_FACTOR: usize = 4;

/// Two cache lines, since processors fetch them in pairs.
const LINE: usize = 16;
const NAME_EPOCH: usize = 0;
const CLOSED: usize = 1;
const RESUMED: usize = 2;
const LEAVE: usize = 3;
const LEND: usize = 4;
const FLUSHES_ASKED: usize = 5;
const EXITED: usize = LINE;
const SEATS_USED: usize = LINE + 1;
const HOLD: usize = LINE + 2;
const FLUSHES_DONE: usize = LINE + 3;
const CONTROLS: usize = 2 * LINE;
const CONTROL_WORDS: usize = 3 * LINE;
const FIRST_SEAT: usize = CONTROLS + (LANES + 1) * CONTROL_WORDS;
const DATA: usize = FIRST_SEAT + SEATS * SEAT_WORDS;
const _: () = assert!(Kind::ALL.len() <= LINE);

/// What the interceptor has of a vendor's library that serves one profiler at a time.
#[derive(Clone, Copy)]
pub enum Hold {
    /// It has no use for it, or cannot get it.
    None,
    /// It has it.
    Held,
    /// It has let go of it, as gputap asked.
    Lent,
}

/// A memfd of a size that can never change.
pub(crate) fn memory_file(bytes: usize) -> io::Result<OwnedFd> {
    // The limit holds for memory too, and passing it would kill the job with SIGXFSZ.
    if rustix::process::getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < bytes as u64) {
        return Err(io::Error::other(format!("its {bytes} bytes exceed `ulimit -f`; raise that or lower ring_size")));
    }
    let file = rustix::fs::memfd_create("gputap-ring", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    rustix::fs::ftruncate(&file, bytes as u64)?;
    rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}

/// One process's shared memory, as either side maps it.
pub struct Segment {
    /// Lives as long as `self`, and is only lent out for that long.
    words: &'static [AtomicU64],
    lane_words: usize,
}

impl Segment {
    /// Makes a segment for this process, and the descriptor to send to gputap.
    pub fn create(lane_words: usize) -> io::Result<(Self, OwnedFd)> {
        let file = memory_file(Self::bytes(lane_words))?;
        Ok((Self::open(&file, lane_words)?, file))
    }

    /// Maps a segment, unless it is of another size or could still shrink, which would fault its reader.
    pub fn open(file: impl AsFd, lane_words: usize) -> io::Result<Self> {
        let bytes = Self::bytes(lane_words);
        let sealed = rustix::fs::fcntl_get_seals(&file)?.contains(SealFlags::SHRINK);
        if !sealed || !lane_words.is_power_of_two() || rustix::fs::fstat(&file)?.st_size != bytes as i64 {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "its memory is not a sealed ring of the right size",
            ));
        }
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping aliases nothing of ours. It is page-aligned, cannot shrink, and stays until `drop`.
        // Atomics are valid for any bits and under writes by another process.
        let words = unsafe {
            let start = rustix::mm::mmap(std::ptr::null_mut(), bytes, access, MapFlags::SHARED, file, 0)?;
            std::slice::from_raw_parts(start.cast(), bytes / 8)
        };
        Ok(Self { words, lane_words })
    }

    fn bytes(lane_words: usize) -> usize {
        (DATA + (LANES + SHARED_LANE_FACTOR) * lane_words) * 8
    }

    /// Brings the pages of the first lanes into memory, where the kernel can do that.
    pub fn populate(&self, lanes: usize) {
        let words = &self.words[..DATA + lanes.min(LANES) * self.lane_words];
        // SAFETY: the range is in the mapping, and this changes none of its contents.
        let _ = unsafe {
            rustix::mm::madvise(words.as_ptr().cast_mut().cast(), size_of_val(words), Advice::LinuxPopulateWrite)
        };
    }

    /// Gives the lanes' pages back, once nobody reads them. The job never unmaps a segment, and may live long.
    pub fn release(&self) {
        let lanes = &self.words[DATA.next_multiple_of((64 << 10) / 8).min(self.words.len())..];
        // SAFETY: the range is in the mapping. Its words become zero, which any thread may see at any time.
        let _ =
            unsafe { rustix::mm::madvise(lanes.as_ptr().cast_mut().cast(), size_of_val(lanes), Advice::LinuxRemove) };
    }

    /// Lane number [`LANES`] is the shared one.
    fn lane(&self, index: usize) -> Lane<'_, AtomicU64> {
        let shared = index == LANES;
        let control = &self.words[CONTROLS + index * CONTROL_WORDS..][..CONTROL_WORDS];
        let length = if shared { SHARED_LANE_FACTOR * self.lane_words } else { self.lane_words };
        let data = &self.words[DATA + index * self.lane_words..][..length];
        Lane { head: &control[0], tail: &control[LINE], drops: &control[2 * LINE..], data, shared }
    }

    /// The writer for the holder of a seat: of its own lane if the seat has one, else of the shared lane.
    pub fn writer(&self, seat: Option<usize>, tid: u32) -> Writer<'_> {
        if let Some(seat) = seat {
            self.words[SEATS_USED].fetch_max(seat as u64 + 1, Release);
        }
        Writer::new(self.lane(seat.map_or(LANES, |seat| seat.min(LANES))), tid)
    }

    /// The seat of this number, if there is one.
    pub fn seat(&self, index: usize) -> Option<Seat<'_>> {
        self.words[FIRST_SEAT..DATA].as_chunks().0.get(index).map(Seat)
    }

    /// The seats that have ever been taken.
    pub fn used_seats(&self) -> impl Iterator<Item = Seat<'_>> {
        (0..self.words[SEATS_USED].load(Acquire) as usize).map_while(|index| self.seat(index))
    }

    /// Reads every lane once, and returns how full the fullest was, in words of an own lane.
    /// `dead` says that no writer lives.
    ///
    /// The shared lane is measured first and read last, so a kernel that is handed over comes after any
    /// launch that was published before it.
    pub fn sweep(&self, readers: &mut [Reader; LANES + 1], dead: bool, mut each: impl FnMut(Item)) -> u64 {
        let [own @ .., shared] = readers;
        shared.mark(&self.lane(LANES));
        let mut words = 0;
        for (index, reader) in own.iter_mut().enumerate().take(self.words[SEATS_USED].load(Acquire) as usize) {
            let lane = self.lane(index);
            reader.mark(&lane);
            words = words.max(reader.drain(&lane, dead, &mut each));
        }
        words.max(shared.drain(&self.lane(LANES), dead, &mut each) / SHARED_LANE_FACTOR as u64)
    }

    /// Changes when writers must send their names again.
    #[inline]
    pub fn name_epoch(&self) -> u64 {
        self.words[NAME_EPOCH].load(Relaxed)
    }

    /// Asks writers to send their names again.
    pub fn start_name_epoch(&self) {
        self.words[NAME_EPOCH].fetch_add(1, Relaxed);
    }

    /// Whether nobody reads any more.
    #[inline]
    pub fn is_closed(&self) -> bool {
        self.words[CLOSED].load(Relaxed) != 0
    }

    /// Says that nobody reads any more.
    pub fn close(&self) {
        self.words[CLOSED].store(1, Relaxed);
    }

    /// Whether an interceptor that was attached is to hand over what it has, and stop.
    pub fn must_leave(&self) -> bool {
        self.words[LEAVE].load(Relaxed) != 0
    }

    /// Tells it to. It answers with [`Self::set_exited`].
    pub fn dismiss(&self) {
        self.words[LEAVE].store(1, Relaxed);
    }

    /// Whether the interceptor is to leave the vendor's library to another profiler for now.
    pub fn must_lend(&self) -> bool {
        self.words[LEND].load(Relaxed) != 0
    }

    /// Tells it to, or to take it back.
    pub fn lend(&self, lend: bool) {
        self.words[LEND].store(lend.into(), Relaxed);
    }

    /// The interceptor's answer.
    pub fn set_hold(&self, hold: Hold) {
        self.words[HOLD].store(hold as u64, Relaxed);
    }

    /// Whether that answer is still to come.
    pub fn is_changing_hold(&self) -> bool {
        self.words[HOLD].load(Relaxed) == if self.must_lend() { Hold::Held } else { Hold::Lent } as u64
    }

    /// Asks for all that the vendor's library holds, even work that has not ended.
    pub fn ask_for_flush(&self) {
        self.words[FLUSHES_ASKED].fetch_add(1, Relaxed);
    }

    /// Runs `flush` if that has been asked for, and answers.
    pub fn flush_if_asked(&self, flush: impl FnOnce()) {
        let asked = self.words[FLUSHES_ASKED].load(Relaxed);
        if asked != self.words[FLUSHES_DONE].load(Relaxed) {
            flush();
            self.words[FLUSHES_DONE].store(asked, Release);
        }
    }

    /// Whether the last such request has been answered. `None` where the interceptor has no library that can.
    pub fn has_flushed(&self) -> Option<bool> {
        let is_held = self.words[HOLD].load(Relaxed) == Hold::Held as u64;
        is_held.then(|| self.words[FLUSHES_DONE].load(Acquire) == self.words[FLUSHES_ASKED].load(Relaxed))
    }

    /// How many of the calls that resume the capture stand. With none, it is paused.
    #[inline]
    pub fn resumes(&self) -> &AtomicU64 {
        &self.words[RESUMED]
    }

    /// Whether the process ran its exit handlers, and so handed over all that it had.
    pub fn has_exited(&self) -> bool {
        self.words[EXITED].load(Acquire) != 0
    }

    /// Says that the process has handed over all that it had.
    pub fn set_exited(&self) {
        self.words[EXITED].store(1, Release);
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `open` made, and every borrow of it has ended with that of `self`.
        let _ = unsafe { rustix::mm::munmap(self.words.as_ptr().cast_mut().cast(), size_of_val(self.words)) };
    }
}
