//! Tells cheaply whether a store has changed.

use std::hash::BuildHasher;

use anyhow::Result;
use futures::TryStreamExt;
use gputap_tables::Table;

use super::connect;
use crate::bucket::redacted;
use crate::config::StoreConfig;
use crate::manifest::MANIFESTS;
use crate::state::{JOURNAL, RunFolder};

/// A number that changes when a run stores a file, writes to a journal on this host, or ends.
pub async fn fingerprint(config: &StoreConfig) -> Result<u64> {
    let (store, hasher, mut sum) = (connect(config).await?, foldhash::fast::FixedState::default(), 0u64);
    // Files that were copied in may come without their manifests.
    for folder in [MANIFESTS, Table::Steps.name()] {
        let mut files = store.list(Some(&folder.into()));
        while let Some(file) = files.try_next().await.map_err(|error| redacted(error.into()))? {
            sum = sum.wrapping_add(hasher.hash_one((file.location, file.size)));
        }
    }
    let runs = config.state_folder().iter().flat_map(|state| RunFolder::all(state)).collect::<Vec<_>>();
    for folder in runs.iter().filter_map(|path| RunFolder::visit(path).ok()) {
        let journals = folder.names(JOURNAL).into_iter().filter_map(|name| folder.file(&name, JOURNAL).metadata().ok());
        let bytes: u64 = journals.map(|journal| journal.len()).sum();
        sum = sum.wrapping_add(hasher.hash_one((&folder.run, folder.is_alive(), bytes)));
    }
    Ok(sum)
}
