//! The types that a column can have, and how each goes into and out of Arrow.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, BooleanBuilder, DictionaryArray, Int32Array, Int32Builder, PrimitiveArray,
    PrimitiveBuilder, StringArray,
};
use arrow::datatypes::{DataType, Float64Type, Int32Type, Int64Type};
use foldhash::HashMap;

/// Text that is cheap to clone. Clones of one `Text` take one place in a batch, however long it is.
pub type Text = arcstr::ArcStr;
pub use arcstr::literal as text;

/// The value of any column.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "each is its type")]
pub enum Cell {
    Null,
    Integer(i64),
    Float(f64),
    Flag(bool),
    Text(Text),
}

/// A type that Arrow has a column of.
pub trait Scalar: Default {
    type Builder: Default + Send;
    type Reader;
    fn data_type() -> DataType;
    /// Returns the bytes of text that this added.
    fn append(builder: &mut Self::Builder, value: Option<&Self>) -> usize;
    fn finish(builder: &mut Self::Builder) -> ArrayRef;
    /// The array is of [`Self::data_type`].
    fn reader(array: &ArrayRef) -> Self::Reader;
    fn read(reader: &Self::Reader, row: usize) -> Option<Self>;
    fn to_cell(&self) -> Cell;
    /// `None` if it is of another type, or too large.
    fn from_cell(cell: Cell) -> Option<Self>;
}

/// The type of a row's field: a scalar, or an optional one.
pub(crate) trait Value {
    type Scalar: Scalar;
    const NULLABLE: bool;
    fn to_scalar(&self) -> Option<&Self::Scalar>;
    fn from_scalar(value: Option<Self::Scalar>) -> Self;
}

impl<T: Scalar> Value for T {
    type Scalar = T;
    const NULLABLE: bool = false;
    fn to_scalar(&self) -> Option<&T> {
        Some(self)
    }
    fn from_scalar(value: Option<T>) -> T {
        value.unwrap_or_default()
    }
}

impl<T: Scalar> Value for Option<T> {
    type Scalar = T;
    const NULLABLE: bool = true;
    fn to_scalar(&self) -> Option<&T> {
        self.as_ref()
    }
    fn from_scalar(value: Option<T>) -> Self {
        value
    }
}

macro_rules! plain_scalars {
    ($($type:ty: $data_type:ident, $builder:ty, $array:ty, $cast:ident, $cell:ident;)*) => {$(
        impl Scalar for $type {
            type Builder = $builder;
            type Reader = $array;
            fn data_type() -> DataType {
                DataType::$data_type
            }
            #[inline]
            fn append(builder: &mut $builder, value: Option<&Self>) -> usize {
                builder.append_option(value.copied());
                0
            }
            fn finish(builder: &mut $builder) -> ArrayRef {
                Arc::new(builder.finish())
            }
            fn reader(array: &ArrayRef) -> $array {
                array.$cast().clone()
            }
            #[inline]
            fn read(array: &$array, row: usize) -> Option<Self> {
                array.is_valid(row).then(|| array.value(row))
            }
            fn to_cell(&self) -> Cell {
                Cell::$cell((*self).into())
            }
            fn from_cell(cell: Cell) -> Option<Self> {
                if let Cell::$cell(value) = cell { value.try_into().ok() } else { None }
            }
        }
    )*};
}

plain_scalars! {
    i32: Int32, PrimitiveBuilder<Int32Type>, PrimitiveArray<Int32Type>, as_primitive, Integer;
    i64: Int64, PrimitiveBuilder<Int64Type>, PrimitiveArray<Int64Type>, as_primitive, Integer;
    f64: Float64, PrimitiveBuilder<Float64Type>, PrimitiveArray<Float64Type>, as_primitive, Float;
    bool: Boolean, BooleanBuilder, BooleanArray, as_boolean, Flag;
}

/// Builds a dictionary by the addresses of its texts, so that a kernel's long name is never hashed or compared.
#[derive(Default)]
pub struct TextBuilder {
    keys: Int32Builder,
    /// Holding them keeps their addresses from being reused.
    values: Vec<Text>,
    by_address: HashMap<usize, i32>,
    last: (usize, i32),
}

impl Scalar for Text {
    type Builder = TextBuilder;
    type Reader = (Int32Array, Vec<Text>);

    fn data_type() -> DataType {
        DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8))
    }

    #[inline]
    fn append(builder: &mut TextBuilder, value: Option<&Self>) -> usize {
        let Some(text) = value else {
            builder.keys.append_null();
            return 0;
        };
        let (address, mut added) = (text.as_ptr() as usize, 0);
        if builder.last.0 != address {
            let key = builder.by_address.entry(address).or_insert_with(|| {
                added = text.len();
                builder.values.push(text.clone());
                builder.values.len() as i32 - 1
            });
            builder.last = (address, *key);
        }
        builder.keys.append_value(builder.last.1);
        added
    }

    fn finish(builder: &mut TextBuilder) -> ArrayRef {
        let TextBuilder { mut keys, values, .. } = std::mem::take(builder);
        Arc::new(DictionaryArray::new(keys.finish(), Arc::new(StringArray::from_iter_values(values))))
    }

    fn reader(array: &ArrayRef) -> Self::Reader {
        let dictionary = array.as_dictionary::<Int32Type>();
        let values = dictionary.values().as_string::<i32>().iter().map(|value| value.unwrap_or_default().into());
        (dictionary.keys().clone(), values.collect())
    }

    #[inline]
    fn read((keys, values): &Self::Reader, row: usize) -> Option<Self> {
        keys.is_valid(row).then(|| values[keys.value(row) as usize].clone())
    }

    fn to_cell(&self) -> Cell {
        Cell::Text(self.clone())
    }

    fn from_cell(cell: Cell) -> Option<Self> {
        if let Cell::Text(text) = cell { Some(text) } else { None }
    }
}
