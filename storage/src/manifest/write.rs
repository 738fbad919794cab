//! Keeps the manifest of a run that is going.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use backon::Retryable;
use gputap_core::{Balance, Ledger, Run};
use gputap_tables::{Table, unix_now_ns};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Command, Conversion, End, Entry, LossCount, VERSION};
use crate::spool::backoff;
use crate::state::{FileName, RunFolder, is_at};
use crate::store::Store;

/// The local entry is padded to this size from the start and rewritten in place, so that a full disk cannot stop it.
const RESERVED_BYTES: usize = 32 << 10;
/// Files that are stored within this time of each other share an entry.
const GATHER_FOR: Duration = Duration::from_secs(5);
/// A run stores an entry at least this often, so that readers on other hosts can tell that it lives.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(600);

struct ClosedFile {
    rows: u64,
    is_stored: bool,
}

/// What a manifest says of its run from the start. [`Entry`] describes each.
pub(crate) struct Facts {
    pub(crate) has_state_in_store: bool,
    pub(crate) has_retention: bool,
    pub(crate) conversion: Option<Conversion>,
}

struct State {
    /// What the next entry has so far, without its files and the ledger's counts.
    next: Entry,
    /// The files that no stored entry lists.
    files: BTreeMap<FileName, ClosedFile>,
    /// The paths and the sizes of the files of detail that retention has not heard of yet.
    stored_detail: Vec<(String, u64)>,
    local: File,
    local_bytes: usize,
}

pub(crate) struct Manifest {
    folder: Arc<RunFolder>,
    store: Arc<Store>,
    program: String,
    ledger: OnceLock<Ledger>,
    state: Mutex<State>,
    /// Held while an entry is on its way to the store.
    sending: tokio::sync::Mutex<()>,
    has_news: Notify,
}

impl Manifest {
    /// Takes the room for the local entry.
    pub(crate) fn create(
        folder: Arc<RunFolder>,
        store: Arc<Store>,
        run: &Run,
        Facts { has_state_in_store, has_retention, conversion }: Facts,
    ) -> Result<Self> {
        let next = Entry {
            version: VERSION,
            run: run.id().into(),
            sink: folder.sink.clone(),
            host: run.host().into(),
            has_state_in_store,
            has_retention,
            conversion,
            ..Entry::default()
        };
        let local = File::create(folder.manifest())?;
        let manifest = Self {
            folder,
            store,
            program: run.tag().into(),
            ledger: OnceLock::new(),
            state: Mutex::new(State {
                next,
                files: BTreeMap::new(),
                stored_detail: Vec::new(),
                local,
                local_bytes: RESERVED_BYTES,
            }),
            sending: tokio::sync::Mutex::default(),
            has_news: Notify::new(),
        };
        manifest.save().inspect_err(|_| manifest.discard())?;
        Ok(manifest)
    }

    /// The run has begun, and its counts are in this ledger.
    pub(crate) fn begin(&self, ledger: Ledger) {
        self.ledger.get_or_init(|| ledger);
        self.has_news.notify_one();
    }

    pub(crate) fn ledger(&self) -> Option<&Ledger> {
        self.ledger.get()
    }

    /// Leaves no trace of a run that never began.
    pub(crate) fn discard(&self) {
        let _ = std::fs::remove_file(self.folder.manifest());
    }

    pub(crate) fn file_closed(&self, name: FileName, rows: u64) {
        self.state.lock().files.insert(name, ClosedFile { rows, is_stored: false });
    }

    pub(crate) fn file_stored(&self, name: &FileName, bytes: u64) {
        let State { files, next, stored_detail, .. } = &mut *self.state.lock();
        if let Some(file) = files.get_mut(name) {
            file.is_stored = true;
            stored_detail
                .extend((next.has_retention && name.table.is_detail()).then(|| (self.folder.destination(name), bytes)));
            self.has_news.notify_one();
        }
    }

    pub(crate) fn take_stored_detail(&self) -> Vec<(String, u64)> {
        std::mem::take(&mut self.state.lock().stored_detail)
    }

    /// Call it before the files are deleted. It cannot fail, since deleting them may be what makes room for the entry.
    pub(crate) async fn files_removed(&self, paths: impl IntoIterator<Item = String>) {
        self.state.lock().next.removed.extend(paths);
        if self.save().and(self.send().await).is_err() {
            self.has_news.notify_one();
        }
    }

    /// The next entry as of now, with those of the files that `is_listed` chooses.
    fn entry(&self, state: &State, is_listed: impl Fn(&ClosedFile) -> bool) -> Entry {
        let mut entry = Entry { time_ns: unix_now_ns(), ..state.next.clone() };
        for (name, file) in state.files.iter().filter(|(_, file)| is_listed(file)) {
            entry.files.insert(self.folder.destination(name), file.rows);
            let counts = entry.tables.entry(name.table.name().into()).or_default();
            counts.listed += file.rows;
            counts.last_file = counts.last_file.max(name.sequence);
        }
        let Some(statement) = self.ledger.get().map(|ledger| ledger.statement(entry.end.is_some())) else {
            return entry;
        };
        for (table, Balance { produced, written, filtered, lost }) in statement.balances {
            let counts = entry.tables.entry(table.name().into()).or_default();
            (counts.produced, counts.written, counts.filtered, counts.lost) = (produced, written, filtered, lost);
        }
        let losses = statement.losses.into_iter().map(|(cause, count)| LossCount {
            place: cause.place.to_string(),
            reason: cause.reason.to_string(),
            table: cause.table.map(Table::name).map(str::to_owned),
            count,
        });
        entry.losses = losses.collect();
        entry.command = statement.command_status.map(|status| Command {
            name: self.program.clone(),
            exit_code: status.code(),
            signal: status.signal(),
        });
        entry
    }

    /// Brings the local entry up to date, and makes it again if it was deleted.
    pub(crate) fn save(&self) -> Result<()> {
        let state = &mut *self.state.lock();
        let mut bytes = self.entry(state, |_| true).encode()?;
        state.local_bytes = state.local_bytes.max(bytes.len());
        bytes.resize(state.local_bytes, b' ');
        // First through the descriptor, which follows a folder that was moved, and writes where nothing can be created.
        let outcome = state.local.write_all_at(&bytes, 0);
        if is_at(&state.local, &self.folder.manifest()) {
            return Ok(outcome?);
        }
        self.folder.restore()?;
        state.local = File::create(self.folder.manifest())?;
        self.has_news.notify_one();
        Ok(state.local.write_all_at(&bytes, 0)?)
    }

    /// Stores the next entry. It lists only files that are in the store, so a reader never looks for one too early.
    async fn send(&self) -> Result<()> {
        let _sending = self.sending.lock().await;
        let entry = self.entry(&self.state.lock(), |file| file.is_stored);
        if entry.end.is_some() || self.ledger.get().is_none() {
            return Ok(());
        }
        self.store.put(&entry.path(&self.folder.partition), entry.encode()?).await?;
        let State { next, files, .. } = &mut *self.state.lock();
        files.retain(|name, _| !entry.files.contains_key(&self.folder.destination(name)));
        next.removed.retain(|path| !entry.removed.contains(path));
        (next.number, next.tables) = (entry.number + 1, entry.tables);
        Ok(())
    }

    /// The task that stores entries while the run goes on.
    pub(crate) async fn send_forever(&self) {
        loop {
            let _ = tokio::time::timeout(HEARTBEAT, self.has_news.notified()).await;
            // The spool tells the user of a store that is unreachable.
            let _ = (|| self.send()).retry(backoff()).await;
            tokio::time::sleep(GATHER_FOR).await;
        }
    }

    /// Records in the local entry that every row has been accounted for.
    pub(crate) fn end(&self) -> Result<()> {
        self.state.lock().next.end = Some(End::Finished);
        self.save()?;
        Ok(self.state.lock().local.sync_data()?)
    }

    /// Moves the local entry into the store, once the spool is empty.
    pub(crate) async fn send_last(&self) -> Result<()> {
        let _sending = self.sending.lock().await;
        self.save()?;
        store_last_entry(&self.folder, &self.store).await
    }
}

/// Moves a run's local entry into the store. In a folder that is a rename, which needs no room.
pub(crate) async fn store_last_entry(folder: &RunFolder, store: &Store) -> Result<()> {
    let path = folder.manifest();
    let bytes = match std::fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        bytes => bytes?,
    };
    let Ok(mut entry) = Entry::decode(&bytes) else {
        // The entries in the store then have no end, which says the same.
        return Ok(std::fs::remove_file(path)?);
    };
    entry.end.get_or_insert(End::Early);
    let mut new = entry.encode()?;
    let (length, file) = (new.len(), File::options().write(true).open(&path)?);
    // Padded first, so that the file is an entry whenever this process dies.
    new.resize(length.max(bytes.len()), b' ');
    file.write_all_at(&new, 0).and_then(|()| file.set_len(length as u64)).and_then(|()| file.sync_data())?;
    store.take(&path, &entry.path(&folder.partition)).await
}
