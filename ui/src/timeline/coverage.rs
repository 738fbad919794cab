//! Whether the stored kernels are all that ran. With a filter or the flight recorder, a GPU is busy where none is stored.

use anyhow::Result;
use futures::TryStreamExt;
use gputap_tables::Table;

use crate::index::{Group, Index, Rows, for_each, rows_in};

/// So many groups of `gpu_time` stand for all.
const READ_GROUPS: usize = 8;
const LEAST_STORED: f64 = 0.95;

pub(super) async fn are_all_kernels_stored(index: &Index) -> Result<bool> {
    let (kernels, gpu_time) = tokio::try_join!(index.groups(Table::Kernels), index.groups(Table::GpuTime))?;
    let some: Vec<_> = gpu_time.iter().step_by(gpu_time.len().div_ceil(READ_GROUPS).max(1)).cloned().collect();
    let scale = rows_in(gpu_time) as f64 / rows_in(&some).max(1) as f64;
    let add = |count: &mut f64, rows: &Rows| {
        *count += rows.numbers("kernels")?.iter().map(|kernels| kernels.unwrap_or(1) as f64).sum::<f64>();
        Ok(())
    };
    let count = |group: Group| async move { group.fold(&["start_ns", "kernels"], 0.0, add).await };
    let counts: Vec<_> = for_each(some, count).try_collect().await?;
    Ok(rows_in(kernels) as f64 >= LEAST_STORED * scale * counts.iter().sum::<f64>())
}
