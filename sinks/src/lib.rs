//! The built-in sinks. Each is made from its config table by a function that a registry can hold.
#![forbid(unsafe_code)]

mod file;
mod otlp;
mod parquet;

use std::path::Path;

use anyhow::{Context, Result};

pub use file::file;
pub use otlp::otlp;
pub use parquet::{Stored, parquet, recover};

/// Where output goes when nothing names a place.
pub const DEFAULT_FOLDER: &str = "gputap-out";

/// A folder's name with its `%words%` filled in. It holds all processes, so the pid and the rank are gputap's own.
pub fn filled_in(folder: &str, run: &gputap_core::Run) -> String {
    let own = [("pid", run.origin().pid.to_string()), ("rank", run.origin().rank.to_string())];
    let words = file::name::words(run).into_iter().chain(own);
    words.fold(folder.to_owned(), |folder, (word, value)| folder.replace(&format!("%{word}%"), &value))
}

/// Makes a folder if need be, and tries writing in it.
fn prepare_folder(folder: &Path) -> Result<()> {
    let prepared = std::fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
    prepared.map(drop).with_context(|| format!("the folder {} is not writable", folder.display()))
}
