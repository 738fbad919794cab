//! Where on the timeline a finding shows best.

use anyhow::Result;
use axum::Json;
use axum::extract::Query;
use gputap_analysis::{Row, Selection};
use gputap_core::findings::rule_of;
use gputap_tables::Cause;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::{Job, Reply};
use crate::snapshot::Snapshot;

const MOST_SITES: usize = 1000;

#[derive(Deserialize)]
pub(crate) struct Finding {
    id: String,
    rank: i32,
    file: Option<String>,
    line: Option<i64>,
}

pub(crate) fn of_rank(rank: i32) -> Option<Selection> {
    Some(Selection { ranks: rank..=rank, times: None, step: None })
}

/// A traced step that takes the usual time, as near to `step` as there is one.
pub(crate) async fn typical_step(snapshot: &Snapshot, rank: i32, step: i64) -> Result<Option<Row>> {
    let sql = include_str!("../sql/typical_step.sql").replace("$step", &step.clamp(0, i64::MAX / 2).to_string());
    Ok(snapshot.tables.rows(of_rank(rank), sql).await?.pop())
}

/// The step or the second in which the finding's causes cost most.
async fn worst_wait(snapshot: &Snapshot, finding: &Finding) -> Result<Option<Row>> {
    let causes = Cause::all().filter(|cause| rule_of(*cause).contains(&finding.id.as_str()));
    let causes = Vec::from_iter(causes.map(|cause| format!("'{}'", cause.name())));
    if causes.is_empty() {
        return Ok(None);
    }
    let (sites, place) = (snapshot.sites().await?, finding.file.as_ref().zip(finding.line));
    let at_line = sites.0.iter().filter(|(_, site)| place == Some((&site.file, site.line))).take(MOST_SITES);
    let ids = Vec::from_iter(at_line.map(|(id, _)| id.to_string()));
    let at_line = if ids.is_empty() { "true".into() } else { format!("call_site IN ({})", ids.join(", ")) };
    let sql =
        include_str!("../sql/worst_wait.sql").replace("$causes", &causes.join(", ")).replace("$at_line", &at_line);
    Ok(snapshot.tables.rows(of_rank(finding.rank), sql).await?.pop())
}

pub(crate) async fn of_finding(Job(snapshot): Job, Query(finding): Query<Finding>) -> Reply {
    let worst = match finding.id.as_str() {
        "late_rank" => snapshot.tables.rows(of_rank(finding.rank), include_str!("../sql/latest_step.sql")).await?.pop(),
        _ => worst_wait(&snapshot, &finding).await?,
    };
    let place = match worst {
        Some(place) => Some(place),
        None => typical_step(&snapshot, finding.rank, 0).await?,
    };
    let exact = |place: Row| json!({"start_ns": place.text("start_ns"), "duration_ns": place.whole("duration_ns")});
    Ok(Json(place.map_or(Value::Null, exact)))
}
