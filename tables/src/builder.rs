//! Turns rows into batches.

use std::ops::Range;

use arrow::array::RecordBatch;

use crate::batch::Batch;
use crate::declarations::{AnyRow, Origin, Row, TableBuilders};
use crate::row::Fields;

const BATCH_ROWS: usize = 8192;
const BATCH_TEXT_BYTES: usize = 1 << 20;
/// What Arrow's own structs take for a column, however few rows it has.
const COLUMN_OVERHEAD_BYTES: usize = 256;

/// Builds the batches of one table.
pub struct TableBuilder<R: Fields> {
    /// The process of each run of rows. Its columns are only filled in when the batch is finished.
    origins: Vec<(Origin, Range<usize>)>,
    origin_columns: <Origin as Fields>::Builders,
    columns: R::Builders,
    rows: usize,
    text_bytes: usize,
}

impl<R: Fields> Default for TableBuilder<R> {
    fn default() -> Self {
        let (origin_columns, columns) = Default::default();
        Self { origins: Vec::new(), origin_columns, columns, rows: 0, text_bytes: 0 }
    }
}

impl<R: Row> TableBuilder<R> {
    #[inline]
    fn push(&mut self, origin: &Origin, row: &R) -> Option<Batch> {
        match self.origins.last_mut() {
            Some((last, rows)) if last == origin => rows.end += 1,
            _ => self.origins.push((origin.clone(), self.rows..self.rows + 1)),
        }
        self.text_bytes += row.append(self.rows, &mut self.columns);
        self.rows += 1;
        // Sinks number the GPUs, so those go ahead of their work.
        let is_due =
            self.rows >= BATCH_ROWS || self.text_bytes >= BATCH_TEXT_BYTES || R::TABLE == crate::Table::Devices;
        if is_due { self.finish() } else { None }
    }

    pub(crate) fn finish(&mut self) -> Option<Batch> {
        let rows = std::mem::take(&mut self.rows);
        if rows == 0 {
            return None;
        }
        self.text_bytes = 0;
        let origins = std::mem::take(&mut self.origins);
        // With one process the columns are constant, and their first row says so.
        let filled_rows = if origins.len() == 1 { 1 } else { rows };
        for (origin, run) in &origins {
            for row in run.start..run.end.min(filled_rows) {
                origin.append(row, &mut self.origin_columns);
            }
        }
        let mut arrays = Vec::new();
        let mut bytes = size_of_val(&origins[..]);
        Origin::finish(&mut self.origin_columns, rows, &mut arrays, &mut bytes);
        R::finish(&mut self.columns, rows, &mut arrays, &mut bytes);
        bytes += arrays.len() * COLUMN_OVERHEAD_BYTES;
        let records = RecordBatch::try_new(R::TABLE.schema(), arrays).expect("schema and builder have one declaration");
        Some(Batch { table: R::TABLE, records, origins: origins.into(), bytes })
    }
}

/// Builds the batches of all tables.
#[derive(Default)]
pub struct BatchBuilder(Box<TableBuilders>);

impl BatchBuilder {
    /// Adds a row, and returns a batch if the row filled one.
    #[inline]
    pub fn push<R: Row>(&mut self, origin: &Origin, row: &R) -> Option<Batch> {
        R::builder(&mut self.0).push(origin, row)
    }

    /// Adds a row of any table, and returns a batch if the row filled one.
    pub fn push_any(&mut self, origin: &Origin, row: &AnyRow) -> Option<Batch> {
        row.push_to(origin, self)
    }

    /// Takes all rows. Batches come in the order in which the tables are declared, so call sites come before
    /// the detail that refers to them, and detail before its sums.
    pub fn finish(&mut self) -> Vec<Batch> {
        self.0.finish()
    }
}

/// Turns some rows of one table into batches.
pub fn batches<'a, R: Row>(rows: impl IntoIterator<Item = (&'a Origin, R)>) -> Vec<Batch> {
    let mut builder = TableBuilder::default();
    let mut batches: Vec<_> = rows.into_iter().filter_map(|(origin, row)| builder.push(origin, &row)).collect();
    batches.extend(builder.finish());
    batches
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Metric, text};

    #[test]
    fn rows_come_back_as_they_went_in_whether_columns_are_constant_or_not() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut builder = BatchBuilder::default();
        for _ in 0..300 {
            // Few kinds of value make constant columns, which later batches of other lengths share.
            let (kinds, processes) = (random.usize(1..4), random.i64(1..3));
            let rows = (0..random.usize(1..40)).map(|_| {
                let origin = Origin { pid: random.i64(..processes).rem_euclid(processes), ..Origin::default() };
                let detail = [None, Some(text!("a")), Some(text!(""))][random.usize(..kinds)].clone();
                let device = [Some(0), None, Some(7)][random.usize(..kinds)];
                (origin, Metric { detail, device, value: [0.5, 0.0, -1.0][random.usize(..kinds)], ..Metric::default() })
            });
            let rows: Vec<_> = rows.collect();
            assert!(rows.iter().all(|(origin, row)| builder.push(origin, row).is_none()));
            let built = builder.finish().remove(0);
            let reread = Batch::new(built.table(), built.records()).unwrap();
            assert_eq!(built.rows::<Metric>().collect::<Vec<_>>(), rows);
            assert_eq!(reread.rows::<Metric>().collect::<Vec<_>>(), rows);
        }
    }
}
