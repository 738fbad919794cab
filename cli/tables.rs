//! Opens what `query`, `report`, `diff` and `ui` are given.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use gputap_analysis::{Database, OtherEngine, Source, Undecodable};
use gputap_core::Run;
use gputap_storage::{StoreConfig, Stored, Verification};
use gputap_tables::{Completeness, Table, printable};

use crate::arguments::ReadingFlags;
use crate::{Registry, commands, settings};

/// Where tables are: as they were given, or converted into a folder that goes with this.
pub(crate) struct Place {
    inputs: Vec<String>,
    converted: Option<tempfile::TempDir>,
}

/// The tables of one job, or of all.
pub(crate) struct Tables {
    memory_bytes: usize,
    stored: Stored,
    job: Option<String>,
    jobs: usize,
    place: Place,
}

fn is_empty(folder: &Path) -> bool {
    folder.read_dir().is_ok_and(|mut entries| entries.next().is_none())
}

impl Place {
    /// It may run a pipeline, so it is not asynchronous itself.
    pub(crate) fn find(
        inputs: &[String],
        job: Option<&str>,
        flags: &ReadingFlags,
        registry: &Registry,
    ) -> Result<Self> {
        if let [one] = inputs
            && (one.contains("://") || Stored::is_at(Path::new(one)))
        {
            return Ok(Self { inputs: inputs.into(), converted: None });
        }
        let (paths, folder) = (Vec::from_iter(inputs.iter().map(PathBuf::from)), tempfile::tempdir()?);
        for path in &paths {
            ensure!(
                !is_empty(path),
                "{} is empty. `gputap run -d DIR -- COMMAND` and `gputap demo` fill one",
                path.display()
            );
        }
        commands::convert_quietly(paths, job, folder.path(), flags.config.as_deref(), registry)?;
        Ok(Self { inputs: inputs.into(), converted: Some(folder) })
    }

    /// As [`Self::find`], but an empty folder is one that a run will write to.
    pub(crate) fn find_or_await(
        inputs: &[String],
        job: Option<&str>,
        flags: &ReadingFlags,
        registry: &Registry,
    ) -> Result<Self> {
        match inputs {
            [one] if is_empty(Path::new(one)) => Ok(Self { inputs: inputs.into(), converted: None }),
            _ => Self::find(inputs, job, flags, registry),
        }
    }

    /// A folder or a URL that gputap wrote to.
    pub(crate) fn of_store(url: &str) -> Self {
        Self { inputs: vec![url.to_owned()], converted: None }
    }

    pub(crate) fn is_converted(&self) -> bool {
        self.converted.is_some()
    }

    /// The store, and the words that begin an error about it.
    pub(crate) fn store(&self, flags: &ReadingFlags) -> Result<(StoreConfig, String)> {
        let url = self.converted.as_ref().map_or(self.inputs[0].clone(), |folder| folder.path().display().to_string());
        let (options, run) = (settings::of_store(&url, flags.config.clone())?, Run::new(None, "query", 0));
        // A URL that is refused may hold a password.
        let is_secret = url.contains("://") && url.contains(['@', '?']);
        let unreadable = format!("cannot read {}", if is_secret { "that URL" } else { &url });
        Ok((StoreConfig::parse(&options, &run).context(unreadable.clone())?, unreadable))
    }

    /// With no `job` named, it takes the latest if `needs_one`, and else all. Only `wanted` need be up to date.
    pub(crate) async fn open(
        self,
        job: Option<&str>,
        needs_one: bool,
        wanted: &[Table],
        flags: &ReadingFlags,
    ) -> Result<Tables> {
        let (store, unreadable) = self.store(flags)?;
        let unreadable = || unreadable.clone();
        let stored = Stored::open(&store, &[wanted, &[Table::Losses]].concat(), Verification::Quick)
            .await
            .with_context(unreadable)?;
        let (jobs, shown) = (stored.jobs(job).await.with_context(unreadable)?, self.inputs.join(" "));
        ensure!(!jobs.is_empty(), "{shown} has no tables of gputap's. Give what `gputap run` had as -d");
        if let Some(job) = job {
            let some = printable(&jobs[..jobs.len().min(10)].join(", "), 1000);
            ensure!(jobs.iter().any(|known| known == job), "{shown} has no job `{job}`; the latest are {some}");
        }
        let job = job.or(needs_one.then_some(jobs[0].as_str())).map(str::to_owned);
        Ok(Tables { memory_bytes: flags.memory_limit.0 as usize, stored, job, jobs: jobs.len(), place: self })
    }
}

impl Tables {
    /// Runs `work` on the tables. If it fails on a file that is damaged or gone, it runs again without that file.
    pub(crate) async fn read<T>(&mut self, work: impl AsyncFn(Database, &Self) -> Result<T>) -> Result<T> {
        loop {
            let (error, is_undecodable) = match self.stored.objects(self.job.as_deref()).await {
                Ok(objects) => match work(Database::open(objects, self.job.as_deref(), self.memory_bytes)?, self).await
                {
                    Ok(result) => return Ok(result),
                    Err(error) => {
                        let is_undecodable = error.is::<Undecodable>();
                        (error, is_undecodable)
                    }
                },
                Err(error) => (error, true),
            };
            if !self.stored.set_aside_bad_files(is_undecodable).await.unwrap_or(false) {
                return Err(error);
            }
        }
    }

    /// Has another engine open the one job's tables.
    pub(crate) async fn open_in_other_engine(&mut self) -> Result<OtherEngine> {
        let (stored, local) = self.stored.files(self.job.as_deref().unwrap_or_default()).await?;
        OtherEngine::open(Some(&stored), &local)
    }

    /// What the tables that have been read lack, if any have been.
    pub(crate) async fn completeness(&self) -> Result<Option<Completeness>> {
        self.stored.completeness().await
    }

    pub(crate) fn freshness(&self, completeness: &Completeness) -> Vec<String> {
        self.stored.freshness(self.job.as_deref(), completeness.is_complete() == Some(true))
    }

    /// Where the one job came from, and what all its tables lack.
    pub(crate) async fn source(&self) -> Result<Source> {
        let job = self.job.clone().unwrap_or_default();
        self.stored.inspect(&job).await?;
        let completeness = self.completeness().await?.context("the job was not inspected")?;
        Ok(Source {
            job,
            inputs: self.place.inputs.clone(),
            is_converted: self.place.is_converted(),
            other_jobs: self.jobs - 1,
            freshness: self.freshness(&completeness),
            completeness,
        })
    }
}
