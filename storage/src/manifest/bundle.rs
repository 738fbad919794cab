//! Puts many entries of a job's manifests into one file. Reading an entry twice changes nothing, so the entries are simply
//! deleted once their bundle is stored.

use std::collections::BTreeMap;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;

use super::read::folder_of;
use super::{Entry, MANIFESTS};
use crate::state::partition;
use crate::store::{CONCURRENT_REQUESTS, Store, fetch};

/// The entries of a bundle come to at most this, far below what a reader takes.
const BUNDLE_BYTES: u64 = 16 << 20;

/// Returns how many of the entries it has bundled. One that cannot be read stays.
async fn bundle(store: &Store, job: &str, paths: Vec<Path>) -> Result<usize> {
    let read = |path: Path| async move { anyhow::Ok((fetch(&*store.objects, &path).await?, path)) };
    let mut files = stream::iter(paths).map(read).buffer_unordered(CONCURRENT_REQUESTS);
    let (mut runs, mut bundled) = (BTreeMap::<_, Entry>::new(), Vec::new());
    while let Some((bytes, path)) = files.try_next().await? {
        let Some(mut entry) = bytes.and_then(|bytes| Entry::decode(&bytes).ok()) else { continue };
        let latest = runs.entry((entry.run.clone(), entry.sink.clone())).or_default();
        if entry.number >= latest.number {
            std::mem::swap(latest, &mut entry);
        }
        latest.files.extend(entry.files);
        latest.removed.extend(entry.removed);
        bundled.push(path);
    }
    if bundled.len() < 2 {
        return Ok(0);
    }
    let lines = runs.values().map(Entry::encode).collect::<Result<Vec<_>>>()?.concat();
    let name = format!("{MANIFESTS}/{}/merged-{:016x}.jsonl", partition(job), fastrand::u64(..));
    if !store.create(&name, lines).await? {
        return Ok(0);
    }
    store.delete_all(&bundled).await.map(|()| bundled.len())
}

/// Bundles all entries but each run's last, whose name says when the job began. Returns how many there were.
pub(crate) async fn bundle_entries(store: &Store, job: &str) -> Result<usize> {
    let mut entries: Vec<_> = store.objects.list(Some(&folder_of(&store.root, job)?)).try_collect().await?;
    let is_numbered = |name: &str| name.ends_with(".json") && !name.ends_with("-end.json") && !name.starts_with('.');
    entries.retain(|entry| entry.location.filename().is_some_and(is_numbered) && entry.size < BUNDLE_BYTES);
    entries.sort_by(|a, b| a.location.cmp(&b.location));
    let (mut count, mut paths, mut bytes) = (0, Vec::new(), 0);
    for entry in entries {
        bytes += entry.size;
        paths.push(entry.location);
        if bytes >= BUNDLE_BYTES {
            count += bundle(store, job, std::mem::take(&mut paths)).await?;
            bytes = 0;
        }
    }
    Ok(count + bundle(store, job, paths).await?)
}
