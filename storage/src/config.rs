//! The options of a `parquet` sink, which its readers need too.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use gputap_config::{Bytes, Options, Period, Secrets};
use gputap_core::Run;
use serde::Deserialize;

use crate::paths::{DEFAULT_FOLDER, expand_placeholders};
use crate::store::{Location, Store};

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Keys {
    url: String,
    roll_size: Bytes,
    roll_every: Period,
    options: Secrets,
    state_dir: Option<PathBuf>,
    spool_size: Bytes,
    keep_for: Option<Period>,
    keep_size: Option<Bytes>,
}

impl Default for Keys {
    fn default() -> Self {
        Self {
            url: DEFAULT_FOLDER.to_owned(),
            roll_size: Bytes(128_000_000),
            roll_every: Period(Duration::from_secs(600)),
            options: Secrets::default(),
            state_dir: None,
            spool_size: Bytes(4_000_000_000),
            keep_for: None,
            keep_size: None,
        }
    }
}

/// Where the tables are, and when their files are closed and deleted.
pub struct StoreConfig {
    pub(crate) location: Location,
    pub(crate) state_dir: Option<PathBuf>,
    pub(crate) keep_for: Option<Duration>,
    pub(crate) keep_bytes: Option<u64>,
    /// The size at which a file is closed.
    pub roll_bytes: u64,
    /// The age at which a file of detail is closed.
    pub roll_every: Duration,
    /// The most that may wait on disk for the store.
    pub spool_bytes: u64,
}

impl StoreConfig {
    /// Validates a sink's options, and touches nothing.
    pub fn parse(options: &Options, run: &Run) -> Result<Self> {
        let keys: Keys = options.parse()?;
        let location = Location::parse(&expand_placeholders(&keys.url, run), &keys.options);
        Ok(Self {
            location: location.map_err(|cause| options.error("url", cause))?,
            state_dir: keys.state_dir,
            keep_for: keys.keep_for.map(|period| period.0),
            keep_bytes: keys.keep_size.map(|size| size.0),
            roll_bytes: keys.roll_size.0.min(keys.spool_size.0 / 8),
            roll_every: keys.roll_every.0,
            spool_bytes: keys.spool_size.0,
        })
    }

    /// The folder or the URL, as a user would type it.
    pub fn shown(&self) -> String {
        self.location.shown()
    }

    /// The folder, unless the tables are in a bucket.
    pub fn folder(&self) -> Option<&std::path::Path> {
        if let Location::Folder(folder) = &self.location { Some(folder) } else { None }
    }

    /// Where a run that writes to this store keeps its journals and its spool.
    pub(crate) fn state_folder_for(&self, store: &Store) -> Result<PathBuf> {
        if store.is_write_once { self.location.state_outside(self.state_dir.as_deref()) } else { self.state_folder() }
    }

    pub(crate) fn has_retention(&self) -> bool {
        self.keep_for.is_some() || self.keep_bytes.is_some()
    }

    /// Where runs keep their journals and their spool.
    pub(crate) fn state_folder(&self) -> Result<PathBuf> {
        self.location.state(self.state_dir.as_deref())
    }
}
