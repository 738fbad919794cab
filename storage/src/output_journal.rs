//! The journal of an output that is not Parquet, from which that output can be written again.
//!
//! ```text
//! FOLDER/.gputap-files/job=ID/RUN.N/lock           held while its gputap lives
//! FOLDER/.gputap-files/job=ID/RUN.N/running.json   the output's description; `ended.json` once the run has ended
//! FOLDER/.gputap-files/job=ID/RUN.N/journal        the batches of all tables, in the order in which they came
//! ```
//!
//! For an output in a mounted bucket, `FOLDER` is the local folder in which it is written.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gputap_core::Run;
use gputap_tables::Batch;
use serde::{Deserialize, Serialize};

use crate::journal::{self, Journal};
use crate::parquet::FileWriter;
use crate::state::RunFolder;

const STATE: &str = ".gputap-files";
const JOURNAL: &str = "journal";
const RUNNING: &str = "running.json";
const ENDED: &str = "ended.json";
/// Room on the disk that is kept for the run's last losses.
const RESERVE_BYTES: u64 = 64 << 10;
/// How far below the folder that `recover` is given an output may be.
const MAX_DEPTH: usize = 8;

/// What it takes to write an output again.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct OutputDescription {
    /// The name of its format.
    pub format: String,
    /// Its main file's name.
    pub file_name: String,
    /// The profiled program.
    pub program: String,
    /// The run's settings as JSON, without secrets.
    pub settings: String,
    /// What the user has chosen.
    #[serde(flatten)]
    pub layout: Layout,
}

/// The choices that a format leaves open.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Layout {
    /// Whether a GPU's tracks are its queues, and not its streams.
    pub group_by_queue: bool,
    /// Whether statistics are written too.
    pub stats: bool,
    /// Whether CSV names an agent by its type and its index in that, as in `GPU 0`.
    pub agents_by_type: bool,
    /// Whether CSV also has the files that only `rocpd convert` writes.
    pub has_rocpd_files: bool,
}

/// The journal of an output of this run.
pub struct OutputJournal {
    folder: RunFolder,
    description: Vec<u8>,
    journal: Journal,
    host: String,
}

impl OutputJournal {
    /// `folder` is the one that holds the output.
    pub fn create(folder: &Path, run: &Run, description: &OutputDescription) -> Result<Self> {
        let (folder, description) = (RunFolder::create(&folder.join(STATE), run)?, serde_json::to_vec(description)?);
        let begin = || {
            std::fs::write(folder.child(RUNNING), &description)?;
            let journal = Journal::new(File::create_new(folder.child(JOURNAL))?);
            journal.reserve(RESERVE_BYTES).map(|()| journal)
        };
        let journal = begin().inspect_err(|_| remove(&folder))?;
        Ok(Self { folder, description, journal, host: run.host().into() })
    }

    /// The position after the last batch.
    pub fn end(&self) -> u64 {
        self.journal.bytes()
    }

    /// Only a batch that `is_last_losses` may use the reserve.
    pub fn append(&mut self, batch: &Batch, is_last_losses: bool) -> Result<()> {
        let mut writer = FileWriter::new(Vec::new(), batch.table(), &self.folder.job(), &self.host)?;
        writer.write(batch)?;
        let body = writer.finish()?;
        if !is_last_losses {
            self.journal.reserve(body.len() as u64 + RESERVE_BYTES)?;
        }
        self.journal.append(&body, batch.count(), batch.count())
    }

    /// The batches at a position, and the position after them.
    pub fn read_at(&self, position: u64) -> Result<(Vec<Batch>, u64)> {
        self.journal.read_frame(position)
    }

    /// Makes the rows outlive a crash of the machine, even if the folder has been deleted or moved.
    pub fn sync(&mut self) -> io::Result<()> {
        self.folder.restore()?;
        if self.folder.child(RUNNING).metadata().map_or(true, |file| file.len() == 0) {
            std::fs::write(self.folder.child(RUNNING), &self.description)?;
        }
        self.journal.restore(&self.folder.child(JOURNAL))?;
        self.folder.touch()?;
        // A journal that was written again has no reserve yet.
        self.journal.sync().and(self.journal.reserve(RESERVE_BYTES))
    }

    /// Records that the journal has all that the run produced.
    pub fn mark_ended(&self) -> io::Result<()> {
        std::fs::rename(self.folder.child(RUNNING), self.folder.child(ENDED))
    }

    /// Called once the output is complete.
    pub fn remove(self) {
        remove(&self.folder);
    }
}

fn remove(folder: &RunFolder) {
    for name in [RUNNING, ENDED, JOURNAL] {
        // Without its description, whatever stays is ignored.
        let _ = std::fs::remove_file(folder.child(name));
    }
    folder.remove();
}

/// An output whose journal is still there: its run is going, was killed, or could not complete it.
pub struct UnfinishedOutput {
    state: PathBuf,
    /// Its main file.
    pub path: PathBuf,
    /// What has been written of that file, if `path` is in a mounted bucket.
    pub local_path: Option<PathBuf>,
    /// How it is written.
    pub description: OutputDescription,
    /// Whether its run came to a regular end.
    pub has_ended: bool,
}

impl UnfinishedOutput {
    /// Those in one folder.
    pub fn in_folder(folder: &Path) -> Vec<Self> {
        let read = |state: PathBuf| {
            let has_ended = state.join(ENDED).exists();
            let bytes = std::fs::read(state.join(if has_ended { ENDED } else { RUNNING })).ok()?;
            let description: OutputDescription = serde_json::from_slice(&bytes).ok()?;
            let path = folder.join(Path::new(&description.file_name).file_name()?);
            Some(Self { state, path, local_path: None, description, has_ended })
        };
        RunFolder::all(&folder.join(STATE)).into_iter().filter_map(read).collect()
    }

    /// Those in a folder and below it.
    pub fn under(folder: &Path) -> Vec<Self> {
        let may_hold_outputs = |entry: &walkdir::DirEntry| {
            entry.file_type().is_dir() && !entry.file_name().as_encoded_bytes().starts_with(b"job=")
        };
        let find = |folder: &Path| -> Vec<_> {
            let folders = walkdir::WalkDir::new(folder).max_depth(MAX_DEPTH).into_iter().filter_entry(may_hold_outputs);
            folders.flatten().flat_map(|entry| Self::in_folder(entry.path())).collect()
        };
        let mut outputs = find(folder);
        if let Ok(local) = crate::mounted::local_folder(folder) {
            outputs.extend(find(&local).into_iter().filter_map(|output| {
                let path = folder.join(output.path.strip_prefix(&local).ok()?);
                Some(Self { path, local_path: Some(output.path.clone()), ..output })
            }));
        }
        outputs
    }

    /// Whether its gputap is still writing it.
    pub fn is_alive(&self) -> bool {
        RunFolder::visit(&self.state).is_ok_and(|folder| folder.is_alive())
    }

    /// Takes it over from its dead gputap. `Err` says why not, and `None` means that someone else has finished it.
    pub fn adopt(&self) -> Result<Option<AdoptedJournal>, String> {
        Ok(RunFolder::adopt(&self.state)?.map(AdoptedJournal))
    }
}

/// The journal of a dead run's output.
pub struct AdoptedJournal(RunFolder);

impl AdoptedJournal {
    /// The id of the run's job.
    pub fn job(&self) -> String {
        self.0.job()
    }

    /// The id of the run.
    pub fn run(&self) -> &str {
        &self.0.run
    }

    /// When the run last showed a sign of life.
    pub fn last_alive(&self) -> io::Result<chrono::DateTime<chrono::Utc>> {
        Ok(self.0.last_touched()?.into())
    }

    /// Gives each whole batch to `each`, and returns how many rows are lost.
    pub fn read(&self, each: impl FnMut(Batch) -> Result<()>) -> Result<u64> {
        match File::open(self.0.child(JOURNAL)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(0),
            file => journal::read_tables(file?, None, each).with_context(|| self.0.shown().to_string()),
        }
    }

    /// Called once the output is complete.
    pub fn remove(self) {
        remove(&self.0);
    }
}
