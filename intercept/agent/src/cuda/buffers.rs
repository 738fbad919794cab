//! The buffers that CUPTI fills. It asks for them on the job's threads, so they are kept ready and zeroed.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// CUPTI holds a buffer back until its last record is complete, so a small one is also a fresh one.
pub(super) const BYTES: usize = 512 << 10;
/// After this many, CUPTI is flushed ahead of the timer, so that a high launch rate costs the job no more memory.
pub(super) const FLUSH_AFTER: usize = 16;
const SPARES: usize = FLUSH_AFTER;
/// With this many out, delivery no longer waits for room in the ring, and a lossless job waits instead.
const BACKLOG: usize = 96;
/// With this many out, CUPTI is made to return them, even with kernels in them that are still running.
const LIMIT: usize = 256;

type Buffer = Box<[u64]>;

static SPARE: Mutex<Vec<Buffer>> = Mutex::new(Vec::new());
static OUT: AtomicUsize = AtomicUsize::new(0);
static LENT: AtomicUsize = AtomicUsize::new(0);
static DELIVERY_WAITS: AtomicBool = AtomicBool::new(false);

/// How many have been lent so far.
pub(super) fn lent() -> usize {
    LENT.load(Relaxed)
}

pub(super) fn backlogged() -> bool {
    OUT.load(Relaxed) >= BACKLOG
}

pub(super) fn over_limit() -> bool {
    OUT.load(Relaxed) >= LIMIT
}

pub(super) fn set_delivery_waits(waits: bool) {
    DELIVERY_WAITS.store(waits, Relaxed);
}

/// Makes the spares, with their pages in memory.
pub(super) fn prepare() {
    for _ in 0..SPARES {
        let mut buffer: Buffer = vec![0; BYTES / 8].into();
        std::hint::black_box(&mut buffer).fill(0);
        crate::lock(&SPARE).push(buffer);
    }
}

pub(super) fn free_spares() {
    crate::lock(&SPARE).clear();
}

/// A zeroed buffer of [`BYTES`]. One is never refused, since that can crash CUPTI before 12.9.
pub(super) fn lend() -> *mut u8 {
    // This waits on gputap alone, never on CUPTI, whose locks the calling thread may hold.
    while backlogged() && DELIVERY_WAITS.load(Relaxed) {
        crate::outlet::nap();
    }
    OUT.fetch_add(1, Relaxed);
    LENT.fetch_add(1, Relaxed);
    // Never waits for the lock: the job must not, and in a forked child nobody would release it.
    let spare = SPARE.try_lock().ok().and_then(|mut spare| spare.pop());
    Box::into_raw(spare.unwrap_or_else(|| vec![0; BYTES / 8].into())).cast()
}

/// # Safety
/// `buffer` came from [`lend`], CUPTI is done with it, and has written no more than its first `used` bytes.
pub(super) unsafe fn take_back(buffer: *mut u8, used: usize) {
    // SAFETY: the caller's promise.
    let mut buffer: Buffer = unsafe { Box::from_raw(std::ptr::slice_from_raw_parts_mut(buffer.cast(), BYTES / 8)) };
    buffer[..used.min(BYTES).div_ceil(8)].fill(0);
    OUT.fetch_sub(1, Relaxed);
    let mut spare = crate::lock(&SPARE);
    if spare.len() < SPARES {
        spare.push(buffer);
    }
}
