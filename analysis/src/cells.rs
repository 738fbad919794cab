//! A query's result as text.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::util::display::{ArrayFormatter, FormatOptions};

/// Each value as text, changed by `change`, which is told whether it is a number.
pub fn as_text(batch: &RecordBatch, change: impl Fn(&str, bool) -> String) -> Result<RecordBatch> {
    let (schema, options) = (batch.schema(), FormatOptions::new());
    let column = |array: &ArrayRef| {
        let (values, nulls) = (ArrayFormatter::try_new(array, &options)?, array.logical_nulls());
        let is_there = |row: &usize| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row));
        let text = |row| change(&values.value(row).to_string(), array.data_type().is_numeric());
        anyhow::Ok(Arc::new(StringArray::from_iter((0..array.len()).map(|row| Some(row).filter(is_there).map(text)))))
    };
    let columns = schema.fields().iter().zip(batch.columns());
    let columns = columns.map(|(field, array)| Ok((change(field.name(), false), column(array)? as ArrayRef, true)));
    Ok(RecordBatch::try_from_iter_with_nullable(columns.collect::<Result<Vec<_>>>()?)?)
}
