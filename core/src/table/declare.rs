//! The macros that turn one declaration of a table into its row type, builder, reader, schema and documentation.

/// Declares a struct whose fields are columns.
macro_rules! fields {
    ($(#[doc = $doc:literal])* $name:ident { $(#[doc = $field_doc:literal] $field:ident: $type:ty,)* }) => {
        $(#[doc = $doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
        pub struct $name { $(#[doc = $field_doc] pub $field: $type,)* }
        $crate::table::declare::fields!(@impl $name { $($field_doc $field: $type,)* });
    };
    (@impl $name:ident { $($doc:literal $field:ident: $type:ty,)* }) => {
        const _: () = {
            use arrow::array::ArrayRef;
            use $crate::table::column::{Cell, Scalar, Value};
            use $crate::table::{Column, Fields};

            #[derive(Default)]
            pub struct Builders { $($field: <<$type as Value>::Scalar as Scalar>::Builder,)* }
            pub struct Readers { $($field: <<$type as Value>::Scalar as Scalar>::Reader,)* }

            impl Fields for $name {
                type Builders = Builders;
                type Readers = Readers;
                const NAMES: &[&str] = &[$(stringify!($field),)*];

                fn columns() -> Vec<Column> {
                    vec![$(Column::of::<$type>(stringify!($field), $doc),)*]
                }

                #[inline]
                fn append(&self, to: &mut Builders) -> usize {
                    0 $(+ Scalar::append(&mut to.$field, self.$field.to_scalar()))*
                }

                fn finish(from: &mut Builders) -> Vec<ArrayRef> {
                    vec![$(<$type as Value>::Scalar::finish(&mut from.$field),)*]
                }

                fn readers(arrays: &[ArrayRef]) -> Readers {
                    let mut index = 0;
                    Readers { $($field: <$type as Value>::Scalar::reader({ index += 1; &arrays[index - 1] }),)* }
                }

                #[inline]
                fn read(from: &Readers, row: usize) -> Self {
                    Self { $($field: Value::from_scalar(Scalar::read(&from.$field, row)),)* }
                }

                fn cells(&self) -> Vec<Cell> {
                    vec![$(self.$field.to_scalar().map_or(Cell::Null, Scalar::to_cell),)*]
                }

                fn from_cells(mut cells: impl Iterator<Item = Cell>) -> Self {
                    Self { $($field: Value::from_scalar(cells.next().and_then(Scalar::from_cell)),)* }
                }
            }
        };
    };
}

/// Declares the tables. A `detail` table grows with the job's activity, and a `small` one does not.
macro_rules! tables {
    ($(#[doc = $doc:literal] $size:ident $table:ident = $name:ident of $row:ident {
        $(#[doc = $field_doc:literal] $field:ident: $type:ty,)*
    })*) => {
        $(
            #[doc = $doc]
            #[derive(Clone, Debug, Default, PartialEq)]
            pub struct $row { $(#[doc = $field_doc] pub $field: $type,)* }
            $crate::table::declare::fields!(@impl $row { $($field_doc $field: $type,)* });

            impl $crate::table::Row for $row {
                const TABLE: Table = Table::$table;
                fn builder(rows: &mut Rows) -> &mut $crate::table::Builder<Self> {
                    &mut rows.$name
                }
            }

            impl From<$row> for AnyRow {
                fn from(row: $row) -> Self {
                    Self::$row(row)
                }
            }
        )*

        /// A row of any table.
        #[derive(Clone, Debug, PartialEq)]
        pub enum AnyRow { $(#[doc = $doc] $row($row),)* }

        impl AnyRow {
            /// Its table.
            pub fn table(&self) -> Table {
                match self { $(Self::$row(_) => Table::$table,)* }
            }

            /// The names of its columns.
            pub fn names(table: Table) -> &'static [&'static str] {
                match table { $(Table::$table => <$row as $crate::table::Fields>::NAMES,)* }
            }

            /// Its values, in the order of its columns.
            pub fn cells(&self) -> Vec<$crate::table::Cell> {
                match self { $(Self::$row(row) => $crate::table::Fields::cells(row),)* }
            }

            /// A value of the wrong type counts as null.
            pub fn from_cells(table: Table, cells: impl Iterator<Item = $crate::table::Cell>) -> Self {
                match table { $(Table::$table => Self::$row($crate::table::Fields::from_cells(cells)),)* }
            }

            /// The rows of a batch.
            pub fn of(batch: &$crate::table::Batch) -> Box<dyn Iterator<Item = (Origin, Self)>> {
                match batch.table() {
                    $(Table::$table => Box::new(batch.rows().map(|(origin, row)| (origin, Self::$row(row)))),)*
                }
            }

            /// Adds it to some rows, and returns a batch if that filled one.
            pub fn push(&self, origin: &Origin, rows: &mut Rows) -> Option<$crate::table::Batch> {
                match self { $(Self::$row(row) => rows.push(origin, row),)* }
            }
        }

        /// A table.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Table { $(#[doc = $doc] $table,)* }

        impl Table {
            /// Every table.
            pub const ALL: &[Self] = &[$(Self::$table,)*];

            /// Its name in folders, files and queries.
            pub fn name(self) -> &'static str {
                match self { $(Self::$table => stringify!($name),)* }
            }

            /// What one row is.
            #[doc(hidden)]
            pub fn about(self) -> &'static str {
                match self { $(Self::$table => $doc.trim(),)* }
            }

            /// Whether it grows with the job's activity.
            #[doc(hidden)]
            pub fn is_detail(self) -> bool {
                match self { $(Self::$table => stringify!($size) == "detail",)* }
            }

            /// Its columns after those of the origin.
            #[doc(hidden)]
            pub fn own_columns(self) -> Vec<$crate::table::Column> {
                match self { $(Self::$table => <$row as $crate::table::Fields>::columns(),)* }
            }
        }

        /// Rows of any table on their way into batches.
        #[derive(Default)]
        pub struct Rows { $($name: $crate::table::Builder<$row>,)* }

        impl Rows {
            /// Adds a row, and returns a batch if that filled one.
            #[inline]
            pub fn push<R: $crate::table::Row>(&mut self, origin: &Origin, row: &R) -> Option<$crate::table::Batch> {
                R::builder(self).push(origin, row)
            }

            /// Takes all rows, the detail before the tables that speak of it.
            pub fn finish(&mut self) -> impl Iterator<Item = $crate::table::Batch> + use<> {
                [$(self.$name.finish(),)*].into_iter().flatten()
            }
        }
    };
}

pub(super) use {fields, tables};
