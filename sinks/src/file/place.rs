//! Where one output's files are made. A live run takes a name that is free. A conversion replaces what has the name,
//! but only once it has succeeded, and never its own input. The files for a mounted bucket are made on local disk.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use gputap_formats::Format;
use gputap_storage::mounted;
use tempfile::TempDir;

pub(super) struct Place {
    /// The main file, as the user will find it.
    pub(super) path: PathBuf,
    staging: Option<TempDir>,
    /// Where the files are made, if `path` is in a mounted bucket.
    local_folder: Option<PathBuf>,
    /// Such a file's name cannot be held meanwhile, so another host may take it. These are the names to try then.
    other_paths: Vec<PathBuf>,
}

const OTHER_PATHS: usize = 16;

fn is_free(format: &Format, main: &Path) -> bool {
    !format.all_files(main).iter().any(|path| path.exists())
}

fn warn_of_other_name(wanted: &Path, taken: &Path) {
    if taken != wanted {
        tracing::warn!("{} exists, so this run writes {}", wanted.display(), taken.display());
    }
}

/// The main file goes last, so that the others are there once it is.
fn upload(format: &Format, source: &Path, target: &Path) -> Result<()> {
    let mut pairs = format.all_files(source).into_iter().zip(format.all_files(target)).filter(|(it, _)| it.exists());
    pairs.try_for_each(|(source, target)| mounted::upload(&source, &target))
}

/// OTF2 has a folder of its locations' files.
fn is_ours_to_replace(path: &Path) -> bool {
    let is_of_a_location = |entry: std::fs::DirEntry| {
        entry.path().extension().is_some_and(|extension| extension == "evt" || extension == "def")
    };
    !path.is_dir() || path.read_dir().is_ok_and(|mut entries| entries.all(|entry| entry.is_ok_and(is_of_a_location)))
}

pub(super) fn remove_files(format: &Format, main: &Path) -> std::io::Result<()> {
    let mut paths = format.all_files(main).into_iter().filter(|path| path.exists());
    paths.try_for_each(|path| if path.is_dir() { std::fs::remove_dir_all(path) } else { std::fs::remove_file(path) })
}

impl Place {
    /// Makes the main file, under the first of `paths` that will do. Returns it, and where it is for now.
    pub(super) fn take(
        mut paths: impl Iterator<Item = PathBuf>,
        format: &Format,
        is_conversion: bool,
        inputs: &[PathBuf],
    ) -> Result<(Self, File, PathBuf)> {
        let wanted = paths.next().context("it has no name")?;
        let folder = Path::new(".").join(wanted.parent().unwrap_or(&wanted));
        let mut taken = || {
            std::fs::create_dir_all(&folder)?;
            let mut place = Self { path: wanted.clone(), staging: None, local_folder: None, other_paths: Vec::new() };
            // A named pipe is there to be written to.
            if wanted.metadata().is_ok_and(|found| !found.is_file()) {
                return Ok((place, File::options().write(true).open(&wanted)?, wanted.clone()));
            }
            if mounted::is_bucket(&folder)? {
                std::fs::create_dir_all(place.local_folder.insert(mounted::local_folder(&folder)?))?;
            }
            if is_conversion {
                for path in format.all_files(&wanted) {
                    ensure!(
                        !path.canonicalize().is_ok_and(|path| inputs.contains(&path)),
                        "{} is an input; choose another -o or -d",
                        path.display()
                    );
                    ensure!(is_ours_to_replace(&path), "the folder {} is in the way", path.display());
                }
                place.staging = Some(tempfile::Builder::new().prefix(".gputap-").tempdir_in(place.working_folder())?);
                let staged = place.working_path();
                return Ok((place, File::create(&staged)?, staged));
            }
            loop {
                if is_free(format, &place.path) {
                    let path = place.working_path();
                    match File::create_new(&path) {
                        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                        file => {
                            place.other_paths.extend(paths.by_ref().take(OTHER_PATHS));
                            return Ok((place, file?, path));
                        }
                    }
                }
                place.path = paths.next().context("every name is taken")?;
            }
        };
        let taken = taken().with_context(|| format!("cannot create {}", wanted.display()))?;
        warn_of_other_name(&wanted, &taken.0.path);
        Ok(taken)
    }

    /// The folder that holds whatever is not complete.
    pub(super) fn working_folder(&self) -> PathBuf {
        self.local_folder.clone().unwrap_or_else(|| Path::new(".").join(self.path.with_file_name("")))
    }

    /// Where the main file is while it is written.
    fn working_path(&self) -> PathBuf {
        let folder = self.staging.as_ref().map(TempDir::path).or(self.local_folder.as_deref());
        folder.map_or_else(|| self.path.clone(), |folder| folder.join(self.path.file_name().unwrap_or_default()))
    }

    /// Moves a live run's complete files into their mounted bucket, if that is where they belong.
    pub(super) fn move_to_bucket(&mut self, format: &Format) -> Result<()> {
        if self.local_folder.is_none() {
            return Ok(());
        }
        let source = self.working_path();
        let free = [&self.path].into_iter().chain(&self.other_paths).find(|path| is_free(format, path)).cloned();
        let wanted = std::mem::replace(&mut self.path, free.context("every name is taken")?);
        warn_of_other_name(&wanted, &self.path);
        upload(format, &source, &self.path)?;
        Ok(remove_files(format, &source)?)
    }

    pub(super) fn is_staged(&self) -> bool {
        self.staging.is_some()
    }

    /// Removes an output that has been completed. A conversion's has replaced nothing yet.
    pub(super) fn discard(self, format: &Format) -> std::io::Result<()> {
        if self.is_staged() || !self.path.is_file() { Ok(()) } else { remove_files(format, &self.path) }
    }

    /// Puts a conversion's files in place. Those of an earlier output that this one lacks go, or the two would mix.
    pub(super) fn publish(self, format: &Format) -> Result<()> {
        let Some(staging) = &self.staging else { return Ok(()) };
        if self.local_folder.is_some() {
            remove_files(format, &self.path)?;
            let uploaded = upload(format, &self.working_path(), &self.path);
            return uploaded.with_context(|| format!("cannot put {} in place", self.path.display()));
        }
        for path in format.all_files(&self.path) {
            let name = path.file_name().unwrap_or_default();
            let (new, old) = (staging.path().join(name), staging.path().join(".old").with_extension(name));
            if path.is_dir() || (path.exists() && !new.exists()) {
                std::fs::rename(&path, old)?;
            }
            if new.exists() {
                std::fs::rename(new, &path).with_context(|| format!("cannot put {} in place", path.display()))?;
            }
        }
        Ok(())
    }
}
