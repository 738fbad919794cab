//! NVIDIA GPUs, through CUPTI.
//!
//! | Module | Its job |
//! |---|---|
//! | `start` | The driver's entry point, and the start of tracing |
//! | `worker` | The interceptor's own thread: it flushes CUPTI, and follows gputap's requests |
//! | `guest_hooks` | Replacements for CUPTI's functions, which a profiler of the job's own (a *guest*) calls |
//! | `calls` | The callback on each API call, which ties a launch to its range and step |
//! | `tracer` | Turns tracing on and off, and steps aside for a guest |
//! | `activity`, `buffers`, `clock` | CUPTI's records, the buffers that they come in, and their times |
//! | `hardware`, `sampling` | Counters and PC samples; the `light` preset |
//! | `subscription`, `guest` | CUPTI's one subscription, shared with a guest; what the guest has asked for |
//! | `kernel_switch` | Turns the tracing of kernels off where that could deadlock |
//! | `abi`, `correlation`, `function`, `library` | CUPTI's types, ids, API functions and library |
//!
//! Each module uses only those below it in the table.

pub(crate) mod abi;
mod activity;
mod buffers;
mod calls;
mod clock;
mod correlation;
mod function;
mod graphs;
mod guest;
mod guest_hooks;
pub(crate) mod hardware;
mod kernel_switch;
mod library;
pub(crate) mod rest;
mod start;
mod subscription;
mod tracer;
mod worker;

pub(crate) use library::findings;
pub(crate) use start::start_or_report;
