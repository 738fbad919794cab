//! The inputs of a conversion: finds them, and hands each to the reader of its format.

mod find;
mod groups;
mod recognize;
mod thread_traces;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use crate::reading::{InputFile, InputFormat, Progress, ReadSettings, Recording, sqlite};
use crate::{armnn, jsonl, kineto, nsight, parquet, perfetto, rocprof, xplane};

/// The files to convert.
pub struct Inputs {
    groups: Vec<Vec<InputFile>>,
    thread_traces: thread_traces::ThreadTraces,
    paths: Vec<PathBuf>,
}

impl Inputs {
    /// A file that is named must be readable. In a folder, files of other formats are passed over with a warning,
    /// and those that are ruled out without one.
    pub fn find(paths: &[PathBuf], is_ruled_out: &dyn Fn(&Path) -> bool) -> Result<Self> {
        let find::Found { mut files, thread_traces, .. } = find::Found::search(paths, is_ruled_out)?;
        let mut canonical = HashSet::new();
        files.retain(|file| canonical.insert(file.path.canonicalize().unwrap_or_else(|_| file.path.clone())));
        groups::remove_copies(&mut files);
        Ok(Self { groups: groups::group_by_run(files), thread_traces, paths: canonical.into_iter().collect() })
    }

    /// Whether a file would be read if it lay in a folder of inputs.
    pub fn is_trace(path: &Path) -> bool {
        let is_part_of_thread_trace = |path: &Path| {
            thread_traces::ThreadTraces::default().try_add(path) || crate::thread_trace::is_companion(path)
        };
        recognize::recognize(path).is_ok_and(|file| file.is_some())
            || path.ancestors().take(2).any(is_part_of_thread_trace)
    }

    /// The canonical paths of all files.
    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    /// The size of all files on disk.
    pub fn bytes(&self) -> u64 {
        self.groups.iter().flatten().map(|file| file.bytes).sum()
    }

    /// Reads all inputs. `decode_thread_trace` decodes the raw streams of one dispatch, and returns the folder that it
    /// made. `progress` gets the number of bytes of each read.
    pub fn read(
        &self,
        settings: ReadSettings,
        decode_thread_trace: impl Fn(&[PathBuf]) -> Result<PathBuf>,
        progress: impl Fn(u64) + Send + Sync + 'static,
    ) -> Result<Recording> {
        let mut recording = Recording::new(settings);
        let progress: Progress = Arc::new(progress);
        for group in &self.groups {
            recording.begin_group();
            if group.iter().any(|file| file.format == InputFormat::Csv) {
                rocprof::csv::read(group, &progress, &mut recording)?;
                continue;
            }
            for file in group {
                recording.read_file(file, |recording| read_file(file, &progress, recording))?;
            }
        }
        // Thread traces come last, so that their processes are known, and so are the traces that other inputs hold.
        self.thread_traces.read(&mut recording, decode_thread_trace)?;
        recording.finish()?;
        Ok(recording)
    }
}

fn read_file(file: &InputFile, progress: &Progress, recording: &mut Recording) -> Result<()> {
    match file.format {
        InputFormat::Parquet => file.with_plain_file(progress, |path| parquet::read(path, recording)),
        InputFormat::Sqlite => file.with_plain_file(progress, |path| {
            let database = sqlite::open(path)?;
            let read = if nsight::is_export(&database) { nsight::read } else { rocprof::rocpd::read };
            read(&database, recording)
        }),
        InputFormat::NsightReport => file.with_plain_file(progress, |path| nsight::read_report(path, recording)),
        InputFormat::RocprofJson => rocprof::json::read(file, progress, recording),
        InputFormat::Kineto => kineto::read(file.stream(progress)?, recording),
        InputFormat::XPlane => xplane::read(file, progress, recording),
        InputFormat::Perfetto => perfetto::read(file.stream(progress)?, recording),
        InputFormat::ArmNn => armnn::read(file.stream(progress)?, recording),
        InputFormat::JsonLines => jsonl::read(file.stream(progress)?, recording),
        InputFormat::Csv => unreachable!("CSV files are read as a set"),
    }
}
