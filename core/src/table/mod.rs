//! Tables, and batches of their rows.

mod column;
pub(crate) mod declarations;
mod declare;

use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};
use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::datatypes::{Field, Schema, SchemaRef};

use column::{Scalar, Value};
pub use column::{Text, text};
use declarations::Rows;
pub use declarations::{Origin, Table};

/// Stored in each file. Adding a table or an optional column does not change it.
pub const SCHEMA_VERSION: u32 = 1;

const BATCH_ROWS: usize = 8192;
const BATCH_TEXT_BYTES: usize = 1 << 20;
const ORIGIN_COLUMNS: usize = 5;

/// A column's declaration.
pub struct Column {
    /// Its name and type.
    pub field: Field,
    /// What it holds.
    pub about: &'static str,
}

impl Column {
    fn of<T: Value>(name: &str, about: &'static str) -> Self {
        Self { field: Field::new(name, T::Scalar::data_type(), T::NULLABLE), about: about.trim() }
    }
}

/// A struct whose fields are columns.
pub trait Fields {
    type Builders: Default + Send;
    type Readers;
    fn columns() -> Vec<Column>;
    /// Returns the bytes of text that this added.
    fn append(&self, to: &mut Self::Builders) -> usize;
    fn finish(from: &mut Self::Builders) -> Vec<ArrayRef>;
    fn readers(arrays: &[ArrayRef]) -> Self::Readers;
    fn read(from: &Self::Readers, row: usize) -> Self;
}

/// A row of a table, less its origin.
pub trait Row: Fields + Sized + 'static {
    /// Its table.
    const TABLE: Table;
    #[doc(hidden)]
    fn builder(rows: &mut Rows) -> &mut Builder<Self>;
}

impl Table {
    /// Its Arrow schema. Text is `Dictionary(Int32, Utf8)`. Later releases add columns, so find them by name.
    pub fn schema(self) -> SchemaRef {
        static SCHEMAS: LazyLock<Vec<SchemaRef>> = LazyLock::new(|| {
            let fields =
                |table: Table| Origin::columns().into_iter().chain(table.own_columns()).map(|column| column.field);
            Table::ALL.iter().map(|&table| Arc::new(Schema::new(fields(table).collect::<Vec<_>>()))).collect()
        });
        SCHEMAS[self as usize].clone()
    }

    /// The table of this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|table| table.name() == name)
    }

    /// The columns that every table starts with.
    #[doc(hidden)]
    pub fn origin_columns() -> Vec<Column> {
        Origin::columns()
    }
}

/// Some rows of one table, in its schema. Cloning it copies no data.
#[derive(Clone, Debug)]
pub struct Batch {
    table: Table,
    records: RecordBatch,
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

    /// One column's values, if the table has a column of this name and type.
    #[doc(hidden)]
    pub fn column<T: Scalar>(&self, name: &str) -> Option<impl Iterator<Item = Option<T>> + use<T>> {
        let reader = T::reader(self.records.column_by_name(name).filter(|array| *array.data_type() == T::data_type())?);
        Some((0..self.records.num_rows()).map(move |row| T::read(&reader, row)))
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

/// The rows of one table on their way into a batch.
pub struct Builder<R: Fields> {
    origin: <Origin as Fields>::Builders,
    own: R::Builders,
    rows: usize,
    text_bytes: usize,
}

impl<R: Fields> Default for Builder<R> {
    fn default() -> Self {
        Self { origin: Default::default(), own: Default::default(), rows: 0, text_bytes: 0 }
    }
}

impl<R: Row> Builder<R> {
    #[inline]
    fn push(&mut self, origin: &Origin, row: &R) -> Option<Batch> {
        self.text_bytes += origin.append(&mut self.origin) + row.append(&mut self.own);
        self.rows += 1;
        if self.rows >= BATCH_ROWS || self.text_bytes >= BATCH_TEXT_BYTES { self.finish() } else { None }
    }

    fn finish(&mut self) -> Option<Batch> {
        if std::mem::take(&mut self.rows) == 0 {
            return None;
        }
        self.text_bytes = 0;
        let columns = [Origin::finish(&mut self.origin), R::finish(&mut self.own)].concat();
        let records =
            RecordBatch::try_new(R::TABLE.schema(), columns).expect("schema and builder have one declaration");
        Some(Batch { table: R::TABLE, records })
    }
}
