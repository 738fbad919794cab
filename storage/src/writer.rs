//! Writes one run's tables to a store.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use backon::Retryable;
use futures::TryStreamExt;
use gputap_core::{Gauge, Ledger, Receipt, Run};
use gputap_tables::{Batch, Table};

use crate::config::StoreConfig;
use crate::housekeeping::Housekeeping;
use crate::manifest::{Conversion, Facts, LocalEntry, Manifest, Manifests};
use crate::merged;
use crate::reconversion::{Superseded, find_superseded};
use crate::segment::{PendingFile, Segment};
use crate::spool::{Spool, backoff};
use crate::state::{CLOSED, FileName, JOURNAL, RunFolder};
use crate::store::{Location, Store};

/// Loss reason: stored files were deleted or moved.
pub const FILES_MISSING: &str = "their files are missing";

/// What a writer needs beside its store's config.
#[derive(Default)]
pub struct WriterSetup {
    /// Whether it opens although the bucket cannot be reached yet.
    pub waits_for_bucket: bool,
    /// Is kept at the bytes in the spool.
    pub spool_bytes: Gauge,
    /// What is being converted, if anything is.
    pub conversion: Option<Conversion>,
}

/// The closed files that have not reached the store.
pub struct Backlog {
    /// How many there are.
    pub files: usize,
    /// Their size.
    pub bytes: u64,
    /// Why the last attempt to send one failed, if it did.
    pub failure: Option<String>,
}

/// A file that is being written. Without a journal, its rows are acknowledged only when it is closed.
struct OpenFile {
    segment: Segment,
    receipt: Option<Receipt>,
}

/// The open files of one run, with its spool.
pub struct Writer {
    host: String,
    /// A conversion has no journals, since its input stays.
    has_journals: bool,
    roll_bytes: u64,
    open: BTreeMap<Table, OpenFile>,
    closed_tables: BTreeSet<Table>,
    /// The files that were closed for a folder, with their rows, as long as they are not known to be gone.
    closed_files: Vec<(FileName, u64)>,
    superseded: Vec<Superseded>,
    is_finished: bool,
    store: Arc<Store>,
    state: PathBuf,
    manifest: Arc<Manifest>,
    folder: Arc<RunFolder>,
    spool: Spool,
    housekeeping: Housekeeping,
}

impl Writer {
    /// Makes sure that it can write.
    pub async fn open(config: &StoreConfig, run: &Run, setup: WriterSetup) -> Result<Self> {
        let store = Arc::new(config.location.open().await?);
        if let Location::Bucket(bucket) = &config.location
            && !setup.waits_for_bucket
        {
            bucket.try_out(&*store.objects, run.id()).await?;
        }
        let superseded = match &setup.conversion {
            Some(conversion) => find_superseded(&store, run, conversion).await?,
            None => Vec::new(),
        };
        let advice = "cannot keep a journal; set `state_dir` or XDG_STATE_HOME to a folder that is writable";
        let state = config.state_folder_for(&store).context(advice)?;
        let folder = RunFolder::create(&state, run).with_context(|| state.display().to_string()).context(advice)?;
        let folder = Arc::new(folder);
        let has_state_in_store = config.folder().is_some_and(|root| state == root.join(".gputap"));
        let facts = Facts { has_state_in_store, has_retention: config.has_retention(), conversion: setup.conversion };
        let manifest = Manifest::create(folder.clone(), store.clone(), run, facts);
        let manifest = Arc::new(manifest.inspect_err(|_| _ = folder.remove()).context("cannot keep a manifest")?);
        Ok(Self {
            host: run.host().to_owned(),
            has_journals: run.lag().is_some(),
            roll_bytes: config.roll_bytes,
            open: BTreeMap::new(),
            closed_tables: BTreeSet::new(),
            closed_files: Vec::new(),
            superseded,
            is_finished: false,
            spool: Spool::start(folder.clone(), store.clone(), manifest.clone(), setup.spool_bytes),
            housekeeping: Housekeeping::start(config, state.clone(), run, &store, &folder, &manifest),
            store,
            state,
            manifest,
            folder,
        })
    }

    /// Records that the run has begun. The manifest takes its counts from this handle on the ledger.
    pub fn begin(&self, ledger: Ledger) {
        self.manifest.begin(ledger);
    }

    /// Adds a batch to its table's file, and closes that if it is full. A row counts as written once it is in a journal:
    /// from there it reaches the store whatever happens to gputap.
    pub fn append(&mut self, batch: &Batch, receipt: Receipt) -> Result<()> {
        let file = match self.open.entry(batch.table()) {
            Entry::Occupied(file) => file.into_mut(),
            Entry::Vacant(place) => {
                let begin = || {
                    self.folder.restore()?;
                    Segment::begin(&self.folder, batch.table(), &self.host, self.has_journals)
                };
                // A deletion that is under way may take the folder again between the two.
                let segment = (0..4).find_map(|_| begin().ok()).map_or_else(begin, Ok)?;
                place.insert(OpenFile { segment, receipt: None })
            }
        };
        file.segment.write(batch)?;
        match &mut file.receipt {
            _ if self.has_journals => receipt.written(),
            Some(held) => held.merge(receipt),
            None => file.receipt = Some(receipt),
        }
        if file.segment.is_full(self.roll_bytes) { self.roll(|table, _| table == batch.table()) } else { Ok(()) }
    }

    /// Closes the files that are due, given their table and their age. One that fails does not stop the others.
    pub fn roll(&mut self, is_due: impl Fn(Table, Duration) -> bool) -> Result<()> {
        let mut outcome = Ok(());
        for (table, file) in self.open.extract_if(.., |&table, file| is_due(table, file.segment.age())) {
            match file.segment.close(&self.folder) {
                Ok((name, rows)) => {
                    file.receipt.into_iter().for_each(Receipt::written);
                    if rows > 0 {
                        self.manifest.file_closed(name.clone(), rows);
                        self.closed_files.extend(self.store.folder.is_some().then(|| (name.clone(), rows)));
                        self.closed_tables.insert(table);
                    }
                    self.spool.add(name);
                }
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    /// Makes the journals outlive a crash of the machine, and brings the manifest up to date. What has been deleted or
    /// moved is made again.
    pub async fn sync(&mut self) -> Result<()> {
        let (restored, saved) = (self.folder.restore(), self.manifest.save());
        let synced = self.open.values_mut().try_for_each(|file| file.segment.sync(&self.folder));
        if restored? {
            self.count_missing_files().await;
        }
        saved.and(synced.map_err(Into::into))
    }

    /// Tells the ledger of closed files that are gone, so that the summary and `top` do not call their rows written.
    async fn count_missing_files(&mut self) {
        let (Some(root), Some(ledger), folder) = (&self.store.folder, self.manifest.ledger(), &self.folder) else {
            return;
        };
        // In the order in which a file moves.
        let places = |name: &FileName| {
            [folder.file(name, JOURNAL), folder.file(name, CLOSED), root.join(folder.destination(name))]
        };
        let is_gone = |(name, _): &mut (FileName, u64)| places(name).iter().all(|path| !path.exists());
        let gone: Vec<_> = self.closed_files.extract_if(.., is_gone).collect();
        if gone.is_empty() {
            return;
        }
        let (job, local) = (folder.job(), LocalEntry::all(&self.state));
        let manifests = Manifests::read(&*self.store.objects, &self.store.root, &job, &local).await.unwrap_or_default();
        let mut accounted = manifests.removed;
        for table in BTreeSet::from_iter(gone.iter().map(|(name, _)| name.table)) {
            accounted.extend(merged::paths_of_run(&self.store, &job, table, &folder.run).await.unwrap_or_default());
        }
        for (name, rows) in gone.into_iter().filter(|(name, _)| !accounted.contains(&folder.destination(name))) {
            ledger.lost_after_writing(name.table, FILES_MISSING, rows);
        }
    }

    /// Whether this run has closed a file of the table.
    pub fn has_rows_of(&self, table: Table) -> bool {
        self.closed_tables.contains(&table)
    }

    /// What waits in the spool.
    pub fn backlog(&self) -> Backlog {
        let waiting = self.spool.waiting();
        Backlog { files: waiting.files.len(), bytes: waiting.bytes, failure: waiting.failure.clone() }
    }

    /// The folder in which files wait.
    pub fn spool_folder(&self) -> String {
        self.folder.shown().to_string()
    }

    /// Waits until the spool holds less than `bytes`. A conversion stops waiting at the first failure.
    pub async fn wait_for_spool(&self, bytes: u64) -> Result<()> {
        self.spool.shrink(bytes, !self.has_journals).await
    }

    /// Whether the store has all files and the end of the manifest.
    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    /// Keeps the earlier conversions of the same input, since this one has failed.
    pub fn keep_superseded(&mut self) {
        self.superseded.clear();
    }

    /// Ends the run, whose files must all be closed. What is not sent within `timeout` stays in the spool.
    pub async fn finish(&mut self, timeout: Duration) -> Result<()> {
        let ended = self.manifest.end();
        let drained = tokio::time::timeout(timeout, self.drain()).await.unwrap_or(Ok(()));
        self.count_missing_files().await;
        drained.and(if self.is_finished { Ok(()) } else { ended })
    }

    async fn drain(&mut self) -> Result<()> {
        self.wait_for_spool(0).await?;
        self.housekeeping.finish().await;
        for earlier in &self.superseded {
            earlier.delete(&self.store).await?;
        }
        // On a full disk, the end of the manifest can still be stored.
        let filled = self.fill_empty_tables().await;
        self.wait_for_spool(0).await?;
        let is_live = self.has_journals;
        (|| self.manifest.send_last()).retry(backoff()).when(|_| is_live).await?;
        self.is_finished = true;
        filled
    }

    /// Each table that has no file at all gets an empty one, so that a query of it finds no rows.
    async fn fill_empty_tables(&mut self) -> Result<()> {
        for &table in Table::ALL {
            // Credentials may not allow listing.
            if matches!(self.store.objects.list(Some(&self.store.path(table.name())?)).try_next().await, Ok(None)) {
                let name = FileName::next(table);
                PendingFile::in_run_folder(&self.folder, &name, &self.host)?.close()?;
                self.spool.add(name);
            }
        }
        Ok(())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if self.manifest.ledger().is_none() {
            self.manifest.discard();
        }
        self.folder.remove();
    }
}
