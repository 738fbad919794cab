//! One output of a `file` sink.
//!
//! In a live run, each batch goes to a journal first. If the writer fails, or its files are deleted or moved, the output
//! is written again from that journal, so no format has to know how to go on after a failure.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use gputap_core::{Receipt, Run};
use gputap_formats::{Format, Output, Writer};
use gputap_storage::{OutputDescription, OutputJournal};
use gputap_tables::{Batch, Table, printable};

use super::place::{Place, remove_files};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const MAX_RETRY: Duration = Duration::from_secs(60);
/// The share of each second that is spent on catching up with the journal.
const CATCH_UP_FOR: Duration = Duration::from_millis(700);

pub(super) fn open_writer(
    format: &Format,
    description: &OutputDescription,
    run: &Run,
    (file, path): (File, PathBuf),
) -> Result<Box<dyn Writer>> {
    let settings = description.settings.as_str().into();
    (format.open)(Output { file, path, run: run.clone(), settings, layout: description.layout })
}

/// Of an output that is written once: a conversion's, or a pipe.
struct Direct(Option<Box<dyn Writer>>);

struct Journaled {
    format: &'static Format,
    description: OutputDescription,
    run: Run,
    path: PathBuf,
    journal: OutputJournal,
    /// `None` from a failure until the next attempt.
    writer: Option<Box<dyn Writer>>,
    /// How much of the journal the writer has been given.
    position: u64,
    /// The writer's files that have been seen, and so must stay.
    files: BTreeSet<PathBuf>,
    next_attempt: Instant,
    retry_after: Duration,
}

enum Mode {
    Direct(Direct),
    Journaled(Box<Journaled>),
}

pub(super) struct OpenOutput {
    pub(super) place: Place,
    /// The rows that it has acknowledged as written.
    pub(super) rows: BTreeMap<Table, u64>,
    mode: Mode,
}

impl OpenOutput {
    /// `file` is the empty main file, with the path that it has for now.
    pub(super) fn new(
        format: &'static Format,
        description: OutputDescription,
        run: &Run,
        place: Place,
        file: (File, PathBuf),
    ) -> Result<Self> {
        let path = file.1.clone();
        let mode = if run.lag().is_some() && path.is_file() {
            let journal = OutputJournal::create(&place.working_folder(), run, &description);
            let journal = journal.inspect_err(|_| _ = std::fs::remove_file(&path)).context("cannot keep a journal")?;
            let writer = open_writer(format, &description, run, file);
            let mut output = Journaled {
                format,
                description,
                run: run.clone(),
                files: BTreeSet::new(),
                path,
                journal,
                writer: None,
                position: 0,
                next_attempt: Instant::now(),
                retry_after: FIRST_RETRY,
            };
            output.writer = output.check(writer);
            output.check_files();
            Mode::Journaled(output.into())
        } else {
            Mode::Direct(Direct(Some(open_writer(format, &description, run, file)?)))
        };
        Ok(Self { place, rows: BTreeMap::new(), mode })
    }

    /// `is_ending` says that only the run's last losses are still to come.
    pub(super) fn write(&mut self, batch: &Batch, mut receipt: Receipt, is_ending: bool) -> Result<()> {
        let written = match &mut self.mode {
            Mode::Direct(Direct(writer)) => {
                writer.as_mut().context("it has failed before")?.write(batch).inspect_err(|_| *writer = None)?
            }
            Mode::Journaled(output) => output.write(batch, is_ending)?,
        };
        *self.rows.entry(batch.table()).or_default() += written;
        receipt.split(written).written();
        receipt.filtered();
        Ok(())
    }

    pub(super) fn tick(&mut self) -> Result<()> {
        match &mut self.mode {
            Mode::Direct(Direct(writer)) => {
                writer.as_mut().map_or(Ok(()), |writer| writer.tick()).inspect_err(|_| *writer = None)
            }
            Mode::Journaled(output) => output.tick(),
        }
    }

    /// Completes the output, and says whether there is one.
    pub(super) fn finish(mut self) -> (Place, Result<bool>) {
        let outcome = match self.mode {
            Mode::Direct(Direct(None)) => Ok(false),
            Mode::Direct(Direct(Some(writer))) => writer.finish().map(|()| true),
            Mode::Journaled(output) => output.finish(&mut self.place).map(|()| true),
        };
        (self.place, outcome)
    }

    pub(super) fn has_journal(&self) -> bool {
        matches!(self.mode, Mode::Journaled(_))
    }
}

impl Journaled {
    /// After an error, drops the writer until the next attempt.
    fn check<T>(&mut self, outcome: Result<T>) -> Option<T> {
        let error = match outcome {
            Ok(value) => return Some(value),
            Err(error) => printable(&format!("{error:#}"), 500),
        };
        if self.retry_after == FIRST_RETRY {
            tracing::warn!("{} will be written again from its journal: {error}", self.path.display());
        }
        self.writer = None;
        self.next_attempt = Instant::now() + self.retry_after;
        self.retry_after = (2 * self.retry_after).min(MAX_RETRY);
        None
    }

    fn check_files(&mut self) {
        if self.writer.is_some() && !self.files.iter().all(|path| path.exists()) {
            self.check::<()>(Err(anyhow::anyhow!("it was deleted or moved")));
        }
        self.files.extend(self.format.all_files(&self.path).into_iter().filter(|path| path.exists()));
    }

    /// Returns how many of the rows the format has a place for, as far as that is known.
    fn write(&mut self, batch: &Batch, is_ending: bool) -> Result<u64> {
        let is_caught_up = self.position == self.journal.end();
        self.journal.append(batch, is_ending && batch.table() == Table::Losses)?;
        let Some(writer) = self.writer.as_mut().filter(|_| is_caught_up) else { return Ok(batch.count()) };
        self.position = self.journal.end();
        let written = writer.write(batch);
        Ok(self.check(written).unwrap_or(batch.count()))
    }

    /// Starts over if there is no writer, and gives it the journal's batches until it has all, or `deadline` has come.
    fn catch_up(&mut self, deadline: Option<Instant>) -> Result<&mut Box<dyn Writer>> {
        let writer = match self.writer.take() {
            Some(writer) => writer,
            None => {
                self.position = 0;
                self.files = [self.path.clone()].into();
                let file = (replace_files(self.format, &self.path)?, self.path.clone());
                open_writer(self.format, &self.description, &self.run, file)?
            }
        };
        let writer = self.writer.insert(writer);
        while self.position < self.journal.end() && deadline.is_none_or(|deadline| Instant::now() < deadline) {
            let (batches, next) = self.journal.read_at(self.position)?;
            batches.iter().try_for_each(|batch| writer.write(batch).map(drop))?;
            self.position = next;
        }
        self.files.extend(self.format.all_files(&self.path).into_iter().filter(|path| path.exists()));
        Ok(writer)
    }

    fn tick(&mut self) -> Result<()> {
        self.check_files();
        let synced = self.journal.sync();
        if self.writer.is_some() || Instant::now() >= self.next_attempt {
            let was_caught_up = self.writer.is_some() && self.position == self.journal.end();
            let writer = self.catch_up(Some(Instant::now() + CATCH_UP_FOR));
            // A writer's tick goes by the wall clock, which says nothing of old rows.
            let outcome = writer.and_then(|writer| if was_caught_up { writer.tick() } else { Ok(()) });
            if self.check(outcome).is_some() && was_caught_up {
                self.retry_after = FIRST_RETRY;
            }
        }
        Ok(synced?)
    }

    fn complete(&mut self) -> Result<()> {
        let caught_up = self.catch_up(None).map(drop);
        let writer = self.writer.take();
        caught_up.and_then(|()| writer.context("it has no writer")?.finish())
    }

    fn finish(mut self, place: &mut Place) -> Result<()> {
        self.check_files();
        // If this fails, `recover` takes the run for one that was killed, which errs on the safe side.
        let _ = self.journal.sync().and_then(|()| self.journal.mark_ended());
        let may_have_failed_unseen = self.writer.is_some();
        self.complete().or_else(|error| if may_have_failed_unseen { self.complete() } else { Err(error) })?;
        place.move_to_bucket(self.format)?;
        self.journal.remove();
        Ok(())
    }
}

/// Removes what an earlier writer has left, and makes an empty main file.
fn replace_files(format: &Format, main: &Path) -> std::io::Result<File> {
    remove_files(format, main)?;
    std::fs::create_dir_all(main.with_file_name(""))?;
    File::create_new(main)
}
