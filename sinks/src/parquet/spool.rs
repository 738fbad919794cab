//! Closed files on their way into the store. They wait on disk for as long as it is away.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, anyhow};
use gputap_core::Table;
use gputap_core::internal::{Board, printable};
use tokio::sync::watch;
use tokio::task::{JoinSet, spawn_blocking};

use super::segment::settle;
use super::state::{CLOSED, Folder, JOURNAL, Name};
use super::store::Store;

const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Waiting {
    /// With their sizes.
    pub(super) files: VecDeque<(Name, u64)>,
    pub(super) bytes: u64,
    /// Why the last attempt failed, if it did.
    pub(super) failure: Option<String>,
}

/// Settles a file and sends it, with the file of losses that that may give. Returns how many rows its journal has lost.
pub(super) async fn deliver(folder: &Arc<Folder>, name: &Name, store: &Store) -> Result<u64> {
    let (shared, own) = (folder.clone(), name.clone());
    let lost = spawn_blocking(move || settle(&shared, &own)).await??;
    for name in [name.of_table(Table::Losses), name.clone()] {
        let file = folder.file(&name, CLOSED);
        if file.try_exists()? {
            store.take(&file, &folder.destination(&name)).await?;
        }
    }
    Ok(lost)
}

pub(super) struct Spool {
    folder: Arc<Folder>,
    board: Arc<Board>,
    waiting: watch::Sender<Waiting>,
    /// It ends with this.
    _courier: JoinSet<Option<()>>,
}

async fn carry(
    waiting: watch::Sender<Waiting>,
    folder: Arc<Folder>,
    store: Arc<Store>,
    board: Arc<Board>,
) -> Option<()> {
    let (mut news, mut wait) = (waiting.subscribe(), FIRST_WAIT);
    loop {
        let (name, bytes) = news.wait_for(|it| !it.files.is_empty()).await.ok()?.files[0].clone();
        let failure = deliver(&folder, &name, &store).await.err().map(|error| printable(&format!("{error:#}"), 500));
        let has_failed = failure.is_some();
        waiting.send_modify(|waiting| {
            match (std::mem::replace(&mut waiting.failure, failure), &waiting.failure) {
                (None, Some(cause)) => tracing::warn!("Parquet files wait in {}: {cause}", folder.shown()),
                (Some(_), None) => tracing::info!("Parquet files are being stored again"),
                _ => {}
            }
            // One that cannot be sent does not hold up the others.
            let first = waiting.files.pop_front();
            if has_failed {
                waiting.files.extend(first);
            } else {
                waiting.bytes -= bytes;
                board.spool_bytes.fetch_sub(bytes, Relaxed);
            }
        });
        if has_failed {
            tokio::time::sleep(wait).await;
        }
        wait = if has_failed { (2 * wait).min(LONGEST_WAIT) } else { FIRST_WAIT };
    }
}

impl Spool {
    pub(super) fn start(folder: Arc<Folder>, store: Arc<Store>, board: Arc<Board>) -> Self {
        let (waiting, mut courier) = (watch::Sender::default(), JoinSet::new());
        courier.spawn(carry(waiting.clone(), folder.clone(), store, board.clone()));
        Self { folder, board, waiting, _courier: courier }
    }

    pub(super) fn add(&self, name: Name) {
        let size = |ending| self.folder.file(&name, ending).metadata().map_or(0, |found| found.len());
        let bytes = size(CLOSED) + size(JOURNAL);
        self.board.spool_bytes.fetch_add(bytes, Relaxed);
        self.waiting.send_modify(|waiting| {
            waiting.files.push_back((name, bytes));
            waiting.bytes += bytes;
        });
    }

    pub(super) fn waiting(&self) -> watch::Ref<'_, Waiting> {
        self.waiting.borrow()
    }

    /// Waits until it holds less than this. With `gives_up`, only for as long as nothing fails.
    pub(super) async fn shrink(&self, bytes: u64, gives_up: bool) -> Result<()> {
        let has_room = |it: &Waiting| it.bytes < bytes || it.files.is_empty();
        let mut news = self.waiting.subscribe();
        let waiting = news.wait_for(|it| has_room(it) || (gives_up && it.failure.is_some())).await?;
        if has_room(&waiting) { Ok(()) } else { Err(anyhow!(waiting.failure.clone().unwrap_or_default())) }
    }
}
