//! Answers from the tables: SQL on DataFusion, the report and the comparison of two jobs. None of this crate's Rust API
//! is stable.
#![forbid(unsafe_code)]

mod analyses;
mod cells;
mod database;
mod diff;
mod engine;
mod kernel_names;
mod line_changes;
mod modules;
mod page;
mod query_limits;
mod report;
mod row;
mod selection;
mod step_change;

pub use analyses::{listed, whole_sql};
pub use cells::as_text;
pub use database::{Database, Undecodable};
pub use diff::{Diff, Profile};
pub use engine::OtherEngine;
pub use kernel_names::shortened;
pub use page::Page;
pub use query_limits::{MAX_QUERY_BYTES, QUERY_STACK_BYTES};
pub use report::{CodeTables, Report, Source, is_source_file};
pub use row::Row;
pub use selection::Selection;
