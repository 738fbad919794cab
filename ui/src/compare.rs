//! Two jobs, or a step and a typical one.

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Json;
use axum::extract::{Query, State};
use gputap_analysis::{Diff, Profile, Row, Selection, shortened};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::{Job, Reply};
use crate::catalog::Catalog;
use crate::places::{of_rank, typical_step};
use crate::selection::totals_of;
use crate::snapshot::{Snapshot, Tables};
use crate::workers::JOB_TIME;

const LISTED_JOBS: usize = 200;
/// A step's ranges can open this long before its time on the GPU begins.
const LEAD_NS: i64 = 60_000_000_000;

/// The job that the shown one is compared with.
#[derive(Deserialize)]
pub(crate) struct Baseline {
    input: usize,
    baseline: String,
}

#[derive(Deserialize)]
pub(crate) struct Step {
    rank: i32,
    step: i64,
}

/// The jobs that the shown one can be compared with.
pub(crate) async fn choices(State(catalog): State<Arc<Catalog>>, Job(snapshot): Job) -> Reply {
    let mut all = Vec::new();
    for (number, input) in catalog.inputs.iter().enumerate().rev() {
        let jobs = match number {
            0 => snapshot.tables.jobs.iter().filter(|job| **job != snapshot.tables.job).cloned().collect(),
            _ => catalog.tables(number, None).await?.map(|tables| tables.jobs).unwrap_or_default(),
        };
        let label =
            |job: &str| if input.is_converted { input.names.join(" ") } else { format!("{job} in {}", input.names[0]) };
        all.extend(jobs.iter().take(LISTED_JOBS).map(|job| json!({"input": number, "job": job, "label": label(job)})));
    }
    Ok(Json(all.into()))
}

async fn profile(tables: &Arc<Tables>) -> Result<Profile> {
    let read = tables.read(None, JOB_TIME, async |database, tables| {
        Profile::of(database, tables.job.clone(), tables.source().await?.completeness).await
    });
    read.await
}

pub(crate) async fn jobs(
    State(catalog): State<Arc<Catalog>>,
    Job(snapshot): Job,
    Query(other): Query<Baseline>,
) -> Reply {
    let before = Arc::new(catalog.tables(other.input, Some(other.baseline)).await?.context("that input has no job")?);
    let mut diff = match Diff::of(profile(&before).await?, profile(&snapshot.tables).await?, None) {
        Ok(diff) => serde_json::to_value(diff)?,
        Err(error) => return Ok(Json(json!({"error": error.to_string()}))),
    };
    if let Some(kernels) = diff["kernels"].as_array_mut() {
        crate::overview::add_short_names(kernels);
    }
    Ok(Json(diff))
}

async fn with_totals(snapshot: &Snapshot, rank: i32, mut step: Row) -> Result<(Row, Vec<Row>)> {
    let start_ns = step.whole("start_ns");
    let times =
        start_ns.saturating_sub(LEAD_NS)..start_ns.saturating_add(step.whole("duration_ns")).saturating_add(LEAD_NS);
    let selection = Selection { ranks: rank..=rank, times: Some(times), step: Some(step.whole("step")) };
    step.set("start_ns", start_ns.to_string());
    Ok((step, totals_of(snapshot, selection, true).await?))
}

pub(crate) async fn steps(Job(snapshot): Job, Query(Step { rank, step }): Query<Step>) -> Reply {
    let sql = format!(
        "SELECT step, start_ns, duration_ns, sampled FROM steps WHERE step = {step} AND duration_ns IS NOT NULL \
         ORDER BY duration_ns DESC LIMIT 1"
    );
    let (mut own, typical) =
        tokio::try_join!(snapshot.tables.rows(of_rank(rank), sql), typical_step(&snapshot, rank, step))?;
    let Some((own, typical)) = own.pop().zip(typical) else {
        return Ok(Json(
            json!({"error": format!("Rank {rank} has no step {step}, or no other traced step to compare it with.")}),
        ));
    };
    let mut sides =
        <[_; 2]>::from(tokio::try_join!(with_totals(&snapshot, rank, typical), with_totals(&snapshot, rank, own))?);
    // A name is shortened to what tells it from the others, so both steps need the same others.
    let kernels = || sides.iter().flat_map(|side| &side.1).filter(|row| row.text("kind") == "kernel");
    let names = Vec::from_iter(std::collections::BTreeSet::from_iter(kernels().map(|row| row.text("name"))));
    let short_names = shortened(&names);
    for row in sides.iter_mut().flat_map(|side| &mut side.1).filter(|row| row.text("kind") == "kernel") {
        row.set("short_name", names.binary_search(&row.text("name")).ok().map(|place| short_names[place].clone()));
    }
    let [before, after] = sides.map(|(step, rows)| -> Value { json!({"step": step, "rows": rows}) });
    Ok(Json(json!({"before": before, "after": after})))
}
