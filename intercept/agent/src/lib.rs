//! The interceptor: the library that the CUDA driver and NVTX load into a job.
//!
//! The job comes first. Nothing here installs a signal handler, writes a file, prints, keeps a descriptor open or
//! lets a panic cross into C. After any failure, and once gputap has gone, it records nothing and the job runs on.
#![allow(unsafe_code, reason = "this crate is the boundary with C")]

mod abi;
mod cuda;
mod name;
mod nvtx;
mod outlet;
mod pause;
mod ranges;
mod session;
mod thread;

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs the body of a function that C calls. A panic ends the recording, and not the job.
#[inline]
fn guard<T: Default>(body: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| {
        session::abandon();
        T::default()
    })
}
