//! Keeps a conversion from adding rows to a store that already has them.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use futures::TryStreamExt;
use gputap_core::Run;
use gputap_tables::Table;
use object_store::ObjectStoreExt;

use crate::manifest::{Conversion, MANIFESTS, Manifests};
use crate::merged;
use crate::state::{job_of, partition, run_and_number};
use crate::store::Store;

/// An earlier conversion whose rows a new one has too.
pub(crate) struct Superseded {
    job: String,
    run: String,
}

/// The earlier conversions that `new` replaces. It is an error if the store has some of its rows in any other way.
pub(crate) async fn find_superseded(store: &Store, run: &Run, new: &Conversion) -> Result<Vec<Superseded>> {
    // A conversion that is given no job makes one up, so its earlier copies are in other made-up jobs.
    let is_made_up = run.job() == run.id();
    let (mut jobs, mut entries) = (BTreeSet::new(), store.objects.list(Some(&store.path(MANIFESTS)?)));
    // Credentials may not allow listing.
    while let Ok(Some(entry)) = entries.try_next().await {
        let mut parts = entry.location.as_ref().rsplit('/');
        let (name, job) = (parts.next().unwrap_or_default(), parts.next().and_then(job_of));
        jobs.extend(job.filter(|job| if is_made_up { name.starts_with(job) } else { job == run.job() }));
    }
    let mut superseded = Vec::new();
    for job in jobs {
        for (earlier, manifest) in Manifests::read(&*store.objects, &store.root, &job, &[]).await?.runs {
            let (overlaps, is_covered) = match manifest.latest().find_map(|entry| entry.conversion.as_ref()) {
                None => (new.processes.keys().any(|process| process.starts_with(&earlier)), false),
                Some(old) => {
                    let spans = || old.processes.iter().map(|(process, old)| (old, new.processes.get(process)));
                    let are_other_parts = old.cut != new.cut && !old.cut.is_empty() && !new.cut.is_empty();
                    (
                        !are_other_parts
                            && spans().any(|(old, new)| new.is_some_and(|new| new.0 <= old.1 && old.0 <= new.1)),
                        (new.cut.is_empty() || new.cut == old.cut)
                            && spans().all(|(old, new)| new.is_some_and(|new| new.0 <= old.0 && old.1 <= new.1)),
                    )
                }
            };
            // Merged rows cannot be taken out again.
            let is_covered = is_covered && !merged::is_compacted(&*store.objects, &store.root, &job).await?;
            match (overlaps, is_covered) {
                (true, true) => superseded.push(Superseded { job: job.clone(), run: earlier }),
                (true, false) => {
                    bail!(
                        "run {earlier} there has rows of this input, which would then be there twice; choose another -d or --job"
                    )
                }
                (false, _) => {}
            }
        }
    }
    Ok(superseded)
}

impl Superseded {
    /// Deletes its files. Its manifest goes last, so that the next conversion finishes what this one does not.
    pub(crate) async fn delete(&self, store: &Store) -> Result<()> {
        for folder in Table::ALL.iter().map(|table| table.name()).chain([MANIFESTS]) {
            let prefix = store.path(&format!("{folder}/{}", partition(&self.job)))?;
            for file in store.objects.list(Some(&prefix)).try_collect::<Vec<_>>().await? {
                let name = file.location.filename().unwrap_or_default();
                let run =
                    if folder == MANIFESTS { name.split('.').next() } else { run_and_number(name).map(|it| it.0) };
                if run == Some(&self.run) {
                    store.objects.delete(&file.location).await?;
                }
            }
        }
        tracing::info!("this replaces run {}, an earlier conversion of the same input", self.run);
        Ok(())
    }
}
