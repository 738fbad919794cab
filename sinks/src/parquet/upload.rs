//! One Parquet file on its way into a store. Under its final name it is complete or absent.

use std::time::Instant;

use anyhow::Result;
use arrow::array::RecordBatch;
use gputap_core::{Batch, Receipt, Run, Table};
use gputap_formats::parquet::{stored_columns, writer_options};
use object_store::ObjectStoreExt;
use object_store::buffered::BufWriter;
use object_store::path::Path;
use parquet::arrow::AsyncArrowWriter;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::store::Store;

/// A row group of long names ends early.
const ROW_GROUP_MEMORY: usize = 16 << 20;
/// Above S3's least size of a part, 5 MiB.
const PART_BYTES: usize = 6 << 20;
const LOCAL_PART_BYTES: usize = 256 << 10;
/// Readers of Hive partitions undo this escaping.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub(super) struct Upload {
    writer: AsyncArrowWriter<BufWriter>,
    path: Path,
    /// Where it is written until it is complete, if not at `path`.
    staging: Option<Path>,
    receipt: Option<Receipt>,
    pub(super) begun: Instant,
}

impl Upload {
    pub(super) fn begin(store: &Store, run: &Run, table: Table, sequence: u64) -> Result<Self> {
        let (name, job) = (format!("{}-{sequence:06}", run.id()), utf8_percent_encode(run.job(), ESCAPED));
        let (root, folder, date) = (&store.root, table.name(), chrono::Utc::now().format("%F"));
        let path = Path::parse(format!("{root}/{folder}/job={job}/date={date}/{name}.parquet"))?;
        // Outside the table's folder, where a reader of the whole folder would trip over it.
        let staging = store.shows_uploads.then(|| Path::parse(format!("{root}/.{name}.open"))).transpose()?;

        let part_bytes = if store.shows_uploads { LOCAL_PART_BYTES } else { PART_BYTES };
        let target =
            BufWriter::with_capacity(store.objects.clone(), staging.as_ref().unwrap_or(&path).clone(), part_bytes);
        let schema = stored_columns(&RecordBatch::new_empty(table.schema()))?.schema();
        let options = writer_options(table, run.job());
        let writer = AsyncArrowWriter::try_new_with_options(target.with_max_concurrency(2), schema, options)?;
        Ok(Self { writer, path, staging, receipt: None, begun: Instant::now() })
    }

    /// After an error the file is of no more use, and dropping it counts all its rows as lost.
    pub(super) async fn write(&mut self, batch: &Batch, receipt: Receipt) -> Result<()> {
        match &mut self.receipt {
            Some(held) => held.merge(receipt),
            None => self.receipt = Some(receipt),
        }
        self.writer.write(&stored_columns(batch.records())?).await?;
        if self.writer.memory_size() > ROW_GROUP_MEMORY {
            self.writer.flush().await?;
        }
        Ok(())
    }

    pub(super) fn bytes(&self) -> u64 {
        (self.writer.bytes_written() + self.writer.in_progress_size()) as u64
    }

    pub(super) async fn finish(self, store: &Store) -> Result<()> {
        self.writer.close().await?;
        if let Some(staging) = &self.staging {
            store.objects.rename(staging, &self.path).await?;
        }
        self.receipt.into_iter().for_each(Receipt::written);
        Ok(())
    }
}
