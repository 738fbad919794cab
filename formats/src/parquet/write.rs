//! How a table is encoded.

use anyhow::Result;
use arrow::array::RecordBatch;
use gputap_core::Table;
use gputap_core::internal::SCHEMA_VERSION;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use super::{HOST_KEY, JOB_KEY, PARTITION_COLUMN, TABLE_KEY, VERSION_KEY};

/// Columns that rise from row to row, and so take a few bits each as differences.
const RISING: [&str; 5] = ["start_ns", "launch_ns", "time_ns", "dispatch_id", "correlation_id"];
/// Text that is long, and that nobody looks up by range.
const LONG: [&str; 3] = ["name", "mangled_name", "original_name"];

/// The columns that go into a file.
pub fn stored_columns(records: &RecordBatch) -> Result<RecordBatch> {
    let mut records = records.clone();
    records.remove_column(records.schema_ref().index_of(PARTITION_COLUMN)?);
    Ok(records)
}

/// The options of a file of this table and job, that this host writes.
pub fn writer_options(table: Table, job: &str, host: &str) -> ArrowWriterOptions {
    let version = SCHEMA_VERSION.to_string();
    let metadata = [(VERSION_KEY, version.as_str()), (TABLE_KEY, table.name()), (JOB_KEY, job), (HOST_KEY, host)];
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        // A row group is held in memory until it ends.
        .set_max_row_group_row_count(Some(1 << 17))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        // A job's kernel names can pass the default megabyte, after which each row would spell its name out.
        .set_dictionary_page_size_limit(4 << 20)
        .set_key_value_metadata(Some(metadata.map(|(key, value)| KeyValue::new(key.into(), value.to_owned())).into()));
    for column in RISING {
        properties = properties.set_column_dictionary_enabled(column.into(), false);
        properties = properties.set_column_encoding(column.into(), Encoding::DELTA_BINARY_PACKED);
    }
    for column in LONG {
        properties = properties.set_column_statistics_enabled(column.into(), EnabledStatistics::None);
    }
    properties = properties.set_column_dictionary_enabled("duration_ns".into(), false);
    // Without Arrow's own schema in the file, every reader sees text as plain strings, and none as categories.
    ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true)
}
