//! The part of a report about the framework's allocator.

use anyhow::Result;
use gputap_core::findings::{MemoryBin, memory_growth, out_of_memory};
use gputap_tables::{MemoryReading, human_bytes};
use serde::Serialize;

use super::findings::Finding;
use crate::Database;
use crate::page::Block;
use crate::row::Row;

/// Its fields are keys of the report's JSON.
#[derive(Serialize)]
pub(super) struct Memory {
    /// The bins of the process whose peak is highest.
    memory: Vec<Row>,
    failed_allocations: Vec<Row>,
    #[serde(skip)]
    bins: Vec<Row>,
}

fn bin(row: &Row) -> MemoryBin {
    let [step, start_ns, allocated_bytes, peak_bytes, limit_bytes] =
        ["step", "start_ns", "allocated_bytes", "peak_bytes", "limit_bytes"].map(|column| row.number(column));
    MemoryBin { step, last_step: row.number("last_step"), start_ns, allocated_bytes, peak_bytes, limit_bytes }
}

/// The fullest process comes first.
fn by_process(bins: &[Row]) -> Vec<&[Row]> {
    let mut processes: Vec<_> = bins.chunk_by(|a, b| a.process() == b.process()).collect();
    processes.sort_by_key(|bins| std::cmp::Reverse(bins.iter().map(|bin| bin.whole("peak_bytes")).max()));
    processes
}

impl Memory {
    pub(super) async fn of(tables: &Database) -> Result<Self> {
        let bins = tables.rows("memory_bins").await?;
        let memory = by_process(&bins).first().map_or(Vec::new(), |fullest| fullest.to_vec());
        Ok(Self { memory, failed_allocations: tables.rows("failed_allocations").await?, bins })
    }

    pub(super) fn findings(&self, has_ranks: bool) -> Vec<Finding> {
        let rank = |row: &Row| has_ranks.then(|| row.whole("rank"));
        let failure = self.failed_allocations.first().filter(|row| !row.flag("has_gone_on")).map(|row| {
            let state = MemoryReading {
                step: row.has("step").then(|| row.whole("step")),
                device: row.whole("device") as i32,
                allocated_bytes: row.whole("allocated_bytes"),
                reserved_bytes: row.whole("reserved_bytes"),
                limit_bytes: row.whole("limit_bytes"),
                requested_bytes: Some(row.whole("requested_bytes")),
                ..MemoryReading::default()
            };
            Finding::of_rank(out_of_memory(&state, &row.place()), rank(row))
        });
        let growth = by_process(&self.bins).into_iter().find_map(|rows| {
            Some(Finding::of_rank(memory_growth(&Vec::from_iter(rows.iter().map(bin)))?, rank(&rows[0])))
        });
        failure.into_iter().chain(growth).collect()
    }

    pub(super) fn block(&self) -> Option<Block> {
        let last = self.memory.last()?;
        let peak_bytes = self.memory.iter().map(|bin| bin.number("peak_bytes")).fold(0.0, f64::max);
        let figures = [
            ("allocated", last.number("allocated_bytes")),
            ("peak", peak_bytes),
            ("reserved", last.number("reserved_bytes")),
            ("limit", last.number("limit_bytes")),
        ];
        Some(Block::Figures(figures.map(|(name, bytes)| (name, human_bytes(bytes))).into()))
    }
}
