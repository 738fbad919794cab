//! One job's files as they were at one moment, with what has been worked out from them.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use gputap_analysis::{Database, Row, Selection, Source, Undecodable};
use gputap_storage::{Stored, Verification};
use gputap_tables::{Table, printable};
use object_store::ObjectStore;
use tokio::sync::OnceCell;

use crate::Input;
use crate::index::Index;
use crate::sites::{NamedFiles, Sites};
use crate::summary::Summary;
use crate::timeline::{SpanCache, Stretches};
use crate::workers::{QUERY_TIME, Workers};

/// A job's tables, for SQL.
pub(crate) struct Tables {
    pub(crate) input: Arc<Input>,
    pub(crate) job: String,
    /// All of the input's jobs, the latest first.
    pub(crate) jobs: Vec<String>,
    objects: Arc<dyn ObjectStore>,
    database: Database,
    stored: Stored,
    workers: Workers,
}

impl Tables {
    /// With no `job` named, it takes the latest. `None` if there is none.
    pub(crate) async fn open(
        input: Arc<Input>,
        job: Option<String>,
        memory_bytes: usize,
        workers: Workers,
    ) -> Result<Option<Self>> {
        let shown = input.names.join(" ");
        let unreadable = || format!("cannot read {shown}");
        let mut stored = Stored::open(&input.store, Table::ALL, Verification::Quick).await.with_context(unreadable)?;
        let jobs = stored.jobs(job.as_deref()).await.with_context(unreadable)?;
        let Some(latest) = jobs.first() else { return Ok(None) };
        let job = job.unwrap_or(latest.clone());
        let some = printable(&jobs[..jobs.len().min(10)].join(", "), 1000);
        ensure!(jobs.contains(&job), "{shown} has no job `{job}`; the latest are {some}");
        let objects = loop {
            match stored.objects(Some(&job)).await {
                Ok(objects) => break objects,
                Err(_) if stored.set_aside_bad_files(true).await.unwrap_or(false) => {}
                Err(error) => return Err(error),
            }
        };
        let database = Database::open(objects.clone(), Some(&job), memory_bytes)?;
        Ok(Some(Self { input, job, jobs, objects, database, stored, workers }))
    }

    pub(crate) fn is_running(&self) -> bool {
        self.stored.is_running(&self.job)
    }

    /// Where the job came from, and what its tables lack.
    pub(crate) async fn source(&self) -> Result<Source> {
        self.stored.inspect(&self.job).await?;
        let completeness = self.stored.completeness().await?.context("the job was not inspected")?;
        Ok(Source {
            job: self.job.clone(),
            inputs: self.input.names.clone(),
            is_converted: self.input.is_converted,
            other_jobs: self.jobs.len() - 1,
            freshness: self.stored.freshness(Some(&self.job), completeness.is_complete() == Some(true)),
            completeness,
        })
    }

    /// Runs `work` on the workers. If it fails on a file that is damaged or gone, it runs again without that file.
    pub(crate) async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        selection: Option<Selection>,
        limit: Duration,
        work: impl AsyncFn(&Database, &Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let tables = self.clone();
        let again_and_again = async move || loop {
            let outcome = work(&tables.database.part(selection.as_ref())?, &tables).await;
            let Err(error) = &outcome else { return outcome };
            if !tables.stored.set_aside_bad_files(error.is::<Undecodable>()).await.unwrap_or(false) {
                return outcome;
            }
        };
        self.workers.run(limit, again_and_again).await
    }

    /// Runs a statement of our own. No text from a request or a profile may be a part of it.
    pub(crate) async fn rows(
        self: &Arc<Self>,
        selection: Option<Selection>,
        sql: impl Into<String>,
    ) -> Result<Vec<Row>> {
        let sql = sql.into();
        self.read(selection, QUERY_TIME, async move |database, _| database.collect(&sql).await).await
    }
}

pub(crate) struct Snapshot {
    /// Each snapshot has its own.
    pub(crate) version: u64,
    pub(crate) began: Instant,
    pub(crate) tables: Arc<Tables>,
    pub(crate) index: Index,
    pub(crate) summary: Arc<Summary>,
    pub(crate) spans: SpanCache,
    pub(crate) report: OnceCell<serde_json::Value>,
    pub(crate) stretches: OnceCell<Stretches>,
    pub(crate) has_all_kernels: OnceCell<bool>,
    pub(crate) sites: OnceCell<Arc<Sites>>,
    pub(crate) named_files: OnceCell<NamedFiles>,
}

impl Snapshot {
    /// Its summary goes on being read in the background.
    pub(crate) async fn start(tables: Tables) -> Result<Arc<Self>> {
        static VERSIONS: AtomicU64 = AtomicU64::new(1);
        let (began, index) = (Instant::now(), Index::new(tables.objects.clone()));
        let (spans, report, stretches, has_all_kernels, sites, named_files) = Default::default();
        let (version, summary, tables) =
            (VERSIONS.fetch_add(1, Relaxed), Summary::start(&index).await?, Arc::new(tables));
        Ok(Arc::new(Self {
            version,
            began,
            tables,
            index,
            summary,
            spans,
            report,
            stretches,
            has_all_kernels,
            sites,
            named_files,
        }))
    }
}
