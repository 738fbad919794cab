//! Puts the entries of a job's manifests together.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt};
use gputap_tables::unix_now_ns;
use object_store::ObjectStore;
use object_store::path::Path;

use super::write::HEARTBEAT;
use super::{End, Entry, MANIFESTS};
use crate::merged;
use crate::state::{RunFolder, partition};
use crate::store::{CONCURRENT_REQUESTS, fetch};

/// An entry with the most processes that a conversion can have is smaller.
const MAX_ENTRY_BYTES: u64 = 64 << 20;

pub(super) fn folder_of(root: &Path, job: &str) -> Result<Path> {
    Ok(Path::parse(format!("{root}/{MANIFESTS}/{}", partition(job)))?)
}

/// The entry in a run's state folder.
#[derive(Clone, Debug)]
pub(crate) struct LocalEntry {
    pub(crate) job: String,
    entry: Entry,
    is_alive: bool,
}

impl LocalEntry {
    pub(crate) fn read(folder: &RunFolder) -> Option<Self> {
        // Asked first, since a run records its end before it dies.
        let is_alive = folder.is_alive();
        // A read may meet the rewrite of each second.
        let entry = (0..3).find_map(|_| Entry::decode(&std::fs::read(folder.manifest()).ok()?).ok())?;
        Some(Self { job: folder.job(), entry, is_alive })
    }

    /// Those of all runs that keep their state in this folder.
    pub(crate) fn all(state: &std::path::Path) -> Vec<Self> {
        RunFolder::all(state).iter().filter_map(|path| Self::read(&RunFolder::visit(path).ok()?)).collect()
    }

    pub(crate) fn host(&self) -> &str {
        &self.entry.host
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.entry.end == Some(End::Finished)
    }
}

/// All that one run has recorded in a store.
#[derive(Debug, Default)]
pub(crate) struct RunManifest {
    /// The latest entry of each of its sinks. Nearly always there is one.
    latest: BTreeMap<String, Entry>,
    /// Each file's path in the store, and its rows.
    pub(crate) files: BTreeMap<String, u64>,
    /// Known only where its state folder can be seen.
    pub(crate) is_alive: Option<bool>,
}

impl RunManifest {
    pub(crate) fn latest(&self) -> impl Iterator<Item = &Entry> {
        self.latest.values()
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.latest().all(|entry| entry.end == Some(End::Finished))
    }

    pub(crate) fn has_ended_early(&self) -> bool {
        let is_dead = |entry: &Entry| {
            let has_fallen_silent = unix_now_ns().saturating_sub(entry.time_ns) > 3 * HEARTBEAT.as_nanos() as i64;
            self.is_alive.map_or(entry.has_state_in_store || has_fallen_silent, |is_alive| !is_alive)
        };
        self.latest().any(|entry| entry.end.map_or_else(|| is_dead(entry), |end| end == End::Early))
    }
}

/// The manifests of one job's runs.
#[derive(Debug, Default)]
pub(crate) struct Manifests {
    pub(crate) runs: BTreeMap<String, RunManifest>,
    /// The files that retention has deleted.
    pub(crate) removed: BTreeSet<String>,
    /// The entries that cannot be read.
    pub(crate) damaged: Vec<String>,
}

impl Manifests {
    /// `local` must have been read before this call, since an entry moves from there into the store.
    pub(crate) async fn read(store: &dyn ObjectStore, root: &Path, job: &str, local: &[LocalEntry]) -> Result<Self> {
        let (mut all, mut seen) = (Self::default(), HashSet::new());
        all.add_stored(store, root, job, &mut seen).await?;
        // Entries may have moved into a bundle that the listing was too early for.
        if merged::is_compacted(store, root, job).await? {
            all.add_stored(store, root, job, &mut seen).await?;
        }
        for local in local.iter().filter(|local| local.job == job) {
            all.add(local.entry.clone()).is_alive = Some(local.is_alive);
        }
        Ok(all)
    }

    /// Adds the stored files that are not among those `seen`.
    async fn add_stored(
        &mut self,
        store: &dyn ObjectStore,
        root: &Path,
        job: &str,
        seen: &mut HashSet<Path>,
    ) -> Result<()> {
        let is_entry = |name: &str| (name.ends_with(".json") || name.ends_with(".jsonl")) && !name.starts_with('.');
        let files = store.list(Some(&folder_of(root, job)?)).try_filter(|file| {
            let is_wanted = file.size <= MAX_ENTRY_BYTES && file.location.filename().is_some_and(is_entry);
            std::future::ready(is_wanted && seen.insert(file.location.clone()))
        });
        let read = files
            .err_into()
            .map_ok(|file| async move { anyhow::Ok((fetch(store, &file.location).await?, file.location)) });
        let mut files = read.try_buffer_unordered(CONCURRENT_REQUESTS).boxed();
        while let Some((bytes, path)) = files.try_next().await? {
            let Some(bytes) = bytes else { continue };
            let is_bundle = path.extension() == Some("jsonl");
            let entries = bytes.trim_ascii_end().split(|&byte| is_bundle && byte == b'\n').map(Entry::decode);
            if entries.map(|entry| entry.map(|entry| _ = self.add(entry))).fold(Ok(()), Result::and).is_err() {
                self.damaged.push(path.to_string());
            }
        }
        Ok(())
    }

    fn add(&mut self, mut entry: Entry) -> &mut RunManifest {
        let run = self.runs.entry(entry.run.clone()).or_default();
        self.removed.append(&mut entry.removed);
        run.files.extend(std::mem::take(&mut entry.files));
        let order = |entry: &Entry| (entry.end.is_some(), entry.number, entry.time_ns);
        if run.latest.get(&entry.sink).is_none_or(|latest| order(latest) < order(&entry)) {
            run.latest.insert(entry.sink.clone(), entry);
        }
        run
    }
}
