//! The interceptor: the library that the CUDA driver, NVTX and rocprofiler-sdk load into a job.
//!
//! The job comes first. Nothing here installs a signal handler, writes a file, prints, keeps a descriptor open or
//! lets a panic cross into C. After any failure, and once gputap has gone, it records nothing and the job runs on.
#![allow(unsafe_code, reason = "this crate is the boundary with C")]

mod abi;
mod api;
mod attach;
mod collectives;
mod cuda;
mod library;
mod name;
mod nvtx;
mod outlet;
mod pause;
mod probe;
mod ranges;
mod rocm;
mod select;
mod session;
mod thread;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs the body of a function that C calls. A panic ends the recording, and not the job.
#[inline]
fn guard<T: Default>(body: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| {
        session::abandon();
        T::default()
    })
}

/// The job's signals must go to its own threads, as they would without us.
fn spawn_without_signals(body: impl FnOnce() + Send + 'static) -> Result<(), String> {
    // SAFETY: the sets are plain data, and the calling thread gets its mask back.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let spawned = std::thread::Builder::new().name("gputap-flush".into()).spawn(|| guard(body));
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        spawned.map(drop).map_err(|error| format!("its thread did not start: {error}"))
    }
}

fn unix_now_ns() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}
