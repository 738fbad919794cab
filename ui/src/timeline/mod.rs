//! One picture of the timeline: some ranks over a stretch of time, in as many columns as the screen has room for.

mod coverage;
mod lanes;
mod search;
mod spans;
mod stretches;

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};
use axum::Json;
use axum::extract::Query;
use futures::{StreamExt, TryStreamExt};
use gputap_tables::Table;
use serde::{Deserialize, Serialize};

use crate::api::{Job, Reply};
use crate::bins::{Axis, Binned, Binning, GpuBin, StepBin, of_rank};
use crate::index::{for_each, rows_in};
use crate::snapshot::Snapshot;
use lanes::{Drawn, DrawnLane, Name, Picture};
use search::Matcher;
pub(crate) use search::find;
use spans::{LAYOUTS, Spans};
pub(crate) use spans::{Layout, SpanCache};
use stretches::Stretch;
pub(crate) use stretches::Stretches;

const MOST_COLUMNS: usize = 2000;
const MOST_RANKS: usize = 128;
const MOST_OPEN_RANKS: usize = 16;
/// So few rows of `steps` and `gpu_time` are read even where the summary would do, since they have the steps' numbers.
const FEW_ROWS: usize = 50_000;
/// The summary is drawn until one of its bins is wider than so many columns.
const WIDEST_BIN: f64 = 2.0;
/// Zooming in must end in the detail, however the rows are spread over the groups. So in a view that is shorter than
/// this, more rows are read.
const CLOSE_NS: i64 = 200_000_000;
const MOST_ROWS_CLOSE_IN: usize = 4_000_000;
const SECOND_NS: f64 = 1e9;

#[derive(Deserialize)]
pub(crate) struct Wanted {
    from: i64,
    to: i64,
    columns: usize,
    /// The ranks in view, and those of them whose detail is shown, parted by commas.
    ranks: String,
    #[serde(default)]
    open: String,
    #[serde(default)]
    search: String,
}

#[derive(Serialize)]
struct DrawnGpu {
    device: Option<i32>,
    /// From the start of the view, when its first row begins and its last one ends.
    life: [i64; 2],
    /// For each column, the percent of the traced time in compute, communication and copies, and the percent that was traced.
    shares: Vec<[u8; 4]>,
}

#[derive(Serialize)]
struct DrawnRank {
    rank: i32,
    /// For each column, the mean and the longest step in microseconds. It is empty if all steps are in `wide_steps`.
    steps: Vec<[u32; 2]>,
    /// Each one's start, duration, number, and whether it was not sampled.
    wide_steps: Vec<[i64; 4]>,
    gpus: Vec<DrawnGpu>,
    lanes: Vec<DrawnLane>,
    stretches: Vec<Stretch>,
}

#[derive(Serialize)]
pub(crate) struct Window {
    ranks: Vec<DrawnRank>,
    names: Vec<Name>,
    /// The tables that have too many rows in view to be drawn.
    left_out: Vec<&'static str>,
    trouble: Option<String>,
}

fn ranks_in(list: &str, most: usize) -> Result<Vec<i32>> {
    let mut ranks = list.split_terminator(',').map(str::parse).collect::<Result<Vec<i32>, _>>()?;
    ranks.sort_unstable();
    ranks.dedup();
    ensure!(ranks.len() <= most, "at most {most} ranks can be drawn");
    Ok(ranks)
}

async fn rollups(snapshot: &Snapshot, axis: Axis, times: &Range<i64>, ranks: &[i32]) -> Result<Binned> {
    let (summary, each) = (&snapshot.summary, Vec::from_iter(ranks.iter().map(|&rank| rank..=rank)));
    let with_margin = times.start.saturating_sub(SECOND_NS as i64)..times.end;
    let mut groups = snapshot.index.overlapping(Table::Steps, times, &each).await?;
    groups.extend(snapshot.index.overlapping(Table::GpuTime, &with_margin, &each).await?);
    if rows_in(&groups) > FEW_ROWS && summary.binned().axis.bin_ns() <= WIDEST_BIN * axis.bin_ns() {
        return Ok(summary.binned().resampled(axis, ranks));
    }
    let (binning, mut binned) =
        (Binning { axis, has_steps: summary.has_steps, ranks: Some(ranks.into()) }, Binned::new(axis));
    let mut additions = std::pin::pin!(for_each(groups, |group| binning.clone().read(group)));
    while let Some(addition) = additions.next().await {
        binned.add(addition?);
    }
    Ok(binned)
}

/// A table's groups in view, or `None` if they are too many.
async fn detail(
    snapshot: &Snapshot,
    layout: &'static Layout,
    times: &Range<i64>,
    ranks: &[i32],
) -> Result<Option<Vec<Arc<Spans>>>> {
    if ranks.is_empty() {
        return Ok(Some(Vec::new()));
    }
    let groups =
        snapshot.index.overlapping(layout.table, times, &Vec::from_iter(ranks.iter().map(|&rank| rank..=rank))).await?;
    let is_close = times.end.saturating_sub(times.start) < CLOSE_NS;
    if rows_in(&groups) > if is_close { MOST_ROWS_CLOSE_IN } else { layout.most_rows } {
        return Ok(None);
    }
    Ok(Some(for_each(groups, |group| snapshot.spans.get(layout, group)).try_collect().await?))
}

/// `busy` is there if the kernels are drawn, and is then more exact than `gpu_time`, whose rows are whole steps.
fn shares(bin: &GpuBin, steps: Option<&StepBin>, busy: Option<[f32; 3]>, column_ns: f32) -> [u8; 4] {
    let is_unsampled = steps.is_some_and(|steps| steps.untraced_ns >= 0.99 * column_ns);
    let traced = match bin.traced_ns() {
        0.0 => 0.0,
        _ if is_unsampled => 0.0,
        // A row for the time between steps does not say when in its second that was.
        _ if f64::from(column_ns) < SECOND_NS => 1.0 - steps.map_or(0.0, |steps| steps.untraced_ns / column_ns),
        traced_ns => traced_ns / column_ns,
    };
    let percent = |share: f32| (100.0 * share).round().clamp(0.0, 100.0) as u8;
    let [compute, communication, copies] = match busy {
        Some(busy) => busy.map(|part| percent(part / (column_ns * if traced > 0.0 { traced } else { 1.0 }))),
        None => [0, 1, 2].map(|part| percent(bin.0[part] / bin.traced_ns())),
    };
    let communication = communication.min(100 - compute);
    let is_seen = traced > 0.0 || busy.is_some_and(|busy| busy != [0.0; 3]);
    [
        compute,
        communication,
        copies.min(100 - compute - communication),
        if is_seen { percent(traced).max(1) } else { 0 },
    ]
}

fn draw_rank(rank: i32, snapshot: &Snapshot, binned: &Binned, drawn: &mut Drawn, has_kernels: bool) -> DrawnRank {
    let (axis, steps) = (binned.axis, binned.steps.get(&(rank, None)).map(|series| &series.bins));
    let offset = |time_ns: i64| time_ns.saturating_sub(axis.from_ns);
    let wide = binned.wide_steps.iter().filter(|step| step.rank == rank).take(2 * axis.bins);
    let wide_steps: Vec<_> =
        wide.map(|it| [offset(it.start_ns), it.duration_ns, it.step, it.is_untraced.into()]).collect();
    let all_steps = steps.into_iter().flatten().map(|bin| bin.steps).sum::<f32>();
    let are_all_wide = wide_steps.len() as f32 >= all_steps - 0.01 && 3 * wide_steps.len() <= axis.bins;
    let microseconds =
        |bin: &StepBin| [bin.mean_ns().unwrap_or(0.0), bin.longest_ns].map(|time_ns| (time_ns / 1e3).ceil() as u32);

    let whole = snapshot.summary.binned();
    let steps_end_ns = whole.steps.get(&(rank, None)).map_or(i64::MIN, |steps| steps.life.end);
    let gpu = |(key, series): (&_, &crate::bins::Series<GpuBin>)| {
        let busy = drawn.busy.get(key).filter(|_| has_kernels);
        let column = |column: usize| {
            let bin = binned.gpus.get(key).map_or(GpuBin::default(), |series| series.bins[column]);
            shares(&bin, steps.map(|steps| &steps[column]), busy.map(|busy| busy[column]), axis.bin_ns() as f32)
        };
        DrawnGpu {
            device: key.1,
            life: [series.life.start, series.life.end.max(steps_end_ns)].map(offset),
            shares: (0..axis.bins).map(column).collect(),
        }
    };
    DrawnRank {
        rank,
        steps: if are_all_wide { Vec::new() } else { steps.into_iter().flatten().map(microseconds).collect() },
        wide_steps: if are_all_wide { wide_steps } else { Vec::new() },
        gpus: of_rank(&whole.gpus, rank).take(MOST_OPEN_RANKS).map(gpu).collect(),
        lanes: drawn.lanes.remove(&rank).unwrap_or_default(),
        stretches: Vec::new(),
    }
}

pub(crate) async fn window(Job(snapshot): Job, Query(wanted): Query<Wanted>) -> Reply<Json<Window>> {
    let (ranks, open) = (ranks_in(&wanted.ranks, MOST_RANKS)?, ranks_in(&wanted.open, MOST_OPEN_RANKS)?);
    let times = wanted.from..wanted.to.max(wanted.from.saturating_add(1));
    let axis = Axis::new(&times, wanted.columns.clamp(1, MOST_COLUMNS));
    let (binned, tables, matcher, stretches) = tokio::join!(
        rollups(&snapshot, axis, &times, &ranks),
        futures::future::join_all(Vec::from_iter(
            LAYOUTS.iter().map(|layout| detail(&snapshot, layout, &times, &open))
        )),
        Matcher::new(&snapshot, &wanted.search),
        snapshot.stretches.get_or_try_init(|| Stretches::of(&snapshot)),
    );
    // What can be read is drawn, whatever else is damaged.
    let (mut groups, mut left_out, mut trouble) = (Vec::new(), Vec::new(), None);
    let mut note = |error: anyhow::Error| trouble = Some(format!("{error:#}"));
    for (layout, found) in LAYOUTS.iter().zip(tables) {
        match found.map_err(&mut note) {
            Ok(Some(found)) => groups.extend(found),
            _ => left_out.push(layout.table.name()),
        }
    }
    let (binned, matcher) = (binned.map_err(&mut note).unwrap_or(Binned::new(axis)), matcher?);
    let stretches = stretches.map_err(&mut note).ok();
    let stretches: Vec<_> =
        ranks.iter().map(|&rank| stretches.map_or(Vec::new(), |it| it.in_view(rank, &axis, &times))).collect();
    let has_causes = groups.iter().any(|group| matches!(group.table, Table::HostSamples | Table::Gaps));
    let sites = if has_causes { snapshot.sites().await.map_err(&mut note).ok() } else { None };
    let is_whole = snapshot.has_all_kernels.get_or_try_init(|| coverage::are_all_kernels_stored(&snapshot.index)).await;
    let is_whole = is_whole.map_err(&mut note) == Ok(&true);
    let draw = move || {
        let picture =
            Picture { axis, times, ranks: &open, groups: &groups, sites: sites.as_deref(), matcher: matcher.as_ref() };
        let (mut drawn, has_kernels) = (picture.draw(), is_whole && !left_out.contains(&Table::Kernels.name()));
        let rank =
            |(rank, stretches)| DrawnRank { stretches, ..draw_rank(rank, &snapshot, &binned, &mut drawn, has_kernels) };
        let ranks = ranks.into_iter().zip(stretches).map(rank).collect();
        Window { ranks, names: drawn.names, left_out, trouble }
    };
    Ok(Json(tokio::task::spawn_blocking(draw).await?))
}
