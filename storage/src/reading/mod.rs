//! What a `parquet` sink has written, for reading: the store's files, and the rows that have not reached it yet.

mod audit;
mod backfill;
mod changes;
mod inventory;
mod overlay;
mod verified;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use futures::TryStreamExt;
use gputap_tables::{Completeness, Loss, Table, human_time};
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt};

use crate::config::StoreConfig;
use crate::journal;
use crate::manifest::{LocalEntry, MANIFESTS, Manifests};
use crate::parquet::{Selection, catch_damage, read_selected};
use crate::segment::PendingFile;
use crate::state::{CLOSED, JOURNAL, RunFolder, job_of, partition};
use crate::store::Location;
use audit::Audit;
use backfill::{ROLLUPS, backfill};
pub use changes::fingerprint;
use overlay::Overlay;
use verified::{Verified, Verifier};

/// By default, no file stays open for longer.
const OPEN_FOR: Duration = Duration::from_secs(3600);
/// What takes a fraction of a second to verify, in a folder and in a bucket.
const FOLDER_BUDGET_BYTES: u64 = 256 << 20;
const BUCKET_BUDGET_BYTES: u64 = 32 << 20;

/// How much of the files is verified. Each file's footer always is, and so is every byte that is read.
#[derive(Clone, Copy)]
pub enum Verification {
    /// All of a short run, and of a long one as much as is quick.
    Quick,
    /// Every byte.
    Full,
}

/// The tables at a folder or a URL. Reading them changes nothing there.
pub struct Stored {
    /// The store, with the rows that have not reached it laid over it.
    overlay: Arc<Overlay>,
    verifier: Arc<Verifier>,
    state: Option<PathBuf>,
    /// What there is to say of each job's runs that still have a state folder.
    unfinished: BTreeMap<String, Vec<String>>,
    /// The jobs that have a run going on this host.
    running: BTreeSet<String>,
    is_bucket: bool,
    wants_rollups: bool,
    unsent: tempfile::TempDir,
    rollups: Option<tempfile::TempDir>,
}

fn age(time: SystemTime) -> String {
    human_time(time.elapsed().unwrap_or_default().as_nanos() as f64)
}

/// Copies a run's unsent rows, under the names that their files will have. Returns when the last was written.
///
/// A file goes from its journal to the spool to the store, and they are looked at in that order, so none is missed.
fn copy_unsent(folder: &RunFolder, tables: &[Table], into: &Path) -> Result<Option<SystemTime>> {
    let mut newest = None;
    for ending in [JOURNAL, CLOSED] {
        for name in folder.names(ending) {
            let mut file = match File::open(folder.file(&name, ending)) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                opened => opened?,
            };
            newest = newest.max(Some(file.metadata()?.modified()?));
            if !tables.contains(&name.table) {
                continue;
            }
            let copy = into.join(folder.destination(&name));
            std::fs::create_dir_all(copy.with_file_name(""))?;
            if ending == CLOSED {
                std::io::copy(&mut file, &mut File::create(copy)?)?;
            } else {
                let mut encoder = PendingFile::scratch(copy, name.table, &folder.job())?;
                journal::read(file, name.table, |batch| encoder.write(&batch))?;
                encoder.close()?;
            }
        }
    }
    Ok(newest)
}

async fn connect(config: &StoreConfig) -> Result<Arc<dyn ObjectStore>> {
    Ok(match &config.location {
        Location::Folder(folder) => Arc::new(LocalFileSystem::new_with_prefix(folder)?),
        Location::Bucket(bucket) => Arc::new(PrefixStore::new(bucket.connect().await?, bucket.root.clone())),
    })
}

impl Stored {
    /// Opens the tables. Rows that have not reached the store are read for the `wanted` tables alone.
    pub async fn open(config: &StoreConfig, wanted: &[Table], verification: Verification) -> Result<Self> {
        let unsent = tempfile::tempdir()?;
        let wants_rollups = ROLLUPS.iter().any(|table| wanted.contains(table));
        let tables = if wants_rollups { Table::ALL } else { wanted };
        let (objects, mut running) = (connect(config).await?, BTreeSet::new());
        let (mut unfinished, mut entries, state) =
            (BTreeMap::<_, Vec<_>>::new(), Vec::new(), config.state_folder().ok());
        for folder in
            state.iter().flat_map(|state| RunFolder::all(state)).filter_map(|path| RunFolder::visit(&path).ok())
        {
            // Read first, so that it lists no file which is closed after the copy.
            let entry = LocalEntry::read(&folder);
            let newest = copy_unsent(&folder, tables, unsent.path()).with_context(|| folder.shown().to_string())?;
            let last = newest
                .map_or("It has written nothing lately".into(), |it| format!("Its last rows came {} ago", age(it)));
            let (run, is_alive) = (&folder.run, folder.is_alive());
            running.extend(is_alive.then(|| folder.job()));
            unfinished.entry(folder.job()).or_default().push(if is_alive {
                format!("Run {run} is still going. {last}.")
            } else if entry.as_ref().is_some_and(LocalEntry::is_finished) {
                format!("Run {run} could not store all its files. Its spool is read too; `gputap recover` stores it.")
            } else {
                format!("Run {run} did not finish. Its journal is read too; `gputap recover` stores it.")
            });
            entries.extend(entry);
        }
        let overlay = Arc::new(Overlay::new(objects, LocalFileSystem::new_with_prefix(&unsent)?).await?);
        let is_bucket = config.folder().is_none();
        let budget = match verification {
            Verification::Quick if is_bucket => BUCKET_BUDGET_BYTES,
            Verification::Quick => FOLDER_BUDGET_BYTES,
            Verification::Full => u64::MAX,
        };
        let verifier = Arc::new(Verifier::new(overlay.clone(), is_bucket, entries, budget));
        Ok(Self { overlay, verifier, state, unfinished, running, is_bucket, wants_rollups, unsent, rollups: None })
    }

    /// The files that are fit to be read, with a folder for each table. Runs of `job`, or of all jobs, that were stored
    /// without the rollup tables have them worked out. The result is good until the next call.
    pub async fn objects(&mut self, job: Option<&str>) -> Result<Arc<dyn ObjectStore>> {
        let verified = Arc::new(Verified { verifier: self.verifier.clone(), job: job.map(str::to_owned) });
        let rollups = self.rollups.insert(tempfile::tempdir()?);
        if self.wants_rollups {
            backfill(&*verified, job, &self.verifier, rollups.path()).await?;
        }
        Ok(Arc::new(Overlay::new(verified, LocalFileSystem::new_with_prefix(rollups)?).await?))
    }

    /// After a failed read, leaves out the files that were to blame, and says whether there were any. `is_undecodable`
    /// says that some file's bytes made no sense.
    pub async fn set_aside_bad_files(&self, is_undecodable: bool) -> Result<bool> {
        self.verifier.set_aside_bad_files(is_undecodable).await
    }

    /// Inspects every table of a job, and returns the paths of the files that are fit to be read.
    pub async fn inspect(&self, job: &str) -> Result<Vec<String>> {
        let mut paths = Vec::new();
        for &table in Table::ALL {
            paths.extend(self.verifier.good_files(job, table).await?.iter().map(|file| file.path().to_owned()));
        }
        Ok(paths)
    }

    /// The files that [`Self::objects`] has for a job: their paths in the store, and those that only this machine has,
    /// each with its table.
    pub async fn files(&mut self, job: &str) -> Result<(Vec<String>, Vec<(Table, PathBuf)>)> {
        let (objects, mut stored, mut local) = (self.objects(Some(job)).await?, Vec::new(), Vec::new());
        let folders = Vec::from_iter(self.rollups.iter().chain([&self.unsent]).map(tempfile::TempDir::path));
        for &table in Table::ALL {
            let folder = object_store::path::Path::parse(format!("{}/{}", table.name(), partition(job)))?;
            for file in objects.list(Some(&folder)).try_collect::<Vec<_>>().await? {
                match folders.iter().map(|it| it.join(file.location.as_ref())).find(|path| path.exists()) {
                    Some(path) => local.push((table, path)),
                    None => stored.push(file.location.to_string()),
                }
            }
        }
        Ok((stored, local))
    }

    /// The rows of a job's `losses`, each with the run that stored it.
    async fn stored_losses(&self, job: &str) -> Result<Vec<(String, Loss)>> {
        let (verified, mut losses) = (Verified { verifier: self.verifier.clone(), job: None }, Vec::new());
        for file in self.verifier.good_files(job, Table::Losses).await? {
            let bytes = verified.get(&file.meta.location).await?.bytes().await?;
            let all = Selection { table: Table::Losses, job, columns: None, having: None };
            let batches = catch_damage(|| read_selected(bytes, &all)?.collect::<Result<Vec<_>>>());
            let batches = batches.with_context(|| format!("{} is damaged", file.path()))?;
            let rows = batches.iter().flat_map(|batch| batch.rows().map(|(_, loss)| loss));
            losses.extend(file.runs_of_rows().map(str::to_owned).zip(rows));
        }
        Ok(losses)
    }

    /// Whether the tables that have been read or inspected so far are complete. `None` if there are none.
    pub async fn completeness(&self) -> Result<Option<Completeness>> {
        let jobs: Vec<_> = self.verifier.jobs.lock().await.keys().cloned().collect();
        let mut audit = Audit::default();
        audit.stray_files.extend(self.verifier.misplaced.lock().iter().cloned());
        for job in &jobs {
            let losses = loop {
                match self.stored_losses(job).await {
                    Err(_) if self.set_aside_bad_files(false).await? => {}
                    losses => break losses?,
                }
            };
            losses.into_iter().for_each(|(run, loss)| audit.add_stored_loss(&run, loss));
            let inventory = &self.verifier.jobs.lock().await[job];
            let mut trial = Audit::default();
            trial.add_job(inventory, &inventory.manifests.removed);
            if trial.has_missing_files() {
                // Retention may have deleted them since the manifests were read.
                let local = self.state.as_deref().map(LocalEntry::all).unwrap_or_default();
                let manifests = Manifests::read(&*self.overlay, &Default::default(), job, &local).await?;
                audit.add_job(inventory, &manifests.removed);
            } else {
                audit.add_job(inventory, &inventory.manifests.removed);
            }
        }
        Ok((!jobs.is_empty()).then(|| audit.finish()))
    }

    /// Whether some run of the job still has a journal or a spool.
    pub fn has_unsent_rows(&self, job: &str) -> bool {
        self.unfinished.contains_key(job)
    }

    /// Whether a run of the job is going on this host.
    pub fn is_running(&self, job: &str) -> bool {
        self.running.contains(job)
    }

    /// Whether a folder is one that such a sink writes to.
    pub fn is_at(folder: &Path) -> bool {
        let is_job = |entry: std::fs::DirEntry| entry.file_name().to_string_lossy().starts_with("job=");
        let has_jobs = |name| folder.join(name).read_dir().into_iter().flatten().flatten().any(is_job);
        Table::ALL.iter().map(|table| table.name()).chain([".gputap", MANIFESTS]).any(has_jobs)
    }

    /// The jobs, the one whose last run began latest first. If `wanted` is there, it is among them.
    pub async fn jobs(&self, wanted: Option<&str>) -> Result<Vec<String>> {
        let mut runs = BTreeSet::new();
        // Nearly every run has files in one of the first folders, and those have few.
        let first = vec![MANIFESTS, Table::Processes.name(), Table::Devices.name(), Table::Steps.name()];
        for folders in [first, Table::ALL.iter().map(|table| table.name()).collect()] {
            for folder in folders {
                let mut files = self.overlay.list(Some(&folder.into()));
                while let Some(file) = files.try_next().await? {
                    let began = file.location.filename().and_then(|name| name.split('-').next());
                    let began = began.filter(|time| time.len() == 16 && time.ends_with('Z')).map(str::to_owned);
                    let job = file.location.parts().nth(1).and_then(|partition| job_of(partition.as_ref()));
                    runs.extend(job.map(|job| (began, file.last_modified, job)));
                }
            }
            if runs.iter().any(|run| wanted.is_none_or(|job| job == run.2)) {
                break;
            }
        }
        let (mut seen, stored) = (BTreeSet::new(), runs.into_iter().rev().map(|run| run.2));
        Ok(stored.chain(self.unfinished.keys().cloned()).filter(|job| seen.insert(job.clone())).collect())
    }

    /// How fresh the rows are, of one job or of all, where that is in doubt. It knows the files listed so far.
    pub fn freshness(&self, job: Option<&str>, is_complete: bool) -> Vec<String> {
        let own = self.unfinished.iter().filter(|(its, _)| job.is_none_or(|job| job == *its));
        let recent = self
            .overlay
            .newest()
            .filter(|it| self.is_bucket && !is_complete && it.elapsed().unwrap_or_default() < OPEN_FOR);
        let remote = recent.map(|newest| {
            format!("The newest file is {} old. Rows that other hosts have not sent yet are missing.", age(newest))
        });
        own.flat_map(|(_, lines)| lines.iter().cloned()).take(8).chain(remote).collect()
    }
}
