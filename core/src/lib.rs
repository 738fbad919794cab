//! The tables, and the pipeline that carries them from a [`Source`] through [`Stage`]s to [`Sink`]s.
#![forbid(unsafe_code)]

mod board;
mod code;
mod generations;
mod histogram;
mod ledger;
mod operations;
mod pipeline;
mod run;
mod stages;
mod table;
mod words;

pub use ledger::Receipt;
pub use pipeline::{Emitter, Sink, Stage};
pub use run::Run;
pub use table::{Batch, Table};

/// What gputap's own crates share. None of it is stable.
#[doc(hidden)]
pub mod internal {
    pub use crate::board::Board;
    pub use crate::code::CodeObjects;
    pub use crate::generations::Generations;
    pub use crate::histogram::Histogram;
    pub use crate::ledger::{Cause, NO_ROOM, RING_FULL, Report, SPOOL_FULL};
    pub use crate::operations::{is_collective, operation_named};
    pub use crate::pipeline::{Intake, Outlet, Pipeline, Source};
    pub use crate::run::{Manner, unix_now_ns};
    pub use crate::stages::{Stepper, aggregate, filter, flight_recorder, rename};
    pub use crate::table::declarations::*;
    pub use crate::table::{Cell, Column, Fields, Origin, Row, SCHEMA_VERSION, Text, batches, text};
    pub use crate::words::{counted, grouped, hang_in_words, printable, shown_time};
}
