//! A part of a job.

use std::ops::{Range, RangeInclusive};

use anyhow::Result;
use datafusion::common::ScalarValue;
use datafusion::prelude::{DataFrame, col, lit};
use gputap_tables::Table;

/// The rows of some ranks, in a stretch of time.
#[derive(Clone)]
pub struct Selection {
    /// The ranks.
    pub ranks: RangeInclusive<i32>,
    /// Rows that begin in this time. They lose their weights, since a sample says nothing of the time just beside it.
    pub times: Option<Range<i64>>,
    /// Of the tables that have steps, only this one's rows.
    pub step: Option<i64>,
}

impl Selection {
    pub(crate) fn narrow(&self, table: Table, mut rows: DataFrame) -> Result<DataFrame> {
        let has = |column| table.schema().column_with_name(column).is_some();
        rows = rows.filter(col("rank").between(lit(*self.ranks.start()), lit(*self.ranks.end())))?;
        if let Some(step) = self.step.filter(|_| has("step")) {
            rows = rows.filter(col("step").eq(lit(step)))?;
        }
        let Some(times) = self.times.as_ref().filter(|_| table != Table::Processes) else { return Ok(rows) };
        for time in ["start_ns", "time_ns"].into_iter().filter(|time| has(time)) {
            rows = rows.filter(col(time).gt_eq(lit(times.start)).and(col(time).lt(lit(times.end))))?;
        }
        Ok(if has("weight") { rows.with_column("weight", lit(ScalarValue::Int32(None)))? } else { rows })
    }
}
