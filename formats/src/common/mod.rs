//! What the readers and the writers of several formats share.

pub(crate) mod allocations;
pub(crate) mod api_calls;
pub(crate) mod copies;
pub(crate) mod extras;
pub(crate) mod spreadsheet;
