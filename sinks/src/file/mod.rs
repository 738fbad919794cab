//! The `file` sink: drives a format's writer, into one output or one for each process or rank.

mod name;
mod output;
mod place;
mod recovery;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use gputap_config::{Bytes, Options};
use gputap_core::{Ledger, Receipt, Run, Sink};
use gputap_formats::Format;
use gputap_storage::{FILES_MISSING, Layout, OutputDescription};
use gputap_tables::{Batch, Table};
use serde::Deserialize;

use name::{Key, Template};
use output::OpenOutput;
use place::Place;
pub use recovery::recover_files;

/// The outputs of this many processes that have ended stay open, for late rows about them.
const ENDED_BUT_OPEN: usize = 64;
/// `minimum_size` is of the records, whatever the format, and rocprofv3's are about this large.
const RECORD_BYTES: u64 = 128;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    format: String,
    path: String,
    #[serde(default)]
    group_by_queue: bool,
    stats: Option<bool>,
    #[serde(default)]
    agents_by_type: bool,
    minimum_size: Option<Bytes>,
}

/// Makes a `file` sink. It will not overwrite the `inputs`. `settings` is the JSON that the `config` format writes.
pub fn file(options: &Options, run: &Run, inputs: Arc<[PathBuf]>, settings: Arc<str>) -> Result<Box<dyn Sink>> {
    let config: Config = options.parse()?;
    let format = Format::named(&config.format).ok_or_else(|| {
        let advice = gputap_config::nearest(&config.format, Format::all_names());
        options.error("format", format!("unknown format `{}`; {advice}", config.format))
    })?;
    let template = Template::parse(&config.path, format, run).map_err(|cause| options.error("path", cause))?;
    let (open, ended, staged, written, unfinished) = Default::default();
    Ok(Box::new(FileSink {
        config,
        format,
        template,
        run: run.clone(),
        inputs,
        settings,
        open,
        ended,
        staged,
        written,
        unfinished,
        ledger: None,
        is_ending: false,
        run_failed: false,
    }))
}

struct FileSink {
    config: Config,
    format: &'static Format,
    template: Template,
    run: Run,
    inputs: Arc<[PathBuf]>,
    settings: Arc<str>,
    open: BTreeMap<Key, OpenOutput>,
    /// Oldest first.
    ended: Vec<Key>,
    /// A conversion's outputs that wait for its end.
    staged: Vec<Place>,
    /// The outputs that are complete, with their rows.
    written: Vec<(PathBuf, BTreeMap<Table, u64>)>,
    /// The outputs that could not be completed, and whose journals stay.
    unfinished: Vec<PathBuf>,
    ledger: Option<Ledger>,
    /// Whether only the run's last losses are still to come.
    is_ending: bool,
    run_failed: bool,
}

impl FileSink {
    fn output(&mut self, key: Key) -> Result<&mut OpenOutput> {
        let vacant = match self.open.entry(key) {
            Entry::Occupied(open) => return Ok(open.into_mut()),
            Entry::Vacant(vacant) => vacant,
        };
        let (place, file, path) = Place::take(
            self.template.paths(key, self.run.origin()),
            self.format,
            self.run.lag().is_none(),
            &self.inputs,
        )?;
        let description = OutputDescription {
            format: self.format.names[0].to_owned(),
            file_name: place.path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            program: self.run.tag().to_owned(),
            settings: self.settings.to_string(),
            layout: Layout {
                group_by_queue: self.config.group_by_queue,
                stats: self.config.stats.unwrap_or(self.run.lag().is_none()),
                agents_by_type: self.config.agents_by_type,
                has_rocpd_files: self.inputs.iter().any(|input| input.extension() == Some("db".as_ref())),
            },
        };
        Ok(vacant.insert(OpenOutput::new(self.format, description, &self.run, place, (file, path))?))
    }

    fn store(&mut self, batch: &Batch, mut receipt: Receipt) -> Result<()> {
        let mut keys = Vec::new();
        for (origin, rows) in batch.origins() {
            keys.resize(rows.end, self.template.key(origin.pid, origin.rank));
        }
        let store = |key: Key| {
            let part = batch.filter(keys.iter().map(|other| *other == key))?;
            let (share, is_ending) = (receipt.split(part.count()), self.is_ending);
            self.output(key)?.write(&part, share, is_ending)?;
            // A recording's processes come one after another, and a rank may have several.
            if batch.table() == Table::Processes && key.0.is_some() && self.run.lag().is_some() {
                self.ended.push(key);
            }
            Ok(())
        };
        // One output's failure does not keep the others from their rows.
        let outcomes: Vec<Result<()>> = BTreeSet::from_iter(keys.iter().copied()).into_iter().map(store).collect();
        let due: Vec<_> = self.ended.drain(..self.ended.len().saturating_sub(ENDED_BUT_OPEN)).collect();
        outcomes.into_iter().chain(due.into_iter().map(|key| self.finish(key)).collect::<Vec<_>>()).collect()
    }

    fn finish(&mut self, key: Key) -> Result<()> {
        let Some(mut output) = self.open.remove(&key) else { return Ok(()) };
        let (rows, has_journal) = (std::mem::take(&mut output.rows), output.has_journal());
        let records: u64 = rows.iter().filter(|(table, _)| table.is_detail()).map(|(_, count)| count).sum();
        let is_too_small = self.config.minimum_size.is_some_and(|least| records * RECORD_BYTES < least.0);
        match output.finish() {
            (_, Ok(false)) => {}
            (place, Ok(true)) if is_too_small => {
                tracing::info!("{} is not kept, since it has only {records} records", place.path.display());
                place.discard(self.format)?;
            }
            (place, Ok(true)) if place.is_staged() => self.staged.push(place),
            (place, Ok(true)) => self.written.push((place.path, rows)),
            (place, Err(error)) => {
                self.unfinished.extend(has_journal.then(|| place.path.clone()));
                return Err(error.context(format!("cannot complete {}", place.path.display())));
            }
        }
        Ok(())
    }

    /// Counts the rows of the outputs that were completed earlier in the run, and are gone.
    fn count_missing_outputs(&mut self) {
        let gone = self.written.extract_if(.., |(path, _)| !path.exists());
        for (table, rows) in gone.flat_map(|(_, rows)| rows) {
            if let Some(ledger) = &self.ledger {
                ledger.lost_after_writing(table, FILES_MISSING, rows);
            }
        }
    }

    fn finish_all(&mut self) -> Result<()> {
        let keys: Vec<_> = self.open.keys().copied().collect();
        keys.into_iter().map(|key| self.finish(key)).collect::<Vec<_>>().into_iter().collect::<Result<()>>()?;
        for place in std::mem::take(&mut self.staged) {
            if self.run_failed {
                tracing::warn!("{} is not written, since the conversion has failed", place.path.display());
            } else {
                self.written.push((place.path.clone(), BTreeMap::new()));
                place.publish(self.format)?;
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Sink for FileSink {
    async fn open(&mut self) -> Result<()> {
        (self.format.check)()?;
        if self.template.splits() {
            return gputap_storage::prepare_folder(&self.template.folder()).map(drop);
        }
        self.output((None, None)).map(drop)
    }

    fn begin(&mut self, ledger: Ledger) {
        self.ledger = Some(ledger);
    }

    fn label(&self) -> Option<String> {
        Some(format!("{} sink ({})", self.format.names[0], self.template.shown()))
    }

    async fn write(&mut self, batch: Batch, receipt: Receipt) -> Result<()> {
        self.store(&batch, receipt)
    }

    async fn tick(&mut self) -> Result<()> {
        let live = self.open.values_mut().filter(|_| self.run.lag().is_some());
        live.map(OpenOutput::tick).fold(Ok(()), Result::and)
    }

    async fn flush(&mut self) -> Result<()> {
        self.is_ending = true;
        self.count_missing_outputs();
        Ok(())
    }

    fn run_failed(&mut self) {
        self.run_failed = true;
    }

    async fn close(&mut self) -> Result<()> {
        self.finish_all()
    }

    fn location(&self) -> Vec<String> {
        let shown = |path: &PathBuf, count: usize| {
            let more = if count > 1 { format!(" and {} more", count - 1) } else { String::new() };
            path.display().to_string().replace("_agent_info.csv", "_*.csv") + &more
        };
        let written = self.written.first().map(|(path, _)| format!("Wrote {}", shown(path, self.written.len())));
        let unfinished = self.unfinished.first().map(|path| {
            format!("Could not complete {}. The rows stay for `gputap recover`", shown(path, self.unfinished.len()))
        });
        written.into_iter().chain(unfinished).collect()
    }
}
