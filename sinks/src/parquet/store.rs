//! Where Parquet files go: a folder, or a prefix in a bucket.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use gputap_config::Secrets;
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use url::Url;

use super::bucket::Bucket;

/// A `url`, checked but not yet touched.
pub(super) enum Location {
    Folder(PathBuf),
    Bucket(Bucket),
}

/// An open location.
pub(super) struct Store {
    pub(super) objects: Arc<dyn ObjectStore>,
    pub(super) root: Path,
    /// Whether an unfinished upload can be seen. If so, it is written elsewhere and renamed.
    pub(super) shows_uploads: bool,
}

impl Location {
    pub(super) fn parse(text: &str, options: &Secrets) -> Result<Self> {
        if text.is_empty() {
            bail!("it is empty");
        }
        if !text.contains("://") {
            return Ok(Self::Folder(text.into()));
        }
        let url = Url::parse(text)?;
        match (url.scheme(), url.to_file_path()) {
            ("file", Ok(path)) => Ok(Self::Folder(path)),
            _ => Bucket::parse(url, options).map(Self::Bucket),
        }
    }

    pub(super) async fn open(&self, run: &str) -> Result<Store> {
        match self {
            Self::Folder(folder) => {
                crate::prepare_folder(folder)?;
                let objects = Arc::new(LocalFileSystem::new_with_prefix(folder)?.with_fsync(true));
                Ok(Store { objects, root: Path::default(), shows_uploads: true })
            }
            Self::Bucket(bucket) => {
                let objects =
                    bucket.open(run).await.with_context(|| format!("a trial write to {} failed", bucket.url))?;
                Ok(Store { objects, root: bucket.root.clone(), shows_uploads: false })
            }
        }
    }

    /// The location as a user would type it.
    pub(super) fn shown(&self) -> String {
        match self {
            Self::Folder(folder) => folder.display().to_string(),
            Self::Bucket(bucket) => bucket.url.to_string(),
        }
    }
}
