//! Reads a file of any release so far into today's tables.

use std::cell::Cell;
use std::ops::RangeInclusive;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Once};

use anyhow::{Context, Result, anyhow, ensure};
use arrow::array::{ArrayRef, RecordBatch, StringArray};
use gputap_core::internal::{AnyRow, SCHEMA_VERSION};
use gputap_core::{Batch, Table};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::ChunkReader;
use parquet::file::statistics::Statistics;

use super::{JOB_KEY, PARTITION_COLUMN, TABLE_KEY, VERSION_KEY};
use crate::Recording;

/// The file's rows, a batch at a time.
pub fn read<F: ChunkReader + 'static>(file: F) -> Result<impl Iterator<Item = Result<Batch>> + use<F>> {
    read_steps(file, None)
}

/// Of detail, it skips the row groups that have none of these steps.
fn read_steps<F: ChunkReader + 'static>(
    file: F,
    steps: Option<RangeInclusive<i64>>,
) -> Result<impl Iterator<Item = Result<Batch>> + use<F>> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(file).context("it is damaged or cut off")?;
    let metadata =
        |key: &str| reader.schema().metadata().get(key).cloned().context("gputap did not write this Parquet file");
    let (version, table, job) = (metadata(VERSION_KEY)?, metadata(TABLE_KEY)?, metadata(JOB_KEY)?);
    let known = version.parse().is_ok_and(|version: u32| version <= SCHEMA_VERSION);
    ensure!(known, "its schema version is {version}, which needs a newer gputap");
    let table = Table::named(&table).with_context(|| format!("its table `{table}` needs a newer gputap"))?;

    let is_wanted = |group: &RowGroupMetaData| {
        let column = group.columns().iter().find(|column| column.column_descr().name() == "step");
        let (Some(steps), Some(Statistics::Int64(found))) = (&steps, column.and_then(|it| it.statistics())) else {
            return true;
        };
        !table.is_detail()
            || found.min_opt().zip(found.max_opt()).is_none_or(|(min, max)| min <= steps.end() && steps.start() <= max)
    };
    let groups =
        reader.metadata().row_groups().iter().enumerate().filter(|it| is_wanted(it.1)).map(|it| it.0).collect();

    Ok(reader.with_row_groups(groups).build()?.map(move |records| {
        let records = records?;
        let job: ArrayRef = Arc::new(StringArray::new_repeated(&job, records.num_rows()));
        let columns =
            records.schema_ref().fields().iter().map(|field| field.name().as_str()).zip(records.columns().to_vec());
        Batch::new(table, &RecordBatch::try_from_iter(columns.chain([(PARTITION_COLUMN, job)]))?)
    }))
}

pub(crate) fn read_into(path: &std::path::Path, recording: &mut Recording) -> Result<()> {
    let each = || {
        for batch in read_steps(std::fs::File::open(path)?, recording.wanted_steps())? {
            for (origin, row) in AnyRow::of(&batch?) {
                let process = recording.process_of(&origin)?;
                recording.add(process, row)?;
            }
        }
        Ok(())
    };
    quietly(each).unwrap_or_else(|_| Err(anyhow!("it is damaged")))
}

/// The parquet crate panics at some damage. That is caught, and not printed.
fn quietly<T>(body: impl FnOnce() -> T) -> std::thread::Result<T> {
    thread_local!(static QUIET: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !QUIET.get() {
                usual(info);
            }
        }));
    });
    QUIET.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(body));
    QUIET.set(false);
    outcome
}
