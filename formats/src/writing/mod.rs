//! What all writers use.

pub(crate) mod counters;
pub(crate) mod extras;
pub(crate) mod ids;
pub(crate) mod protobuf;
pub(crate) mod reorder;
pub(crate) mod slices;
pub(crate) mod tracks;

use std::fs::File;
use std::path::PathBuf;

use anyhow::Result;
use gputap_core::Run;
pub use gputap_storage::Layout;
use gputap_tables::Batch;

/// Writes batches of any table into one output, as they come.
pub trait Writer: Send {
    /// Returns how many of the rows the format has a place for. After an error, the writer is not used again.
    fn write(&mut self, batch: &Batch) -> Result<u64>;

    /// Called about once a second while a job runs.
    fn tick(&mut self) -> Result<()> {
        Ok(())
    }

    /// Completes the output.
    fn finish(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

/// Where and how a writer writes.
pub struct Output {
    /// The main file, which is empty.
    pub file: File,
    /// The main file's path. Any other files go into the same folder.
    pub path: PathBuf,
    /// The run that writes.
    pub run: Run,
    /// The run's settings as JSON, without secrets.
    pub settings: std::sync::Arc<str>,
    /// What the user has chosen.
    pub layout: Layout,
}
