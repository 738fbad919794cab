//! Merges a job's small files, beside running writers and readers. `merged.rs` has the rules that make that safe.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use gputap_tables::Table;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};

use crate::bucket::redacted;
use crate::config::StoreConfig;
use crate::manifest::{MANIFESTS, Manifests, bundle_entries};
use crate::merged;
use crate::parquet::{self, FileWriter, Footer, catch_damage};
use crate::state::{job_of, partition, run_and_number};
use crate::store::{STAGED_PREFIX, Store, fetch, read_footer};

/// Their names are in the merged file's footer, which every reader reads.
const MAX_FILES: usize = 10_000;
/// No more merged files than this are stored in one folder during a listing.
const MAX_UNLISTED: u64 = 10_000;
/// So many files are fetched ahead of the one that is being merged.
const FETCH_AHEAD: usize = 4;
/// A staged file of this age was left by a gputap that died.
const STALE_AFTER: Duration = Duration::from_secs(3600);

/// What a compaction has done.
#[derive(Default)]
pub struct Compaction {
    /// The files that it has merged.
    pub merged: u64,
    /// The files that it has made of them.
    pub made: u64,
    /// The files that an earlier compaction had merged, but not deleted.
    pub cleared: u64,
    /// The entries of manifests that it has put together.
    pub entries: u64,
    /// How many small files it has left as they are, for each reason.
    pub left: BTreeMap<&'static str, u64>,
}

struct Compactor<'a> {
    store: &'a Store,
    job: &'a str,
    manifests: Manifests,
    target_bytes: u64,
    done: &'a mut Compaction,
}

/// A file's rows by its footer, if all its bytes are as they were written.
async fn verified_rows(bytes: &Bytes) -> Result<Option<u64>> {
    let read =
        |range: std::ops::Range<u64>| std::future::ready(Ok(bytes.slice(range.start as usize..range.end as usize)));
    let Some(Footer { rows, checksums: Some(checksums), .. }) = Footer::read(bytes.len() as u64, read).await? else {
        return Ok(None);
    };
    Ok(checksums.verify(read).await?.then_some(rows))
}

impl Compactor<'_> {
    fn inside(&self, path: &Path) -> String {
        path.as_ref().strip_prefix(self.store.root.as_ref()).unwrap_or_default().trim_start_matches('/').to_owned()
    }

    /// The rows of a file that may be merged. Only a file that a manifest lists is final.
    fn listed_rows(&self, table: Table, file: &ObjectMeta) -> Result<u64, &'static str> {
        let run = file.location.filename().and_then(run_and_number).and_then(|(run, _)| self.manifests.runs.get(run));
        let listed = run.and_then(|run| Some((run, *run.files.get(&self.inside(&file.location))?)));
        let (run, rows) = listed.ok_or("no manifest lists them")?;
        let is_retained = table.is_detail() && run.latest().any(|entry| entry.has_retention);
        if is_retained { Err("their runs delete old detail themselves") } else { Ok(rows) }
    }

    fn leave(&mut self, reason: &'static str) {
        *self.done.left.entry(reason).or_default() += 1;
    }

    /// Merges files into `destination`, and deletes them. Says whether it was the first to take that name, unless
    /// there was nothing to merge.
    async fn merge(&mut self, table: Table, files: Vec<(Path, u64)>, destination: &str) -> Result<Option<bool>> {
        let objects = &*self.store.objects;
        let read = |(path, rows): (Path, u64)| async move { anyhow::Ok((fetch(objects, &path).await?, path, rows)) };
        let mut fetched = stream::iter(files).map(read).buffered(FETCH_AHEAD);
        let (mut writer, mut names, mut paths) =
            (FileWriter::new(Vec::new(), table, self.job, "")?, BTreeMap::new(), Vec::new());
        while let Some((bytes, path, listed)) = fetched.try_next().await? {
            let Some(bytes) = bytes else { continue };
            if verified_rows(&bytes).await? != Some(listed) {
                self.leave("they are damaged");
                continue;
            }
            if !parquet::has_known_columns(&bytes, table)? {
                self.leave("a newer gputap wrote them");
                continue;
            }
            let copy =
                |rows, batch: Result<_>| batch.and_then(|batch| writer.write(&batch).map(|()| rows + batch.count()));
            let rows = catch_damage(|| parquet::read(bytes)?.try_fold(0, copy)).with_context(|| path.to_string())?;
            ensure!(rows == listed, "{path} gave {rows} rows of {listed}");
            names.insert(path.filename().unwrap_or_default().to_owned(), rows);
            paths.push(path);
        }
        if paths.len() < 2 {
            return Ok(None);
        }
        writer.set_merged(&names)?;
        let is_first = self.store.create(destination, writer.finish()?).await?;
        if is_first {
            self.store.delete_all(&paths).await?;
            (self.done.merged, self.done.made) = (self.done.merged + paths.len() as u64, self.done.made + 1);
        }
        Ok(Some(is_first))
    }

    /// The names of the files that a folder's merged files stand for, or `None` if one of those cannot be read. Those
    /// files that are still there are deleted, once every byte that takes their place has been verified.
    async fn clear(&mut self, merged: &[ObjectMeta], others: &[ObjectMeta]) -> Result<Option<BTreeSet<String>>> {
        let present: BTreeMap<_, _> =
            others.iter().filter_map(|it| Some((it.location.filename()?, &it.location))).collect();
        let mut names = BTreeSet::new();
        for file in merged {
            let Some(footer) = read_footer(&*self.store.objects, file).await? else { return Ok(None) };
            let spent: Vec<_> =
                footer.merged.keys().filter_map(|name| Some((*present.get(name.as_str())?).clone())).collect();
            if !spent.is_empty() {
                let bytes = fetch(&*self.store.objects, &file.location).await?.unwrap_or_default();
                if verified_rows(&bytes).await?.is_none() {
                    return Ok(None);
                }
                self.store.delete_all(&spent).await?;
                self.done.cleared += spent.len() as u64;
            }
            names.extend(footer.merged.into_keys());
        }
        Ok(Some(names))
    }

    /// One day of one table. It stops where another compaction has been quicker, which goes on.
    async fn compact_folder(&mut self, table: Table, folder: &str, files: Vec<ObjectMeta>) -> Result<()> {
        let (merged, mut others): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|file| merged::number_of(file).is_some());
        let Some(covered) = self.clear(&merged, &others).await? else {
            others.iter().for_each(|_| self.leave("a merged file beside them is damaged"));
            return Ok(());
        };
        others.retain(|it| {
            it.size < self.target_bytes / 2 && it.location.filename().is_some_and(|name| !covered.contains(name))
        });
        others.sort_by(|a, b| a.location.cmp(&b.location));
        let (mut groups, mut bytes) = (Vec::<Vec<_>>::new(), u64::MAX);
        let has_several = others.len() > 1;
        for file in others.into_iter().filter(|_| has_several) {
            let Ok(rows) = self.listed_rows(table, &file).inspect_err(|reason| self.leave(reason)) else { continue };
            if bytes.saturating_add(file.size) > self.target_bytes
                || groups.last().is_some_and(|it| it.len() == MAX_FILES)
            {
                groups.push(Vec::new());
                bytes = 0;
            }
            bytes += file.size;
            groups.last_mut().into_iter().for_each(|group| group.push((file.location.clone(), rows)));
        }
        let mut number = merged.iter().filter_map(merged::number_of).max().unwrap_or(0) + 1;
        for group in groups.into_iter().filter(|group| group.len() > 1) {
            match self.merge(table, group, &merged::path_in(folder, number)).await? {
                Some(true) => number += 1,
                Some(false) => break,
                None => {}
            }
        }
        Ok(())
    }

    async fn compact_table(&mut self, table: Table) -> Result<()> {
        let prefix = format!("{}/{}", table.name(), partition(self.job));
        let (mut folders, mut files) =
            (BTreeMap::<_, Vec<_>>::new(), self.store.objects.list(Some(&self.store.path(&prefix)?)));
        while let Some(file) = files.try_next().await? {
            if let [_, _, date, name] = self.inside(&file.location).split('/').collect::<Vec<_>>()[..]
                && run_and_number(name).is_some()
            {
                folders.entry(format!("{prefix}/{date}")).or_default().push(file);
            }
        }
        for (folder, mut files) in folders {
            // A listing may show a merged file, and miss an earlier one that was stored while it went on.
            let numbers: BTreeSet<_> = files.iter().filter_map(merged::number_of).collect();
            let last = numbers.last().copied().unwrap_or(0);
            for number in (last.saturating_sub(MAX_UNLISTED).max(1)..last).filter(|number| !numbers.contains(number)) {
                match self.store.objects.head(&self.store.path(&merged::path_in(&folder, number))?).await {
                    Err(object_store::Error::NotFound { .. }) => {}
                    found => files.push(found?),
                }
            }
            self.compact_folder(table, &folder, files).await?;
        }
        Ok(())
    }
}

fn remove_stale_files(folder: &std::path::Path) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let age = entry.metadata().and_then(|found| found.modified()).ok().and_then(|time| time.elapsed().ok());
        if entry.file_name().to_string_lossy().starts_with(STAGED_PREFIX) && age > Some(STALE_AFTER) {
            let _ = std::fs::remove_file(entry.path());
        }
    }
}

async fn compact_jobs(config: &StoreConfig, only: Option<&str>) -> Result<Compaction> {
    let store = config.location.open().await?;
    ensure!(
        !store.is_write_once,
        "it is a mounted bucket, which cannot store a file only if its name is free; give its URL"
    );
    let folders = store.objects.list_with_delimiter(Some(&store.path(MANIFESTS)?)).await?.common_prefixes;
    let mut jobs: Vec<_> = folders.iter().filter_map(|folder| job_of(folder.filename()?)).collect();
    jobs.retain(|job| only.is_none_or(|only| only == job));
    ensure!(
        !jobs.is_empty(),
        "it has no manifest of {}, and only files that one lists are merged",
        only.map_or("any job", |_| "that job")
    );
    store.folder.iter().for_each(|folder| remove_stale_files(folder));
    let mut done = Compaction::default();
    for job in &jobs {
        if !merged::is_compacted(&*store.objects, &store.root, job).await? {
            store.create(&merged::mark_of(job), Vec::new()).await?;
        }
        let manifests = Manifests::read(&*store.objects, &store.root, job, &[]).await?;
        let mut compactor =
            Compactor { store: &store, job, manifests, target_bytes: config.roll_bytes, done: &mut done };
        for &table in Table::ALL {
            compactor.compact_table(table).await?;
        }
        done.entries += bundle_entries(&store, job).await? as u64;
    }
    Ok(done)
}

/// Merges the small files of one job, or of all, into files of about the store's `roll_size`.
pub async fn compact(config: &StoreConfig, only: Option<&str>) -> Result<Compaction> {
    if let Some(folder) = config.folder() {
        ensure!(folder.is_dir(), "{} is no folder", folder.display());
    }
    compact_jobs(config, only).await.map_err(redacted).with_context(|| format!("cannot compact {}", config.shown()))
}
