//! The buffers that CUPTI fills. It asks for them on the job's threads, so they are kept ready.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crate::sys::{lock, sleep_briefly};

/// CUPTI holds a buffer back until its last record is complete, so a small one is also a fresh one, and it fits the
/// cache of the core that fills it. The odd size tells these buffers from those of any other tool.
pub(super) const BYTES: usize = (128 << 10) - 72;
/// After this many, CUPTI is flushed ahead of the timer, so that a high launch rate costs the job no more memory.
pub(super) const FLUSH_AFTER: usize = 64;
const MAX_SPARES: usize = FLUSH_AFTER;
/// While CUPTI holds this many, delivery no longer waits for room in the ring, and a lossless job waits instead.
const BACKLOG: usize = 384;
/// While CUPTI holds this many, it is made to return them, even with kernels in them that are still running.
const LIMIT: usize = 1024;

type Buffer = Box<[u64]>;

static SPARES: Mutex<Vec<Buffer>> = Mutex::new(Vec::new());
static HELD_BY_CUPTI: AtomicUsize = AtomicUsize::new(0);
static HANDED_OUT: AtomicUsize = AtomicUsize::new(0);
static DELIVERY_WAITS: AtomicBool = AtomicBool::new(false);

fn allocate() -> Buffer {
    vec![0; BYTES / 8].into()
}

/// How many buffers CUPTI has been given since the process started.
pub(super) fn handed_out() -> usize {
    HANDED_OUT.load(Relaxed)
}

pub(super) fn held_by_cupti() -> usize {
    HELD_BY_CUPTI.load(Relaxed)
}

pub(super) fn is_backlogged() -> bool {
    held_by_cupti() >= BACKLOG
}

pub(super) fn is_over_limit() -> bool {
    held_by_cupti() >= LIMIT
}

/// Says whether a lossless delivery is waiting for room in the ring.
pub(super) fn set_delivery_waits(waits: bool) {
    DELIVERY_WAITS.store(waits, Relaxed);
}

/// Fills the pool of spares, with their pages in memory.
pub(super) fn prepare() {
    let missing = MAX_SPARES.saturating_sub(lock(&SPARES).len());
    for _ in 0..missing {
        let mut buffer = allocate();
        std::hint::black_box(&mut buffer).fill(0);
        lock(&SPARES).push(buffer);
    }
}

pub(super) fn free_spares() {
    lock(&SPARES).clear();
}

/// Gives CUPTI a zeroed buffer of [`BYTES`]. A request is never refused, since that can crash CUPTI before 12.9.
pub(super) fn hand_out() -> *mut u8 {
    // This waits for gputap alone, and never for CUPTI, whose locks the calling thread may hold.
    while is_backlogged() && DELIVERY_WAITS.load(Relaxed) {
        sleep_briefly();
    }
    HELD_BY_CUPTI.fetch_add(1, Relaxed);
    HANDED_OUT.fetch_add(1, Relaxed);
    // The job must not wait for this lock, and in a forked child nobody would release it.
    let spare = SPARES.try_lock().ok().and_then(|mut spares| spares.pop());
    let mut buffer = spare.unwrap_or_else(allocate);
    // Zeroed by the thread that gave it back, each of its lines would have to be fetched from that one's core.
    buffer.fill(0);
    Box::into_raw(buffer).cast()
}

/// # Safety
/// `buffer` came from [`hand_out`], and CUPTI is done with it.
pub(super) unsafe fn take_back(buffer: *mut u8) {
    // SAFETY: the caller's promise.
    let buffer: Buffer = unsafe { Box::from_raw(std::ptr::slice_from_raw_parts_mut(buffer.cast(), BYTES / 8)) };
    HELD_BY_CUPTI.fetch_sub(1, Relaxed);
    let mut spares = lock(&SPARES);
    if spares.len() < MAX_SPARES {
        spares.push(buffer);
    }
}
