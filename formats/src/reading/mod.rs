//! What all readers use. A reader takes an [`InputFile`] and adds its rows to a [`Recording`].
//!
//! All inputs are read into the recording's sorted temporary file before any row is replayed, because records come in
//! any order and the process that they belong to is often named last. So bad input is found before anything is written.

mod extras;
mod file;
pub(crate) mod json;
mod process;
pub(crate) mod protobuf;
mod recording;
mod repair;
mod replay;
mod row_bytes;
pub(crate) mod sort;
pub(crate) mod sqlite;

pub(crate) use file::{InputFile, InputFormat, MAX_RECORD_BYTES, Progress, skip_byte_order_mark};
pub(crate) use recording::Repair;
pub use recording::{ReadSettings, Recording};
pub(crate) use replay::shift_start;

/// A later time than this, which is in 2001, is Unix time. No clock that counts from boot gets so far.
pub(crate) const MIN_UNIX_NS: i64 = 1_000_000_000_000_000_000;
