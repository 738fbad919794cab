//! rocprofv3's CSV set: a file for each kind of record, whose names share a stem.

mod read;
mod records;
mod sheet;
mod write;

use std::path::{Path, PathBuf};

use gputap_tables::Table;

pub(crate) use read::{read, recognizes};
pub(crate) use write::writer;

use crate::common::api_calls::API_FAMILIES;

/// Ends the name of the file that every set has.
pub(crate) const AGENTS_SUFFIX: &str = "_agent_info.csv";
/// Ends the name of the file of gputap's notes.
pub(crate) const NOTES_SUFFIX: &str = "_gputap.jsonl";
/// The column of gputap's extras, which comes after all of rocprofv3's columns.
const EXTRAS: &str = "Gputap";
/// The files of `rocpd convert` that hold the same records as other files of the set.
const ROCPD_REGIONS: &str = "regions_trace";
const ROCPD_COUNTERS: &str = "counter_collection_trace";

/// The endings of the names of a set's files. An ending follows the stem and an underscore.
fn endings() -> impl Iterator<Item = String> {
    let domains = API_FAMILIES.iter().map(|family| family.key).chain([
        "kernel",
        "memory_copy",
        "memory_allocation",
        "marker_api",
        "scratch_memory",
    ]);
    let others = [
        "agent_info",
        "counter_collection",
        "pc_sampling_stochastic",
        "pc_sampling_host_trap",
        "domain_stats",
        ROCPD_REGIONS,
        ROCPD_COUNTERS,
    ];
    let csvs = domains
        .flat_map(|domain| [format!("{domain}_trace"), format!("{domain}_stats")])
        .chain(others.map(String::from));
    csvs.map(|ending| format!("{ending}.csv")).chain([NOTES_SUFFIX[1..].to_owned()])
}

/// The part of a file's name that all files of its set share. Text after the ending, such as a browser's ` (1)`, is
/// ignored unless it names a rank. The files of a folder that have no known ending form one set, except for those
/// with a number in their name.
pub(crate) fn stem(name: &str) -> String {
    let small = name.to_ascii_lowercase();
    let found = endings().filter_map(|ending| small.rfind(ending.split('.').next()?)).max();
    match found {
        Some(place) => {
            let rank = small[place..].find("rank").map_or("", |at| &name[place + at..]);
            format!("{}{rank}", name[..place].strip_suffix('_').unwrap_or(&name[..place]))
        }
        None if name.contains(|character: char| character.is_ascii_digit()) => name.to_owned(),
        None => String::new(),
    }
}

fn beside(main: &Path, ending: &str) -> PathBuf {
    main.with_file_name(format!("{}_{ending}", stem(&main.file_name().unwrap_or_default().to_string_lossy())))
}

pub(crate) fn companions(main: &Path) -> Vec<PathBuf> {
    endings().map(|ending| beside(main, &ending)).filter(|path| path != main).collect()
}

fn native_columns(table: Table) -> &'static [&'static str] {
    match table {
        Table::Kernels => &[
            "name",
            "start_ns",
            "duration_ns",
            "dispatch_id",
            "correlation_id",
            "device",
            "stream",
            "queue",
            "tid",
            "grid_threads_x",
            "grid_threads_y",
            "grid_threads_z",
            "block_x",
            "block_y",
            "block_z",
            "registers",
            "accum_registers",
            "scalar_registers",
            "shared_bytes",
            "scratch_bytes",
        ],
        Table::Copies => &["start_ns", "duration_ns", "correlation_id", "stream"],
        Table::Allocations => &["name", "start_ns", "duration_ns", "bytes", "address", "correlation_id"],
        Table::ApiCalls => &["name", "start_ns", "duration_ns", "correlation_id", "tid"],
        Table::Markers => &["name", "start_ns", "duration_ns"],
        Table::Counters => {
            &["name", "start_ns", "duration_ns", "dispatch_id", "counter", "value", "correlation_id", "device"]
        }
        _ => &["start_ns", "instruction", "dispatch_id"],
    }
}
