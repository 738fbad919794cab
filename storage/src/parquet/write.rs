//! Writes one table's batches as a Parquet file, and gives the same pages to its journal.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use arrow::datatypes::Schema;
use gputap_tables::{Batch, SCHEMA_VERSION, Table};
use parquet::arrow::ArrowSchemaConverter;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::SchemaDescriptor;

use super::checksums::ChecksumWriter;
use super::column::{ColumnChunk, Scratch};
use super::metadata::{CHECKSUMS_KEY, HOST_KEY, JOB_KEY, MERGED_KEY, PARTITION_COLUMN, TABLE_KEY, VERSION_KEY};

/// A row group is held in memory, compressed, until it has this many rows or bytes.
const ROW_GROUP_ROWS: usize = 1 << 17;
const ROW_GROUP_BYTES: usize = 3 << 20;
/// A batch of this many rows is a page by itself, and is encoded once for the journal and the file.
const JOURNALED_PAGE_ROWS: usize = 4096;
/// Longer pages compress better.
const PAGE_ROWS: usize = 1 << 15;
/// Batches that are too short for a page wait for more, until they take this much memory for each 4,096 rows of a page.
const TAIL_BYTES: usize = 1 << 20;

struct RowGroup {
    columns: Vec<ColumnChunk>,
    page_rows: Vec<usize>,
}

impl RowGroup {
    fn new(table: Table) -> Self {
        let schema = table.schema();
        let stored = schema.fields().iter().filter(|field| field.name() != PARTITION_COLUMN);
        Self { columns: stored.map(|field| ColumnChunk::new(table, field)).collect(), page_rows: Vec::new() }
    }

    fn add_page(&mut self, batches: &[Batch], scratch: &mut Scratch) -> Result<()> {
        for (index, column) in self.columns.iter_mut().enumerate() {
            // The first column is the job, which is not stored.
            let arrays: Vec<_> = batches.iter().map(|batch| batch.records().column(index + 1)).collect();
            column.add_page(&arrays, scratch)?;
        }
        self.page_rows.push(batches.iter().map(|batch| batch.count() as usize).sum());
        Ok(())
    }

    fn truncate(&mut self, pages: usize) {
        self.page_rows.truncate(pages);
        self.columns.iter_mut().for_each(|column| column.truncate(pages));
    }

    fn is_full(&self) -> bool {
        self.page_rows.iter().sum::<usize>() >= ROW_GROUP_ROWS
            || self.columns.iter().map(ColumnChunk::bytes).sum::<usize>() >= ROW_GROUP_BYTES
    }

    fn write<W: Write + Send>(
        &mut self,
        pages: Range<usize>,
        to: &mut SerializedFileWriter<W>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let descriptors = to.schema_descr().columns().to_vec();
        let mut group = to.next_row_group()?;
        for (column, descriptor) in self.columns.iter_mut().zip(descriptors) {
            let (bytes, result) = column.assemble(pages.clone(), descriptor, scratch)?;
            group.append_column(&bytes, result)?;
        }
        group.close()?;
        Ok(())
    }
}

/// Writes a Parquet file of one table. It has no Arrow schema, so every reader sees text as plain strings and none as
/// categories.
pub(crate) struct FileWriter<W: Write + Send> {
    table: Table,
    schema: SchemaDescriptor,
    properties: Arc<WriterProperties>,
    file: SerializedFileWriter<ChecksumWriter<W>>,
    group: RowGroup,
    /// Batches that are too short for a page so far.
    tail: Vec<Batch>,
    scratch: Scratch,
}

impl<W: Write + Send> FileWriter<W> {
    pub(crate) fn new(out: W, table: Table, job: &str, host: &str) -> Result<Self> {
        let version = SCHEMA_VERSION.to_string();
        let metadata = [(VERSION_KEY, version.as_str()), (TABLE_KEY, table.name()), (JOB_KEY, job), (HOST_KEY, host)];
        let properties = WriterProperties::builder()
            .set_key_value_metadata(Some(
                metadata.map(|(key, value)| KeyValue::new(key.into(), value.to_owned())).into(),
            ))
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true);
        let properties = Arc::new(properties.build());
        let stored = Schema::new(&table.schema().fields()[1..]);
        let schema = ArrowSchemaConverter::new().convert(&stored)?;
        let file = SerializedFileWriter::new(ChecksumWriter::new(out), schema.root_schema_ptr(), properties.clone())?;
        Ok(Self {
            table,
            schema,
            properties,
            file,
            group: RowGroup::new(table),
            tail: Vec::new(),
            scratch: Scratch::new()?,
        })
    }

    fn fills_a_page(&self, rows: usize) -> bool {
        self.tail.iter().map(Batch::count).sum::<u64>() >= rows as u64
            || self.tail.iter().map(Batch::bytes).sum::<usize>() >= TAIL_BYTES * (rows / JOURNALED_PAGE_ROWS)
    }

    /// Adds a batch.
    pub(crate) fn write(&mut self, batch: &Batch) -> Result<()> {
        self.tail.push(batch.clone());
        if self.fills_a_page(PAGE_ROWS) {
            self.end_page()?;
        }
        self.write_full_row_group()
    }

    /// Adds a batch in memory, and gives `journal` a small Parquet file that ends with the batch's rows, with the count
    /// of that file's rows. If `journal` fails, the batch is not added. Call [`Self::write_full_row_group`] next.
    pub(crate) fn write_journaled(
        &mut self,
        batch: &Batch,
        journal: impl FnOnce(&[u8], u64) -> Result<()>,
    ) -> Result<()> {
        self.tail.push(batch.clone());
        let is_a_page = self.fills_a_page(JOURNALED_PAGE_ROWS);
        let pages = self.group.page_rows.len();
        let outcome = self.encode_for_journal(is_a_page).and_then(|(file, rows)| journal(&file, rows));
        if outcome.is_err() {
            self.tail.pop();
            self.group.truncate(pages);
        } else if is_a_page {
            self.tail.clear();
        }
        outcome
    }

    /// The tail as the row group's next page, or else its last batch as a page that the file will not use.
    fn encode_for_journal(&mut self, is_a_page: bool) -> Result<(Vec<u8>, u64)> {
        let mut provisional = None;
        let (group, batches) = match is_a_page {
            true => (&mut self.group, &self.tail[..]),
            false => (provisional.insert(RowGroup::new(self.table)), &self.tail[self.tail.len() - 1..]),
        };
        group.add_page(batches, &mut self.scratch)?;
        let mut file = SerializedFileWriter::new(Vec::new(), self.schema.root_schema_ptr(), self.properties.clone())?;
        let page = group.page_rows.len() - 1;
        group.write(page..page + 1, &mut file, &mut self.scratch)?;
        Ok((file.into_inner()?, group.page_rows[page] as u64))
    }

    fn end_page(&mut self) -> Result<()> {
        self.group.add_page(&std::mem::take(&mut self.tail), &mut self.scratch)
    }

    fn end_row_group(&mut self) -> Result<()> {
        let mut group = std::mem::replace(&mut self.group, RowGroup::new(self.table));
        group.write(0..group.page_rows.len(), &mut self.file, &mut self.scratch)
    }

    /// Moves the row group from memory to the file, if it is full.
    pub(crate) fn write_full_row_group(&mut self) -> Result<()> {
        if self.group.is_full() { self.end_row_group() } else { Ok(()) }
    }

    /// About the size that the file would have if it were finished now.
    pub(crate) fn bytes(&self) -> u64 {
        (self.file.bytes_written() + self.group.columns.iter().map(ColumnChunk::page_bytes).sum::<usize>()) as u64
    }

    pub(crate) fn row_groups(&self) -> usize {
        self.file.flushed_row_groups().len()
    }

    /// Makes it a merged file, which stands for the files of these names and rows.
    pub(crate) fn set_merged(&mut self, files: &BTreeMap<String, u64>) -> Result<()> {
        self.file.append_key_value_metadata(KeyValue::new(MERGED_KEY.into(), serde_json::to_string(files)?));
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Result<W> {
        if self.tail.iter().any(|batch| batch.count() > 0) {
            self.end_page()?;
        }
        if !self.group.page_rows.is_empty() {
            self.end_row_group()?;
        }
        self.file.append_key_value_metadata(KeyValue::new(CHECKSUMS_KEY.into(), "1".to_owned()));
        self.file.flush()?;
        self.file.inner_mut().begin_footer();
        Ok(self.file.into_inner()?.finish()?)
    }
}
