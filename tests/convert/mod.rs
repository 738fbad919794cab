//! `gputap convert`, and the formats that it and the `file` sink write.

mod bad_files;
mod cases;
mod cuts;
mod inference;
mod nsight;
mod other_readers;
mod perfetto;
mod round_trips;
mod spreadsheets;

use std::path::Path;

use gputap_tables::Table;
use serde_json::Value;

use crate::bad_input::odd_words;
use crate::support::{JOB, Outcome, Scratch, as_json, corpus, files};

/// Each format that we both write and read, with its files after `-o out`.
const BOTH_WAYS: [(&str, &str); 5] = [
    ("rocpd", "out_results.db"),
    ("json", "out_results.json"),
    ("chrome", "out_results.trace.json"),
    ("jsonl", "out_results.jsonl"),
    ("csv", ""),
];

fn convert(scratch: &Scratch, flags: &str) -> Outcome {
    Outcome::of(&mut scratch.gputap(&format!("convert {flags}")))
}

/// Two ranks with every kind of record, and with odd names.
fn record(scratch: &Scratch, flags: &str) {
    let step =
        "push=step push=inner stream kernel=_Z4fillPf copy=8 memset=4 allocate=8 graph=2 mark=m pop start=s end pop";
    let script = format!(
        r#"RANK=3 "$0" cuda drop=2 repeat=20 {{ {step} }} "$@" profiler-stop profiler-start stuck=s push=open; RANK=4 "$0" cuda repeat=3 {{ kernel==sum kernel=multi_tensor_apply }}"#
    );
    Outcome::of(scratch.gputap(&format!("run -r {flags} -- sh -c")).arg(script).arg(&*JOB).args(odd_words())).success();
}

/// Every row in a folder of Parquet, sorted. A loss's time is when each gputap learnt of it.
fn tables(folder: &Path) -> Vec<String> {
    let rows = Table::ALL.iter().flat_map(|table| files(&folder.join(table.name()))).flat_map(|path| as_json(&path));
    let timeless = |mut row: Value| {
        row["time_ns"] = if row["table"] == "losses" { Value::Null } else { row["time_ns"].take() };
        row.to_string()
    };
    let mut rows: Vec<_> = rows.map(timeless).collect();
    rows.sort();
    rows
}

/// Likewise, without what names the conversion itself.
fn foreign_tables(folder: &Path) -> Vec<String> {
    let anonymous = |row: String| {
        let mut row: Value = serde_json::from_str(&row).unwrap();
        (row["job"], row["run"]) = (Value::Null, Value::Null);
        row.to_string()
    };
    tables(folder).into_iter().map(anonymous).collect()
}

#[track_caller]
fn assert_same(found: &[String], expected: &[String], what: &str) {
    let differing = found.iter().zip(expected).find(|(found, expected)| found != expected);
    assert!(
        differing.is_none() && found.len() == expected.len() && !found.is_empty(),
        "{what}: {} rows for {}; {differing:.2000?}",
        found.len(),
        expected.len()
    );
}
