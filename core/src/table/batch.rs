//! Batches of rows, and the ways in which stages and sinks look at them.

use anyhow::{Context, Result};
use arrow::array::{AsArray, RecordBatch, new_null_array};
use arrow::datatypes::{Int32Type, Int64Type};
use foldhash::HashMap;

use super::column::Scalar;
use super::{Fields, Origin, Row, Table};

const ORIGIN_COLUMNS: usize = 5;

/// Some rows of one table, in its schema. Cloning it copies no data.
#[derive(Clone, Debug)]
pub struct Batch {
    pub(super) table: Table,
    pub(super) records: RecordBatch,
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
        Ok(Self { table, records: records.with_context(|| format!("these are no rows of `{}`", table.name()))? })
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

    /// The rows for which `keep` is true.
    #[doc(hidden)]
    pub fn filter(&self, keep: impl IntoIterator<Item = bool>) -> Result<Self> {
        let keep = keep.into_iter().collect::<arrow::buffer::BooleanBuffer>().into();
        Ok(Self { table: self.table, records: arrow::compute::filter_record_batch(&self.records, &keep)? })
    }

    /// The same rows, with other values in one column.
    #[doc(hidden)]
    pub fn with_column<T: Scalar>(&self, name: &str, values: impl IntoIterator<Item = Option<T>>) -> Result<Self> {
        let mut builder = T::Builder::default();
        values.into_iter().for_each(|value| _ = T::append(&mut builder, value.as_ref()));
        let mut columns = self.records.columns().to_vec();
        columns[self.records.schema_ref().index_of(name)?] = T::finish(&mut builder);
        Ok(Self { table: self.table, records: RecordBatch::try_new(self.records.schema(), columns)? })
    }

    /// One column's values: all null if the table has no column of this name and type.
    #[doc(hidden)]
    pub fn column<T: Scalar>(&self, name: &str) -> Vec<Option<T>> {
        let reader =
            self.records.column_by_name(name).filter(|array| *array.data_type() == T::data_type()).map(T::reader);
        (0..self.records.num_rows()).map(|row| T::read(reader.as_ref()?, row)).collect()
    }

    /// What `derive` makes of each row's text in a column. It is called once for all rows that share a text.
    #[doc(hidden)]
    pub fn derive<T: Clone>(&self, name: &str, mut derive: impl FnMut(&str) -> T) -> Vec<Option<T>> {
        let Some(column) = self.records.column_by_name(name).and_then(|array| array.as_dictionary_opt::<Int32Type>())
        else {
            return vec![None; self.records.num_rows()];
        };
        let texts = column.values().as_string::<i32>();
        let mut derived = vec![None; column.values().len()];
        let mut of = |key: usize| derived[key].get_or_insert_with(|| derive(texts.value(key))).clone();
        column.keys_iter().map(|key| key.map(&mut of)).collect()
    }

    /// The numbers of each process's rows.
    #[doc(hidden)]
    pub fn by_origin(&self) -> Vec<(Origin, Vec<usize>)> {
        let columns = &self.records.columns()[..ORIGIN_COLUMNS];
        let [job, run, host] = [0, 1, 2].map(|index| columns[index].as_dictionary::<Int32Type>().keys().values());
        let (pid, rank) =
            (columns[3].as_primitive::<Int64Type>().values(), columns[4].as_primitive::<Int32Type>().values());
        let (readers, mut groups, mut known, mut last) =
            (Origin::readers(columns), Vec::new(), HashMap::default(), None);
        for row in 0..self.records.num_rows() {
            let key = (job[row], run[row], host[row], pid[row], rank[row]);
            let group = last.filter(|&(last, _)| last == key).map_or_else(
                || {
                    *known.entry(key).or_insert_with(|| {
                        groups.push((Origin::read(&readers, row), Vec::new()));
                        groups.len() - 1
                    })
                },
                |(_, group)| group,
            );
            last = Some((key, group));
            groups[group].1.push(row);
        }
        groups
    }

    /// The memory that it holds.
    #[doc(hidden)]
    pub fn bytes(&self) -> usize {
        self.records.get_array_memory_size()
    }

    /// Its rows as structs; none if it is of another table.
    #[doc(hidden)]
    pub fn rows<R: Row>(&self) -> impl Iterator<Item = (Origin, R)> + use<R> {
        let (count, (origin, own)) = (self.records.num_rows(), self.records.columns().split_at(ORIGIN_COLUMNS));
        let readers = (self.table == R::TABLE).then(|| (Origin::readers(origin), R::readers(own)));
        (0..count)
            .map_while(move |row| readers.as_ref().map(|(origin, own)| (Origin::read(origin, row), R::read(own, row))))
    }
}
