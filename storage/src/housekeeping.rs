//! Background tasks of a run that writes: its heartbeat, its manifest, the recovery of dead runs, and retention.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use gputap_core::Run;
use gputap_tables::printable;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::bucket::redacted;
use crate::config::StoreConfig;
use crate::manifest::Manifest;
use crate::recovery::{Outcome, finish_dead_runs};
use crate::retention::Retention;
use crate::state::RunFolder;
use crate::store::Store;

const HEARTBEAT: Duration = Duration::from_secs(1);

pub(crate) struct Housekeeping {
    shutdown: Arc<Notify>,
    tasks: JoinSet<()>,
    /// The tasks that end only when this is dropped.
    _endless: JoinSet<()>,
}

async fn retain(mut retention: Retention, every: Duration, run: &Run, store: &Store, shutdown: &Notify) {
    let (mut has_failed, mut is_last) = (false, false);
    while !is_last {
        is_last = tokio::time::timeout(every, shutdown.notified()).await.is_ok();
        let failure = retention.apply(run, store).await.err();
        if !std::mem::replace(&mut has_failed, failure.is_some())
            && let Some(error) = failure
        {
            tracing::warn!("old files are not deleted: {}", printable(&redacted(error).to_string(), 500));
        }
    }
}

impl Housekeeping {
    pub(crate) fn start(
        config: &StoreConfig,
        state: PathBuf,
        run: &Run,
        store: &Arc<Store>,
        folder: &Arc<RunFolder>,
        manifest: &Arc<Manifest>,
    ) -> Self {
        let (shutdown, mut tasks, mut endless) = (Arc::<Notify>::default(), JoinSet::new(), JoinSet::new());
        let (run, store, folder, shutdown_signal) = (run.clone(), store.clone(), folder.clone(), shutdown.clone());
        let (age, bytes, every) = (config.keep_for, config.keep_bytes, config.roll_every / 2);
        let (sent, manifest) = (manifest.clone(), manifest.clone());
        endless.spawn(async move { sent.send_forever().await });
        tasks.spawn(async move {
            let log = |outcome| match outcome {
                Outcome::Finished(line) => tracing::info!("{}", printable(&line, 2000)),
                Outcome::LeftAlone(line) => tracing::debug!("{}", printable(&line, 2000)),
                Outcome::Failed(line) => tracing::warn!("{}", printable(&line, 2000)),
            };
            finish_dead_runs(&state, Some(&run), &store, log).await;
            if age.is_some() || bytes.is_some() {
                let every = every.clamp(HEARTBEAT, Duration::from_secs(60));
                retain(Retention::new(age, bytes, manifest, state), every, &run, &store, &shutdown_signal).await;
            }
        });
        endless.spawn(async move {
            loop {
                tokio::time::sleep(HEARTBEAT).await;
                // Its lock still holds, and the journal's own errors say what is wrong with the disk.
                let _ = tokio::task::block_in_place(|| folder.touch());
            }
        });
        Self { shutdown, tasks, _endless: endless }
    }

    pub(crate) async fn finish(&mut self) {
        self.shutdown.notify_one();
        self.tasks.join_next().await;
    }
}
