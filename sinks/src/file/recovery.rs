//! Writes the outputs that dead runs have left unfinished, from their journals.

use std::path::Path;

use anyhow::{Context, Result};
use gputap_core::Run;
use gputap_formats::Format;
use gputap_storage::{AdoptedJournal, TORN_JOURNAL, UnfinishedOutput};
use gputap_tables::{IN_RUN, Loss, Origin, Text, batches, text, unix_now_ns};

use super::output::open_writer;
use super::place::{Place, remove_files};

fn loss(place: Text, reason: Text, count: u64) -> Loss {
    Loss { place, reason, count: count as i64, missing_here: Some(true), time_ns: unix_now_ns(), ..Loss::default() }
}

fn write_again(output: &UnfinishedOutput, journal: &AdoptedJournal) -> Result<()> {
    let description = &output.description;
    let format = Format::named(&description.format).context("its format needs a newer gputap")?;
    (format.check)()?;
    let run = Run::new(journal.job().parse().ok().as_ref(), &description.program, 0);
    let (place, file, path) = Place::take(std::iter::once(output.path.clone()), format, true, &[])?;
    let (mut writer, mut origin) = (open_writer(format, description, &run, (file, path))?, None::<Origin>);
    let torn_rows = journal.read(|batch| {
        origin = origin.take().or_else(|| Some(batch.origins().first()?.0.clone()));
        writer.write(&batch).map(drop)
    })?;
    let (id, time) = (journal.run(), journal.last_alive()?.format("%F %T UTC"));
    let early_end = format!("Run {id} ended early at {time}, and what came after is unknown");
    let losses = [
        loss(text!("file"), text!(TORN_JOURNAL), torn_rows),
        loss(text!(IN_RUN), early_end.into(), u64::from(!output.has_ended)),
    ];
    let origin = origin.unwrap_or_else(|| Origin { run: id.into(), ..run.origin().clone() });
    for batch in batches(losses.into_iter().filter(|loss| loss.count > 0).map(|loss| (&origin, loss))) {
        writer.write(&batch)?;
    }
    writer.finish()?;
    place.publish(format)?;
    Ok(output.local_path.iter().try_for_each(|path| remove_files(format, path))?)
}

/// Finishes the outputs in a folder and below it. Returns what to tell the user, and whether nothing failed.
pub fn recover_files(folder: &Path) -> (Vec<String>, bool) {
    let (mut lines, mut has_failed) = (Vec::new(), false);
    for output in UnfinishedOutput::under(folder) {
        let path = output.path.display();
        match output.adopt() {
            Ok(None) => {}
            Ok(Some(journal)) => match write_again(&output, &journal) {
                Ok(()) => {
                    lines.push(format!("finished {path} of run {}", journal.run()));
                    journal.remove();
                }
                Err(error) => {
                    lines.push(format!("cannot finish {path}: {error:#}"));
                    has_failed = true;
                }
            },
            Err(why) => lines.push(format!("{path} is left alone: {why}")),
        }
    }
    (lines, !has_failed)
}
