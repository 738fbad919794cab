//! What a profiler of the job's own, such as torch.profiler, has asked of CUPTI's activity API.
//!
//! CUPTI has one set of activity buffers and one clock. The guest gets them from the moment that it enables a kind of
//! activity, until it has disabled every kind and has all its buffers back.

use std::ffi::c_void;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use super::library::{BufferCompleted, BufferRequested, Cupti, TimestampCallback};
use crate::sys::AtomicFn;

pub(super) struct Guest {
    /// A bit for each kind of activity that it has enabled.
    kinds: [AtomicU64; 2],
    /// How many of its buffers CUPTI holds.
    buffers_out: AtomicUsize,
    on_buffer_requested: AtomicFn<BufferRequested>,
    on_buffer_completed: AtomicFn<BufferCompleted>,
    /// The clock that it has asked for, and that CUPTI is still to be told of.
    wanted_clock: AtomicFn<TimestampCallback>,
    /// The clock that CUPTI uses in place of its own.
    active_clock: AtomicFn<TimestampCallback>,
    /// Whether it has a subscription that cannot be shared.
    pub(super) is_sole_subscriber: AtomicBool,
}

pub(super) static GUEST: Guest = Guest {
    kinds: [const { AtomicU64::new(0) }; 2],
    buffers_out: AtomicUsize::new(0),
    on_buffer_requested: AtomicFn::none(),
    on_buffer_completed: AtomicFn::none(),
    wanted_clock: AtomicFn::none(),
    active_clock: AtomicFn::none(),
    is_sole_subscriber: AtomicBool::new(false),
};

impl Guest {
    pub(super) fn set_kind_enabled(&self, kind: u32, is_enabled: bool) {
        let Some(word) = self.kinds.get(kind as usize / 64) else { return };
        let bit = 1 << (kind % 64);
        if is_enabled {
            word.fetch_or(bit, SeqCst);
        } else {
            word.fetch_and(!bit, SeqCst);
        }
    }

    pub(super) fn enabled_kinds(&self) -> impl Iterator<Item = u32> {
        (0..128).filter(|&kind| self.kinds[kind as usize / 64].load(SeqCst) >> (kind % 64) & 1 == 1)
    }

    /// Whether gputap can have the activity API.
    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.kinds.iter().all(|word| word.load(SeqCst) == 0) && self.buffers_out.load(SeqCst) == 0
    }

    /// Whether it has ever taken the activity API.
    pub(super) fn has_been_here(&self) -> bool {
        self.on_buffer_requested.get().is_some()
    }

    pub(super) fn set_buffer_callbacks(&self, requested: BufferRequested, completed: BufferCompleted) {
        self.on_buffer_completed.set(Some(completed));
        self.on_buffer_requested.set(Some(requested));
    }

    /// Has the guest answer CUPTI's request for a buffer. Returns false if it has no callback for that.
    ///
    /// # Safety
    /// These are the arguments of CUPTI's request.
    pub(super) unsafe fn request_buffer(&self, buffer: *mut *mut u8, size: *mut usize, records: *mut usize) -> bool {
        let Some(callback) = self.on_buffer_requested.get() else { return false };
        // SAFETY: the caller's promise. The guest gives a buffer of this size, or null.
        unsafe {
            callback(buffer, size, records);
            if !(*buffer).is_null() && *size > 0 {
                self.buffers_out.fetch_add(1, SeqCst);
                // CUPTI has been told that every buffer comes zeroed, and may not notice that this has been taken back.
                (*buffer).write_bytes(0, *size);
            }
        }
        true
    }

    /// # Safety
    /// These are the arguments with which CUPTI has returned one of the guest's buffers.
    pub(super) unsafe fn complete_buffer(
        &self,
        context: *mut c_void,
        stream: u32,
        at: *mut u8,
        size: usize,
        valid: usize,
    ) {
        if let Some(callback) = self.on_buffer_completed.get() {
            // SAFETY: the caller's promise.
            unsafe { callback(context, stream, at, size, valid) };
        }
        if !at.is_null() {
            let _ = self.buffers_out.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
        }
    }

    pub(super) fn want_clock(&self, callback: TimestampCallback) {
        self.wanted_clock.set(Some(callback));
    }

    /// Tells CUPTI of the clock that the guest wants, if any, and returns CUPTI's result. No record of gputap's may
    /// be outstanding, since its times would then be of either clock.
    pub(super) fn apply_clock(&self, cupti: &Cupti) -> Option<u32> {
        let callback = self.wanted_clock.take()?;
        // SAFETY: this is the call that the guest has made.
        let result = unsafe { cupti.register_clock?(Some(callback)) };
        if result == super::abi::SUCCESS {
            self.active_clock.set(Some(callback));
        }
        Some(result)
    }

    /// The present time on the clock that CUPTI stamps its records with.
    pub(super) fn cupti_now(&self, cupti: &Cupti) -> Option<u64> {
        let mut ticks = 0;
        // SAFETY: the callback takes nothing, and CUPTI's function writes one number.
        unsafe {
            match self.active_clock.get() {
                Some(callback) => Some(callback()),
                None => (cupti.timestamp?(&mut ticks) == super::abi::SUCCESS).then_some(ticks),
            }
        }
    }

    /// Forgets the guest's activity, as finalizing CUPTI does.
    pub(super) fn reset_activity(&self) {
        for word in &self.kinds {
            word.store(0, SeqCst);
        }
        self.buffers_out.store(0, SeqCst);
    }

    /// Notes that CUPTI has been finalized, and so has its own clock again.
    pub(super) fn reset_clock(&self) {
        self.active_clock.set(None);
    }
}
