//! Batches of rows, and the ways in which stages and sinks look at them.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow::array::{RecordBatch, new_null_array};
use arrow::buffer::BooleanBuffer;

use crate::column::{Positioned, Scalar};
use crate::declarations::{Origin, Row, Table};
use crate::row::Fields;
use crate::value::Text;

/// Some rows of one table, in its schema. Cloning it copies no data.
#[derive(Clone, Debug)]
pub struct Batch {
    pub(crate) table: Table,
    pub(crate) records: RecordBatch,
    pub(crate) origins: Arc<[(Origin, Range<usize>)]>,
    pub(crate) bytes: usize,
}

macro_rules! shared_columns {
    ($($name:ident: $type:ty,)*) => {
        /// The columns that many tables have, for code that works on any table. Each is `None` where a table lacks it.
        #[allow(missing_docs, reason = "the tables' declarations describe them")]
        pub struct SharedColumns { $(pub $name: Option<<$type as Scalar>::Reader>,)* }

        impl SharedColumns {
            fn of(records: &RecordBatch) -> Self {
                let index = |name| records.schema_ref().fields().iter().position(|field| field.name() == name);
                Self { $($name: index(stringify!($name)).map(|index| <$type>::reader(records.columns(), index)),)* }
            }
        }
    };
}

shared_columns! {
    name: Text,
    start_ns: i64,
    time_ns: i64,
    duration_ns: i64,
    launch_ns: i64,
    step: i64,
    sample: i64,
    device: i32,
    call_site: i64,
    weight: i32,
}

fn origin_runs(records: &RecordBatch) -> Arc<[(Origin, Range<usize>)]> {
    let columns = Origin::columns(records.columns(), 0);
    let key = |row| {
        (columns.job.key(row), columns.run.key(row), columns.host.key(row), columns.pid.get(row), columns.rank.get(row))
    };
    let mut runs: Vec<(Origin, Range<usize>)> = Vec::new();
    for row in 0..records.num_rows() {
        match runs.last_mut() {
            Some((_, run)) if key(row) == key(run.start) => run.end += 1,
            _ => runs.push((Origin::read(&columns, row), row..row + 1)),
        }
    }
    runs.into()
}

impl Batch {
    /// Brings records into the table's schema: columns are found by name and cast, and an optional one may be missing.
    pub fn new(table: Table, records: &RecordBatch) -> Result<Self> {
        let schema = table.schema();
        let columns = schema.fields().iter().map(|field| match records.column_by_name(field.name()) {
            Some(column) => arrow::compute::cast(column, field.data_type()),
            None => Ok(new_null_array(field.data_type(), records.num_rows())),
        });
        let records = columns.collect::<Result<_, _>>().and_then(|columns| RecordBatch::try_new(schema, columns));
        Ok(Self::from_records(table, records.with_context(|| format!("these are no rows of `{}`", table.name()))?))
    }

    fn from_records(table: Table, records: RecordBatch) -> Self {
        Self { table, origins: origin_runs(&records), bytes: records.get_array_memory_size(), records }
    }

    /// Its table.
    pub fn table(&self) -> Table {
        self.table
    }

    /// Its rows.
    pub fn records(&self) -> &RecordBatch {
        &self.records
    }

    /// How many rows it has.
    #[doc(hidden)]
    pub fn count(&self) -> u64 {
        self.records.num_rows() as u64
    }

    /// The memory that it holds.
    #[doc(hidden)]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The process of each run of rows. A process can have several runs.
    #[doc(hidden)]
    pub fn origins(&self) -> &[(Origin, Range<usize>)] {
        &self.origins
    }

    /// Its columns, as fields that are named like those of `R`. `None` if it is of another table.
    #[doc(hidden)]
    pub fn columns<R: Row>(&self) -> Option<R::Columns> {
        (self.table == R::TABLE).then(|| R::columns(self.records.columns(), Origin::NAMES.len()))
    }

    /// Those of its columns that other tables have too.
    #[doc(hidden)]
    pub fn shared_columns(&self) -> SharedColumns {
        SharedColumns::of(&self.records)
    }

    /// Its rows as structs; none if it is of another table.
    #[doc(hidden)]
    pub fn rows<R: Row>(&self) -> impl Iterator<Item = (Origin, R)> + use<R> {
        let columns = self.columns::<R>();
        let origins = self.origins.clone();
        let mut run = 0;
        (0..self.records.num_rows()).map_while(move |row| {
            run += usize::from(row == origins[run].1.end);
            Some((origins[run].0.clone(), R::read(columns.as_ref()?, row)))
        })
    }

    /// The rows for which `keep` is true.
    #[doc(hidden)]
    pub fn filter(&self, keep: impl IntoIterator<Item = bool>) -> Result<Self> {
        let keep: BooleanBuffer = keep.into_iter().collect();
        if keep.count_set_bits() == self.records.num_rows() {
            return Ok(self.clone());
        }
        Ok(Self::from_records(self.table, arrow::compute::filter_record_batch(&self.records, &keep.into())?))
    }

    /// The same rows, with other values in one of the columns that [`Self::columns`] or [`Self::shared_columns`] gave.
    #[doc(hidden)]
    pub fn with_column<C: Positioned>(
        &self,
        column: &C,
        mut value: impl FnMut(usize) -> Option<C::Scalar>,
    ) -> Result<Self> {
        let rows = self.records.num_rows();
        let mut builder = Default::default();
        for row in 0..rows {
            C::Scalar::append(&mut builder, row, value(row).as_ref());
        }
        let mut arrays = self.records.columns().to_vec();
        let mut bytes = self.bytes;
        arrays[column.index()] = C::Scalar::finish(&mut builder, rows, &mut bytes);
        Ok(Self { records: RecordBatch::try_new(self.records.schema(), arrays)?, bytes, ..self.clone() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_column_has_one_type_in_all_tables_and_is_in_several() {
        let of = |&table: &Table| Batch::new(table, &RecordBatch::new_empty(table.schema())).unwrap().shared_columns();
        let present = Table::ALL.iter().map(of).map(|it| {
            let times = [it.start_ns, it.time_ns, it.duration_ns, it.launch_ns, it.step, it.sample, it.call_site]
                .map(|it| it.is_some());
            [&times[..], &[it.name.is_some(), it.device.is_some()]].concat()
        });
        let present: Vec<_> = present.collect();
        assert!((0..9).all(|column| present.iter().filter(|table| table[column]).count() >= 2));
    }
}
