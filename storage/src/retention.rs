//! Deleting this host's oldest detail of this job.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use futures::TryStreamExt;
use gputap_core::Run;
use gputap_tables::Table;
use object_store::ObjectMeta;
use object_store::path::Path;

use crate::manifest::Manifest;
use crate::state::{RunFolder, partition, run_and_number};
use crate::store::{Store, read_footer};

/// Each file past [`FEW_FILES`] puts the next listing of the job off by this much. A job of a million files is then listed
/// twice a day.
const PAUSE_FOR_A_FILE: Duration = Duration::from_millis(50);
const FEW_FILES: u32 = 200;

struct OwnFile {
    stored: SystemTime,
    path: Path,
    bytes: u64,
}

pub(crate) struct Retention {
    age: Option<Duration>,
    bytes: Option<u64>,
    manifest: Arc<Manifest>,
    state: PathBuf,
    /// Whether each run that still has files is this host's.
    runs: HashMap<String, bool>,
    /// This host's as of the last listing, and this run's since then.
    files: Vec<OwnFile>,
    next_listing: Instant,
}

/// `None` for a file that gputap did not write.
async fn host_of(file: &ObjectMeta, store: &Store) -> Result<Option<String>> {
    Ok(read_footer(&*store.objects, file).await?.and_then(|footer| footer.host))
}

impl Retention {
    pub(crate) fn new(age: Option<Duration>, bytes: Option<u64>, manifest: Arc<Manifest>, state: PathBuf) -> Self {
        Self { age, bytes, manifest, state, runs: HashMap::new(), files: Vec::new(), next_listing: Instant::now() }
    }

    async fn list(&mut self, run: &Run, store: &Store) -> Result<()> {
        let (mut known, mut ours, mut listed) = (HashMap::from([(run.id().to_owned(), true)]), Vec::new(), 0_u32);
        for table in Table::ALL.iter().filter(|table| table.is_detail()) {
            let mut files =
                store.objects.list(Some(&store.path(&format!("{}/{}", table.name(), partition(run.job())))?));
            while let Some(file) = files.try_next().await? {
                listed = listed.saturating_add(1);
                let Some((id, _)) = file.location.filename().and_then(run_and_number) else { continue };
                let is_ours = match known.get(id).or(self.runs.get(id)) {
                    Some(&is_ours) => is_ours,
                    None => host_of(&file, store).await?.is_some_and(|host| host == run.host()),
                };
                known.insert(id.to_owned(), is_ours);
                ours.extend(is_ours.then(|| OwnFile {
                    stored: file.last_modified.into(),
                    path: file.location,
                    bytes: file.size,
                }));
            }
        }
        (self.runs, self.files) = (known, ours);
        self.next_listing = Instant::now() + PAUSE_FOR_A_FILE * listed.saturating_sub(FEW_FILES);
        Ok(())
    }

    /// How many gputaps of this job are running on this host.
    fn local_runs(&self, run: &Run) -> u64 {
        let folders =
            RunFolder::of_job(&self.state, run.job()).into_iter().filter_map(|path| RunFolder::visit(&path).ok());
        folders.filter(|folder| folder.is_of_this_kernel() && folder.is_alive()).count().max(1) as u64
    }

    /// Between listings, each new file of this run stands for one of every run on this host, which does the same.
    async fn update(&mut self, run: &Run, store: &Store) -> Result<()> {
        let new = self.manifest.take_stored_detail();
        if Instant::now() >= self.next_listing {
            return self.list(run, store).await;
        }
        let runs = if new.is_empty() { 1 } else { self.local_runs(run) };
        for (destination, bytes) in new {
            let path = store.path(&destination)?;
            if self.files.iter().all(|file| file.path != path) {
                self.files.push(OwnFile { stored: SystemTime::now(), path, bytes: bytes * runs });
            }
        }
        Ok(())
    }

    pub(crate) async fn apply(&mut self, run: &Run, store: &Store) -> Result<()> {
        self.update(run, store).await?;
        self.files.sort_by(|a, b| (a.stored, a.path.filename()).cmp(&(b.stored, b.path.filename())));
        let mut total: u64 = self.files.iter().map(|file| file.bytes).sum();
        let is_expired = |file: &&OwnFile| {
            let age = file.stored.elapsed().unwrap_or_default();
            let is_over = self.bytes.is_some_and(|most| total > most) || self.age.is_some_and(|most| age > most);
            total -= file.bytes;
            is_over
        };
        let expired: Vec<_> = self.files.iter().take_while(is_expired).map(|file| file.path.clone()).collect();
        if !expired.is_empty() {
            let in_store = |path: &Path| Some(Path::from_iter(path.prefix_match(&store.root)?).to_string());
            self.manifest.files_removed(expired.iter().filter_map(in_store).collect::<Vec<_>>()).await;
        }
        for path in &expired {
            store.delete(path).await?;
        }
        self.files.drain(..expired.len());
        Ok(())
    }
}
