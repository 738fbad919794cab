//! Where the tables are kept: Parquet files, the journal and the spool on their way to a store, the manifest, recovery,
//! retention, compaction, and reading it all back. None of this crate's Rust API is stable.
#![forbid(unsafe_code)]

mod bucket;
mod compact;
mod config;
mod housekeeping;
pub mod journal;
mod manifest;
mod merged;
pub mod mounted;
mod output_journal;
pub mod parquet;
mod paths;
mod reading;
mod reconversion;
mod recovery;
mod retention;
mod segment;
mod spool;
mod state;
mod store;
mod writer;

pub use compact::{Compaction, compact};
pub use config::StoreConfig;
pub use manifest::{Conversion, MANIFESTS};
pub use output_journal::{AdoptedJournal, Layout, OutputDescription, OutputJournal, UnfinishedOutput};
pub use paths::{DEFAULT_FOLDER, expand_placeholders, expand_variables, placeholders, prepare_folder};
pub use reading::{Stored, Verification, fingerprint};
pub use recovery::recover;
pub use segment::TORN_JOURNAL;
pub use writer::{Backlog, FILES_MISSING, Writer, WriterSetup};
