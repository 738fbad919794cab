//! JSON lines: one object for each row, with its table's name under `table`. Null columns are left out.

use std::fs::File;
use std::io::{BufWriter, Seek, SeekFrom, Write};
use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::json::LineDelimitedWriter;
use gputap_core::Batch;

use crate::Writer;

struct JsonLines(File);

pub(crate) fn writer(file: File) -> Box<dyn Writer> {
    Box::new(JsonLines(file))
}

impl JsonLines {
    fn append(&self, batch: &Batch) -> Result<()> {
        let records = batch.records();
        let table: ArrayRef = Arc::new(StringArray::new_repeated(batch.table().name(), records.num_rows()));
        let columns =
            records.schema_ref().fields().iter().map(|field| field.name().as_str()).zip(records.columns().to_vec());
        let mut lines = LineDelimitedWriter::new(BufWriter::with_capacity(1 << 18, &self.0));
        lines.write(&RecordBatch::try_from_iter([("table", table)].into_iter().chain(columns))?)?;
        Ok(lines.into_inner().flush()?)
    }
}

impl Writer for JsonLines {
    fn write(&mut self, batch: &Batch) -> Result<()> {
        // A pipe has no position, and nothing can be taken back from it.
        let before = self.0.stream_position().ok();
        let outcome = self.append(batch);
        if let (Err(_), Some(before)) = (&outcome, before) {
            // A full disk must leave no half line for the next batch to run into. The first error is the one to report.
            let _ = self.0.set_len(before).and_then(|()| self.0.seek(SeekFrom::Start(before)));
        }
        outcome
    }
}
