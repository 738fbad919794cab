//! Who this process is. Of its environment, only these variables ever leave it.

use std::ffi::OsStr;
use std::path::Path;

/// Each launcher's variables for the rank and for the number of ranks. MPI's come before Slurm's, because every process
/// that `mpirun` starts inherits Slurm's.
const LAUNCHERS: &[(&str, &str)] = &[
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMIX_RANK", "PMIX_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
];
/// A requeued job restarts its launcher, which counts from 0 again: the counts add up.
const RESTARTS: &[&str] = &["TORCHELASTIC_RESTART_COUNT", "SLURM_RESTART_COUNT"];

/// What a process says about itself.
#[derive(Clone, Debug, PartialEq)]
pub struct Hello {
    /// Its global rank, if its launcher has given it one of several.
    pub rank: Option<i32>,
    /// How often its launcher has restarted it.
    pub attempt: i32,
    /// Its parent's pid, or 0 if that is not known.
    pub parent: u32,
    /// The base name of its program.
    pub program: String,
}

/// A process may have put its whole command line into its first argument, secrets and all.
fn program_name(first_argument: &OsStr) -> String {
    let text = first_argument.to_string_lossy();
    let word = text.trim_start().split(|it: char| it.is_whitespace() || it == '=').next().unwrap_or_default();
    let path = if word == text || Path::new(first_argument).is_file() { &text } else { word };
    Path::new(path).file_name().unwrap_or_default().to_string_lossy().into_owned()
}

impl Hello {
    /// Reads the environment and the command line.
    pub fn of_this_process() -> Self {
        let hello = Self::of(&std::env::args_os().next().unwrap_or_default(), |name| std::env::var(name).ok());
        Self { parent: std::os::unix::process::parent_id(), ..hello }
    }

    /// Of a process with this first argument, and these variables.
    pub fn of(program: &OsStr, variable: impl Fn(&str) -> Option<String>) -> Self {
        let number = |name: &str| variable(name)?.trim().parse().ok().filter(|&number: &i32| number >= 0);
        // The only rank of a job passes its 0 on to all the processes that it starts, and so does Slurm's batch script.
        let from_launcher = match LAUNCHERS.iter().find_map(|(rank, size)| Some((number(rank)?, number(size)))) {
            Some((rank, size)) => Some(rank).filter(|&rank| rank > 0 || size != Some(1)),
            None => number("SLURM_PROCID").filter(|&rank| rank > 0 || number("SLURM_STEP_NUM_TASKS") > Some(1)),
        };
        // Lightning's launcher numbers the processes of each host, and only on the first are those the ranks.
        let from_lightning = number("LOCAL_RANK").filter(|&rank| rank > 0 && number("NODE_RANK").unwrap_or(0) == 0);
        Self {
            rank: from_launcher.or(from_lightning).or_else(|| number("JOB_COMPLETION_INDEX")),
            attempt: RESTARTS.iter().copied().filter_map(number).fold(0, i32::saturating_add),
            parent: 0,
            program: program_name(program),
        }
    }
}
