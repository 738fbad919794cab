//! Finds the inputs among the files and folders that the user names.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use gputap_tables::printable;
use walkdir::{DirEntry, WalkDir};

use super::recognize::recognize;
use super::thread_traces::ThreadTraces;
use crate::reading::{InputFile, InputFormat};
use crate::thread_trace;

const MAX_DEPTH: usize = 16;
const SUPPORTED: &str = "gputap reads rocpd databases, rocprofv3's CSV and JSON, torch.profiler traces, Nsight \
    Systems' SQLite exports, `.xplane.pb`, Perfetto traces, AMD's thread traces, Arm NN's captures and its own Parquet and \
    JSON lines, with text in UTF-8";

#[derive(Default)]
pub(super) struct Found {
    pub(super) files: Vec<InputFile>,
    pub(super) thread_traces: ThreadTraces,
    /// Files in folders whose format gputap does not read.
    unknown: Vec<PathBuf>,
}

/// Compares the numbers in names by their value, so that rank 10 follows rank 9.
fn natural_order(entry: &DirEntry) -> Vec<(u128, String)> {
    let name = entry.file_name().to_string_lossy();
    let parts = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(String::from_utf8_lossy);
    parts.map(|part| (part.parse().unwrap_or(u128::MAX), part.into_owned())).collect()
}

fn is_ignored(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with('.') || name.ends_with("_config.json") || name == gputap_storage::MANIFESTS
}

impl Found {
    pub(super) fn search(paths: &[PathBuf], is_ruled_out: &dyn Fn(&Path) -> bool) -> Result<Self> {
        let mut found = Self::default();
        for path in paths {
            found.add_named(path, is_ruled_out)?;
        }
        if let [first, others @ ..] = &found.unknown[..] {
            let more = if others.is_empty() { String::new() } else { format!(" and {} more files", others.len()) };
            let first = printable(&first.to_string_lossy(), 500);
            tracing::warn!("passed over {first}{more}: gputap does not read that format");
        }
        Ok(found)
    }

    fn add_named(&mut self, path: &Path, is_ruled_out: &dyn Fn(&Path) -> bool) -> Result<()> {
        let (shown, files_before) = (path.display(), self.files.len());
        if self.thread_traces.try_add(path) {
            return Ok(());
        }
        if path.is_dir() {
            self.add_folder(path, is_ruled_out)?;
            let has_traces = self.files.len() > files_before || !self.thread_traces.is_empty();
            ensure!(has_traces, "{shown}: no file in it is a trace. {SUPPORTED}");
        } else if let Some(file) = recognize(path).with_context(|| shown.to_string())? {
            self.files.push(file);
        } else if path.metadata()?.len() == 0 {
            bail!("{shown}: it is empty");
        } else {
            bail!("{shown}: it is of no format that gputap knows, or is cut off before its first record. {SUPPORTED}");
        }
        Ok(())
    }

    fn add_folder(&mut self, folder: &Path, is_ruled_out: &dyn Fn(&Path) -> bool) -> Result<()> {
        let mut entries = WalkDir::new(folder).min_depth(1).follow_links(true).sort_by_key(natural_order).into_iter();
        while let Some(entry) = entries.next() {
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) => {
                    self.pass_over_broken_link(error)?;
                    continue;
                }
            };
            let (path, is_folder) = (entry.path(), entry.file_type().is_dir());
            if is_ignored(path) || self.thread_traces.try_add(path) || thread_trace::is_companion(path) {
                if is_folder {
                    entries.skip_current_dir();
                }
            } else if is_folder {
                ensure!(
                    entry.depth() <= MAX_DEPTH,
                    "{}: folders are nested more than {MAX_DEPTH} deep",
                    path.display()
                );
            } else if !is_ruled_out(path) {
                self.add_from_folder(&entry).with_context(|| path.display().to_string())?;
            }
        }
        Ok(())
    }

    /// Any other error of the walk is passed on, with its path.
    fn pass_over_broken_link(&mut self, error: walkdir::Error) -> Result<()> {
        match (error.path(), error.io_error()) {
            (Some(path), _) if error.depth() > 0 && is_ignored(path) => {}
            (Some(path), _) if path.is_symlink() && !path.exists() => self.unknown.push(path.to_owned()),
            (Some(path), Some(cause)) => bail!("{}: {cause}", path.display()),
            _ => return Err(anyhow!("{error}")),
        }
        Ok(())
    }

    fn add_from_folder(&mut self, entry: &DirEntry) -> Result<()> {
        let path = entry.path();
        if !entry.file_type().is_file() {
            self.unknown.push(path.to_owned());
        } else if let Some(file) = recognize(path)? {
            // It takes another program to read one, and its export often lies beside it.
            if file.format == InputFormat::NsightReport {
                let shown = printable(&path.to_string_lossy(), 500);
                tracing::warn!("passed over {shown}: a report of Nsight Systems is read only if it is named");
            } else {
                self.files.push(file);
            }
        } else if path.metadata()?.len() == 0 {
            tracing::warn!("{} is empty, and is passed over", printable(&path.to_string_lossy(), 500));
        } else {
            self.unknown.push(path.to_owned());
        }
        Ok(())
    }
}
