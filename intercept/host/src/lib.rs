//! gputap's side of a capture: it starts the job with the interceptor in it, and reads the rings into rows.
//! None of this crate's Rust API is stable.

mod agent;
mod attach;
mod companion;
pub mod control;
mod decoder_process;
mod job_id;
mod launch;
mod live;
pub mod rocm;
pub mod workload;

pub use agent::{Agent, Finding};
pub use attach::{SdkHelper, Target};
pub use decoder_process::DecoderProcess;
pub use job_id::job_id;
pub use launch::{Job, end_like, survive_size_limits};
pub use live::{ARMNN_ADVICE, CaptureTotals, Live, PipelineLinks, Shutdown, Status, check_armnn};

/// The rank of gputap's own process, by the rule that gives each of the job's processes its own.
pub fn own_rank() -> i32 {
    gputap_ring::Hello::of_this_process().rank.unwrap_or(0)
}

/// The host's logical cores, whichever of them this process may use.
#[allow(unsafe_code)]
fn cpu_cores() -> Option<i32> {
    // SAFETY: it takes and gives plain numbers.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.try_into().ok().filter(|&cores| cores > 0)
}

/// Has all threads allocate from one heap. By default glibc has a heap for each thread. Tasks move between threads,
/// so each heap would in time grow to the most that any task needs. This also keeps large blocks out of the heap for
/// good, which glibc otherwise stops doing once one has been freed. The top of the heap is kept, since the next batch
/// would only fault it in again.
pub fn share_one_heap() {
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code)]
    // SAFETY: they only set limits of the allocator's.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 << 20);
    }
}
