//! The `parquet` sink: a Hive-partitioned folder for each table, in which files roll by size and age.

mod bucket;
mod store;
mod upload;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use futures::TryStreamExt;
use gputap_config::{Bytes, Options, Period, Secrets};
use gputap_core::{Batch, Receipt, Run, Sink, Table};
use serde::Deserialize;

use bucket::redacted;
use store::{Location, Store};
use upload::Upload;

/// Small tables roll this many times more rarely, or a long run would leave thousands of files of a few rows.
const SMALL_TABLE_PATIENCE: u32 = 6;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Config {
    url: String,
    roll_size: Bytes,
    roll_every: Period,
    options: Secrets,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            url: crate::DEFAULT_FOLDER.to_owned(),
            roll_size: Bytes(128_000_000),
            roll_every: Period(Duration::from_secs(600)),
            options: Secrets::default(),
        }
    }
}

/// Makes a `parquet` sink.
pub fn parquet(options: &Options, run: &Run) -> Result<Box<dyn Sink>> {
    let config: Config = options.parse()?;
    let url = crate::filled_in(&config.url, run);
    let location = Location::parse(&url, &config.options).map_err(|cause| options.error("url", cause))?;
    let (open, stored) = Default::default();
    Ok(Box::new(ParquetSink { config, location, run: run.clone(), store: None, open, stored }))
}

struct ParquetSink {
    config: Config,
    location: Location,
    run: Run,
    store: Option<Store>,
    open: BTreeMap<Table, Upload>,
    /// The tables of which this run has finished a file with rows.
    stored: BTreeSet<Table>,
}

impl ParquetSink {
    fn store(&self) -> Result<&Store> {
        self.store.as_ref().context("it was not opened")
    }

    fn begin(&self, table: Table) -> Result<Upload> {
        // Of all sinks, in case two share a folder.
        static SEQUENCE: AtomicU64 = AtomicU64::new(1);
        Upload::begin(self.store()?, &self.run, table, SEQUENCE.fetch_add(1, Relaxed))
    }

    /// Finishes the files that are due. One that fails does not stop the others.
    async fn roll(&mut self, due: impl Fn(Table, &Upload) -> bool) -> Result<()> {
        let mut outcome = Ok(());
        for (table, upload) in self.open.extract_if(.., |&table, upload| due(table, upload)).collect::<Vec<_>>() {
            match upload.finish(self.store()?).await {
                Ok(()) => _ = self.stored.insert(table),
                Err(error) => outcome = Err(redacted(error)),
            }
        }
        outcome
    }
}

#[async_trait]
impl Sink for ParquetSink {
    async fn open(&mut self) -> Result<()> {
        if let Location::Folder(folder) = &self.location
            && let Ok(root) = folder.canonicalize()
        {
            let is_in_a_table =
                |input: &std::path::PathBuf| Table::ALL.iter().any(|table| input.starts_with(root.join(table.name())));
            ensure!(
                !self.run.inputs.iter().any(is_in_a_table),
                "{} holds the input, whose rows would then be there twice; choose another -d",
                folder.display()
            );
        }
        self.store = Some(self.location.open(self.run.id()).await.map_err(redacted)?);
        Ok(())
    }

    async fn write(&mut self, batch: Batch, receipt: Receipt) -> Result<()> {
        let table = batch.table();
        let mut upload = self.open.remove(&table).map_or_else(|| self.begin(table), Ok)?;
        upload.write(&batch, receipt).await.map_err(redacted)?;
        self.open.insert(table, upload);
        let limit = self.config.roll_size.0;
        self.roll(|_, upload| upload.bytes() >= limit).await
    }

    async fn tick(&mut self) -> Result<()> {
        let every = self.config.roll_every.0;
        self.roll(|table, upload| {
            upload.begun.elapsed() >= every * if table.is_detail() { 1 } else { SMALL_TABLE_PATIENCE }
        })
        .await
    }

    async fn flush(&mut self) -> Result<()> {
        self.roll(|_, _| true).await
    }

    /// Gives each table that has no file at all an empty one, so that a query of it finds no rows instead of failing.
    async fn close(&mut self) -> Result<()> {
        for &table in Table::ALL {
            let store = self.store()?;
            let folder = store.root.clone().join(table.name());
            // Credentials may not allow listing.
            if !self.stored.contains(&table) && matches!(store.objects.list(Some(&folder)).try_next().await, Ok(None)) {
                self.begin(table)?.finish(self.store()?).await.map_err(redacted)?;
            }
        }
        Ok(())
    }

    fn location(&self) -> Vec<String> {
        let shown = self.location.shown();
        let mut lines = vec![format!("Wrote Parquet to {shown}")];
        if let Some(table) = [Table::Kernels, Table::Markers].iter().find(|table| self.stored.contains(table)) {
            let quote = |text: &str| text.replace('\'', "''");
            let folder = quote(shown.trim_end_matches('/')).replace('[', "[[]").replace('*', "[*]").replace('?', "[?]");
            lines.extend([
                "Try in DuckDB:".to_owned(),
                "  SELECT name, count(*) AS calls, sum(duration_ns) / 1e6 AS ms".to_owned(),
                format!("  FROM read_parquet('{folder}/{}/**/*.parquet', hive_partitioning = true)", table.name()),
                format!("  WHERE run = '{}' GROUP BY name ORDER BY ms DESC LIMIT 10;", self.run.id()),
            ]);
        }
        lines
    }
}
