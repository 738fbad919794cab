//! The `parquet` sink: a Hive-partitioned folder for each table, in which files roll by size and age.
//!
//! A row counts as written once it is in a journal. From there it reaches the store whatever happens to gputap.

mod bucket;
mod housekeeping;
mod overlay;
mod recovery;
mod retention;
mod segment;
mod spool;
mod state;
mod store;
mod stored;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use futures::TryStreamExt;
use gputap_config::{Bytes, Options, Period, Secrets};
use gputap_core::internal::SPOOL_FULL;
use gputap_core::{Batch, Receipt, Run, Sink, Table};
use serde::Deserialize;
use tokio::task::block_in_place;

use housekeeping::Housekeeping;
use recovery::Outcome;
use segment::{Encoder, Segment};
use spool::Spool;
use state::{Folder, Name};
use store::{Location, Store};
pub use stored::Stored;

/// Small tables roll this many times more rarely, or a long run would leave thousands of files of a few rows.
const SMALL_TABLE_PATIENCE: u32 = 6;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Config {
    url: String,
    roll_size: Bytes,
    roll_every: Period,
    options: Secrets,
    state_dir: Option<PathBuf>,
    spool_size: Bytes,
    keep_for: Option<Period>,
    keep_size: Option<Bytes>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            url: crate::DEFAULT_FOLDER.to_owned(),
            roll_size: Bytes(128_000_000),
            roll_every: Period(Duration::from_secs(600)),
            options: Secrets::default(),
            state_dir: None,
            spool_size: Bytes(4_000_000_000),
            keep_for: None,
            keep_size: None,
        }
    }
}

fn configured(options: &Options, run: &Run) -> Result<(Config, Location)> {
    let config: Config = options.parse()?;
    let location = Location::parse(&crate::filled_in(&config.url, run), &config.options);
    Ok((config, location.map_err(|cause| options.error("url", cause))?))
}

/// Makes a `parquet` sink.
pub fn parquet(options: &Options, run: &Run) -> Result<Box<dyn Sink>> {
    let ((config, location), (work, open, stored, dumps, dump_due)) = (configured(options, run)?, Default::default());
    Ok(Box::new(ParquetSink { config, location, run: run.clone(), work, open, stored, dumps, dump_due }))
}

/// Finishes what dead runs of such a sink have left. Returns what to tell the user, and whether nothing failed.
pub async fn recover(options: &Options, run: &Run) -> Result<(Vec<String>, bool)> {
    let (config, location) = configured(options, run)?;
    if let Location::Folder(folder) = &location {
        ensure!(folder.is_dir(), "{} is no folder", folder.display());
    }
    let (store, mut lines, mut has_failed) = (location.open()?, Vec::new(), false);
    let state = location.state(config.state_dir.as_deref())?;
    let tell = |outcome| {
        has_failed |= matches!(outcome, Outcome::Failed(_));
        let (Outcome::Finished(line) | Outcome::LeftAlone(line) | Outcome::Failed(line)) = outcome;
        lines.push(gputap_core::internal::printable(&line, 2000));
    };
    recovery::recover(&state, run.id(), &store, tell).await;
    lines.extend(lines.is_empty().then(|| format!("there is nothing to recover in {}", state.display())));
    Ok((lines, !has_failed))
}

/// What an open sink has.
struct Work {
    store: Arc<Store>,
    folder: Arc<Folder>,
    spool: Spool,
    housekeeping: Housekeeping,
}

impl Drop for Work {
    fn drop(&mut self) {
        self.folder.remove();
    }
}

struct ParquetSink {
    config: Config,
    location: Location,
    run: Run,
    work: Option<Work>,
    /// A conversion's files have the receipts of their rows.
    open: BTreeMap<Table, (Segment, Option<Receipt>)>,
    /// The tables of which this run has closed a file.
    stored: BTreeSet<Table>,
    /// Those that have been seen, and when the rows of the last will all have come.
    dumps: u64,
    dump_due: Option<Instant>,
}

impl ParquetSink {
    fn work(&self) -> Result<&Work> {
        self.work.as_ref().context("it was not opened")
    }

    fn is_live(&self) -> bool {
        self.run.lag().is_some()
    }

    fn append(&mut self, batch: &Batch, receipt: Receipt) -> Result<()> {
        let table = batch.table();
        if !self.open.contains_key(&table) {
            self.open
                .insert(table, (Segment::begin(&self.work()?.folder, table, self.run.host(), self.is_live())?, None));
        }
        let (segment, held) = self.open.get_mut(&table).context("it has just been begun")?;
        segment.write(batch)?;
        match held {
            _ if segment.journal.is_some() => receipt.written(),
            Some(held) => held.merge(receipt),
            None => *held = Some(receipt),
        }
        Ok(())
    }

    /// Closes the files that are due. One that fails does not stop the others.
    fn roll(&mut self, due: impl Fn(&Segment) -> bool) -> Result<()> {
        let mut outcome = Ok(());
        for (table, (segment, receipt)) in self.open.extract_if(.., |_, open| due(&open.0)).collect::<Vec<_>>() {
            let (name, work) = (segment.name.clone(), self.work()?);
            match block_in_place(|| segment.close(&work.folder)) {
                Ok(()) => {
                    receipt.into_iter().for_each(Receipt::written);
                    work.spool.add(name);
                    self.stored.insert(table);
                }
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    /// Sends all. Each table that has no file at all gets an empty one, so that a query of it finds no rows.
    async fn drain(&mut self) -> Result<()> {
        let (gives_up, work) = (!self.is_live(), self.work.as_mut().context("it was not opened")?);
        work.spool.shrink(0, gives_up).await?;
        work.housekeeping.finish().await;
        for &table in Table::ALL {
            // Credentials may not allow listing.
            if matches!(work.store.objects.list(Some(&work.store.path(table.name())?)).try_next().await, Ok(None)) {
                let name = Name::next(table);
                Encoder::new(&work.folder, &name, self.run.host())?.close()?;
                work.spool.add(name);
            }
        }
        work.spool.shrink(0, gives_up).await
    }
}

#[async_trait]
impl Sink for ParquetSink {
    async fn open(&mut self) -> Result<()> {
        let store = Arc::new(self.location.open()?);
        match &self.location {
            Location::Folder(folder) => {
                let root = folder.canonicalize()?;
                let is_in_a_table =
                    |input: &PathBuf| Table::ALL.iter().any(|table| input.starts_with(root.join(table.name())));
                let advice = "holds the input, whose rows would then be there twice; choose another -d";
                ensure!(!self.run.inputs.iter().any(is_in_a_table), "{} {advice}", folder.display());
            }
            // Files can wait for it.
            Location::Bucket(_) if self.run.manner.goes_on => {}
            Location::Bucket(bucket) => bucket.try_out(&*store.objects, self.run.id()).await?,
        }
        let advice = "cannot keep a journal; set `state_dir` or XDG_STATE_HOME to a folder that is writable";
        let state = self.location.state(self.config.state_dir.as_deref()).context(advice)?;
        let folder = Folder::create(&state, &self.run).with_context(|| state.display().to_string()).context(advice)?;
        let (folder, board) = (Arc::new(folder), self.run.board.clone());
        let housekeeping = Housekeeping::start(&self.config, state, &self.run, &store, &folder);
        self.work =
            Some(Work { spool: Spool::start(folder.clone(), store.clone(), board), store, folder, housekeeping });
        Ok(())
    }

    async fn write(&mut self, batch: Batch, receipt: Receipt) -> Result<()> {
        // Detail leaves the last eighth free, so that the aggregates go on for much longer.
        let (room, spool) =
            (self.config.spool_size.0 / 8 * if batch.table().is_detail() { 7 } else { 8 }, &self.work()?.spool);
        if !self.is_live() || self.run.manner.is_lossless {
            spool.shrink(room, !self.is_live()).await?;
        } else if spool.waiting().bytes > room && batch.table() != Table::Losses {
            receipt.lost(SPOOL_FULL);
            return Ok(());
        }
        block_in_place(|| self.append(&batch, receipt))?;
        let limit = self.config.roll_size.0.min(self.config.spool_size.0 / 8);
        self.roll(|segment| segment.is_full(limit))
    }

    async fn tick(&mut self) -> Result<()> {
        let asked = self.run.board.dumps.load(Relaxed);
        if std::mem::replace(&mut self.dumps, asked) != asked {
            self.dump_due = self.dump_due.or(Some(Instant::now() + self.run.lag().unwrap_or_default()));
        }
        let (every, dumps) = (self.config.roll_every.0, self.dump_due.take_if(|due| *due <= Instant::now()).is_some());
        let patience = |table: Table| every * if table.is_detail() { 1 } else { SMALL_TABLE_PATIENCE };
        self.roll(|segment| dumps || segment.begun.elapsed() >= patience(segment.name.table))?;
        let mut journals = self.open.values_mut().filter_map(|open| open.0.journal.as_mut());
        Ok(block_in_place(|| journals.try_for_each(|journal| journal.sync()))?)
    }

    async fn flush(&mut self) -> Result<()> {
        self.roll(|_| true)
    }

    async fn close(&mut self) -> Result<()> {
        tokio::time::timeout(self.run.manner.deadline.unwrap_or(Duration::MAX), self.drain()).await.unwrap_or(Ok(()))
    }

    fn location(&self) -> Vec<String> {
        let shown = self.location.shown();
        if let Some((work, waiting)) =
            self.work.as_ref().map(|work| (work, work.spool.waiting())).filter(|it| !it.1.files.is_empty())
        {
            let (count, cause) = (waiting.files.len(), waiting.failure.as_deref().unwrap_or("there was no time"));
            return vec![
                format!("{count} Parquet files could not be sent to {shown}: {cause}"),
                format!("They stay in {}, for `gputap recover` or the next run", work.folder.shown()),
            ];
        }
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
