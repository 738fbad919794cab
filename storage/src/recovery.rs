//! Finishing what dead runs have left.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use gputap_core::Run;
use gputap_tables::printable;

use crate::config::StoreConfig;
use crate::manifest::{LocalEntry, store_last_entry};
use crate::spool::deliver;
use crate::state::{CLOSED, JOURNAL, RunFolder, partition};
use crate::store::Store;

/// What became of one run's folder.
pub(crate) enum Outcome {
    Finished(String),
    /// It is not known to be dead.
    LeftAlone(String),
    Failed(String),
}

async fn finish(folder: Arc<RunFolder>, store: &Store) -> Result<String> {
    let mut names = [folder.names(JOURNAL), folder.names(CLOSED)].concat();
    // A file of losses goes with the journal that it is about, and never before that is gone.
    names.sort();
    names.dedup_by_key(|name| name.sequence);
    let (mut lost, mut failure) = (0, Ok(()));
    for name in &names {
        failure = deliver(&folder, name, store).await.map(|rows| lost += rows).and(failure);
    }
    failure?;
    store_last_entry(&folder, store).await?;
    ensure!(folder.remove(), "it has files that this gputap does not know; a newer one may");
    let lost = if lost > 0 { format!("; torn or damaged journals lost {lost} rows") } else { String::new() };
    Ok(format!("finished {} files of run {}{lost}", names.len(), folder.run))
}

/// Whether a run's folder was made on this host, even before its last boot.
fn is_of_host(path: &Path, host: &str) -> bool {
    let Ok(folder) = RunFolder::visit(path) else { return true };
    folder.is_of_this_kernel() || LocalEntry::read(&folder).is_some_and(|entry| entry.host() == host)
}

/// Stores the files and the journals of dead runs, and tells what became of each run but `own`.
///
/// A run leaves another job's runs on other hosts alone. Such a job may only be suspended, and on a shared file system its
/// gputap could not read its journals again once they have been deleted. Its own next run, or `gputap recover`, takes them.
pub(crate) async fn finish_dead_runs(state: &Path, own: Option<&Run>, store: &Store, mut tell: impl FnMut(Outcome)) {
    let is_left = |path: &Path, own: &Run| {
        let is_of_this_job = path.with_file_name("").ends_with(partition(own.job()));
        path.file_stem().is_some_and(|run| run == own.id()) || !(is_of_this_job || is_of_host(path, own.host()))
    };
    for path in RunFolder::all(state).into_iter().filter(|path| !own.is_some_and(|own| is_left(path, own))) {
        match RunFolder::adopt(&path) {
            Ok(None) => {}
            Ok(Some(folder)) => tell(finish(Arc::new(folder), store).await.map_or_else(
                |error| Outcome::Failed(format!("cannot finish {}: {error:#}", path.display())),
                Outcome::Finished,
            )),
            Err(why) => tell(Outcome::LeftAlone(format!("{} is left alone: {why}", path.display()))),
        }
    }
}

/// Finishes what dead runs have left for a store. Returns what to tell the user, and whether nothing failed.
pub async fn recover(config: &StoreConfig) -> Result<(Vec<String>, bool)> {
    if let Some(folder) = config.folder() {
        ensure!(folder.is_dir(), "{} is no folder", folder.display());
    }
    let (store, state) = (config.location.open().await?, config.state_folder()?);
    let (mut lines, mut has_failed) = (Vec::new(), false);
    let mut tell = |outcome| {
        has_failed |= matches!(outcome, Outcome::Failed(_));
        let (Outcome::Finished(line) | Outcome::LeftAlone(line) | Outcome::Failed(line)) = outcome;
        lines.push(printable(&line, 2000));
    };
    // A run may have reached a mounted folder in another way, and kept its state there.
    let inside = config.folder().map(|folder| folder.join(crate::store::STATE_INSIDE));
    for state in inside.filter(|inside| store.is_write_once && *inside != state).into_iter().chain([state]) {
        finish_dead_runs(&state, None, &store, &mut tell).await;
    }
    Ok((lines, !has_failed))
}
