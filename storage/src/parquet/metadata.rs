//! The keys in a file's metadata.

pub(super) const VERSION_KEY: &str = "gputap.schema_version";
pub(super) const TABLE_KEY: &str = "gputap.table";
/// So that a file that was taken out of its folder still knows its job.
pub(super) const JOB_KEY: &str = "gputap.job";
/// The host that wrote the file.
pub(super) const HOST_KEY: &str = "gputap.host";
/// In a merged file, a JSON object with the name and the rows of each file that it stands for.
pub(super) const MERGED_KEY: &str = "gputap.merged";
/// Says that the file has checksums, so that damage cannot make it look like a file without them.
pub(super) const CHECKSUMS_KEY: &str = "gputap.checksums";
/// This column is not stored. pyarrow refuses a partition that is also a column, when it guesses another type for it.
pub(super) const PARTITION_COLUMN: &str = "job";
