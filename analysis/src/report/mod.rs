//! `gputap report`: runs the analyses on one job. The struct is the JSON output.

mod caveats;
mod code;
mod code_findings;
mod code_tables;
mod findings;
mod goodput;
mod hangs;
mod idle;
mod memory;
mod ranks;
mod sections;
mod slow_steps;
mod source_lines;
mod stacks;

use anyhow::Result;
use gputap_tables::{Completeness, Missing};
use serde::Serialize;

use crate::Database;
use crate::row::Row;
pub(crate) use caveats::ESTIMATED;
pub use code_tables::CodeTables;
use findings::Finding;
pub use source_lines::is_source_file;

/// What a GPU's time is divided into.
const PARTS: [&str; 4] = ["compute_ns", "exposed_comm_ns", "exposed_copy_ns", "idle_ns"];

/// Where the tables came from.
#[derive(Serialize)]
pub struct Source {
    /// The job.
    pub job: String,
    /// The folders, files or URL, as the user gave them.
    pub inputs: Vec<String>,
    /// Whether they are of other formats, so that the job's id is made up.
    #[serde(skip)]
    pub is_converted: bool,
    /// How many more jobs are there.
    pub other_jobs: usize,
    /// What there is to say of runs that have not ended.
    pub freshness: Vec<String>,
    /// What the tables lack.
    #[serde(skip)]
    pub completeness: Completeness,
}

/// Where a job's time went.
#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    source: Source,
    /// Null where it cannot be known.
    complete: Option<bool>,
    caveats: Vec<String>,
    losses: Vec<Row>,
    pauses: Row,
    /// Whether the totals are scaled up from samples.
    estimated: bool,
    overhead: Option<Row>,
    findings: Vec<Finding>,
    #[serde(flatten)]
    code: code::Code,
    idle_causes: Vec<Row>,
    #[serde(skip)]
    dearest_causes: Vec<Row>,
    goodput: Option<goodput::Goodput>,
    #[serde(flatten)]
    memory: memory::Memory,
    ranks_without_data: Vec<i64>,
    hangs: Vec<hangs::Hang>,
    late_ranks: Vec<Row>,
    bandwidth: Vec<Row>,
    extent: Row,
    processes: Vec<Row>,
    gpus: Vec<Row>,
    steps: Row,
    step_kinds: Vec<Row>,
    step_times: Vec<Row>,
    slow_steps: Vec<Row>,
    typical_step: Row,
    ranks: Vec<Row>,
    gpu_time: Vec<Row>,
    steady_gpu_time: Vec<Row>,
    top_kernels: Vec<Row>,
    top_ranges: Vec<Row>,
    idle_gaps: Vec<Row>,
    pageable_copies: Row,
    throttling: Vec<Row>,
    counters: Vec<Row>,
    hot_lines: Vec<Row>,
    stalls: Vec<Row>,
}

/// Whether the aggregates have kernels that `kernels` has not.
pub(crate) fn lacks_detail(extent: &Row) -> bool {
    extent.number("kernels") < extent.number("kernels_in_stats")
}

fn loss(missing: &Missing) -> Row {
    let mut row = Row::default();
    row.set("place", missing.place.clone());
    row.set("reason", missing.reason.clone());
    row.set("table_name", missing.table.clone());
    row.set("count", missing.count);
    row
}

impl Report {
    /// `tables` has one job's rows.
    pub async fn of(tables: &Database, source: Source) -> Result<Self> {
        let (extent, throttling) = (tables.row("extent").await?, tables.rows("throttling").await?);
        // A run that is still going, or was killed, has kernels in a window that was not written.
        let has_all_stats = extent.number("kernels_in_stats") >= extent.number("kernels");
        let typical_step = tables.row("typical_step").await?;
        let silences = tables.rows("silences").await?;
        let mut report = Self {
            code: code::Code::of(tables, &extent, &typical_step).await?,
            caveats: Vec::new(),
            complete: source.completeness.is_complete(),
            losses: source.completeness.missing.iter().map(loss).collect(),
            pauses: tables.row("pauses").await?,
            estimated: tables.row("scaling").await?.has("scale"),
            overhead: tables.rows("highest_overhead").await?.pop(),
            findings: Vec::new(),
            processes: tables.rows("processes_by_end").await?,
            gpus: tables.rows("gpus").await?,
            steps: tables.row("step_percentiles").await?,
            step_kinds: tables.rows("step_kinds").await?,
            step_times: tables.rows("step_times").await?,
            slow_steps: slow_steps::explained(tables, &source).await?,
            typical_step,
            ranks: tables.rows("ranks").await?,
            gpu_time: tables.rows("each_gpu").await?,
            top_kernels: tables.rows(if has_all_stats { "top_kernel_stats" } else { "top_kernels" }).await?,
            top_ranges: tables.rows("top_ranges").await?,
            idle_gaps: tables.rows("idle_gaps").await?,
            pageable_copies: tables.row("pageable_copies").await?,
            counters: tables.rows("counter_means").await?,
            hot_lines: tables.rows("hot_lines").await?,
            stalls: tables.rows("stalls").await?,
            ranks_without_data: ranks::without_data(tables).await?,
            steady_gpu_time: tables.rows("steady_gpus").await?,
            idle_causes: tables.rows("idle_causes").await?,
            dearest_causes: tables.rows("dearest_causes").await?,
            goodput: goodput::Goodput::of(tables, &silences).await?,
            memory: memory::Memory::of(tables).await?,
            hangs: hangs::joined(tables, &silences).await?,
            late_ranks: ranks::late(tables, &throttling).await?,
            bandwidth: tables.rows("bandwidth").await?,
            throttling,
            extent,
            source,
        };
        (report.caveats, report.findings) = (report.caveats(), report.findings());
        Ok(report)
    }
}
