//! Holds the manifests of a job's runs against the files that were found.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gputap_tables::{Completeness, IN_RUN, IN_STORE, Loss, Missing, Table, counted};

use super::inventory::{Condition, FoundFile, Inventory};
use crate::manifest::{Command, RunManifest};
use crate::segment::TORN_JOURNAL;
use crate::writer::FILES_MISSING;

const FILES_DAMAGED: &str = "their files are damaged";
const NAMED_FILES: usize = 5;

/// The run, the place, the reason and the table.
type Cause = (String, String, String, Option<String>);

/// One cause's count in one run. The `losses` table and the manifest tell of the same losses, and either may lag.
#[derive(Default)]
struct Counts {
    in_losses_table: u64,
    in_manifest: u64,
}

#[derive(Default)]
pub(super) struct Audit {
    counts: BTreeMap<Cause, Counts>,
    gaps: BTreeSet<String>,
    unknowns: BTreeSet<String>,
    remarks: BTreeSet<String>,
    /// How each failed command ended, and the hosts on which it did.
    failures: BTreeMap<String, Vec<String>>,
    missing_files: BTreeSet<String>,
    damaged_files: BTreeSet<String>,
    pub(super) stray_files: BTreeSet<String>,
}

fn named(names: &BTreeSet<String>) -> String {
    let first = names.iter().take(NAMED_FILES).cloned().collect::<Vec<_>>().join(", ");
    if names.len() > NAMED_FILES { format!("{first} and {} more", names.len() - NAMED_FILES) } else { first }
}

fn failure(Command { name, exit_code, signal }: &Command) -> Option<String> {
    let status = exit_code.filter(|&code| code != 0).map(|code| format!("exited with status {code}"));
    let how = status.or(signal.map(|signal| format!("died of signal {signal}")))?;
    Some(format!("The command `{name}` {how}"))
}

impl Audit {
    fn add(&mut self, run: &str, place: &str, reason: &str, table: Option<&str>, count: u64) {
        let counts = self.counts.entry((run.into(), place.into(), reason.into(), table.map(Into::into))).or_default();
        counts.in_manifest = counts.in_manifest.saturating_add(count);
    }

    /// Adds a row that this run has stored in the `losses` table.
    pub(super) fn add_stored_loss(&mut self, run: &str, loss: Loss) {
        // Files of gputap 0.1.0 have no `missing_here`.
        if loss.missing_here.unwrap_or_else(|| loss.sink.is_none_or(|sink| sink.starts_with("parquet"))) {
            let table = loss.table_name.map(|it| it.to_string());
            let counts = self.counts.entry((run.into(), loss.place.to_string(), loss.reason.to_string(), table));
            let total = &mut counts.or_default().in_losses_table;
            *total = total.saturating_add(loss.count.max(0) as u64);
        }
    }

    /// `removed` are the files that retention has deleted.
    pub(super) fn add_job(&mut self, inventory: &Inventory, removed: &BTreeSet<String>) {
        let Inventory { manifests, tables, .. } = inventory;
        self.damaged_files.extend(manifests.damaged.iter().cloned());
        for (run, manifest) in &manifests.runs {
            let is_end_damaged = manifests.damaged.iter().any(|path| path.contains(run) && path.ends_with("-end.json"));
            self.add_run(run, manifest, is_end_damaged);
        }
        if manifests.runs.is_empty() {
            self.unknowns
                .insert(format!("The job {} has no manifest, as with all data of gputap 0.1.0", inventory.job));
        }
        for (&table, files) in tables {
            let mut by_run = HashMap::<_, Vec<_>>::new();
            for file in files {
                match file.condition {
                    Condition::Damaged => _ = self.damaged_files.insert(file.path().into()),
                    Condition::Stray => _ = self.stray_files.insert(file.path().into()),
                    Condition::Good | Condition::Gone | Condition::Merged(_) => {}
                }
                // Its rows are counted as those of the files that it stands for.
                if !file.is_a_merged_file() {
                    by_run.entry(file.run_and_number().map_or("", |it| it.0)).or_default().push(file);
                }
            }
            for (run, manifest) in &manifests.runs {
                self.add_table(run, manifest, table, &by_run.remove(run.as_str()).unwrap_or_default(), removed);
            }
            for (run, files) in by_run {
                files.iter().for_each(|file| self.add_without_manifest(run, table, file, !manifests.runs.is_empty()));
            }
        }
    }

    fn add_run(&mut self, run: &str, manifest: &RunManifest, is_end_damaged: bool) {
        for entry in manifest.latest() {
            for loss in &entry.losses {
                self.add(run, &loss.place, &loss.reason, loss.table.as_deref(), loss.count);
            }
            self.unknowns.extend(entry.conversion.iter().flat_map(|it| it.unknowns.iter().cloned()));
            self.remarks.extend(entry.conversion.iter().flat_map(|it| it.remarks.iter().cloned()));
        }
        let Some(last) = manifest.latest().max_by_key(|entry| entry.time_ns) else { return };
        if let Some(failure) = last.command.as_ref().and_then(failure) {
            self.failures.entry(failure).or_default().push(last.host.clone());
        }
        let (who, time) = (format!("Run {run} on {}", last.host), chrono::DateTime::from_timestamp_nanos(last.time_ns));
        let time = time.format("%F %T UTC");
        if manifest.is_finished() && manifest.is_alive != Some(true) {
            return;
        }
        if is_end_damaged {
            self.unknowns.insert(format!("{who} has ended, but the record of its end is damaged"));
        } else if manifest.has_ended_early() {
            self.gaps.insert(format!("{who} ended early at {time}, and what came after is unknown"));
        } else {
            self.unknowns.insert(format!("{who} had not ended at {time}"));
        }
    }

    /// `files` are those that have the run's id in their names.
    fn add_table(
        &mut self,
        run: &str,
        manifest: &RunManifest,
        table: Table,
        files: &[&FoundFile],
        removed: &BTreeSet<String>,
    ) {
        let (name, prefix) = (Some(table.name()), format!("{}/", table.name()));
        let counts = || manifest.latest().filter_map(|entry| entry.tables.get(table.name()));
        let mut unexplained = counts().fold(0, |all: u64, counts| all.saturating_add(counts.listed));
        let mut found: HashMap<_, _> = files.iter().map(|file| (file.path(), *file)).collect();
        for (path, &rows) in manifest.files.range(prefix.clone()..).take_while(|file| file.0.starts_with(&prefix)) {
            unexplained = unexplained.saturating_sub(rows);
            match found.remove(path.as_str()).map(|file| (file.condition, file.rows().unwrap_or(0))) {
                // What was read of a living run may be a journal from before its file was closed.
                Some((Condition::Good, _)) if manifest.is_alive == Some(true) => {}
                Some((Condition::Good | Condition::Merged(_), held)) => {
                    self.add(run, "file", TORN_JOURNAL, name, rows.saturating_sub(held))
                }
                Some((Condition::Damaged | Condition::Stray, _)) => self.add(run, IN_STORE, FILES_DAMAGED, name, rows),
                Some((Condition::Gone, _)) | None if removed.contains(path) => {}
                Some((Condition::Gone, _)) | None => {
                    self.add(run, IN_STORE, FILES_MISSING, name, rows);
                    self.missing_files.insert(path.clone());
                }
            }
        }
        // The entries that listed the other files are gone, or the run died before it could list them.
        let last_file = counts().map(|counts| counts.last_file).max().unwrap_or(0);
        for file in found.into_values() {
            let is_counted = file.run_and_number().is_some_and(|(_, number)| number <= last_file);
            match file.condition {
                Condition::Good | Condition::Merged(_) if is_counted => {
                    unexplained = unexplained.saturating_sub(file.rows().unwrap_or(0))
                }
                Condition::Damaged if !is_counted => {
                    self.add(run, IN_STORE, FILES_DAMAGED, name, file.rows().unwrap_or(0))
                }
                _ => {}
            }
        }
        self.add(run, IN_STORE, FILES_MISSING, name, unexplained);
    }

    fn add_without_manifest(&mut self, run: &str, table: Table, file: &FoundFile, others_have_one: bool) {
        match (file.condition, file.rows()) {
            (Condition::Good, Some(1..)) if others_have_one => {
                self.unknowns.insert(format!("Run {run} has no manifest, as with all data of gputap 0.1.0"));
            }
            (Condition::Good, _) if file.footer.as_ref().is_some_and(|footer| footer.table.is_none()) => {
                self.unknowns.insert(format!("The files of {} were written by another program", table.name()));
            }
            (Condition::Damaged, Some(rows)) => self.add(run, IN_STORE, FILES_DAMAGED, Some(table.name()), rows),
            (Condition::Damaged, None) => {
                self.gaps.insert(format!("An unknown number of rows of {} is lost: {FILES_DAMAGED}", table.name()));
            }
            _ => {}
        }
    }

    pub(super) fn has_missing_files(&self) -> bool {
        !self.missing_files.is_empty()
    }

    pub(super) fn finish(mut self) -> Completeness {
        let mut by_cause = BTreeMap::new();
        for ((_, place, reason, table), Counts { in_losses_table, in_manifest }) in self.counts {
            let total: &mut (u64, u64) = by_cause.entry((place, reason, table)).or_default();
            *total =
                (total.0.saturating_add(in_manifest.max(in_losses_table)), total.1.saturating_add(in_losses_table));
        }
        let mut missing = Vec::new();
        for ((place, reason, table), (count, in_losses_table)) in by_cause.into_iter().filter(|(_, total)| total.0 > 0)
        {
            if place == IN_RUN {
                self.gaps.insert(reason);
            } else {
                missing.push(Missing { place, reason, table, count, in_losses_table });
            }
        }
        missing.sort_by_key(|missing| std::cmp::Reverse(missing.count));
        let mut notes = Vec::new();
        for (files, words) in [
            (&self.missing_files, ["file is missing", "files are missing"]),
            (&self.damaged_files, ["file is damaged, and is left out", "files are damaged, and are left out"]),
            (
                &self.stray_files,
                ["file is not the job's, and is left out", "files are not the job's, and are left out"],
            ),
        ] {
            let sentence = format!("{}: {}", counted(files.len() as u64, words[0], words[1]), named(files));
            notes.extend((!files.is_empty()).then_some(sentence));
        }
        notes.extend(
            self.failures.into_iter().map(|(how, hosts)| format!("{how} on {}", named(&hosts.into_iter().collect()))),
        );
        notes.extend(self.remarks);
        Completeness { missing, gaps: Vec::from_iter(self.gaps), unknowns: Vec::from_iter(self.unknowns), notes }
    }
}
