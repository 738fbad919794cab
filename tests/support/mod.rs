//! What the tests share: a scratch folder to run gputap in, and ways to read what it wrote.

mod build;
mod disk;
pub(crate) mod minio;
mod receiver;
mod running;

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use gputap_tables::{Loss, Origin, Row};

pub(crate) use build::{
    ARMNN_NETWORKS, ARMNN_STANDIN, BUSY, DECODER, DRIVER, JOB, JOB_12, LAUNCHES, NCCL_CALLS, NVML, NVTX_CALLS, RANGES,
    ROCM_JOB, STATIC_JOB, nvidia,
};
pub(crate) use disk::Disk;
pub(crate) use receiver::{Receiver, attribute, count, items, series};
pub(crate) use running::{Running, eventually, free_port};

pub(crate) fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// A path in the folder of real files from other profilers.
pub(crate) fn corpus(path: &str) -> PathBuf {
    std::path::absolute(Path::new(&std::env::var_os("GPUTAP_CORPUS").expect(".ci/run sets it")).join(path)).unwrap()
}

/// Runs a script of `tests/python`, with the packages that `.ci/run` installs.
pub(crate) fn python(script: &str) -> Command {
    let mut command = Command::new(std::env::var_os("GPUTAP_PYTHON").expect(".ci/run sets it"));
    command.arg(repository().join("tests/python").join(script));
    command
}

/// A program that `.ci/run` installs.
pub(crate) fn tool(name: &str) -> PathBuf {
    let tools = PathBuf::from(std::env::var_os("GPUTAP_TOOLS").expect(".ci/run sets it"));
    ["conda/bin", "python/bin", "node/node_modules/.bin"]
        .iter()
        .map(|folder| tools.join(folder).join(name))
        .find(|path| path.exists())
        .expect(name)
}

/// Every file under a folder, in order.
pub(crate) fn files(folder: &Path) -> Vec<PathBuf> {
    let children = folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        children.flat_map(|child| if child.is_dir() { files(&child) } else { vec![child] }).collect();
    files.sort();
    files
}

/// Every file under a folder of Parquet but its manifests.
pub(crate) fn data_files(folder: &Path) -> Vec<PathBuf> {
    files(folder).into_iter().filter(|path| !path.starts_with(folder.join("_manifests"))).collect()
}

/// The rows of a table in a folder of Parquet.
pub(crate) fn stored<R: Row>(folder: &Path) -> Vec<(Origin, R)> {
    let files = files(&folder.join(R::TABLE.name())).into_iter();
    let batches = files.flat_map(|path| gputap_storage::parquet::read(File::open(path).unwrap()).unwrap());
    batches.flat_map(|batch| batch.unwrap().rows()).collect()
}

/// The rows of a Parquet file, as the `jsonl` format has them.
pub(crate) fn as_json(path: &Path) -> Vec<serde_json::Value> {
    let mut all = Vec::new();
    for batch in gputap_storage::parquet::read(File::open(path).unwrap()).unwrap().map(Result::unwrap) {
        let mut json = gputap::arrow::json::ArrayWriter::new(Vec::new());
        json.write(batch.records()).and_then(|()| json.finish()).unwrap();
        let mut rows: Vec<serde_json::Value> = serde_json::from_slice(&json.into_inner()).unwrap();
        rows.iter_mut().for_each(|row| row["table"] = batch.table().name().into());
        all.extend(rows);
    }
    all
}

pub(crate) struct Outcome {
    pub(crate) status: ExitStatus,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Outcome {
    pub(crate) fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self { status: output.status, stdout, stderr }
    }

    #[track_caller]
    pub(crate) fn success(self) -> Self {
        assert!(self.status.success(), "{}\n{}\n{}", self.status, self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "`{words}` is not in:\n{}", self.stderr);
        self
    }

    /// gputap gave this cause, and did not start the job, whose output would show.
    #[track_caller]
    pub(crate) fn refused(self, cause: &str) -> Self {
        assert_eq!((self.status.code(), self.stdout.as_str()), (Some(2), ""), "{}", self.stderr);
        self.says(cause)
    }
}

/// A working folder. gputap's default output folder is in it.
pub(crate) struct Scratch(tempfile::TempDir);

impl Scratch {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    /// A folder with this in `c.toml`.
    pub(crate) fn with_config(text: &str) -> Self {
        let scratch = Self::new();
        std::fs::write(scratch.path("c.toml"), text).unwrap();
        scratch
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// A program with nothing of the tests' own environment but `PATH`.
    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.0).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.env("XDG_CACHE_HOME", self.path("cache"));
        command
    }

    pub(crate) fn gputap(&self, arguments: &str) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_gputap"));
        command.args(arguments.split_whitespace());
        command
    }

    /// `gputap run FLAGS -- job SCRIPT`.
    pub(crate) fn job(&self, flags: &str, script: &str) -> Command {
        let mut command = self.gputap(&format!("run {flags} --"));
        command.arg(&*JOB).args(script.split_whitespace());
        command
    }

    /// Runs the stand-in job to a successful end.
    #[track_caller]
    pub(crate) fn run(&self, flags: &str, script: &str) -> Outcome {
        Outcome::of(&mut self.job(flags, script)).success()
    }

    pub(crate) fn rows_with_origin<R: Row>(&self) -> Vec<(Origin, R)> {
        stored(&self.path("gputap-out"))
    }

    pub(crate) fn rows<R: Row>(&self) -> Vec<R> {
        self.rows_with_origin().into_iter().map(|(_, row)| row).collect()
    }

    /// What `losses` says that a table lacks.
    pub(crate) fn lost(&self, table: &str) -> usize {
        self.rows::<Loss>()
            .iter()
            .filter(|loss| loss.table_name.as_deref() == Some(table))
            .map(|loss| loss.count as usize)
            .sum()
    }

    pub(crate) fn json_lines(&self, name: &str) -> Vec<serde_json::Value> {
        std::fs::read_to_string(self.path(name))
            .unwrap()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}

/// How often each value comes.
pub(crate) fn tally<T: Ord>(values: impl IntoIterator<Item = T>) -> Vec<(T, usize)> {
    let mut counts = std::collections::BTreeMap::new();
    values.into_iter().for_each(|value| *counts.entry(value).or_default() += 1);
    counts.into_iter().collect()
}
