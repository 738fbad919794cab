//! The real binary and the real interceptor, end to end. The GPU is the stand-in of `standin/`.
//!
//! Tests that need something installed are ignored by default; `.ci/run` installs it and runs them too.
#![allow(clippy::unwrap_used, reason = "helpers of tests fail by panicking")]

mod answers;
mod armnn;
mod attach;
mod bad_input;
mod buckets;
mod call_sites;
mod capture;
mod commands;
mod completeness;
mod convert;
mod counters;
mod cupti_releases;
mod documentation;
mod examples;
mod frameworks;
mod job_comes_first;
mod other_readers;
mod otlp;
mod own_profiler;
mod pausing;
mod pc_sampling;
mod ranges;
mod ranks;
mod rocm;
mod rocprofv3_flags;
mod sampling;
mod self_test;
mod shipping;
mod sinks;
mod stages;
mod support;
mod surviving;
mod ui;
