//! Finishing what dead runs have left.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::spool::deliver;
use super::state::{CLOSED, Folder, JOURNAL};
use super::store::Store;

/// What became of one run's folder.
pub(super) enum Outcome {
    Finished(String),
    /// It is not known to be dead.
    LeftAlone(String),
    Failed(String),
}

async fn finish(folder: Arc<Folder>, store: &Store) -> Result<String> {
    let mut names = [folder.names(JOURNAL), folder.names(CLOSED)].concat();
    // A file of losses goes with the journal that it is about, and never before that is gone.
    names.sort();
    names.dedup_by_key(|name| name.sequence);
    let (mut lost, mut failure) = (0, Ok(()));
    for name in &names {
        failure = deliver(&folder, name, store).await.map(|rows| lost += rows).and(failure);
    }
    failure?;
    ensure!(folder.remove(), "it has files that this gputap does not know; a newer one may");
    let lost = if lost > 0 { format!("; torn or damaged journals lost {lost} rows") } else { String::new() };
    Ok(format!("finished {} files of run {}{lost}", names.len(), folder.run))
}

/// Goes through all runs but `own`.
pub(super) async fn recover(state: &Path, own: &str, store: &Store, mut tell: impl FnMut(Outcome)) {
    let is_own = |path: &Path| path.file_stem().is_some_and(|run| run == own);
    for path in Folder::all(state).into_iter().filter(|path| !is_own(path)) {
        match Folder::adopt(&path) {
            Ok(None) => {}
            Ok(Some(folder)) => tell(finish(Arc::new(folder), store).await.map_or_else(
                |error| Outcome::Failed(format!("cannot finish {}: {error:#}", path.display())),
                Outcome::Finished,
            )),
            Err(why) => tell(Outcome::LeftAlone(format!("{} is left alone: {why}", path.display()))),
        }
    }
}
