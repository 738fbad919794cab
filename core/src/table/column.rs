//! The types that a column can have, and how each goes into and out of Arrow.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, DictionaryArray, Float64Array, Int32Array, Int64Array, StringArray,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{DataType, Int32Type};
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

/// A column in the making. Unlike Arrow's builders it is inlined, and keeps its room from one batch to the next.
#[derive(Default)]
pub struct Values<T> {
    values: Vec<T>,
    is_valid: Vec<bool>,
}

impl<T: Copy + Default> Values<T> {
    #[inline]
    fn push(&mut self, value: Option<T>) {
        self.values.push(value.unwrap_or_default());
        self.is_valid.push(value.is_some());
    }

    fn take(&mut self) -> (Vec<T>, Option<NullBuffer>) {
        let bits = |is_valid: &[bool]| BooleanBuffer::collect_bool(is_valid.len(), |row| is_valid[row]);
        let nulls = self.is_valid.contains(&false).then(|| bits(&self.is_valid).into());
        self.is_valid.clear();
        (self.values.drain(..).as_slice().to_vec(), nulls)
    }
}

macro_rules! plain_scalars {
    ($($type:ty: $data_type:ident, $array:ty, $cast:ident, $cell:ident;)*) => {$(
        impl Scalar for $type {
            type Builder = Values<Self>;
            type Reader = $array;
            fn data_type() -> DataType {
                DataType::$data_type
            }
            #[inline]
            fn append(builder: &mut Values<Self>, value: Option<&Self>) -> usize {
                builder.push(value.copied());
                0
            }
            fn finish(builder: &mut Values<Self>) -> ArrayRef {
                let (values, nulls) = builder.take();
                Arc::new(<$array>::new(values.into(), nulls))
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
    i32: Int32, Int32Array, as_primitive, Integer;
    i64: Int64, Int64Array, as_primitive, Integer;
    f64: Float64, Float64Array, as_primitive, Float;
    bool: Boolean, BooleanArray, as_boolean, Flag;
}

/// Builds a dictionary by the addresses of its texts, so that a kernel's long name is never hashed or compared.
#[derive(Default)]
pub struct TextBuilder {
    keys: Values<i32>,
    /// Holding them keeps their addresses from being reused.
    values: Vec<Text>,
    by_address: HashMap<usize, i32>,
    last: (usize, i32),
}

impl TextBuilder {
    /// Makes this the last text, and returns the bytes that it added.
    fn look_up(&mut self, text: &Text) -> usize {
        let (address, mut added) = (text.as_ptr() as usize, 0);
        let key = self.by_address.entry(address).or_insert_with(|| {
            added = text.len();
            self.values.push(text.clone());
            self.values.len() as i32 - 1
        });
        self.last = (address, *key);
        added
    }
}

impl Scalar for Text {
    type Builder = TextBuilder;
    type Reader = (Int32Array, Vec<Text>);

    fn data_type() -> DataType {
        DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8))
    }

    #[inline]
    fn append(builder: &mut TextBuilder, value: Option<&Self>) -> usize {
        let other = value.filter(|text| text.as_ptr() as usize != builder.last.0);
        let added = other.map_or(0, |text| builder.look_up(text));
        builder.keys.push(value.map(|_| builder.last.1));
        added
    }

    fn finish(builder: &mut TextBuilder) -> ArrayRef {
        let (keys, nulls) = builder.keys.take();
        (builder.by_address, builder.last) = Default::default();
        let values = StringArray::from_iter_values(std::mem::take(&mut builder.values));
        Arc::new(DictionaryArray::new(Int32Array::new(keys.into(), nulls), Arc::new(values)))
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
