//! A run's manifest: its own record of what it produced, what it lost, and which files hold the rest.
//!
//! ```text
//! STORE/_manifests/job=ID/RUN.SINK-000000.json   stored when the run begins
//! STORE/_manifests/job=ID/RUN.SINK-000001.json   one more after files have been stored or removed
//! STORE/_manifests/job=ID/RUN.SINK-end.json      stored when the run ends, or by whoever recovers it
//! STORE/_manifests/job=ID/merged-RANDOM.jsonl    entries that `compact` has put together, one on each line
//! STORE/_manifests/job=ID/compacted              says that `compact` may have moved the job's rows and entries
//! STATE/job=ID/RUN.SINK/manifest                 the next entry so far, rewritten every second
//! ```
//!
//! Each of these files is one [`Entry`], as `{"crc32":N,"entry":{…}}`. An entry lists only the files that no earlier one
//! has listed, so its size does not grow with the run. Its counts are of the whole run so far, so the last entry alone
//! says how many rows there must be. A stored entry never changes, and no two runs write the same name.

mod bundle;
mod read;
mod write;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub(crate) use bundle::bundle_entries;
pub(crate) use read::{LocalEntry, Manifests, RunManifest};
pub(crate) use write::{Facts, Manifest, store_last_entry};

/// Readers of Hive partitions pass over a name that starts with an underscore.
pub const MANIFESTS: &str = "_manifests";
const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Entry {
    version: u32,
    pub(crate) run: String,
    /// Tells apart the sinks of one run.
    sink: String,
    pub(crate) host: String,
    number: u64,
    pub(crate) time_ns: i64,
    pub(crate) end: Option<End>,
    /// Whether the run keeps its state in the store's own folder, where every reader can see that it lives.
    pub(crate) has_state_in_store: bool,
    /// Whether the run deletes its host's old detail, which it can only do while that is in files of its own.
    pub(crate) has_retention: bool,
    pub(crate) command: Option<Command>,
    pub(crate) tables: BTreeMap<String, TableCounts>,
    pub(crate) losses: Vec<LossCount>,
    /// Each file's path in the store, and its rows.
    pub(crate) files: BTreeMap<String, u64>,
    /// The files that this run's retention deletes, which may be of other runs.
    pub(crate) removed: BTreeSet<String>,
    pub(crate) conversion: Option<Conversion>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum End {
    Finished,
    /// gputap died soon after the entry's time.
    Early,
}

/// How the command that gputap ran has ended.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Command {
    pub(crate) name: String,
    pub(crate) exit_code: Option<i32>,
    pub(crate) signal: Option<i32>,
}

/// In rows, since the run began.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct TableCounts {
    produced: u64,
    written: u64,
    filtered: u64,
    lost: u64,
    /// In the files that this entry and the earlier ones list.
    pub(crate) listed: u64,
    /// The highest number among those files.
    pub(crate) last_file: u64,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct LossCount {
    pub(crate) place: String,
    pub(crate) reason: String,
    pub(crate) table: Option<String>,
    pub(crate) count: u64,
}

/// What a conversion has read.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Conversion {
    /// The first start and the last end of each process, by a name that is the same whenever the process is read.
    pub processes: BTreeMap<String, (i64, i64)>,
    /// The flags that chose a part of the time or of the steps. Empty if all is kept.
    pub cut: String,
    /// The reasons why the input may have been incomplete.
    pub unknowns: Vec<String>,
    /// What was repaired in the input, and what was not carried over.
    #[serde(default)]
    pub remarks: Vec<String>,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    crc32: u32,
    #[serde(borrow)]
    entry: &'a RawValue,
}

impl Entry {
    fn encode(&self) -> Result<Vec<u8>> {
        let entry = serde_json::to_string(self)?;
        Ok(format!("{{\"crc32\":{},\"entry\":{entry}}}\n", crc32fast::hash(entry.as_bytes())).into())
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self> {
        let Envelope { crc32, entry } = serde_json::from_slice(bytes)?;
        ensure!(crc32fast::hash(entry.get().as_bytes()) == crc32, "it is damaged");
        let entry: Self = serde_json::from_str(entry.get())?;
        ensure!(entry.version <= VERSION, "it needs a newer gputap");
        Ok(entry)
    }

    /// Its path in the store.
    fn path(&self, partition: &str) -> String {
        let number = if self.end.is_some() { "end".into() } else { format!("{:06}", self.number) };
        format!("{MANIFESTS}/{partition}/{}.{}-{number}.json", self.run, self.sink)
    }
}
