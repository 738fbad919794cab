//! A row of an analysis. The SQL declares its columns, and the JSON output has them as they are.

use anyhow::Result;
use arrow::array::RecordBatch;
use arrow::json::WriterBuilder;
use arrow::json::writer::JsonArray;
use gputap_core::findings::Place;
use gputap_tables::{Text, grouped, human_time};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// A row of a result, by the names of its columns.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Row(pub(crate) Map<String, Value>);

impl Row {
    pub(crate) fn all(batches: &[RecordBatch]) -> Result<Vec<Self>> {
        let mut writer = WriterBuilder::new().with_explicit_nulls(true).build::<_, JsonArray>(Vec::new());
        batches.iter().try_for_each(|batch| writer.write(batch))?;
        writer.finish()?;
        Ok(serde_json::from_slice(&writer.into_inner())?)
    }

    fn value(&self, column: &str) -> &Value {
        debug_assert!(self.0.is_empty() || self.0.contains_key(column), "no column `{column}`");
        self.0.get(column).unwrap_or(&Value::Null)
    }

    /// Whether a value is not null.
    pub fn has(&self, column: &str) -> bool {
        !self.value(column).is_null()
    }

    /// Null is 0.
    pub(crate) fn number(&self, column: &str) -> f64 {
        self.value(column).as_f64().unwrap_or(0.0)
    }

    /// Null is 0.
    pub fn whole(&self, column: &str) -> i64 {
        self.value(column).as_i64().unwrap_or(0)
    }

    pub(crate) fn flag(&self, column: &str) -> bool {
        self.value(column) == true
    }

    /// Any value as text. Null is empty.
    pub fn text(&self, column: &str) -> String {
        match self.value(column) {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        }
    }

    /// `None` for null.
    pub(crate) fn optional_text(&self, column: &str) -> Option<Text> {
        self.has(column).then(|| self.text(column).into())
    }

    /// The columns `file`, `line` and `function`.
    pub(crate) fn place(&self) -> Place {
        let function = self.0.contains_key("function").then(|| self.optional_text("function")).flatten();
        Place { file: self.optional_text("file"), line: self.has("line").then(|| self.whole("line") as i32), function }
    }

    /// The columns `run` and `pid`.
    pub(crate) fn process(&self) -> (String, i64) {
        (self.text("run"), self.whole("pid"))
    }

    pub(crate) fn time(&self, column: &str) -> String {
        human_time(self.number(column))
    }

    pub(crate) fn count(&self, column: &str) -> String {
        grouped(self.number(column).round() as u64)
    }

    /// Adds a column, or replaces its value.
    pub fn set(&mut self, column: &str, value: impl Into<Value>) {
        self.0.insert(column.into(), value.into());
    }
}

pub(crate) fn percent(share: f64) -> String {
    format!("{:.1}%", if share.is_finite() { 100.0 * share } else { 0.0 })
}

/// 0 for none.
pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).map_or(0.0, |upper| (upper + values[(values.len() - 1) / 2]) / 2.0)
}
