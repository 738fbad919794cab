//! What the sink does beside its own rows, on tasks of their own: showing that it lives, recovery and retention.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use gputap_core::Run;
use gputap_core::internal::printable;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::Config;
use super::bucket::redacted;
use super::recovery::{Outcome, recover};
use super::retention::Retention;
use super::state::Folder;
use super::store::Store;

const HEARTBEAT: Duration = Duration::from_secs(1);

pub(super) struct Housekeeping {
    ending: Arc<Notify>,
    chores: JoinSet<()>,
    _heartbeat: JoinSet<()>,
}

async fn retain(mut retention: Retention, every: Duration, run: &Run, store: &Store, ending: &Notify) {
    let (mut has_failed, mut is_last) = (false, false);
    while !is_last {
        is_last = tokio::time::timeout(every, ending.notified()).await.is_ok();
        let failure = retention.apply(run, store).await.err();
        if !std::mem::replace(&mut has_failed, failure.is_some())
            && let Some(error) = failure
        {
            tracing::warn!("old files are not deleted: {}", printable(&redacted(error).to_string(), 500));
        }
    }
}

impl Housekeeping {
    pub(super) fn start(config: &Config, state: PathBuf, run: &Run, store: &Arc<Store>, folder: &Arc<Folder>) -> Self {
        let (ending, mut chores, mut heartbeat) = (Arc::<Notify>::default(), JoinSet::new(), JoinSet::new());
        let (run, store, folder, told) = (run.clone(), store.clone(), folder.clone(), ending.clone());
        let (age, bytes, every) =
            (config.keep_for.map(|it| it.0), config.keep_size.map(|it| it.0), config.roll_every.0 / 2);
        chores.spawn(async move {
            let tell = |outcome| match outcome {
                Outcome::Finished(line) => tracing::info!("{}", printable(&line, 2000)),
                Outcome::LeftAlone(line) => tracing::debug!("{}", printable(&line, 2000)),
                Outcome::Failed(line) => tracing::warn!("{}", printable(&line, 2000)),
            };
            recover(&state, run.id(), &store, tell).await;
            if age.is_some() || bytes.is_some() {
                let every = every.clamp(HEARTBEAT, Duration::from_secs(60));
                retain(Retention { age, bytes, runs: Default::default() }, every, &run, &store, &told).await;
            }
        });
        heartbeat.spawn(async move {
            loop {
                tokio::time::sleep(HEARTBEAT).await;
                // Its lock still holds, and the journal's own errors say what is wrong with the disk.
                let _ = tokio::task::block_in_place(|| folder.touch());
            }
        });
        Self { ending, chores, _heartbeat: heartbeat }
    }

    pub(super) async fn finish(&mut self) {
        self.ending.notify_one();
        self.chores.join_next().await;
    }
}
