//! Tables, and batches of their rows.

mod batch;
mod column;
pub(crate) mod declarations;
mod declare;

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Field, Schema, SchemaRef};

pub use batch::Batch;
pub use column::{Cell, Text, text};
use column::{Scalar, Value};
use declarations::Rows;
pub use declarations::{Origin, Table};

/// Stored in each file. Adding a table or an optional column does not change it.
pub const SCHEMA_VERSION: u32 = 1;

const BATCH_ROWS: usize = 8192;
const BATCH_TEXT_BYTES: usize = 1 << 20;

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
#[allow(missing_docs, reason = "only the declaring macro implements it")]
pub trait Fields {
    const NAMES: &[&str];
    type Builders: Default + Send;
    type Readers;
    fn columns() -> Vec<Column>;
    /// Returns the bytes of text that this added.
    fn append(&self, to: &mut Self::Builders) -> usize;
    fn finish(from: &mut Self::Builders) -> Vec<ArrayRef>;
    fn readers(arrays: &[ArrayRef]) -> Self::Readers;
    fn read(from: &Self::Readers, row: usize) -> Self;
    fn cells(&self) -> Vec<Cell>;
    fn from_cells(cells: impl Iterator<Item = Cell>) -> Self;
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

    /// Whether it has a column of this name.
    #[doc(hidden)]
    pub fn has(self, column: &str) -> bool {
        self.schema().column_with_name(column).is_some()
    }
}

/// Rows as batches.
pub fn batches<'a, R: Row>(rows: impl IntoIterator<Item = (&'a Origin, R)>) -> Vec<Batch> {
    let mut builder = Builder::default();
    let mut batches: Vec<_> = rows.into_iter().filter_map(|(origin, row)| builder.push(origin, &row)).collect();
    batches.extend(builder.finish());
    batches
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
