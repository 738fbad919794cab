//! gputap's tables: their declarations, and Arrow batches of their rows. None of this crate's Rust API is stable, except
//! what the `gputap` crate exports.
#![forbid(unsafe_code)]

mod batch;
mod builder;
mod causes;
mod column;
mod completeness;
mod declarations;
mod declare;
mod display;
mod histogram;
mod operations;
mod row;
mod value;

pub use batch::{Batch, SharedColumns};
pub use builder::{BatchBuilder, batches};
pub use causes::{Cause, has_blocked};
pub use column::{Column, TextColumn};
pub use completeness::{Completeness, IN_PROCESS, IN_RUN, IN_STORE, Missing, describe_loss};
pub use declarations::*;
pub use display::{counted, describe_hang, describe_overhead, grouped, human_bytes, human_time, printable};
pub use histogram::Histogram;
pub use operations::{is_collective, operation_named};
pub use row::{ColumnInfo, Fields};
pub use value::{Cell, Text, text};

/// Stored in each file. Adding a table or an optional column does not change it.
pub const SCHEMA_VERSION: u32 = 1;

/// The wall clock, in nanoseconds since 1970 like the tables' times.
pub fn unix_now_ns() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64
}
