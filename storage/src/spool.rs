//! Closed files on their way into the store. They wait on disk for as long as it is unreachable.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, anyhow};
use backon::{BackoffBuilder, ExponentialBuilder};
use gputap_core::Gauge;
use gputap_tables::{Table, printable};
use tokio::sync::watch;
use tokio::task::{JoinSet, spawn_blocking};

use crate::manifest::Manifest;
use crate::segment::rebuild;
use crate::state::{CLOSED, FileName, JOURNAL, RunFolder};
use crate::store::Store;

/// The waits between attempts to reach the store, which never end.
pub(crate) fn backoff() -> ExponentialBuilder {
    let (first, longest) = (Duration::from_millis(250), Duration::from_secs(5));
    ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).without_max_times()
}

#[derive(Default)]
pub(crate) struct Waiting {
    /// With their sizes.
    pub(crate) files: VecDeque<(FileName, u64)>,
    pub(crate) bytes: u64,
    /// Why the last attempt failed, if it did.
    pub(crate) failure: Option<String>,
}

/// Sends a file, after making it from its journal if need be, and any file of losses that comes of that. Returns how
/// many rows its journal has lost.
pub(crate) async fn deliver(folder: &Arc<RunFolder>, name: &FileName, store: &Store) -> Result<u64> {
    let (shared, own) = (folder.clone(), name.clone());
    let lost = spawn_blocking(move || rebuild(&shared, &own)).await??;
    for name in [name.of_table(Table::Losses), name.clone()] {
        let file = folder.file(&name, CLOSED);
        if file.try_exists()? {
            store.take(&file, &folder.destination(&name)).await?;
        }
    }
    Ok(lost)
}

pub(crate) struct Spool {
    folder: Arc<RunFolder>,
    gauge: Gauge,
    waiting: watch::Sender<Waiting>,
    /// The task that sends the files, which ends when the spool is dropped.
    _uploader: JoinSet<Option<()>>,
}

async fn upload_forever(
    waiting: watch::Sender<Waiting>,
    folder: Arc<RunFolder>,
    store: Arc<Store>,
    manifest: Arc<Manifest>,
    gauge: Gauge,
) -> Option<()> {
    let (mut changes, mut waits) = (waiting.subscribe(), backoff().build());
    loop {
        let (name, bytes) = changes.wait_for(|it| !it.files.is_empty()).await.ok()?.files[0].clone();
        let failure = deliver(&folder, &name, &store).await.err().map(|error| printable(&format!("{error:#}"), 500));
        let has_failed = failure.is_some();
        waiting.send_modify(|waiting| {
            match (std::mem::replace(&mut waiting.failure, failure), &waiting.failure) {
                (None, Some(cause)) => tracing::warn!("Parquet files wait in {}: {cause}", folder.shown()),
                (Some(_), None) => tracing::info!("Parquet files are being stored again"),
                _ => {}
            }
            // A file that cannot be sent does not hold up the others.
            let first = waiting.files.pop_front();
            if has_failed {
                waiting.files.extend(first);
            } else {
                waiting.bytes -= bytes;
                gauge.fetch_sub(bytes, Relaxed);
            }
        });
        if has_failed {
            tokio::time::sleep(waits.next()?).await;
        } else {
            manifest.file_stored(&name, bytes);
            waits = backoff().build();
        }
    }
}

impl Spool {
    pub(crate) fn start(folder: Arc<RunFolder>, store: Arc<Store>, manifest: Arc<Manifest>, gauge: Gauge) -> Self {
        let (waiting, mut uploader) = (watch::Sender::default(), JoinSet::new());
        uploader.spawn(upload_forever(waiting.clone(), folder.clone(), store, manifest, gauge.clone()));
        Self { folder, gauge, waiting, _uploader: uploader }
    }

    pub(crate) fn add(&self, name: FileName) {
        let size = |ending| self.folder.file(&name, ending).metadata().map_or(0, |found| found.len());
        let bytes = size(CLOSED) + size(JOURNAL);
        self.gauge.fetch_add(bytes, Relaxed);
        self.waiting.send_modify(|waiting| {
            waiting.files.push_back((name, bytes));
            waiting.bytes += bytes;
        });
    }

    pub(crate) fn waiting(&self) -> watch::Ref<'_, Waiting> {
        self.waiting.borrow()
    }

    /// Waits until it holds less than this. With `gives_up`, only for as long as nothing fails.
    pub(crate) async fn shrink(&self, bytes: u64, gives_up: bool) -> Result<()> {
        let has_room = |it: &Waiting| it.bytes < bytes || it.files.is_empty();
        let mut changes = self.waiting.subscribe();
        let waiting = changes.wait_for(|it| has_room(it) || (gives_up && it.failure.is_some())).await?;
        if has_room(&waiting) { Ok(()) } else { Err(anyhow!(waiting.failure.clone().unwrap_or_default())) }
    }
}
