//! Which row groups hold which time and which ranks, from the files' footers, and the reading of one of them.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, bail};
use arrow::array::{Array, AsArray, Int32Array, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Int32Type, Int64Type, Schema};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use gputap_storage::parquet::{bounds, catch_damage};
use gputap_tables::Table;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::push_decoder::ParquetPushDecoderBuilder;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};
use tokio::sync::OnceCell;

/// A column of a batch then fits into the processor's cache.
const BATCH_ROWS: usize = 1 << 13;
const FOOTER_GUESS_BYTES: u64 = 8 << 10;
const CONCURRENT_FOOTERS: usize = 16;
/// How many row groups are read at once.
static READERS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).min(8) + 1);

/// A row group.
#[derive(Clone)]
pub(crate) struct Group {
    store: Arc<dyn ObjectStore>,
    file: Arc<ObjectMeta>,
    number: usize,
    pub(crate) table: Table,
    pub(crate) rows: usize,
    /// `None` where the file does not say.
    pub(crate) starts: Option<RangeInclusive<i64>>,
    pub(crate) longest_ns: i64,
    pub(crate) ranks: Option<RangeInclusive<i64>>,
}

/// Some rows of a group. A column that the file lacks is null.
pub(crate) struct Rows {
    table: Table,
    records: RecordBatch,
}

pub(crate) struct Index {
    store: Arc<dyn ObjectStore>,
    tables: BTreeMap<Table, OnceCell<Vec<Group>>>,
}

async fn footer(store: &dyn ObjectStore, file: &ObjectMeta) -> Result<ParquetMetaData> {
    let tail = |bytes: u64| store.get_range(&file.location, file.size.saturating_sub(bytes)..file.size);
    let mut bytes = tail(FOOTER_GUESS_BYTES).await?;
    let length = bytes.last_chunk::<8>().and_then(|end| end.first_chunk()).context("it is cut off")?;
    let length = u32::from_le_bytes(*length) as usize + 8;
    if length > bytes.len() {
        bytes = tail(length as u64).await?;
    }
    let footer = &bytes[bytes.len().checked_sub(length).context("it is cut off")?..bytes.len() - 8];
    catch_damage(|| Ok(ParquetMetaDataReader::decode_metadata(footer)?))
}

async fn groups_of(store: Arc<dyn ObjectStore>, table: Table, file: ObjectMeta) -> Result<Vec<Group>> {
    let footer = footer(&*store, &file).await.with_context(|| format!("cannot read {}", file.location))?;
    let file = Arc::new(file);
    let group = |(number, group): (usize, &RowGroupMetaData)| Group {
        store: store.clone(),
        file: file.clone(),
        number,
        table,
        rows: group.num_rows().max(0) as usize,
        starts: bounds(group, "start_ns"),
        longest_ns: bounds(group, "duration_ns").map_or(0, |durations| (*durations.end()).max(0)),
        ranks: bounds(group, "rank"),
    };
    Ok(footer.row_groups().iter().enumerate().map(group).filter(|group| group.rows > 0).collect())
}

impl Index {
    pub(crate) fn new(store: Arc<dyn ObjectStore>) -> Self {
        Self { store, tables: Table::ALL.iter().map(|&table| (table, OnceCell::new())).collect() }
    }

    pub(crate) async fn groups(&self, table: Table) -> Result<&[Group]> {
        let store = self.store.clone();
        let read = async move {
            let files: Vec<_> = store.list(Some(&table.name().into())).try_collect().await?;
            let each = stream::iter(files).map(move |file| tokio::spawn(groups_of(store.clone(), table, file)));
            let (mut each, mut groups) = (each.buffered(CONCURRENT_FOOTERS), Vec::new());
            while let Some(found) = each.next().await {
                groups.extend(found??);
            }
            groups.sort_by_key(|group| group.starts.as_ref().map(|starts| *starts.start()));
            anyhow::Ok(groups)
        };
        Ok(self.tables[&table].get_or_try_init(|| read).await?)
    }

    /// The groups that can have rows of one of `ranks` which overlap `times`.
    pub(crate) async fn overlapping(
        &self,
        table: Table,
        times: &Range<i64>,
        ranks: &[RangeInclusive<i32>],
    ) -> Result<Vec<Group>> {
        let is_in_time = |group: &Group, starts: &RangeInclusive<i64>| {
            *starts.start() < times.end && starts.end().saturating_add(group.longest_ns) >= times.start
        };
        let has_ranks = |own: &RangeInclusive<i64>| {
            ranks.iter().any(|ranks| i64::from(*ranks.start()) <= *own.end() && *own.start() <= i64::from(*ranks.end()))
        };
        let overlaps = |group: &&Group| {
            group.starts.as_ref().is_none_or(|starts| is_in_time(group, starts))
                && group.ranks.as_ref().is_none_or(has_ranks)
        };
        Ok(self.groups(table).await?.iter().filter(overlaps).cloned().collect())
    }
}

pub(crate) fn rows_in(groups: &[Group]) -> usize {
    groups.iter().fold(0, |rows, group| rows.saturating_add(group.rows))
}

/// Does something with each group, several at once. The results are in order, and dropping the stream begins no more.
pub(crate) fn for_each<T, Work: Future<Output = T>>(
    groups: Vec<Group>,
    work: impl FnMut(Group) -> Work,
) -> impl Stream<Item = T> {
    stream::iter(groups).map(work).buffered(*READERS)
}

impl Group {
    /// Tells it from all other groups of a snapshot.
    pub(crate) fn key(&self) -> (String, usize) {
        (self.file.location.to_string(), self.number)
    }

    /// Folds the group's rows into `state`, on a thread that may block.
    pub(crate) async fn fold<S: Send + 'static>(
        &self,
        columns: &[&str],
        mut state: S,
        add: impl Fn(&mut S, &Rows) -> Result<()> + Send + 'static,
    ) -> Result<S> {
        let read = async {
            let footer = ArrowReaderMetadata::try_new(
                footer(&*self.store, &self.file).await?.into(),
                ArrowReaderOptions::new(),
            )?;
            let as_read = |field: &Arc<Field>| match field.data_type() {
                DataType::Utf8 | DataType::Utf8View | DataType::LargeUtf8 | DataType::Dictionary(..) => {
                    Field::clone(field)
                        .with_data_type(DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into()))
                }
                _ => Field::clone(field),
            };
            let schema = Schema::new(footer.schema().fields().iter().map(as_read).collect::<Vec<_>>());
            let footer = ArrowReaderMetadata::try_new(
                footer.metadata().clone(),
                ArrowReaderOptions::new().with_schema(schema.into()),
            )?;
            let columns = ProjectionMask::columns(footer.parquet_schema(), columns.iter().copied());
            let decoder = ParquetPushDecoderBuilder::new_with_metadata(footer).with_row_groups(vec![self.number]);
            let mut decoder = decoder.with_projection(columns).with_batch_size(BATCH_ROWS).build()?;
            let reader = loop {
                match catch_damage(|| Ok(decoder.try_next_reader()?))? {
                    DecodeResult::NeedsData(ranges) => {
                        let bytes = self.store.get_ranges(&self.file.location, &ranges).await?;
                        decoder.push_ranges(ranges, bytes)?;
                    }
                    DecodeResult::Data(reader) => break reader,
                    DecodeResult::Finished => bail!("it has no rows"),
                }
            };
            let table = self.table;
            let decode = move || {
                for records in reader {
                    add(&mut state, &Rows { table, records: records? })?;
                }
                Ok(state)
            };
            tokio::task::spawn_blocking(|| catch_damage(decode)).await?
        };
        read.await.with_context(|| format!("cannot read {}", self.file.location))
    }
}

impl Rows {
    pub(crate) fn len(&self) -> usize {
        self.records.num_rows()
    }

    /// A column of numbers or of booleans.
    pub(crate) fn numbers(&self, name: &str) -> Result<Int64Array> {
        debug_assert!(self.table.schema().column_with_name(name).is_some(), "no column `{name}`");
        let Some(column) = self.records.column_by_name(name) else { return Ok(Int64Array::new_null(self.len())) };
        Ok(arrow::compute::cast(column, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
    }

    /// A column of text, as each row's place in a dictionary.
    pub(crate) fn texts(&self, name: &str) -> Option<(&Int32Array, &StringArray)> {
        let column = self.records.column_by_name(name)?.as_dictionary_opt::<Int32Type>()?;
        Some((column.keys(), column.values().as_string_opt()?))
    }
}

/// A row's value, or `None` where it is null.
#[inline]
pub(crate) fn at(column: &Int64Array, row: usize) -> Option<i64> {
    column.is_valid(row).then(|| column.value(row))
}
