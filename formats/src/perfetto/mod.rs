//! Perfetto's protobuf trace, as rocprofv3 and gputap write it.

mod proto;
mod read;
mod rows;
mod write;

pub(crate) use read::{read, recognizes};
pub(crate) use write::writer;
