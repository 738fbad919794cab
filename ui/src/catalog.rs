//! The jobs that are open, each as its latest snapshot. A job that changes gets a new one while a page asks for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use axum::Json;
use axum::extract::{Query, State};
use parking_lot::Mutex;
use serde_json::json;
use tokio::runtime::Runtime;

use crate::api::{Chosen, Reply};
use crate::snapshot::{Snapshot, Tables};
use crate::sources::Sources;
use crate::workers::{JOB_TIME, Workers};
use crate::{Input, Settings};

const OPEN_JOBS: usize = 2;
const LOOK_EVERY: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(10)];
/// Keeping up with a running job takes at most one part in so many of the time.
const REST_FACTOR: u32 = 3;
/// A large job's first picture is shown after this long, and fills in.
const FIRST_PICTURE: Duration = Duration::from_millis(700);
const LISTED_JOBS: usize = 200;

struct OpenJob {
    /// `None` for the latest.
    chosen: Option<String>,
    /// `None` while the input has no job.
    snapshot: Option<Arc<Snapshot>>,
    fingerprint: u64,
    /// `None` while it is being looked at.
    next_look: Option<Instant>,
    /// Why the last look failed.
    trouble: Option<String>,
}

pub(crate) struct Catalog {
    pub(crate) inputs: Vec<Arc<Input>>,
    pub(crate) sources: Sources,
    pub(crate) workers: Workers,
    first_job: Option<String>,
    memory_bytes: usize,
    /// The one that was asked for last is last.
    open: tokio::sync::Mutex<Vec<OpenJob>>,
    runtime: Mutex<Option<Runtime>>,
}

impl Catalog {
    pub(crate) fn new(settings: Settings) -> Result<Self> {
        let sources = Sources::new(&settings.source_folders)?;
        let (workers, runtime) = Workers::start()?;
        Ok(Self {
            inputs: settings.inputs.into_iter().map(Arc::new).collect(),
            sources,
            workers,
            first_job: settings.job,
            memory_bytes: settings.memory_bytes,
            open: tokio::sync::Mutex::default(),
            runtime: Mutex::new(Some(runtime)),
        })
    }

    /// Opens a job anew. `None` if the input has none.
    pub(crate) async fn tables(&self, input: usize, job: Option<String>) -> Result<Option<Tables>> {
        let input = self.inputs.get(input).context("there is no such input")?.clone();
        let (memory_bytes, workers) = (self.memory_bytes, self.workers.clone());
        self.workers.run(JOB_TIME, async move || Tables::open(input, job, memory_bytes, workers).await).await
    }

    async fn fingerprint(&self) -> Result<u64> {
        let input = &self.inputs[0];
        let fingerprint = gputap_storage::fingerprint(&input.store).await;
        fingerprint.with_context(|| format!("cannot read {}", input.names.join(" ")))
    }

    async fn snapshot(&self, job: Option<String>) -> Result<Option<Arc<Snapshot>>> {
        let Some(tables) = self.tables(0, job).await? else { return Ok(None) };
        Ok(Some(Snapshot::start(tables).await?))
    }

    pub(crate) async fn current(&self, chosen: Option<String>) -> Result<Option<Arc<Snapshot>>> {
        let (chosen, mut open) = (chosen.or(self.first_job.clone()), self.open.lock().await);
        let job = match open.iter().position(|job| job.chosen == chosen) {
            Some(place) => open.remove(place),
            None => {
                let (fingerprint, snapshot) = (self.fingerprint().await?, self.snapshot(chosen.clone()).await?);
                OpenJob { chosen, snapshot, fingerprint, next_look: Some(Instant::now()), trouble: None }
            }
        };
        let (snapshot, surplus) = (job.snapshot.clone(), open.len().saturating_sub(OPEN_JOBS - 1));
        open.drain(..surplus);
        open.push(job);
        Ok(snapshot)
    }

    /// Replaces a job's snapshot, if the store has changed, once the new one is whole.
    async fn look_again(self: Arc<Self>, chosen: Option<String>, known: u64) {
        let began = Instant::now();
        let newer = async {
            let fingerprint = self.fingerprint().await?;
            if fingerprint == known {
                return Ok(None);
            }
            let snapshot = self.snapshot(chosen.clone()).await?;
            if let Some(snapshot) = &snapshot {
                snapshot.summary.whole().await;
            }
            anyhow::Ok(Some((fingerprint, snapshot)))
        };
        let newer = newer.await;
        let mut open = self.open.lock().await;
        let Some(job) = open.iter_mut().find(|job| job.chosen == chosen) else { return };
        let least = LOOK_EVERY[usize::from(self.inputs[0].store.folder().is_none())];
        job.next_look = Some(Instant::now() + least.max(REST_FACTOR * began.elapsed()));
        job.trouble = newer.as_ref().err().map(|error| format!("{error:#}"));
        if let Ok(Some(newer)) = newer {
            (job.fingerprint, job.snapshot) = newer;
        }
    }

    /// Stops the queries, and deletes the temporary files.
    pub(crate) async fn close(&self) {
        let runtime = self.runtime.lock().take();
        let stop = move || runtime.map(|runtime| runtime.shutdown_timeout(Duration::from_secs(1)));
        _ = tokio::task::spawn_blocking(stop).await;
        self.open.lock().await.clear();
    }
}

impl Drop for Catalog {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.get_mut().take() {
            runtime.shutdown_background();
        }
    }
}

/// Numbers as `[first, last]` runs.
fn runs(numbers: impl IntoIterator<Item = i32>) -> Vec<[i32; 2]> {
    let numbers = Vec::from_iter(numbers);
    numbers.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|run| [run[0], run[run.len() - 1]]).collect()
}

/// What every page needs to know. Pages ask for it again and again.
pub(crate) async fn state(State(catalog): State<Arc<Catalog>>, Query(Chosen { job }): Query<Chosen>) -> Reply {
    let (snapshot, input) = (catalog.current(job.clone()).await?, &catalog.inputs[0]);
    let (chosen, mut trouble) = (job.or(catalog.first_job.clone()), None);
    if let Some(job) = catalog.open.lock().await.iter_mut().find(|job| job.chosen == chosen && !input.is_converted) {
        trouble = job.trouble.clone();
        let is_read = snapshot.as_ref().is_none_or(|snapshot| snapshot.summary.progress() == 1.0);
        if job.next_look.take_if(|next| is_read && *next <= Instant::now()).is_some() {
            tokio::spawn(catalog.clone().look_again(chosen, job.fingerprint));
        }
    }
    let Some(snapshot) = snapshot else {
        return Ok(Json(json!({"inputs": input.names, "trouble": trouble, "job": null})));
    };
    _ = tokio::time::timeout_at((snapshot.began + FIRST_PICTURE).into(), snapshot.summary.whole()).await;
    let (tables, progress) = (&snapshot.tables, snapshot.summary.progress());
    let extent = snapshot.summary.extent();
    Ok(Json(json!({
        "inputs": input.names, "trouble": trouble, "job": tables.job, "jobs": tables.jobs[..tables.jobs.len().min(LISTED_JOBS)],
        "is_converted": input.is_converted, "is_running": tables.is_running(), "version": snapshot.version, "progress": progress,
        "first_ns": extent.start.to_string(), "length_ns": extent.end.saturating_sub(extent.start),
        "warm_ns": snapshot.summary.warm_extent().start.saturating_sub(extent.start),
        "ranks": runs(snapshot.summary.ranks()),
    })))
}
