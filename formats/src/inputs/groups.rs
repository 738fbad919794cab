//! Groups the input files by the run that they hold, so that each run is read once.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use crate::reading::{InputFile, InputFormat};
use crate::rocprof::csv;

fn name_without_gz(file: &InputFile) -> String {
    file.path.file_name().unwrap_or_default().to_string_lossy().trim_end_matches(".gz").to_owned()
}

fn is_in_csv_set(file: &InputFile) -> bool {
    file.format == InputFormat::Csv || name_without_gz(file).ends_with(csv::NOTES_SUFFIX)
}

/// A pattern such as `/out/1234*`, which all files of the same run share.
fn run_pattern(file: &InputFile) -> PathBuf {
    const SUFFIXES: [&str; 7] = [
        "_results.db",
        "_results.json",
        "_results.jsonl",
        "_results.trace.json",
        "_results.pftrace",
        ".xplane.pb",
        ".trace.json",
    ];
    let name = name_without_gz(file);
    let stem = if is_in_csv_set(file) {
        csv::stem(&name)
    } else {
        SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(&name).to_owned()
    };
    let folder = Path::new(".").join(file.path.parent().unwrap_or(&file.path));
    folder.canonicalize().unwrap_or(folder).join(format!("{stem}*"))
}

/// Drops a file that lies beside its own gzipped copy, and a Parquet file whose name and size have been seen before.
pub(super) fn remove_copies(files: &mut Vec<InputFile>) {
    let (mut parquet_files, mut other_files) = (HashSet::new(), HashSet::new());
    files.retain(|file| {
        let is_new = if file.format == InputFormat::Parquet {
            // Only the names of merged files repeat within a store.
            let name = name_without_gz(file);
            let folders = file.path.iter().rev().skip(1).take(if name.starts_with("merged-") { 3 } else { 0 });
            parquet_files.insert((PathBuf::from_iter(folders), name, file.bytes))
        } else {
            other_files.insert((name_without_gz(file), run_pattern(file)))
        };
        if !is_new {
            tracing::info!("{} is a copy of another input, which is read once", file.path.display());
        }
        is_new
    });
}

/// Each group is a single file, a set of CSV files, or all the Parquet files.
pub(super) fn group_by_run(files: Vec<InputFile>) -> Vec<Vec<InputFile>> {
    let (parquet_files, files): (Vec<_>, Vec<_>) =
        files.into_iter().partition(|file| file.format == InputFormat::Parquet);
    let (mut index_of_run, mut groups) = (BTreeMap::new(), Vec::<Vec<InputFile>>::new());
    for file in files {
        let index = *index_of_run.entry(run_pattern(&file)).or_insert_with(|| {
            groups.push(Vec::new());
            groups.len() - 1
        });
        groups[index].push(file);
    }
    // rocprofv3 can write one run in several formats at once. Only the best of them is read.
    for group in &mut groups {
        group.sort_by_key(|file| (file.format == InputFormat::Perfetto, is_in_csv_set(file), file.format));
        // A Perfetto trace holds the least.
        if group.len() > 1 && is_in_csv_set(&group[0]) {
            group.retain(is_in_csv_set);
        }
        if let [best, _, ..] = &group[..]
            && !is_in_csv_set(best)
        {
            tracing::info!("read {} alone of {}, which are one run", best.path.display(), run_pattern(best).display());
            group.truncate(1);
        }
    }
    // Parquet holds the most, so it is read first. A process that another input holds too is then excluded there.
    if !parquet_files.is_empty() {
        groups.insert(0, parquet_files);
    }
    groups
}
