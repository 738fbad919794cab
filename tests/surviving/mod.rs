//! What a long run meets: deaths, outages, full disks, containers and strangers.

mod compaction;
mod containers;
mod deaths;
mod keeping;
mod outages;

use std::path::Path;
use std::process::Command;

use gputap_tables::Marker;

use crate::support::{Scratch, eventually, stored};

/// The numbers of the ranges that `push-numbered=m` made, in order.
fn numbers(folder: &Path) -> Vec<usize> {
    let markers = stored::<Marker>(folder).into_iter();
    let mut numbers: Vec<_> = markers.filter_map(|(_, marker)| marker.name.strip_prefix('m')?.parse().ok()).collect();
    numbers.sort_unstable();
    numbers
}

/// Sends a command's messages to the file `said`.
fn logged<'a>(scratch: &Scratch, command: &'a mut Command) -> &'a mut Command {
    command.stderr(std::fs::File::create(scratch.path("said")).unwrap())
}

fn wait_until_said(scratch: &Scratch, words: &str) {
    eventually(|| std::fs::read_to_string(scratch.path("said")).unwrap().contains(words).then_some(()));
}
