//! What the inputs of a conversion are known to lack, so that its output does not pass for complete.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use gputap_core::Run;
use gputap_formats::Format;
use gputap_storage::{StoreConfig, Stored, UnfinishedOutput, Verification};
use gputap_tables::{Completeness, IN_RUN, Loss, Table, text, unix_now_ns};

use crate::{commands, settings};

/// The findings on all inputs.
#[derive(Default)]
pub(crate) struct InputAudit {
    pub(crate) completeness: Completeness,
    /// The table folders of the inputs that are stores.
    table_folders: Vec<PathBuf>,
    /// The files in those that are fit to be read.
    good_files: HashSet<PathBuf>,
}

impl InputAudit {
    /// Holds each input that is a `parquet` sink's folder against its manifests.
    pub(crate) fn of_stores(inputs: &[PathBuf], job: Option<&str>) -> Result<Self> {
        let mut audit = Self::default();
        for folder in inputs.iter().filter(|input| Stored::is_at(input)) {
            commands::compute(|| audit.add_store(folder, job))?;
        }
        Ok(audit)
    }

    async fn add_store(&mut self, folder: &Path, job: Option<&str>) -> Result<()> {
        let options = settings::of_store(&folder.display().to_string(), None)?;
        let config = StoreConfig::parse(&options, &Run::new(None, "convert", 0))?;
        let stored = Stored::open(&config, &[], Verification::Full).await?;
        let mut jobs = stored.jobs(job).await?;
        if jobs.iter().any(|known| Some(known.as_str()) == job) {
            jobs.retain(|known| Some(known.as_str()) == job);
        }
        for job in &jobs {
            self.good_files.extend(stored.inspect(job).await?.iter().map(|path| folder.join(path)));
            if stored.has_unsent_rows(job) {
                let gap =
                    format!("The rows of the job {job} that still wait in a journal or a spool are not converted");
                self.completeness.gaps.push(gap);
            }
        }
        self.table_folders.extend(Table::ALL.iter().map(|table| folder.join(table.name())));
        let Completeness { missing, gaps, unknowns, notes } = stored.completeness().await?.unwrap_or_default();
        self.completeness.missing.extend(missing);
        self.completeness.gaps.extend(gaps);
        self.completeness.unknowns.extend(unknowns);
        self.completeness.notes.extend(notes);
        Ok(())
    }

    /// Whether a file has been deleted or merged since, so that the audit no longer holds.
    pub(crate) fn is_outdated(&self) -> bool {
        self.good_files.iter().any(|path| !path.exists())
    }

    /// Whether a file in a store is damaged, or is not the job's.
    pub(crate) fn rules_out(&self, path: &Path) -> bool {
        !self.good_files.contains(path) && self.table_folders.iter().any(|folder| path.starts_with(folder))
    }

    /// Adds what is known of the files that are read, given their canonical paths.
    pub(crate) fn add_files(&mut self, files: &[PathBuf]) {
        let vouched_for: HashSet<_> = self.good_files.iter().filter_map(|path| path.canonicalize().ok()).collect();
        let others: HashSet<_> = files.iter().filter(|file| !vouched_for.contains(*file)).collect();
        if !others.is_empty() || files.is_empty() {
            self.completeness.unknowns.push("The input files do not record whether they are complete".to_owned());
        }
        let folders: BTreeSet<_> = others.iter().filter_map(|file| file.parent()).collect();
        for output in folders.into_iter().flat_map(UnfinishedOutput::in_folder) {
            let its_files = Format::named(&output.description.format).map(|format| format.all_files(&output.path));
            if its_files.into_iter().flatten().any(|file| others.contains(&file)) {
                let name = &output.description.file_name;
                if output.is_alive() {
                    self.completeness.unknowns.push(format!("{name} is still being written"));
                } else {
                    self.completeness.gaps.push(format!("{name} was left unfinished; `gputap recover` finishes it"));
                }
            }
        }
    }

    /// The losses of which the inputs' own `losses` tables do not tell.
    pub(crate) fn losses(&self) -> impl Iterator<Item = Loss> {
        let base = || Loss { missing_here: Some(true), time_ns: unix_now_ns(), ..Loss::default() };
        let counted = self.completeness.missing.iter().map(move |missing| Loss {
            place: missing.place.as_str().into(),
            reason: missing.reason.as_str().into(),
            table_name: missing.table.as_deref().map(Into::into),
            count: missing.count.saturating_sub(missing.in_losses_table) as i64,
            ..base()
        });
        let gap = move |gap: &String| Loss { place: text!(IN_RUN), reason: gap.as_str().into(), count: 1, ..base() };
        counted.filter(|loss| loss.count > 0).chain(self.completeness.gaps.iter().map(gap))
    }
}
