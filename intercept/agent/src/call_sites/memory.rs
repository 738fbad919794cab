//! Reading the structs of CPython and PyTorch by address.

use gputap_ring::prefetch_bytes;

/// # Safety
/// A `T` can be read at `address`.
#[inline]
pub(super) unsafe fn read<T: Copy>(address: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { (address as *const T).read_unaligned() }
}

/// Folds a number into a hash. The hash is a key within this process, and is never sent.
#[inline]
pub(super) fn mix(hash: u64, number: u64) -> u64 {
    (hash.rotate_left(27) ^ number).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Has the processor fetch a value that will be needed at the next launch.
#[inline]
pub(super) fn prefetch<T: ?Sized>(value: &T) {
    prefetch_bytes(std::ptr::from_ref(value).addr(), size_of_val(value));
}
