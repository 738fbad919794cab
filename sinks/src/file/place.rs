//! Where one output's files are made. A live run takes a name that is free. A conversion replaces what has the name,
//! but only once it has succeeded, and never its own input.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use gputap_formats::Format;
use tempfile::TempDir;

pub(super) struct Place {
    /// The main file, as the user will find it.
    pub(super) path: PathBuf,
    staging: Option<TempDir>,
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
        let taken = || {
            std::fs::create_dir_all(&folder)?;
            // A named pipe is there to be written to.
            if wanted.metadata().is_ok_and(|found| !found.is_file()) {
                return Ok((
                    Self { path: wanted.clone(), staging: None },
                    File::options().write(true).open(&wanted)?,
                    wanted.clone(),
                ));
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
                let staging = tempfile::Builder::new().prefix(".gputap-").tempdir_in(&folder)?;
                let staged = staging.path().join(wanted.file_name().unwrap_or_default());
                return Ok((Self { path: wanted.clone(), staging: Some(staging) }, File::create(&staged)?, staged));
            }
            for path in [wanted.clone()]
                .into_iter()
                .chain(paths)
                .filter(|path| !(format.companions)(path).iter().any(|other| other.exists()))
            {
                match File::create_new(&path) {
                    Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                    file => return Ok((Self { path: path.clone(), staging: None }, file?, path)),
                }
            }
            bail!("every name is taken")
        };
        let taken = taken().with_context(|| format!("cannot create {}", wanted.display()))?;
        if taken.0.path != wanted {
            tracing::warn!("{} exists, so this run writes {}", wanted.display(), taken.0.path.display());
        }
        Ok(taken)
    }

    pub(super) fn folder(&self) -> PathBuf {
        Path::new(".").join(self.path.with_file_name(""))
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
