//! The pipeline that carries rows from a [`Source`] through [`Stage`]s to [`Sink`]s.
//!
//! A record passes these modules in order: [`correlate`] ties work on the GPU to its launch, [`steps`] numbers the
//! steps, [`rollup`] works out what a report needs, and then come the user's [`stages`]. None of this crate's Rust API
//! is stable, except what the `gputap` crate exports.
#![forbid(unsafe_code)]

mod cache;
pub mod call_sites;
mod code_objects;
pub mod correlate;
pub mod findings;
mod lateness;
mod ledger;
mod pipeline;
pub mod rollup;
mod run;
mod signals;
pub mod stages;
pub mod steps;

pub use cache::GenerationalCache;
pub use code_objects::CodeObjects;
pub use ledger::{Balance, Ledger, LedgerReport, LossCause, NO_ROOM, RING_FULL, Receipt, SPOOL_FULL, Statement};
pub use pipeline::{Emitter, Pipeline, Sink, SinkNode, Source, SourceOutput, Stage};
pub use run::Run;
pub use signals::{DumpListener, DumpSignal, Gauge};
