//! Merged files, as their writers and readers know them.
//!
//! `TABLE/job=ID/date=DATE/merged-N.parquet` holds the rows of the files in the same folder that its footer names, in the order
//! of their names. Once it is there, those files are not read, whether or not they have been deleted yet. It is never changed or merged again.
//!
//! The files of a folder are numbered in turn, and one is stored only if its number is free. Whoever stores it has seen all
//! earlier ones, so no file is in two of them, and no lock is needed.

use anyhow::Result;
use futures::TryStreamExt;
use gputap_tables::Table;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};

use crate::manifest::MANIFESTS;
use crate::state::{partition, run_and_number};
use crate::store::{Store, read_footer};

/// Stands where the name of another file has its run.
pub(crate) const MERGED: &str = "merged";

pub(crate) fn number_of(file: &ObjectMeta) -> Option<u64> {
    run_and_number(file.location.filename()?).filter(|(run, _)| *run == MERGED).map(|(_, number)| number)
}

pub(crate) fn path_in(folder: &str, number: u64) -> String {
    format!("{folder}/{MERGED}-{number:06}.parquet")
}

/// The path of the file of this name in the same folder.
pub(crate) fn beside(merged: &Path, name: &str) -> String {
    format!("{}/{name}", merged.as_ref().rsplit_once('/').map_or("", |(folder, _)| folder))
}

/// The file that is stored before anything of a job is moved.
pub(crate) fn mark_of(job: &str) -> String {
    format!("{MANIFESTS}/{}/compacted", partition(job))
}

/// If this holds after a listing, files may have been merged during it, and a second listing shows the merged ones.
pub(crate) async fn is_compacted(store: &dyn ObjectStore, root: &Path, job: &str) -> Result<bool> {
    match store.head(&Path::parse(format!("{root}/{}", mark_of(job)))?).await {
        Err(object_store::Error::NotFound { .. }) => Ok(false),
        found => Ok(found.map(|_| true)?),
    }
}

/// The paths that a run's files of a table had in a folder, before they were merged.
pub(crate) async fn paths_of_run(store: &Store, job: &str, table: Table, run: &str) -> Result<Vec<String>> {
    let mut files = store.objects.list(Some(&store.path(&format!("{}/{}", table.name(), partition(job)))?));
    let mut paths = Vec::new();
    while let Some(file) = files.try_next().await? {
        if number_of(&file).is_some() {
            let names =
                read_footer(&*store.objects, &file).await?.into_iter().flat_map(|footer| footer.merged.into_keys());
            paths.extend(names.filter(|name| name.starts_with(run)).map(|name| beside(&file.location, &name)));
        }
    }
    Ok(paths)
}
