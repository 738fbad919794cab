//! The file formats that gputap reads and writes. None of this crate's Rust API is stable.
//!
//! The crate has three layers, and each imports only from the layers below it:
//!
//! 1. `inputs` finds the files to read and picks a reader for each, and `catalog` lists the formats that can be written.
//! 2. Each format has a module, with its reader beside its writer.
//! 3. `reading` holds what all readers use, `writing` what all writers use, and `common` what both sides use.

pub mod armnn;
mod catalog;
mod common;
mod inputs;
mod jsonl;
mod kineto;
mod nsight;
mod otf2;
mod parquet;
mod perfetto;
mod pprof;
mod reading;
mod rocprof;
pub mod thread_trace;
mod writing;
mod xplane;

pub use catalog::Format;
pub use common::spreadsheet::escape_formula;
pub use inputs::Inputs;
pub use reading::{ReadSettings, Recording};
pub use rocprof::stats::{Domain, Statistics, Sums};
pub use writing::{Layout, Output, Writer};
