//! The totals and the code of a stretch of time, or of the whole run.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use axum::Json;
use axum::extract::{Query, State};
use gputap_analysis::{CodeTables, Row, Selection, shortened};
use gputap_tables::Table;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::{Job, Reply};
use crate::catalog::Catalog;
use crate::index::rows_in;
use crate::snapshot::Snapshot;
use crate::workers::{JOB_TIME, QUERY_TIME};

/// A selection with more kernels is added up from the aggregates, whose windows are seconds long.
const MOST_KERNELS: usize = 20_000_000;
/// From this length, a selection with no stored detail is added up from the aggregates too.
const WINDOW_NS: i64 = 10_000_000_000;

/// With no times, it is the whole run.
#[derive(Deserialize)]
pub(crate) struct Wanted {
    from: Option<i64>,
    to: Option<i64>,
    first_rank: Option<i32>,
    last_rank: Option<i32>,
}

impl Wanted {
    pub(crate) fn selection(&self) -> Option<(Selection, Range<i64>)> {
        let (ranks, times) =
            (self.first_rank.unwrap_or(i32::MIN)..=self.last_rank.unwrap_or(i32::MAX), self.from?..self.to?);
        Some((Selection { ranks, times: Some(times.clone()), step: None }, times))
    }
}

async fn is_from_detail(snapshot: &Snapshot, selection: &Selection, times: &Range<i64>) -> Result<bool> {
    let kernels =
        rows_in(&snapshot.index.overlapping(Table::Kernels, times, std::slice::from_ref(&selection.ranks)).await?);
    Ok(kernels <= MOST_KERNELS && (kernels > 0 || times.end.saturating_sub(times.start) < WINDOW_NS))
}

/// The rows of `totals.sql`, with a `short_name`.
pub(crate) async fn totals_of(snapshot: &Snapshot, selection: Selection, from_detail: bool) -> Result<Vec<Row>> {
    let work =
        if from_detail { include_str!("../sql/stored_work.sql") } else { include_str!("../sql/aggregated_work.sql") };
    let sql = format!("WITH work AS (\n{work}),\n{}", include_str!("../sql/totals.sql"));
    let mut rows = snapshot.tables.rows(Some(selection), sql).await?;
    let mut kernels: Vec<_> = rows.iter_mut().filter(|row| row.text("kind") == "kernel").collect();
    let names = shortened(&Vec::from_iter(kernels.iter().map(|row| row.text("name"))));
    kernels.iter_mut().zip(names).for_each(|(row, name)| row.set("short_name", name));
    Ok(rows)
}

pub(crate) async fn totals(Job(snapshot): Job, Query(wanted): Query<Wanted>) -> Reply {
    let (selection, times) = wanted.selection().ok_or(anyhow::anyhow!("it needs `from` and `to`"))?;
    let from_detail = is_from_detail(&snapshot, &selection, &times).await?;
    Ok(Json(json!({"from_detail": from_detail, "rows": totals_of(&snapshot, selection, from_detail).await?})))
}

/// The files that a reply names.
fn files_in(reply: &Value) -> BTreeSet<&str> {
    let rows =
        ["top_lines", "top_model_lines", "frames", "pc_samples", "thread_trace"].map(|key| reply[key].as_array());
    rows.into_iter().flatten().flatten().filter_map(|row| row["file"].as_str()).collect()
}

pub(crate) async fn code(
    State(catalog): State<Arc<Catalog>>,
    Job(snapshot): Job,
    Query(wanted): Query<Wanted>,
) -> Reply {
    let (selection, mut from_detail) = (wanted.selection(), None);
    if let Some((selection, times)) = &selection {
        from_detail = Some(is_from_detail(&snapshot, selection, times).await?);
    }
    let limit = if selection.is_some() { QUERY_TIME } else { JOB_TIME };
    let read = snapshot.tables.read(selection.unzip().0, limit, async move |database, _| {
        let mut reply = serde_json::to_value(CodeTables::of(database, from_detail).await?)?;
        reply["pc_samples"] = json!(database.collect(include_str!("../sql/pc_samples.sql")).await?);
        reply["thread_trace"] = json!(database.collect(include_str!("../sql/thread_trace.sql")).await?);
        Ok(reply)
    });
    let mut reply = read.await?;
    let at_hand: Vec<_> = files_in(&reply).into_iter().filter(|file| catalog.sources.find(file).is_some()).collect();
    reply["sources"] = json!(at_hand);
    reply["from_detail"] = json!(from_detail);
    Ok(Json(reply))
}
