//! The functions that Kokkos calls in a library that `KOKKOS_TOOLS_LIBS` names. Its kernels, fences and regions become
//! ranges, so that a kernel can be named after its label.

use std::ffi::c_char;

use gputap_ring::record::Kind;

use crate::name::Name;
use crate::thread;

/// # Safety
/// `label` is a C string.
unsafe fn push(label: *const c_char) {
    // SAFETY: the caller's promise.
    thread::with(Some(Kind::Range), |thread| thread.push(Name::default(), unsafe { Name::from_c(label) }));
}

fn pop() {
    thread::with(None, |thread| thread.pop(Name::default()));
}

macro_rules! ranges {
    ($($begin:ident $end:ident,)*) => {$(
        /// # Safety
        /// `label` is a C string.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $begin(label: *const c_char) {
            // SAFETY: the caller's promise.
            unsafe { push(label) }
        }

        #[unsafe(no_mangle)]
        extern "C" fn $end() {
            pop();
        }
    )*};
}

// Kokkos passes a device and a place for an id too, which are not needed.
ranges! {
    kokkosp_begin_parallel_for kokkosp_end_parallel_for,
    kokkosp_begin_parallel_reduce kokkosp_end_parallel_reduce,
    kokkosp_begin_parallel_scan kokkosp_end_parallel_scan,
    kokkosp_begin_fence kokkosp_end_fence,
    kokkosp_push_profile_region kokkosp_pop_profile_region,
}

/// # Safety
/// `label` is a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn kokkosp_profile_event(label: *const c_char) {
    // SAFETY: the caller's promise.
    thread::with(Some(Kind::Range), |thread| thread.mark(Name::default(), unsafe { Name::from_c(label) }));
}

/// Unless a tool declines, Kokkos waits for the GPU around each kernel.
///
/// # Safety
/// `requires_global_fencing` is the first field of Kokkos's settings.
#[unsafe(no_mangle)]
unsafe extern "C" fn kokkosp_request_tool_settings(_: u32, requires_global_fencing: *mut bool) {
    // SAFETY: the caller's promise.
    unsafe { *requires_global_fencing = false };
}
