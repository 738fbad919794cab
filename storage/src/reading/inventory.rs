//! The files in one job's folders, and which of them are read.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use gputap_tables::Table;
use object_store::ObjectMeta;
use object_store::path::Path;

use crate::manifest::Manifests;
use crate::merged;
use crate::parquet::Footer;
use crate::state::run_and_number;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Condition {
    Good,
    Damaged,
    /// It is not one of the job's files, or is a second copy of one.
    Stray,
    /// It was deleted after it was listed.
    Gone,
    /// A merged file has its rows, which are so many.
    Merged(u64),
}

#[derive(Clone, Debug)]
pub(super) struct FoundFile {
    pub(super) meta: ObjectMeta,
    pub(super) footer: Option<Arc<Footer>>,
    pub(super) condition: Condition,
}

impl FoundFile {
    pub(super) fn path(&self) -> &str {
        self.meta.location.as_ref()
    }

    /// The run that wrote it and its number, by its name.
    pub(super) fn run_and_number(&self) -> Option<(&str, u64)> {
        run_and_number(self.meta.location.filename()?)
    }

    pub(super) fn rows(&self) -> Option<u64> {
        if let Condition::Merged(rows) = self.condition {
            Some(rows)
        } else {
            self.footer.as_ref().map(|footer| footer.rows)
        }
    }

    pub(super) fn is_a_merged_file(&self) -> bool {
        merged::number_of(&self.meta).is_some()
    }

    /// The run that stored each of its rows, in their order.
    pub(super) fn runs_of_rows(&self) -> impl Iterator<Item = &str> {
        let merged = self.footer.iter().flat_map(|footer| &footer.merged);
        let runs = merged.flat_map(|(name, &rows)| (0..rows).map(|_| run_and_number(name)));
        runs.chain(std::iter::repeat(self.run_and_number())).map(|name| name.map_or("", |(run, _)| run))
    }

    /// The files that it stands for, if it is a merged file that can be read.
    fn sources(&self) -> impl Iterator<Item = Self> {
        let names = self.footer.iter().filter(|_| self.condition == Condition::Good && self.is_a_merged_file());
        names.flat_map(|footer| &footer.merged).filter_map(|(name, &rows)| {
            let location = Path::parse(merged::beside(&self.meta.location, name)).ok()?;
            Some(Self {
                meta: ObjectMeta { location, ..self.meta.clone() },
                footer: None,
                condition: Condition::Merged(rows),
            })
        })
    }
}

/// One job's manifests, and the files of those of its tables that have been asked for.
#[derive(Debug)]
pub(super) struct Inventory {
    pub(super) job: String,
    pub(super) manifests: Manifests,
    pub(super) tables: BTreeMap<Table, Vec<FoundFile>>,
}

impl Inventory {
    fn is_listed(&self, file: &FoundFile) -> bool {
        let run = file.run_and_number().and_then(|(run, _)| self.manifests.runs.get(run));
        run.is_some_and(|run| run.files.contains_key(file.path()))
    }

    /// Whether the manifests show that a file which none of them lists is not the job's.
    fn rules_out(&self, table: Table, file: &FoundFile, footer: &Footer) -> bool {
        let Some(manifest) = file.run_and_number().and_then(|(run, _)| self.manifests.runs.get(run)) else {
            let is_of_another_job = footer.job.as_ref() != Some(&self.job);
            return !self.manifests.runs.is_empty() && (is_of_another_job || file.run_and_number().is_none());
        };
        let listed: u64 = manifest.latest().flat_map(|entry| entry.tables.values()).map(|counts| counts.listed).sum();
        // Empty files are never listed, nor are the losses that recovery finds.
        footer.rows > 0
            && table != Table::Losses
            && manifest.is_finished()
            && manifest.files.values().sum::<u64>() == listed
    }

    /// Adds a table's files, and marks those that are stray.
    pub(super) fn add(&mut self, table: Table, mut files: Vec<FoundFile>) {
        let is_own = |file: &&FoundFile| {
            file.footer
                .as_ref()
                .is_some_and(|it| it.job.as_ref() == Some(&self.job) && it.table.as_deref() == Some(table.name()))
        };
        let sources: Vec<_> = files.iter().filter(is_own).flat_map(FoundFile::sources).collect();
        let covered: HashSet<_> = sources.iter().map(FoundFile::path).collect();
        files.retain(|file| !covered.contains(file.path()));
        // Of two copies, the one that stays comes first.
        files.sort_by_cached_key(|file| {
            (!self.is_listed(file), file.run_and_number().is_none(), file.path().to_owned())
        });
        // Where a user has rewritten a whole table with another program, that is all there is to read.
        let has_own_files = !self.manifests.runs.is_empty()
            || files.iter().filter_map(|file| file.footer.as_ref()).any(|it| it.table.is_some() && it.rows > 0);
        let mut seen = HashSet::new();
        for file in files.iter_mut().filter(|file| file.condition == Condition::Good) {
            let Some(footer) = &file.footer else { continue };
            let is_copy = !seen.insert(footer.fingerprint) && footer.rows > 0;
            let is_stray = match &footer.table {
                None => has_own_files,
                Some(name) if name != table.name() => true,
                Some(_) => !self.is_listed(file) && (is_copy || self.rules_out(table, file, footer)),
            };
            if is_stray {
                file.condition = Condition::Stray;
            }
        }
        files.extend(sources);
        self.tables.insert(table, files);
    }
}
