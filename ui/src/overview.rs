//! What the first page shows: charts of the whole run, and the report.

use anyhow::Result;
use axum::Json;
use axum::extract::Query;
use gputap_analysis::{Report, shortened};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::{Job, Reply};
use crate::bins::{Axis, Bin, Binned, GpuBin, StepBin, of_rank};
use crate::workers::JOB_TIME;

const MOST_COLUMNS: usize = 600;
const MOST_ROWS: usize = 256;
/// The heat map has one column for so many of the charts'.
const HEAT_COLUMN: usize = 3;

/// What the heat map compares among the ranks.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Measure {
    /// A step's time less its exposed communication. Ranks that wait for a straggler have equal steps, but less of this.
    #[default]
    OwnTime,
    StepTime,
    Compute,
    Idle,
}

#[derive(Deserialize)]
pub(crate) struct Wanted {
    columns: usize,
    rows: usize,
    #[serde(default)]
    measure: Measure,
}

/// A rank's steps, and its GPUs together.
fn bins_of(binned: &Binned, rank: i32, axis: &Axis) -> (Vec<StepBin>, Vec<GpuBin>) {
    let (mut steps, mut gpus) = (vec![StepBin::default(); axis.bins], vec![GpuBin::default(); axis.bins]);
    of_rank(&binned.steps, rank).for_each(|(_, series)| series.add_to(&binned.axis, axis, &mut steps));
    of_rank(&binned.gpus, rank).for_each(|(_, series)| series.add_to(&binned.axis, axis, &mut gpus));
    (steps, gpus)
}

fn merged<B: Bin>(bins: &[B]) -> B {
    bins.iter().fold(B::default(), |mut all, bin| {
        all.add(bin, 1.0);
        all
    })
}

/// The measure, and the whole time that it is a part of. With no steps, both are shares of the time.
fn measured(measure: Measure, steps: StepBin, gpu: GpuBin, has_steps: bool) -> Option<[f32; 2]> {
    let step_ns = if has_steps { steps.mean_ns()? } else { 1.0 };
    let [compute, communication, _, idle] = gpu.0.map(|part| part / gpu.traced_ns());
    let share = match measure {
        Measure::OwnTime => 1.0 - communication,
        Measure::StepTime => 1.0,
        Measure::Compute => compute,
        Measure::Idle => idle,
    };
    share.is_finite().then_some([share * step_ns, step_ns])
}

/// For each band of ranks and each column, the rank that is furthest above the median rank, and by how many thousandths
/// of the step.
fn heat_map(ranks: &[(i32, Vec<Option<[f32; 2]>>)], rows: usize, columns: usize) -> Value {
    let median = |column: usize, part: usize| {
        let mut values: Vec<_> = ranks.iter().filter_map(|(_, cells)| Some(cells[column]?[part])).collect();
        let middle = values.len().checked_sub(1)? / 2;
        Some(*values.select_nth_unstable_by(middle, f32::total_cmp).1)
    };
    let medians: Vec<_> = (0..columns).map(|column| median(column, 0).zip(median(column, 1))).collect();
    let band = |ranks: &[(i32, Vec<Option<[f32; 2]>>)]| {
        let worst = |column: usize| {
            let (usual, step_ns) = medians[column]?;
            let excess = |(rank, cells): &(i32, Vec<Option<[f32; 2]>>)| {
                Some(((1e3 * (cells[column]?[0] - usual) / step_ns).round() as i32, *rank))
            };
            ranks.iter().filter_map(excess).max()
        };
        let (excess, worst): (Vec<_>, Vec<_>) = (0..columns).map(|column| worst(column).unzip()).unzip();
        json!({"first": ranks[0].0, "last": ranks[ranks.len() - 1].0, "excess": excess, "worst": worst})
    };
    ranks.chunks(ranks.len().div_ceil(rows).max(1)).map(band).collect()
}

pub(crate) async fn charts(Job(snapshot): Job, Query(wanted): Query<Wanted>) -> Reply {
    let draw = move || {
        let summary = &snapshot.summary;
        let (extent, ranks) = (summary.warm_extent(), summary.ranks());
        let heat_columns = wanted.columns.clamp(HEAT_COLUMN, MOST_COLUMNS) / HEAT_COLUMN;
        let axis = Axis::new(&extent, heat_columns * HEAT_COLUMN);
        let (mut all_steps, mut all_gpus) = (vec![StepBin::default(); axis.bins], vec![GpuBin::default(); axis.bins]);
        let mut cells = Vec::new();
        for rank in ranks {
            let (steps, gpus) = bins_of(&summary.binned(), rank, &axis);
            all_steps.iter_mut().zip(&steps).for_each(|(all, own)| all.add(own, 1.0));
            all_gpus.iter_mut().zip(&gpus).for_each(|(all, own)| all.add(own, 1.0));
            let cell = |(steps, gpus)| measured(wanted.measure, merged(steps), merged(gpus), summary.has_steps);
            cells.push((rank, steps.chunks(HEAT_COLUMN).zip(gpus.chunks(HEAT_COLUMN)).map(cell).collect()));
        }
        let shares = |bin: &GpuBin| {
            (bin.traced_ns() > 0.0).then(|| bin.0.map(|part| (1e3 * part / bin.traced_ns()).round() as u16))
        };
        json!({
            "mean_ns": Vec::from_iter(all_steps.iter().map(|bin| bin.mean_ns().map(|mean| mean as i64))),
            "longest_ns": Vec::from_iter(all_steps.iter().map(|bin| bin.longest_ns as i64)),
            "shares": Vec::from_iter(all_gpus.iter().map(shares)),
            "heat": heat_map(&cells, wanted.rows.clamp(1, MOST_ROWS), heat_columns),
            "trouble": summary.trouble(),
        })
    };
    Ok(Json(tokio::task::spawn_blocking(draw).await?))
}

pub(crate) fn add_short_names(kernels: &mut [Value]) {
    let names =
        shortened(&Vec::from_iter(kernels.iter().map(|kernel| kernel["name"].as_str().unwrap_or_default().to_owned())));
    kernels.iter_mut().zip(names).for_each(|(kernel, name)| kernel["short_name"] = name.into());
}

/// Leaves out what grows with the ranks, and the quotes, which may come from any folder.
fn for_the_page(report: &Report) -> Result<Value> {
    const TOP_ROWS: usize = 10;
    let mut report = serde_json::to_value(report)?;
    let part = |name: &str| {
        report["steady_gpu_time"].as_array().into_iter().flatten().filter_map(|gpu| gpu[name].as_f64()).sum::<f64>()
    };
    let parts = ["compute_ns", "exposed_comm_ns", "exposed_copy_ns", "idle_ns"];
    report["all_gpus"] = parts.into_iter().map(|name| (name, part(name))).collect();
    for key in [
        "ranks",
        "gpu_time",
        "steady_gpu_time",
        "step_times",
        "bandwidth",
        "ranks_without_data",
        "top_operators",
        "top_modules",
        "top_model_lines",
    ] {
        report[key].take();
    }
    for line in report["top_lines"].as_array_mut().into_iter().flat_map(|lines| {
        lines.truncate(TOP_ROWS);
        lines
    }) {
        line["source"].take();
    }
    if let Some(kernels) = report["top_kernels"].as_array_mut() {
        add_short_names(kernels);
    }
    Ok(report)
}

pub(crate) async fn report(Job(snapshot): Job) -> Reply {
    let read = || {
        snapshot.tables.read(None, JOB_TIME, async |database, tables| {
            for_the_page(&Report::of(database, tables.source().await?).await?)
        })
    };
    Ok(Json(snapshot.report.get_or_try_init(read).await?.clone()))
}
