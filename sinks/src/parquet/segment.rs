//! One Parquet file from its first row until it is closed, with its journal.

use std::fs::File;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use arrow::array::RecordBatch;
use gputap_core::internal::{Loss, Origin, batches, text, unix_now_ns};
use gputap_core::{Batch, Table};
use gputap_formats::journal::{self, Journal};
use gputap_formats::parquet::{stored_columns, writer_options};
use parquet::arrow::ArrowWriter;

use super::state::{CLOSED, Folder, JOURNAL, Name, OPEN};

/// A row group of long names ends early.
const ROW_GROUP_MEMORY: usize = 16 << 20;
/// What the footer will say of each row group is held in memory, so this many end a file.
const ROW_GROUPS: usize = 64;
/// A journal is larger than its file by about this much, and its size ends a file too.
const JOURNAL_FACTOR: u64 = 4;

/// A file that is removed unless it is closed.
pub(super) struct Encoder {
    writer: ArrowWriter<File>,
    open: tempfile::TempPath,
    closed: PathBuf,
}

impl Encoder {
    pub(super) fn new(folder: &Folder, name: &Name, host: &str) -> Result<Self> {
        // Two hosts may rebuild one file at once, where they share no locks.
        let open = folder.file(name, &format!("{:08x}.{OPEN}", fastrand::u32(..)));
        Self::at([open, folder.file(name, CLOSED)], name.table, &folder.job(), host)
    }

    pub(super) fn at([open, closed]: [PathBuf; 2], table: Table, job: &str, host: &str) -> Result<Self> {
        let (file, open) = (File::create_new(&open)?, tempfile::TempPath::try_from_path(open)?);
        let schema = stored_columns(&RecordBatch::new_empty(table.schema()))?.schema();
        let writer = ArrowWriter::try_new_with_options(file, schema, writer_options(table, job, host))?;
        Ok(Self { writer, open, closed })
    }

    pub(super) fn write(&mut self, batch: &Batch) -> Result<()> {
        self.writer.write(&stored_columns(batch.records())?)?;
        if self.writer.memory_size() > ROW_GROUP_MEMORY {
            self.writer.flush()?;
        }
        Ok(())
    }

    pub(super) fn close(self) -> Result<()> {
        self.writer.into_inner()?.sync_data()?;
        Ok(self.open.persist(self.closed)?)
    }
}

pub(super) struct Segment {
    pub(super) name: Name,
    pub(super) begun: Instant,
    /// A conversion has none, since its input stays.
    pub(super) journal: Option<Journal>,
    /// `None` after an error. The file is then made from the journal.
    encoder: Option<Encoder>,
}

impl Segment {
    pub(super) fn begin(folder: &Folder, table: Table, host: &str, has_journal: bool) -> Result<Self> {
        let name = Name::next(table);
        let encoder = Encoder::new(folder, &name, host)?;
        let journal = has_journal.then(|| File::create_new(folder.file(&name, JOURNAL))).transpose()?.map(Journal::new);
        Ok(Self { name, begun: Instant::now(), journal, encoder: Some(encoder) })
    }

    /// After an error the batch is lost. Without a journal, so is the file.
    pub(super) fn write(&mut self, batch: &Batch) -> Result<()> {
        self.journal.as_mut().map(|journal| journal.append(batch)).transpose()?;
        let encoded = self.encoder.as_mut().context("an earlier write failed").and_then(|encoder| encoder.write(batch));
        self.encoder.take_if(|_| encoded.is_err());
        if self.journal.is_some() { Ok(()) } else { encoded }
    }

    pub(super) fn is_full(&self, bytes: u64) -> bool {
        let is_full = |Encoder { writer, .. }: &Encoder| {
            (writer.bytes_written() + writer.in_progress_size()) as u64 >= bytes
                || writer.flushed_row_groups().len() >= ROW_GROUPS
        };
        self.encoder.as_ref().is_some_and(is_full)
            || self.journal.as_ref().is_some_and(|it| it.bytes() / JOURNAL_FACTOR >= bytes)
    }

    /// With a journal this cannot fail: what it leaves undone is left to [`settle`].
    pub(super) fn close(self, folder: &Folder) -> Result<()> {
        let is_empty = self.journal.as_ref().is_some_and(|journal| journal.bytes() == 0);
        let closed = if is_empty { Ok(()) } else { self.encoder.context("a write failed").and_then(Encoder::close) };
        if self.journal.is_none() {
            return closed;
        }
        let _ = closed.map(|()| std::fs::remove_file(folder.file(&self.name, JOURNAL)));
        Ok(())
    }
}

/// Sees to it that a file is closed and has no journal, if it had any rows. Returns how many the journal has lost.
pub(super) fn settle(folder: &Folder, name: &Name) -> Result<u64> {
    let (path, mut lost) = (folder.file(name, JOURNAL), 0);
    if !path.try_exists()? {
        return Ok(0);
    }
    if !folder.file(name, CLOSED).try_exists()? {
        let (mut encoder, mut origin) = (None, None::<Origin>);
        lost = journal::read(File::open(&path)?, name.table, |batch| {
            let origin = origin.get_or_insert_with(|| batch.by_origin().pop().unwrap_or_default().0);
            let mut open = encoder.take().map_or_else(|| Encoder::new(folder, name, &origin.host), Ok)?;
            open.write(&batch).map(|()| encoder = Some(open))
        })
        .with_context(|| path.display().to_string())?;
        if lost > 0 {
            let origin = origin.unwrap_or(Origin {
                job: folder.job().into(),
                run: folder.run.as_str().into(),
                ..Origin::default()
            });
            let (reason, table_name) = (text!("its journal was torn or damaged"), Some(name.table.name().into()));
            let (count, time_ns) = (lost.min(i64::MAX as u64) as i64, unix_now_ns());
            let row = Loss { place: text!("file"), reason, count, table_name, sink: Some(text!("parquet")), time_ns };
            // It has the journal's number, so that doing this again gives the same file.
            let own = encoder.take_if(|_| name.table == Table::Losses);
            let mut losses =
                own.map_or_else(|| Encoder::new(folder, &name.of_table(Table::Losses), &origin.host), Ok)?;
            batches([(&origin, row)]).iter().try_for_each(|batch| losses.write(batch))?;
            losses.close()?;
        }
        encoder.map(Encoder::close).transpose()?;
    }
    std::fs::remove_file(path)?;
    Ok(lost)
}
