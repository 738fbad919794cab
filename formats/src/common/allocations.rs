//! rocprofv3 keeps a queue's scratch memory apart from the other allocations.

use gputap_tables::Allocation;

pub(crate) fn is_scratch(row: &Allocation) -> bool {
    row.memory.as_deref() == Some("scratch")
}

/// The name of an allocation's array in JSON, of its CSV file, and of its category in a timeline.
pub(crate) fn allocation_key(row: &Allocation) -> &'static str {
    if is_scratch(row) { "scratch_memory" } else { "memory_allocation" }
}
