//! rocprofv3's three formats, and its statistics.

mod agents;
pub(crate) mod csv;
pub(crate) mod json;
mod records;
pub(crate) mod rocpd;
pub(crate) mod stats;
