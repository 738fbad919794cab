//! Chrome's trace JSON, as torch.profiler's Kineto writes it.

mod collectives;
mod event;
mod merged;
mod number;
mod read;
mod scopes;
mod streams;
mod write;

use gputap_tables::Table;

pub(crate) use read::read;
pub(crate) use scopes::{PYTHON, Scopes};
pub(crate) use write::writer;

/// The name of the metadata events that hold gputap's notes, and the key of the extras among an event's arguments.
const NOTE_EVENT: &str = "gputap";

fn native_columns(table: Table) -> &'static [&'static str] {
    match table {
        Table::Kernels => &[
            "name",
            "start_ns",
            "duration_ns",
            "correlation_id",
            "device",
            "stream",
            "block_x",
            "block_y",
            "block_z",
            "registers",
            "shared_bytes",
        ],
        Table::Copies => &["start_ns", "duration_ns", "correlation_id", "device", "stream", "bytes"],
        Table::ApiCalls => &["name", "start_ns", "duration_ns", "correlation_id", "tid"],
        _ => &["name", "start_ns", "duration_ns", "tid"],
    }
}
