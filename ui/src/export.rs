//! A selection as a trace for Perfetto.

use anyhow::{Context, Result, ensure};
use axum::Json;
use axum::extract::Query;
use axum::response::{IntoResponse, Response};
use gputap_analysis::Database;
use gputap_core::Run;
use gputap_formats::{Format, Output};
use gputap_tables::{Batch, Table, grouped};
use serde_json::json;

use crate::api::{Job, Reply};
use crate::selection::Wanted;
use crate::workers::QUERY_TIME;

const MOST_ROWS: u64 = 1_000_000;
/// These name what the others refer to.
const NAMES: [Table; 4] = [Table::Processes, Table::Devices, Table::Threads, Table::CallSites];
const SPANS: [Table; 5] = [Table::Steps, Table::Markers, Table::ApiCalls, Table::Kernels, Table::Copies];

async fn write(database: &Database, job: &str) -> Result<Vec<u8>> {
    let each = SPANS.map(|table| format!("SELECT start_ns FROM {}", table.name())).join(" UNION ALL ");
    let count = database.collect(&format!("SELECT count(*) AS count FROM ({each} LIMIT {})", MOST_ROWS + 1)).await?;
    let rows = count.first().map_or(0, |row| row.whole("count")) as u64;
    ensure!(rows > 0, "nothing begins in the selection");
    ensure!(
        rows <= MOST_ROWS,
        "the selection has more than {} rows. Select less, or use `gputap convert`",
        grouped(MOST_ROWS)
    );

    let (file, path) = tempfile::NamedTempFile::new()?.into_parts();
    let run = Run::new(job.parse().ok().as_ref(), "ui", 0);
    let output = Output { file, path: path.to_path_buf(), run, settings: "{}".into(), layout: Default::default() };
    let mut writer = (Format::named("perfetto").context("there is no such format")?.open)(output)?;
    for table in NAMES.into_iter().chain(SPANS).chain([Table::Metrics]) {
        let order = if SPANS.contains(&table) { "ORDER BY start_ns" } else { "" };
        let mut result = database.query(&format!("SELECT * FROM {} {order}", table.name())).await?;
        while let Some(records) = Database::next(&mut result).await? {
            writer.write(&Batch::new(table, &records)?)?;
        }
    }
    writer.finish()?;
    Ok(std::fs::read(&path)?)
}

pub(crate) async fn perfetto(Job(snapshot): Job, Query(wanted): Query<Wanted>) -> Reply<Response> {
    let (selection, _) = wanted.selection().context("it needs `from` and `to`")?;
    let trace =
        snapshot.tables.read(Some(selection), QUERY_TIME, async |database, tables| write(database, &tables.job).await);
    Ok(trace
        .await
        .map_or_else(|error| Json(json!({"error": format!("{error:#}")})).into_response(), IntoResponse::into_response))
}
