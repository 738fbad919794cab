//! A bucket that is mounted as a folder. A file can only be written there whole, under its final name, so whatever
//! grows or changes is kept on local disk.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::store::usual_state_folder;

fn is_fuse(folder: &Path) -> bool {
    const FUSE: rustix::fs::FsWord = 0x6573_5546;
    rustix::fs::statfs(folder).is_ok_and(|found| found.f_type == FUSE)
}

/// Whether a folder lacks what other file systems in user space have: changing a file in place, links, and renaming a
/// folder. It makes the folder if it can.
pub fn is_bucket(folder: &Path) -> Result<bool> {
    if std::fs::create_dir_all(folder).is_err() || !is_fuse(folder) {
        return Ok(false);
    }
    let [trial, renamed] = ["trial", "tried"].map(|word| folder.join(format!(".{:08x}.{word}", fastrand::u32(..))));
    let file = trial.join("file");
    let written = std::fs::create_dir(&trial).and_then(|()| std::fs::write(&file, "ab"));
    let is_usual = std::fs::hard_link(&file, trial.join("link"))
        .and_then(|()| File::options().read(true).write(true).open(&file)?.write_all_at(b"c", 1))
        .and_then(|()| std::fs::rename(&trial, &renamed));
    for folder in [trial, renamed] {
        let _ = std::fs::remove_dir_all(folder);
    }
    written.map(|()| is_usual.is_err()).with_context(|| format!("the folder {} is not writable", folder.display()))
}

/// Where the files of a mounted folder are until they are complete.
pub fn local_folder(folder: &Path) -> Result<PathBuf> {
    Ok(usual_state_folder()?.join("mounted").join(folder.canonicalize()?.strip_prefix("/")?))
}

/// A mounted bucket shows a file once it is closed, and reports a failed upload at the sync.
pub(crate) fn write_once(target: &Path, mut content: impl Read, bytes: u64) -> Result<()> {
    std::fs::create_dir_all(target.with_file_name(""))?;
    match target.metadata() {
        Ok(found) if found.len() == bytes => return Ok(()),
        Ok(_) => std::fs::remove_file(target)?,
        Err(_) => {}
    }
    let mut file = File::create_new(target)?;
    // Through a buffer, since such a folder may refuse the kernel's ways of copying.
    let mut buffer = vec![0; 1 << 20];
    while let count @ 1.. = content.read(&mut buffer)? {
        file.write_all(&buffer[..count])?;
    }
    Ok(file.sync_all()?)
}

/// Copies a local file, or a folder of files, to a name that is free.
pub fn upload(source: &Path, target: &Path) -> Result<()> {
    if !source.is_dir() {
        return write_once(target, File::open(source)?, source.metadata()?.len());
    }
    let names = source.read_dir()?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    names.iter().try_for_each(|name| upload(&source.join(name), &target.join(name)))
}
