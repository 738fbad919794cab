//! CUPTI's correlation ids, which tie a kernel to the call that launched it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// It is kept only roughly up to date, so that threads rarely write to it.
static RECENT: AtomicU64 = AtomicU64::new(0);
static OFFSET: AtomicU64 = AtomicU64::new(0);

/// Says that CUPTI may count from the start again, so that later ids differ from all earlier ones.
pub(super) fn restart_correlation() {
    OFFSET.fetch_add(((RECENT.swap(0, Relaxed) >> 32) + 2) << 32, Relaxed);
}

/// Widens a 32-bit id, which wraps within a day of heavy use, to the nearest 64-bit id that it could stand for.
#[inline]
pub(super) fn widen_correlation(id: u32) -> u64 {
    let recent = RECENT.load(Relaxed);
    let distance = i64::from(id.wrapping_sub(recent as u32) as i32);
    let wide = recent.checked_add_signed(distance).unwrap_or(id.into());
    if wide > recent + (1 << 20) {
        RECENT.store(wide, Relaxed);
    }
    wide + OFFSET.load(Relaxed)
}
