//! Jobs of many ranks: collectives, the late rank and hangs. Live ones run on the stand-ins, of both vendors.

mod collectives;
mod hangs;
mod late;
mod one_bucket;

use std::process::Command;

use crate::support::{JOB, ROCM_JOB, Scratch};

#[derive(Clone, Copy, PartialEq)]
enum Vendor {
    Nvidia,
    Amd,
}

/// One gputap around a rank for each script.
fn ranks(scratch: &Scratch, vendor: Vendor, flags: &str, scripts: &[String]) -> Command {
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
