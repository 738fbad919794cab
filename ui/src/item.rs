//! All that is known of one thing on the timeline.

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Json;
use axum::extract::{Query, State};
use gputap_analysis::{Row, Selection};
use gputap_core::call_sites::{Owner, frames_of};
use gputap_tables::Table;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::{Job, Reply};
use crate::catalog::Catalog;
use crate::snapshot::Snapshot;
use crate::timeline::Layout;

/// How many lines are quoted on each side of a call site's.
const CONTEXT: usize = 3;
/// The clocks of the host and of the GPU differ by less, and work seldom waits longer for its turn.
const NEAR_NS: [i64; 2] = [10_000_000, 60_000_000_000];

#[derive(Deserialize)]
pub(crate) struct Wanted {
    table: String,
    rank: i32,
    start: i64,
    duration: i64,
    /// Its stream or its thread.
    lane: Option<i64>,
}

/// Queries about the process and the surroundings of one row.
struct Around<'a> {
    snapshot: &'a Snapshot,
    row: &'a Row,
}

impl Around<'_> {
    /// The rows of a table that have the same process and the same value in `key`, and begin between two times.
    async fn related(&self, table: Table, key: &str, times: Option<[i64; 2]>, limit: usize) -> Result<Vec<Row>> {
        if !self.row.has(key) {
            return Ok(Vec::new());
        }
        let (rank, pid, value) = (self.row.whole("rank") as i32, self.row.whole("pid"), self.row.whole(key));
        let selection =
            Selection { ranks: rank..=rank, times: times.map(|[from, to]| from..to.saturating_add(1)), step: None };
        let order = if times.is_some() { "ORDER BY start_ns" } else { "" };
        let sql = format!("SELECT * FROM {} WHERE pid = {pid} AND {key} = {value} {order} LIMIT {limit}", table.name());
        self.snapshot.tables.rows(Some(selection), sql).await
    }

    /// The launch of some work, or the first work of a launch. JavaScript cannot subtract their times exactly.
    async fn counterpart(&self, table: Table) -> Result<Option<Row>> {
        let start_ns = self.row.whole("start_ns");
        let (other, times) = match table {
            Table::Kernels | Table::Copies if self.row.has("launch_ns") => {
                (Table::ApiCalls, [self.row.whole("launch_ns"); 2])
            }
            Table::ApiCalls => {
                (Table::Kernels, [start_ns.saturating_sub(NEAR_NS[0]), start_ns.saturating_add(NEAR_NS[1])])
            }
            _ => return Ok(None),
        };
        let mut found = self.related(other, "correlation_id", Some(times), 1).await?.pop();
        if let Some(found) = &mut found {
            found.set("offset_ns", found.whole("start_ns").saturating_sub(start_ns));
            found.set("table", other.name());
        }
        Ok(found)
    }

    async fn of_kernel(&self, table: Table) -> Result<[Vec<Row>; 2]> {
        if table != Table::Kernels {
            return Ok(Default::default());
        }
        let counters = self.related(Table::Counters, "dispatch_id", None, 200);
        let collectives = self.related(Table::Collectives, "correlation_id", Some([self.row.whole("start_ns"); 2]), 20);
        Ok(tokio::try_join!(counters, collectives)?.into())
    }
}

fn describe_site(mut site: Row, catalog: &Catalog, snapshot: &Snapshot) -> Row {
    let stack = site.text("stack");
    let frame = |frame: gputap_core::call_sites::Frame<'_>| json!({"function": frame.function, "file": frame.file, "line": frame.line, "is_own": frame.owner != Owner::Framework});
    site.set("stack", frames_of(&stack).take(200).map(frame).collect::<Value>());
    if let Some((lines, about)) = catalog.sources.read(&site.text("file"), snapshot) {
        let first = (site.whole("line").max(1) as usize - 1).saturating_sub(CONTEXT);
        let lines: Vec<_> = lines.into_iter().skip(first).take(2 * CONTEXT + 1).collect();
        site.set("source", json!({"first": first + 1, "lines": lines, "about": about}));
    }
    site
}

pub(crate) async fn describe(
    State(catalog): State<Arc<Catalog>>,
    Job(snapshot): Job,
    Query(wanted): Query<Wanted>,
) -> Reply {
    let Wanted { table, rank, start, duration, lane } = wanted;
    let layout = Table::named(&table).and_then(Layout::of).context("the timeline has no such table")?;
    let in_lane = layout.lane.zip(lane).map(|(column, lane)| format!("AND {column} = {lane}")).unwrap_or_default();
    let table = layout.table;
    let sql = format!(
        "SELECT * FROM {} WHERE start_ns = {start} AND greatest(coalesce(duration_ns, 0), 0) = {duration} {in_lane} LIMIT 1",
        table.name()
    );
    let selection = Selection { ranks: rank..=rank, times: None, step: None };
    let Some(row) = snapshot.tables.rows(Some(selection), sql).await?.pop() else { return Ok(Json(Value::Null)) };
    let around = Around { snapshot: &snapshot, row: &row };
    let site = async {
        if layout.has_site { around.related(Table::CallSites, "call_site", None, 1).await } else { Ok(Vec::new()) }
    };
    let (mut site, counterpart, [counters, collectives]) =
        tokio::try_join!(site, around.counterpart(table), around.of_kernel(table))?;
    let site = site.pop().map(|site| describe_site(site, &catalog, &snapshot));
    Ok(Json(
        json!({"row": row, "site": site, "counterpart": counterpart, "counters": counters, "collectives": collectives}),
    ))
}
