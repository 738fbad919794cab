//! Finds kernels, copies, ranges and host samples by their name, line, module or operator.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use axum::Json;
use axum::extract::Query;
use foldhash::HashSet;
use futures::StreamExt;
use gputap_tables::Table;
use serde::Deserialize;
use serde_json::{Value, json};

use super::spans::{Layout, Span, Spans};
use crate::api::{Job, Reply};
use crate::index::{Group, for_each};
use crate::sites::Search;
use crate::snapshot::Snapshot;

const SEARCHED: [Table; 4] = [Table::Kernels, Table::Copies, Table::Markers, Table::HostSamples];
const SEARCH_TIME: Duration = Duration::from_secs(20);

pub(super) struct Matcher {
    search: Search,
    sites: HashSet<i64>,
}

#[derive(Deserialize)]
pub(crate) struct Wanted {
    search: String,
    rank: i32,
    /// What begins at this time is passed over.
    from: i64,
    #[serde(default)]
    backwards: bool,
}

impl Matcher {
    pub(super) async fn new(snapshot: &Snapshot, text: &str) -> Result<Option<Self>> {
        let Some(search) = Search::new(text) else { return Ok(None) };
        let all = snapshot.sites().await?;
        let sites = all.0.iter().filter(|(_, site)| site.matches(&search)).map(|(id, _)| *id).collect();
        Ok(Some(Self { search, sites }))
    }

    /// Tells which of a group's spans match.
    pub(super) fn of(&self, group: &Spans) -> impl Fn(&Span) -> bool {
        let by_name: Vec<_> = group.names.iter().map(|name| self.search.matches_name(name)).collect();
        move |span| by_name[span.name as usize] || self.sites.contains(&span.site)
    }
}

async fn spans_of(snapshot: Arc<Snapshot>, group: Group) -> Result<(Group, Arc<Spans>)> {
    let layout = Layout::of(group.table).context("the timeline has no such table")?;
    Ok((group.clone(), snapshot.spans.get(layout, group).await?))
}

/// The next match on one rank. A search that runs out of time says how far it `reached`.
pub(crate) async fn find(Job(snapshot): Job, Query(wanted): Query<Wanted>) -> Reply {
    let Wanted { rank, from, backwards, .. } = wanted;
    let Some(matcher) = Matcher::new(&snapshot, &wanted.search).await? else { return Ok(Json(Value::Null)) };
    let (began, times, mut groups) =
        (Instant::now(), if backwards { i64::MIN..from } else { from..i64::MAX }, Vec::new());
    for table in SEARCHED {
        groups.extend(snapshot.index.overlapping(table, &times, &[rank..=rank]).await?);
    }
    let distance =
        move |time_ns: i64| if backwards { from.saturating_sub(time_ns) } else { time_ns.saturating_sub(from) };
    let nearest =
        move |group: &Group| group.starts.as_ref().map_or(0, |it| distance(*it.start()).min(distance(*it.end())));
    groups.sort_by_key(nearest);

    let mut each = std::pin::pin!(for_each(groups, |group| spans_of(snapshot.clone(), group)));
    let mut best: Option<(i64, Value)> = None;
    while let Some((group, spans)) = each.next().await.transpose()? {
        if best.as_ref().is_some_and(|best| best.0 < nearest(&group)) {
            break;
        }
        if best.is_none() && began.elapsed() > SEARCH_TIME {
            let reached_ns = from.saturating_add(nearest(&group).max(0) * if backwards { -1 } else { 1 });
            return Ok(Json(json!({"reached_ns": reached_ns.to_string()})));
        }
        let matches = matcher.of(&spans);
        let ahead = spans
            .spans
            .iter()
            .filter(|span| distance(span.start_ns) > 0 && spans.lanes[span.lane as usize].rank == rank);
        let Some(span) = ahead.filter(|span| matches(span)).min_by_key(|span| distance(span.start_ns)) else {
            continue;
        };
        if best.as_ref().is_none_or(|best| distance(span.start_ns) < best.0) {
            let lane = spans.lanes[span.lane as usize].id.map(|id| id.to_string());
            let found = json!({"table": group.table.name(), "start_ns": span.start_ns.to_string(), "duration_ns": span.duration_ns, "lane": lane});
            best = Some((distance(span.start_ns), found));
        }
    }
    Ok(Json(best.map_or(Value::Null, |best| best.1)))
}
