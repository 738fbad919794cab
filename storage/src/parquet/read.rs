//! Reads a file of any release so far into today's tables.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Once};

use anyhow::{Context, Result, anyhow, ensure};
use arrow::array::{ArrayRef, AsArray, DictionaryArray, Int32Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Int32Type, Int64Type, Schema};
use gputap_tables::{Batch, SCHEMA_VERSION, Table};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::ChunkReader;
use parquet::file::statistics::Statistics;

use super::metadata::{JOB_KEY, PARTITION_COLUMN, TABLE_KEY, VERSION_KEY};

const BATCH_ROWS: usize = 8192;

/// What to read of a file.
pub(crate) struct Selection<'a> {
    pub(crate) table: Table,
    pub(crate) job: &'a str,
    /// The columns to read, or all. The others are null.
    pub(crate) columns: Option<&'a [&'a str]>,
    /// Row groups in which this integer column has none of these values are skipped.
    pub(crate) having: Option<(&'a str, RangeInclusive<i64>)>,
}

fn footer(file: &impl ChunkReader) -> Result<ArrowReaderMetadata> {
    ArrowReaderMetadata::load(file, ArrowReaderOptions::new()).context("it is damaged or cut off")
}

/// The file's rows, a batch at a time.
pub fn read<F: ChunkReader + 'static>(file: F) -> Result<impl Iterator<Item = Result<Batch>> + use<F>> {
    read_steps(file, None)
}

/// The file's rows. Of detail, row groups that have none of these steps are skipped.
pub fn read_steps<F: ChunkReader + 'static>(
    file: F,
    steps: Option<RangeInclusive<i64>>,
) -> Result<impl Iterator<Item = Result<Batch>> + use<F>> {
    let footer = footer(&file)?;
    let value =
        |key: &str| footer.schema().metadata().get(key).cloned().context("gputap did not write this Parquet file");
    let (version, table, job) = (value(VERSION_KEY)?, value(TABLE_KEY)?, value(JOB_KEY)?);
    let is_known = version.parse().is_ok_and(|version: u32| version <= SCHEMA_VERSION);
    ensure!(is_known, "its schema version is {version}, which needs a newer gputap");
    let table = Table::named(&table).with_context(|| format!("its table `{table}` needs a newer gputap"))?;
    let having = steps.filter(|_| table.is_detail()).map(|steps| ("step", steps));
    batches(file, &footer, &Selection { table, job: &job, columns: None, having })
}

/// Whether reading a file gives all its columns. A later gputap may have written more.
pub(crate) fn has_known_columns(file: &impl ChunkReader, table: Table) -> Result<bool> {
    Ok(footer(file)?.schema().fields().iter().all(|field| table.schema().index_of(field.name()).is_ok()))
}

/// Part of a file whose table and job are known from its place in a store.
pub(crate) fn read_selected<F: ChunkReader + 'static>(
    file: F,
    selection: &Selection<'_>,
) -> Result<impl Iterator<Item = Result<Batch>> + use<F>> {
    let footer = footer(&file)?;
    batches(file, &footer, selection)
}

/// The least and the greatest value of a column of integers, if the file says.
pub fn bounds(group: &RowGroupMetaData, column: &str) -> Option<RangeInclusive<i64>> {
    match group.columns().iter().find(|chunk| chunk.column_descr().name() == column)?.statistics()? {
        Statistics::Int64(found) => Some(*found.min_opt()?..=*found.max_opt()?),
        Statistics::Int32(found) => Some((*found.min_opt()?).into()..=(*found.max_opt()?).into()),
        _ => None,
    }
}

fn batches<F: ChunkReader + 'static>(
    file: F,
    footer: &ArrowReaderMetadata,
    selection: &Selection<'_>,
) -> Result<impl Iterator<Item = Result<Batch>> + use<F>> {
    // Text is read as the dictionary that it is stored as, and is not spelt out for each row.
    let as_dictionary = |field: &Arc<Field>| match field.data_type() {
        DataType::Utf8 => {
            Field::clone(field).with_data_type(DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into()))
        }
        _ => Field::clone(field),
    };
    let schema = Schema::new(footer.schema().fields().iter().map(as_dictionary).collect::<Vec<_>>());
    let footer =
        ArrowReaderMetadata::try_new(footer.metadata().clone(), ArrowReaderOptions::new().with_schema(schema.into()))?;
    let is_wanted = |group: &RowGroupMetaData| {
        let Some((column, wanted)) = &selection.having else { return true };
        bounds(group, column).is_none_or(|found| found.start() <= wanted.end() && wanted.start() <= found.end())
    };
    let groups =
        footer.metadata().row_groups().iter().enumerate().filter(|it| is_wanted(it.1)).map(|it| it.0).collect();
    let columns =
        selection.columns.map(|names| ProjectionMask::columns(footer.parquet_schema(), names.iter().copied()));
    let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(file, footer)
        .with_row_groups(groups)
        .with_projection(columns.unwrap_or_else(ProjectionMask::all))
        .with_batch_size(BATCH_ROWS)
        .build()?;
    let table = selection.table;
    let job: ArrayRef = Arc::new(StringArray::from(vec![selection.job]));
    Ok(reader.map(move |records| {
        let records = records?;
        let jobs: ArrayRef = Arc::new(DictionaryArray::new(Int32Array::from_value(0, records.num_rows()), job.clone()));
        let names = records.schema_ref().fields().iter().map(|field| field.name().as_str());
        let columns = names.zip(records.columns().to_vec()).chain([(PARTITION_COLUMN, jobs)]);
        Batch::new(table, &RecordBatch::try_from_iter(columns)?)
    }))
}

/// How many rows each process has in a file, by its pid and its rank.
pub(crate) fn processes_in<F: ChunkReader + 'static>(file: F) -> Result<BTreeMap<(i64, i32), usize>> {
    let footer = footer(&file)?;
    let (mut processes, mut mixed_groups) = (BTreeMap::new(), Vec::new());
    for (index, group) in footer.metadata().row_groups().iter().enumerate() {
        let only = |column| bounds(group, column).filter(|it| it.start() == it.end()).map(|it| *it.start());
        match only("pid").zip(only("rank")) {
            Some((pid, rank)) => *processes.entry((pid, rank as i32)).or_default() += group.num_rows() as usize,
            None => mixed_groups.push(index),
        }
    }
    let columns = ProjectionMask::columns(footer.parquet_schema(), ["pid", "rank"]);
    let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(file, footer).with_row_groups(mixed_groups);
    for records in reader.with_projection(columns).build()? {
        let records = records?;
        let pids = records.column_by_name("pid").and_then(|it| it.as_primitive_opt::<Int64Type>());
        let ranks = records.column_by_name("rank").and_then(|it| it.as_primitive_opt::<Int32Type>());
        let (pids, ranks) = pids.zip(ranks).context("it has no pid or no rank")?;
        for process in pids.values().iter().copied().zip(ranks.values().iter().copied()) {
            *processes.entry(process).or_default() += 1;
        }
    }
    Ok(processes)
}

/// Runs code that reads Parquet. The parquet crate panics at some damage, which becomes an error and is not printed.
pub fn catch_damage<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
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
    outcome.unwrap_or_else(|_| Err(anyhow!("it is damaged")))
}
