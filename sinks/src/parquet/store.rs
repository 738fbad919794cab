//! Where Parquet files go: a folder, or a prefix in a bucket.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use url::Url;

/// A `url`, checked but not yet touched.
pub(super) enum Location {
    Folder(PathBuf),
}

/// An open location.
pub(super) struct Store {
    pub(super) objects: Arc<dyn ObjectStore>,
    pub(super) root: Path,
    /// Whether an unfinished upload can be seen. If so, it is written elsewhere and renamed.
    pub(super) shows_uploads: bool,
}

impl Location {
    pub(super) fn parse(text: &str) -> Result<Self> {
        if text.is_empty() {
            bail!("it is empty");
        }
        if !text.contains("://") {
            return Ok(Self::Folder(text.into()));
        }
        let url = Url::parse(text)?;
        match (url.scheme(), url.to_file_path()) {
            ("file", Ok(path)) => Ok(Self::Folder(path)),
            (scheme, _) => bail!("`{scheme}://` is no store that gputap writes to"),
        }
    }

    pub(super) async fn open(&self) -> Result<Store> {
        let Self::Folder(folder) = self;
        crate::prepare_folder(folder)?;
        let objects = Arc::new(LocalFileSystem::new_with_prefix(folder)?.with_fsync(true));
        Ok(Store { objects, root: Path::default(), shows_uploads: true })
    }

    /// The location as a user would type it.
    pub(super) fn shown(&self) -> String {
        let Self::Folder(folder) = self;
        folder.display().to_string()
    }
}
