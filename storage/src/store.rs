//! Where Parquet files go: a folder, or a prefix in a bucket.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use gputap_config::Secrets;
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use tokio::io::AsyncWriteExt;
use url::Url;

use crate::bucket::{Bucket, redacted};
use crate::mounted::write_once;
use crate::parquet::Footer;

/// Above S3's least size of a part, 5 MiB.
const PART_BYTES: usize = 6 << 20;

/// Starts the name of a file that [`Store::create`] is writing in a folder.
pub(crate) const STAGED_PREFIX: &str = ".staged-";

/// How many files are read from a store at once.
pub(crate) const CONCURRENT_REQUESTS: usize = 16;

/// A `url`, checked but not yet touched.
pub(crate) enum Location {
    Folder(PathBuf),
    Bucket(Bucket),
}

/// An open location.
pub(crate) struct Store {
    pub(crate) objects: Arc<dyn ObjectStore>,
    pub(crate) root: Path,
    pub(crate) folder: Option<PathBuf>,
    /// Whether the folder lets a file only be written whole under its final name, as a mounted bucket does.
    pub(crate) is_write_once: bool,
}

/// The folder of the runs' state, where the tables' own folder holds that.
pub(crate) const STATE_INSIDE: &str = ".gputap";

impl Location {
    pub(crate) fn parse(text: &str, options: &Secrets) -> Result<Self> {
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

    pub(crate) async fn open(&self) -> Result<Store> {
        match self {
            Self::Folder(folder) => {
                let is_write_once = crate::prepare_folder(folder)?;
                let objects = Arc::new(LocalFileSystem::new_with_prefix(folder)?);
                Ok(Store { objects, root: Path::default(), folder: Some(folder.clone()), is_write_once })
            }
            Self::Bucket(bucket) => {
                let objects = bucket.connect().await.map_err(redacted)?;
                Ok(Store { objects, root: bucket.root.clone(), folder: None, is_write_once: false })
            }
        }
    }

    /// Where runs that write here keep their state, given the `state_dir` that the user chose. A folder must exist. It
    /// holds the state itself, unless a run has found that it cannot.
    pub(crate) fn state(&self, chosen: Option<&std::path::Path>) -> Result<PathBuf> {
        match (self, chosen) {
            (Self::Folder(folder), None) => Ok(self
                .state_outside(None)
                .ok()
                .filter(|state| state.exists())
                .unwrap_or_else(|| folder.join(STATE_INSIDE))),
            _ => self.state_outside(chosen),
        }
    }

    pub(crate) fn state_outside(&self, chosen: Option<&std::path::Path>) -> Result<PathBuf> {
        let identity = match self {
            Self::Folder(folder) => folder.canonicalize()?.display().to_string(),
            Self::Bucket(bucket) => bucket.identity()?,
        };
        let base = chosen.map_or_else(usual_state_folder, |folder| Ok(folder.into()))?;
        let words: String = identity.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
        Ok(base.join(format!(
            "{}-{:08x}",
            &words[words.len().saturating_sub(100)..],
            crc32fast::hash(identity.as_bytes())
        )))
    }

    /// The location as a user would type it.
    pub(crate) fn shown(&self) -> String {
        match self {
            Self::Folder(folder) => folder.display().to_string(),
            Self::Bucket(bucket) => bucket.url.to_string(),
        }
    }
}

pub(crate) fn usual_state_folder() -> Result<PathBuf> {
    let home = || Some(std::env::home_dir()?.join(".local/state"));
    let base = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|it| it.is_absolute()).or_else(home);
    Ok(base.context("there is no home folder")?.join("gputap"))
}

/// Under its new name the file is complete or absent.
fn move_into(root: &std::path::Path, file: &std::path::Path, destination: &str) -> Result<()> {
    let target = root.join(destination);
    let parent = target.with_file_name("");
    std::fs::create_dir_all(&parent)?;
    match std::fs::rename(file, &target) {
        Err(error) if error.kind() == ErrorKind::CrossesDevices => {
            // Outside the table's folder, where a reader of the whole folder would trip over it.
            let staging = root.join(format!(".{}.open", target.file_stem().unwrap_or_default().display()));
            let copied = std::fs::copy(file, &staging).and_then(|_| File::open(&staging)?.sync_data());
            copied
                .and_then(|()| std::fs::rename(&staging, &target))
                .inspect_err(|_| _ = std::fs::remove_file(&staging))?;
            File::open(parent)?.sync_all()?;
            Ok(std::fs::remove_file(file)?)
        }
        renamed => Ok(renamed?),
    }
}

impl Store {
    /// Deletes a file, unless another gputap has been quicker.
    pub(crate) async fn delete(&self, path: &Path) -> Result<()> {
        match self.objects.delete(path).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(redacted(error.into())),
        }
    }

    pub(crate) async fn delete_all(&self, paths: &[Path]) -> Result<()> {
        let deletions: Vec<_> = paths.iter().map(|path| self.delete(path)).collect();
        stream::iter(deletions).buffer_unordered(CONCURRENT_REQUESTS).try_collect().await
    }

    /// Stores a small file.
    pub(crate) async fn put(&self, destination: &str, bytes: Vec<u8>) -> Result<()> {
        if let Some(target) = self.folder.as_ref().filter(|_| self.is_write_once).map(|it| it.join(destination)) {
            return tokio::task::spawn_blocking(move || write_once(&target, &bytes[..], bytes.len() as u64)).await?;
        }
        Ok(self.objects.put(&self.path(destination)?, bytes.into()).await.map(drop)?)
    }

    /// Stores a file whole and for good, unless there is one of this name. Says whether it did.
    pub(crate) async fn create(&self, destination: &str, bytes: Vec<u8>) -> Result<bool> {
        let Some(root) = &self.folder else {
            return match self.objects.put_opts(&self.path(destination)?, bytes.into(), PutMode::Create.into()).await {
                Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
                outcome => outcome.map(|_| true).map_err(|error| redacted(error.into())),
            };
        };
        let target = root.join(destination);
        std::fs::create_dir_all(target.with_file_name(""))?;
        // Outside the table's folder, where a reader of the whole folder would trip over it.
        let usual = std::fs::Permissions::from_mode(0o666);
        let mut staged = tempfile::Builder::new().prefix(STAGED_PREFIX).permissions(usual).tempfile_in(root)?;
        staged.write_all(&bytes).and_then(|()| staged.as_file().sync_data())?;
        match staged.persist_noclobber(&target) {
            Err(refusal) if refusal.error.kind() == ErrorKind::AlreadyExists => Ok(false),
            outcome => Ok(outcome
                .map_err(|it| it.error)
                .and_then(|_| File::open(target.with_file_name(""))?.sync_all())
                .map(|()| true)?),
        }
    }

    pub(crate) fn path(&self, inside: &str) -> Result<Path> {
        Ok(Path::parse(format!("{}/{inside}", self.root))?)
    }

    /// Stores a file and removes it. Doing so again after a crash stores the same.
    pub(crate) async fn take(&self, file: &std::path::Path, destination: &str) -> Result<()> {
        if let Some(folder) = self.folder.clone() {
            let (file, destination, is_write_once) = (file.to_owned(), destination.to_owned(), self.is_write_once);
            let store = move || {
                if !is_write_once {
                    return move_into(&folder, &file, &destination);
                }
                write_once(&folder.join(destination), File::open(&file)?, file.metadata()?.len())?;
                Ok(std::fs::remove_file(file)?)
            };
            return tokio::task::spawn_blocking(store).await?;
        }
        let upload = BufWriter::with_capacity(self.objects.clone(), self.path(destination)?, PART_BYTES);
        let (mut upload, mut source) = (upload.with_max_concurrency(2), tokio::fs::File::open(file).await?);
        if let Err(error) = tokio::io::copy(&mut source, &mut upload).await {
            // Its parts would otherwise stay in the bucket.
            let _ = upload.abort().await;
            return Err(redacted(error.into()));
        }
        upload.shutdown().await.map_err(|error| redacted(error.into()))?;
        Ok(std::fs::remove_file(file)?)
    }
}

/// The footer of a stored file, or `None` if it has none that can be read.
pub(crate) async fn read_footer(objects: &dyn ObjectStore, file: &ObjectMeta) -> Result<Option<Footer>> {
    Footer::read(file.size, |range| async { Ok(objects.get_range(&file.location, range).await?) }).await
}

/// A whole file, or `None` if it is gone.
pub(crate) async fn fetch(objects: &dyn ObjectStore, path: &Path) -> Result<Option<Bytes>> {
    match objects.get(path).await {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        found => Ok(Some(found?.bytes().await?)),
    }
}
