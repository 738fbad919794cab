//! The interceptor: the library that the CUDA driver, NVTX and rocprofiler-sdk load into a job.
//!
//! The job comes first. Nothing here installs a signal handler, writes a file, prints, keeps a descriptor open or
//! lets a panic cross into C. After any failure, and once gputap has gone, it records nothing and the job runs on.
//!
//! The modules form layers, and each uses only those of its own layer and below, with no cycle:
//!
//! | Layer | Modules |
//! |---|---|
//! | Entry points for gputap and its Python module | `api`, `attach`, `probe` |
//! | The vendors' interfaces | `cuda`, `kokkos`, `nvtx`, `rocm` |
//! | Events on a thread of the job, whichever vendor reports them | `call_sites`, `collectives`, `pause`, `ranges` |
//! | Asking the job's frameworks for its steps and its rank | `python` |
//! | Each thread's state | `thread`, and its parts `open_calls`, `open_ranges` and `own_step` |
//! | The connection to gputap | `emitter`, `exit`, `guard`, `session` |
//! | Helpers that know nothing of the above | `abi`, `elf`, `interpose`, `library`, `name`, `rank`, `select`, `steps`, `sys`, `word_table` |
//!
//! The exception is that `session` and `thread` hold the state of `python` and `call_sites`, and prompt `python`, which
//! has no other way to get to run.
//!
//! A module whose state must not survive a fork registers its own handler, with [`sys::ForkHandler`].
#![allow(unsafe_code, reason = "this crate is the boundary with C")]

mod abi;
mod api;
mod attach;
mod call_sites;
mod collectives;
mod cuda;
mod elf;
mod emitter;
mod exit;
mod guard;
#[cfg(test)]
mod header_tests;
mod host;
mod interpose;
mod kokkos;
mod library;
mod name;
mod nvtx;
mod open_calls;
mod open_ranges;
mod own_step;
mod pause;
mod probe;
mod python;
mod ranges;
mod rank;
mod rocm;
mod sampling;
mod select;
mod session;
mod steps;
mod sys;
mod thread;
mod word_table;
