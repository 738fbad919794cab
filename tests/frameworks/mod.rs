//! Steps, ranks and call sites of ordinary jobs, on the real CPU builds of their frameworks and under the real launchers.
//!
//! The GPU is the stand-in: `standin/operators.cpp` has each of PyTorch's operators launch one of its kernels.

mod call_sites;
mod causes;
mod interpreters;
mod jax_traces;
mod job_comes_first;
mod launchers;
mod slurm;
mod steps;
mod without_python;

use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use gputap_tables::{Kernel, Step};

use crate::support::{JOB, Outcome, Scratch, repository, tally};

/// The iterations that each job of `workloads/frameworks` makes.
const STEPS: i64 = 12;

/// A Python that `.ci/install-frameworks` has installed.
struct Python {
    folder: &'static str,
    operators: OnceLock<PathBuf>,
    /// What each loop of `loops.py` prints without gputap.
    loop_results: OnceLock<String>,
}

static OLDEST: Python = Python::in_folder("pytorch-oldest");
/// It has Lightning, Transformers, Accelerate, JAX and MPICH too.
static NEWEST: Python = Python::in_folder("pytorch-newest");

fn installed(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("GPUTAP_FRAMEWORKS").expect(".ci/run sets it")).join(path)
}

fn standin_cupti() -> PathBuf {
    JOB.with_file_name("libcupti.so.13")
}

impl Python {
    const fn in_folder(folder: &'static str) -> Self {
        Self { folder, operators: OnceLock::new(), loop_results: OnceLock::new() }
    }

    /// Compiles `operators.cpp` against this PyTorch.
    fn compile_operators(&self) -> PathBuf {
        let prefix = installed(self.folder);
        let mut find = Command::new(prefix.join("bin/python"));
        find.args(["-c", "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"]);
        let torch = PathBuf::from(Outcome::of(&mut find).success().stdout.trim());
        let library = JOB.with_file_name(format!("operators-{}.so", self.folder));
        let fresh = library.with_extension(std::process::id().to_string());
        let mut compiler = Command::new("c++");
        compiler.args(["-std=c++20", "-DNDEBUG", "-shared", "-fPIC", "-Wl,-rpath,$ORIGIN", "-o"]).arg(&fresh);
        compiler.arg(repository().join("tests/frameworks/standin/operators.cpp")).arg(standin_cupti());
        for folder in [torch, prefix] {
            compiler.arg("-isystem").arg(folder.join("include")).arg("-L").arg(folder.join("lib"));
        }
        Outcome::of(compiler.args(["-ltorch_cpu", "-lc10"])).success();
        std::fs::rename(fresh, &library).unwrap();
        library
    }

    /// A command line whose programs are first looked for in this Python's folder. `gputap` is the one under test, and
    /// a script's name stands for that in `workloads/frameworks` or in `jobs`.
    fn command(&self, scratch: &Scratch, line: &str) -> Command {
        let scripts = ["workloads/frameworks", "tests/frameworks/jobs"].map(|folder| repository().join(folder));
        let mut words = Vec::new();
        for word in line.split_whitespace() {
            let script = scripts.iter().map(|folder| folder.join(word)).find(|path| path.is_file());
            words.push(if word == "gputap" {
                env!("CARGO_BIN_EXE_gputap").into()
            } else {
                script.unwrap_or(word.into())
            });
        }
        let mut programs = vec![installed(self.folder).join("bin")];
        programs.extend(std::env::split_paths(&std::env::var_os("PATH").unwrap()));
        let mut modules = vec![repository().join("tests/frameworks/standin"), repository().join("python")];
        modules.extend(scripts);

        let mut command = scratch.command(&words[0]);
        command.args(&words[1..]).env("PATH", std::env::join_paths(programs).unwrap());
        command.env("PYTHONPATH", std::env::join_paths(modules).unwrap()).env("STANDIN_CUPTI", standin_cupti());
        command.envs([("HOME", scratch.path("")), ("TORCHINDUCTOR_CACHE_DIR", scratch.path("inductor"))]);
        command.envs([("OMP_NUM_THREADS", "1"), ("HF_HUB_OFFLINE", "1"), ("GLOO_SOCKET_IFNAME", "lo")]);
        command
    }

    /// The same, where PyTorch's operators launch the stand-in's kernels.
    fn on_standin(&self, scratch: &Scratch, line: &str) -> Command {
        let mut command = self.command(scratch, line);
        command.env("STANDIN_OPERATORS", self.operators.get_or_init(|| self.compile_operators()));
        command
    }

    /// Runs a command line on the stand-in, to a successful end.
    #[track_caller]
    fn run(&self, scratch: &Scratch, line: &str) -> Outcome {
        Outcome::of(&mut self.on_standin(scratch, line)).success()
    }
}

/// The lines in which a job gives its results.
fn results(output: &str) -> Vec<&str> {
    output.lines().filter(|line| line.starts_with("result ")).collect()
}

/// The numbers of a rank's steps, in order.
fn step_numbers(scratch: &Scratch, rank: i32) -> Vec<i64> {
    let rows = scratch.rows_with_origin::<Step>().into_iter();
    let steps = rows.filter(|(origin, step)| origin.rank == rank && step.duration_ns.is_some());
    let mut numbers: Vec<i64> = steps.map(|(_, step)| step.step).collect();
    numbers.sort_unstable();
    numbers
}

fn all_steps() -> Vec<i64> {
    (0..STEPS).collect()
}

/// How many kernels of this name each step has.
fn kernels_by_step(scratch: &Scratch, name: &str) -> Vec<(Option<i64>, usize)> {
    tally(scratch.rows::<Kernel>().into_iter().filter(|kernel| kernel.name == name).map(|kernel| kernel.step))
}

/// What [`kernels_by_step`] gives where each of these steps has `count` kernels.
fn in_each(steps: std::ops::Range<i64>, count: usize) -> Vec<(Option<i64>, usize)> {
    steps.map(|step| (Some(step), count)).collect()
}
