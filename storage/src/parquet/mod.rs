//! gputap's own Parquet files: one table in each, with the job's id in the folder's name and not in a column.
//!
//! Pages are encoded here, and the parquet crate frames them. Its `ArrowWriter` would hash each row's kernel name again
//! and treat a constant column like any other, and its pages could not go into the journal and the file alike.

mod checksums;
mod column;
mod encoding;
mod metadata;
mod read;
#[cfg(test)]
mod tests;
mod write;

pub(crate) use checksums::Footer;
pub use checksums::verify;
pub(crate) use read::{Selection, has_known_columns, processes_in, read_selected};
pub use read::{bounds, catch_damage, read, read_steps};
pub(crate) use write::FileWriter;
