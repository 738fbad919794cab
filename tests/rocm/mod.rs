//! AMD's GPUs. All but `real_amd` run on the stand-in for rocprofiler-sdk.

mod capture;
mod files;
mod flags;
mod hardware;
mod installs;
mod real_amd;
mod thread_trace;

use std::path::Path;
use std::process::Command;

use crate::support::{Outcome, ROCM_JOB, Running, Scratch};

/// gputap on a machine that has the stand-in for its ROCm.
fn gputap(scratch: &Scratch, arguments: &str) -> Command {
    let mut command = scratch.gputap(arguments);
    command.env("ROCM_PATH", ROCM_JOB.ancestors().nth(2).unwrap());
    command
}

fn job(scratch: &Scratch, flags: &str, script: &str) -> Command {
    let mut command = gputap(scratch, &format!("run {flags} --"));
    command.arg(&*ROCM_JOB).arg("hip").args(script.split_whitespace());
    command
}

#[track_caller]
fn run(scratch: &Scratch, flags: &str, script: &str) -> Outcome {
    Outcome::of(&mut job(scratch, flags, script)).success()
}

/// A job that can be attached to, and that loops after its `first` words.
fn looping(scratch: &Scratch, first: &str) -> Running {
    looping_with(scratch, first, &[])
}

fn looping_with(scratch: &Scratch, first: &str, variables: &[(&str, &Path)]) -> Running {
    let script = format!("hip {first} say=ready until-interrupted {{ copy=8 kernel=k copy=8 sleep=2 }}");
    let mut command = scratch.command(&*ROCM_JOB);
    command.env("ROCP_TOOL_ATTACH", "1").envs(variables.iter().copied());
    let mut job = Running::start(command.args(script.split_whitespace()));
    job.expect("ready");
    job
}
