//! Jobs of many ranks: collectives, the late rank and hangs. Live ones run on the stand-ins, of both vendors.

mod collectives;
mod hangs;
mod late;
mod one_bucket;

use std::process::Command;

use crate::support::{JOB, Outcome, ROCM_JOB, Scratch, eventually};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Vendor {
    Nvidia,
    Amd,
}

/// One gputap around a rank for each script.
pub(crate) fn ranks(scratch: &Scratch, vendor: Vendor, flags: &str, scripts: &[String]) -> Command {
    let line = |(rank, script)| format!("RANK={rank} WORLD_SIZE={} \"$0\" cuda {script} <&3 &\n", scripts.len());
    let lines: String = scripts.iter().enumerate().map(line).collect();
    let mut command = scratch.gputap(&format!("run {flags} -- sh -c"));
    command.arg(format!("exec 3<&0\n{lines}wait"));
    match vendor {
        Vendor::Nvidia => command.arg(&*JOB),
        Vendor::Amd => command.arg(&*ROCM_JOB).env("ROCM_PATH", ROCM_JOB.ancestors().nth(2).unwrap()),
    };
    command
}

/// Waits until so many rows of `hangs` can be read.
pub(crate) fn wait_for_hangs(scratch: &Scratch, count: usize) {
    let mut query = scratch.gputap("query gputap-out -f csv");
    query.arg("SELECT count(*) AS n FROM hangs");
    eventually(|| (Outcome::of(&mut query).stdout == format!("n\n{count}\n")).then_some(()));
}
