//! A view of a store in which damaged and stray files are not there, and every byte that is read is verified.
//!
//! A table of a job is inspected when it is first listed, so a query opens no file of a job that it does not read.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use gputap_tables::Table;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult,
};
use parking_lot::Mutex;

use super::inventory::{Condition, FoundFile, Inventory};
use super::overlay::refused;
use crate::manifest::{LocalEntry, MANIFESTS, Manifests};
use crate::merged;
use crate::parquet::{Footer, Selection, catch_damage, read_selected};
use crate::state::{job_of, partition};
use crate::store::CONCURRENT_REQUESTS;

#[derive(Debug)]
pub(super) struct Verifier {
    store: Arc<dyn ObjectStore>,
    is_bucket: bool,
    local_entries: Vec<LocalEntry>,
    /// How many more bytes are verified although no query has asked for them.
    budget: AtomicU64,
    pub(super) jobs: tokio::sync::Mutex<BTreeMap<String, Inventory>>,
    /// The files in a table's folder that are in no job's.
    pub(super) misplaced: Mutex<BTreeSet<String>>,
    /// The files whose bytes have not all been verified.
    unverified: Mutex<HashMap<Path, (ObjectMeta, Arc<Footer>)>>,
    /// What reads have found out about files that were taken for good.
    findings: Mutex<HashMap<Path, Condition>>,
}

/// The job of a file at `TABLE/job=ID/date=DATE/NAME`.
fn job_in(path: &Path) -> Option<String> {
    let [_, job, date, _] = path.as_ref().split('/').collect::<Vec<_>>()[..] else { return None };
    job_of(job).filter(|_| date.starts_with("date="))
}

fn is_parquet(file: &ObjectMeta) -> bool {
    file.location.extension() == Some("parquet")
}

impl Verifier {
    pub(super) fn new(
        store: Arc<dyn ObjectStore>,
        is_bucket: bool,
        local_entries: Vec<LocalEntry>,
        budget: u64,
    ) -> Self {
        let (jobs, misplaced, unverified, findings) = Default::default();
        Self { store, is_bucket, local_entries, budget: budget.into(), jobs, misplaced, unverified, findings }
    }

    async fn read(&self, path: &Path, range: Range<u64>) -> Result<Bytes> {
        Ok(self.store.get_range(path, range).await?)
    }

    /// What a failed read says of its file. A bucket's other errors are the network's, and say nothing.
    fn condition_after(&self, error: &anyhow::Error) -> Option<Condition> {
        match error.downcast_ref() {
            Some(object_store::Error::NotFound { .. }) => Some(Condition::Gone),
            _ => (!self.is_bucket).then_some(Condition::Damaged),
        }
    }

    async fn inspect(&self, meta: ObjectMeta) -> Result<FoundFile> {
        let mut file = FoundFile { meta, footer: None, condition: Condition::Stray };
        let (path, size) = (file.meta.location.clone(), file.meta.size);
        if job_in(&path).is_none() || path.filename().is_some_and(|name| name.starts_with(['.', '_'])) {
            return Ok(file);
        }
        let is_whole = async {
            let Some(footer) = Footer::read(size, |range| self.read(&path, range)).await? else { return Ok(false) };
            let footer = file.footer.insert(Arc::new(footer)).clone();
            let Some(checksums) = &footer.checksums else { return Ok(true) };
            if self.budget.try_update(Relaxed, Relaxed, |budget| budget.checked_sub(size)).is_ok() {
                return checksums.verify(|range| self.read(&path, range)).await;
            }
            self.unverified.lock().insert(path.clone(), (file.meta.clone(), footer.clone()));
            Ok(true)
        };
        file.condition = match is_whole.await {
            Ok(true) => Condition::Good,
            Ok(false) if file.run_and_number().is_some() => Condition::Damaged,
            Ok(false) => Condition::Stray,
            Err(error) => self.condition_after(&error).ok_or(error)?,
        };
        Ok(file)
    }

    /// Lists a table's files and inspects them, but for those that are `known`.
    async fn find_files(&self, job: &str, table: Table, known: Vec<FoundFile>) -> Result<Vec<FoundFile>> {
        let folder = Path::parse(format!("{}/{}", table.name(), partition(job)))?;
        let mut files: HashMap<_, _> = known.into_iter().map(|file| (file.meta.location.clone(), file)).collect();
        for is_second in [false, true] {
            // Files may have been merged and deleted while they were listed or inspected.
            if is_second && !merged::is_compacted(&*self.store, &Path::default(), job).await? {
                break;
            }
            let is_new = |file: &ObjectMeta| {
                is_parquet(file)
                    && !files.contains_key(&file.location)
                    && (!is_second || merged::number_of(file).is_some())
            };
            let listed = self.store.list(Some(&folder)).try_filter(|file| std::future::ready(is_new(file))).err_into();
            let found = listed.map_ok(|file| self.inspect(file)).try_buffer_unordered(CONCURRENT_REQUESTS).boxed();
            let found: Vec<_> = found.try_collect().await?;
            files.extend(found.into_iter().map(|file| (file.meta.location.clone(), file)));
        }
        Ok(files.into_values().collect())
    }

    /// The runs that have rows in the merged files of the tables that have been listed.
    pub(super) async fn merged_runs(&self) -> HashSet<String> {
        let jobs = self.jobs.lock().await;
        let files = jobs.values().flat_map(|inventory| inventory.tables.values().flatten());
        let merged = files.filter(|file| matches!(file.condition, Condition::Merged(_)));
        let runs: HashSet<_> = merged.filter_map(|file| Some(file.run_and_number()?.0)).collect();
        runs.into_iter().map(str::to_owned).collect()
    }

    /// The files of one table of one job that are fit to be read. They are the same at every call, until some are
    /// set aside.
    pub(super) async fn good_files(&self, job: &str, table: Table) -> Result<Vec<FoundFile>> {
        let mut jobs = self.jobs.lock().await;
        let inventory = match jobs.entry(job.to_owned()) {
            std::collections::btree_map::Entry::Occupied(known) => known.into_mut(),
            std::collections::btree_map::Entry::Vacant(place) => {
                // Read before the files are listed, so that they list no file which comes later.
                let manifests = Manifests::read(&*self.store, &Path::default(), job, &self.local_entries).await?;
                place.insert(Inventory { job: job.into(), manifests, tables: BTreeMap::new() })
            }
        };
        if !inventory.tables.contains_key(&table) {
            inventory.add(table, self.find_files(job, table, Vec::new()).await?);
        }
        Ok(inventory.tables[&table].iter().filter(|file| file.condition == Condition::Good).cloned().collect())
    }

    async fn list(&self, prefix: Path, only_job: Option<String>) -> Result<Vec<ObjectMeta>> {
        let mut parts = prefix.as_ref().split('/');
        let Some(table) = parts.next().and_then(Table::named) else { return Ok(Vec::new()) };
        let mut jobs = BTreeSet::from_iter(only_job.or_else(|| parts.next().and_then(job_of)));
        if jobs.is_empty() {
            let mut files = self.store.list(Some(&prefix));
            while let Some(file) = files.try_next().await? {
                match job_in(&file.location) {
                    Some(job) => _ = jobs.insert(job),
                    None => self.misplaced.lock().extend(is_parquet(&file).then(|| file.location.to_string())),
                }
            }
            // A job may have lost all its files of this table.
            let mut entries = self.store.list(Some(&MANIFESTS.into()));
            while let Some(entry) = entries.try_next().await? {
                jobs.extend(entry.location.as_ref().split('/').nth(1).and_then(job_of));
            }
            jobs.extend(self.local_entries.iter().map(|entry| entry.job.clone()));
        }
        let mut files = Vec::new();
        for job in jobs {
            files.extend(self.good_files(&job, table).await?.into_iter().map(|file| file.meta));
        }
        files.retain(|file| file.location.prefix_matches(&prefix));
        Ok(files)
    }

    async fn get(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let unverified = self.unverified.lock().get(path).cloned().filter(|_| !options.head);
        let Some((meta, checksums)) = unverified.as_ref().and_then(|it| Some((&it.0, it.1.checksums.as_ref()?))) else {
            return Ok(self.store.get_opts(path, options).await?);
        };
        let verified = |is_whole: bool| {
            if !is_whole {
                self.findings.lock().insert(path.clone(), Condition::Damaged);
            }
            ensure!(is_whole, "{path} is damaged");
            Ok(())
        };
        let Some(range) = &options.range else {
            verified(checksums.verify(|range| self.read(path, range)).await?)?;
            return Ok(self.store.get_opts(path, options).await?);
        };
        let range = range.as_range(meta.size)?;
        let blocks = checksums.whole_blocks(&range);
        let bytes = self.read(path, blocks.clone()).await?;
        verified(bytes.len() as u64 == blocks.end - blocks.start && checksums.hold_for(blocks.start, &bytes))?;
        let wanted = bytes.slice((range.start - blocks.start) as usize..(range.end - blocks.start) as usize);
        let (payload, (attributes, extensions)) = (stream::iter([Ok(wanted)]).boxed(), Default::default());
        Ok(GetResult { payload: GetResultPayload::Stream(payload), meta: meta.clone(), range, attributes, extensions })
    }

    /// Sets aside the files that reads have found to be damaged or gone, and says whether there were any. If there were
    /// none, `decodes` has the files without checksums decoded, which alone can show their damage.
    pub(super) async fn set_aside_bad_files(&self, decodes: bool) -> Result<bool> {
        let mut findings = std::mem::take(&mut *self.findings.lock());
        let (decodes, mut has_changed) = (decodes && findings.is_empty(), false);
        for (job, inventory) in self.jobs.lock().await.iter_mut() {
            let mut changed_tables = BTreeSet::new();
            for (&table, files) in &mut inventory.tables {
                for file in files.iter_mut().filter(|file| file.condition == Condition::Good) {
                    let mut finding = findings.remove(&file.meta.location);
                    if decodes && file.footer.as_ref().is_some_and(|footer| footer.checksums.is_none()) {
                        let bytes = self.read(&file.meta.location, 0..file.meta.size).await?;
                        let all = Selection { table, job, columns: None, having: None };
                        let decoded = catch_damage(|| read_selected(bytes, &all)?.try_for_each(|it| it.map(drop)));
                        finding = decoded.is_err().then_some(Condition::Damaged);
                    }
                    file.condition = finding.unwrap_or(Condition::Good);
                    changed_tables.extend(finding.map(|_| table));
                }
            }
            has_changed |= !changed_tables.is_empty();
            // A merged file may have taken the place of one that is gone, and a damaged one's files may still be there.
            if !changed_tables.is_empty() && merged::is_compacted(&*self.store, &Path::default(), job).await? {
                for table in changed_tables {
                    let mut known = inventory.tables.remove(&table).unwrap_or_default();
                    known.retain(|file| !matches!(file.condition, Condition::Merged(_)));
                    inventory.add(table, self.find_files(job, table, known).await?);
                }
            }
        }
        Ok(has_changed)
    }
}

/// A verifier as a store that can only be read.
#[derive(Debug)]
pub(super) struct Verified {
    pub(super) verifier: Arc<Verifier>,
    /// With a job, no other job's files are listed or inspected.
    pub(super) job: Option<String>,
}

impl std::fmt::Display for Verified {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.verifier.store.fmt(out)
    }
}

fn store_error(error: anyhow::Error) -> object_store::Error {
    error.downcast().unwrap_or_else(|error| object_store::Error::Generic { store: "store", source: error.into() })
}

#[async_trait]
impl ObjectStore for Verified {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> object_store::Result<GetResult> {
        self.verifier.get(path, options).await.map_err(|error| {
            if let Some(condition) = self.verifier.condition_after(&error) {
                self.verifier.findings.lock().insert(path.clone(), condition);
            }
            store_error(error)
        })
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, object_store::Result<ObjectMeta>> {
        let (verifier, prefix) = (self.verifier.clone(), prefix.cloned().unwrap_or_default());
        let job = self.job.clone();
        let files = async move { verifier.list(prefix, job).await.map_err(store_error) };
        files.map_ok(|files| stream::iter(files).map(Ok)).try_flatten_stream().boxed()
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> object_store::Result<ListResult> {
        refused()
    }

    async fn put_opts(&self, _: &Path, _: PutPayload, _: PutOptions) -> object_store::Result<PutResult> {
        refused()
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> object_store::Result<Box<dyn MultipartUpload>> {
        refused()
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, object_store::Result<Path>>,
    ) -> BoxStream<'static, object_store::Result<Path>> {
        paths.map(|_| refused()).boxed()
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> object_store::Result<()> {
        refused()
    }
}
