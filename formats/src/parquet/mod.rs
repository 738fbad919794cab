//! gputap's own Parquet files: one table in each, with the job's id in the folder's name and not in a column.

mod read;
mod write;

pub use read::read;
pub(crate) use read::read_into;
pub use write::{stored_columns, writer_options};

const VERSION_KEY: &str = "gputap.schema_version";
const TABLE_KEY: &str = "gputap.table";
/// So that a file that was taken out of its folder still knows its job.
const JOB_KEY: &str = "gputap.job";
/// The key in a file's metadata of the host that wrote it.
pub const HOST_KEY: &str = "gputap.host";
/// pyarrow refuses a folder whose partition is also a column, when it guesses another type for the partition.
const PARTITION_COLUMN: &str = "job";
