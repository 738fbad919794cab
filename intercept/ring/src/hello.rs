//! Who this process is. Of its environment, only these variables ever leave it.

use std::ffi::OsStr;
use std::path::Path;

/// MPI's come before Slurm's, because every process that `mpirun` starts in a batch script inherits `SLURM_PROCID=0`.
const RANK: &[&str] = &["RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "SLURM_PROCID"];
/// A requeued job restarts its launcher, which counts from 0 again: the counts add up.
const RESTARTS: &[&str] = &["TORCHELASTIC_RESTART_COUNT", "SLURM_RESTART_COUNT"];

/// What a process says about itself.
#[derive(Clone, Debug, PartialEq)]
pub struct Hello {
    /// Its global rank.
    pub rank: i32,
    /// How often its launcher has restarted it.
    pub attempt: i32,
    /// The base name of its program.
    pub program: String,
}

impl Hello {
    /// Reads the environment and the command line.
    pub fn of_this_process() -> Self {
        Self::of(&std::env::args_os().next().unwrap_or_default(), |name| std::env::var(name).ok())
    }

    /// Of a process with this first argument, and these variables.
    pub fn of(program: &OsStr, variable: impl Fn(&str) -> Option<String>) -> Self {
        let number = |name: &&str| variable(name)?.trim().parse().ok().filter(|&number: &i32| number >= 0);
        Self {
            rank: RANK.iter().find_map(number).unwrap_or(0),
            attempt: RESTARTS.iter().filter_map(number).fold(0, i32::saturating_add),
            program: Path::new(program).file_name().unwrap_or_default().to_string_lossy().into_owned(),
        }
    }
}
