//! A job's own work between two launches pushes the interceptor's data out of the processor's caches.

/// Has the processor fetch these bytes ahead of their use. The address need not be valid.
#[inline(always)]
pub fn prefetch_bytes(address: usize, length: usize) {
    #[cfg(target_arch = "x86_64")]
    for offset in (0..length).step_by(64) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        #[allow(unsafe_code)]
        // SAFETY: every x86-64 processor has the instruction, and it never faults.
        unsafe {
            _mm_prefetch::<_MM_HINT_T0>(address.wrapping_add(offset) as *const i8);
        }
    }
    let _ = (address, length);
}
