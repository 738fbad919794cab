//! The file formats, one folder each, with the reader beside the writer. None of this crate's Rust API is stable.

mod jsonl;
pub mod parquet;
mod symbol;

use std::fs::File;

use anyhow::Result;
use gputap_core::Batch;

pub use symbol::demangle;

/// Writes batches of any table into one output, as they come.
pub trait Writer: Send {
    /// Once this returns, the rows are with the operating system. After an error none of them are.
    fn write(&mut self, batch: &Batch) -> Result<()>;
}

/// A format that the `file` sink writes.
pub struct Format {
    /// Its name in a config and after `--output-format`.
    pub name: &'static str,
    /// The extension of its files.
    pub extension: &'static str,
    /// Starts to write into an empty file.
    pub writer: fn(File) -> Box<dyn Writer>,
}

/// Every format that the `file` sink writes.
pub const FORMATS: &[Format] = &[Format { name: "jsonl", extension: "jsonl", writer: jsonl::writer }];
