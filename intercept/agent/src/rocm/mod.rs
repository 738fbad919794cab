//! AMD GPUs, as a tool of rocprofiler-sdk.
//!
//! | Module | Its job |
//! |---|---|
//! | `entry` | The functions by which the SDK starts and ends the tool |
//! | `guest` | Steps aside for a profiler of the job's own |
//! | `calls`, `code`, `counters`, `markers`, `records`, `sampler`, `thread_trace` | One service of the SDK each |
//! | `tool` | The SDK's set-up, and the recording for each gputap |
//! | `code_objects`, `delivery`, `gpus`, `rccl` | The job's code; kernels and copies; the GPUs; RCCL's arguments |
//! | `abi`, `library` | The SDK's types and functions |
//!
//! The modules of each row use only that row and those below it, with no cycle.

pub(crate) mod abi;
mod between_samples;
mod calls;
mod code;
mod code_objects;
mod counters;
mod delivery;
mod entry;
mod gpus;
mod guest;
mod library;
mod markers;
mod older_roctx;
mod rccl;
mod records;
mod register;
mod sampler;
mod thread_trace;
mod tool;

pub(crate) use counters::available;
