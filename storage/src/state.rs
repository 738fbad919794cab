//! What a run keeps on disk until it is in the store, and whose it is.
//!
//! ```text
//! STATE/job=ID/RUN/lock                          held while its gputap lives
//! STATE/job=ID/RUN/manifest                      the next entry of its manifest
//! STATE/job=ID/RUN/TABLE.DATE.SEQUENCE.journal   the rows of a file that is not closed
//! STATE/job=ID/RUN/TABLE.DATE.SEQUENCE.*.open    that file so far, which is of no use after a crash
//! STATE/job=ID/RUN/TABLE.DATE.SEQUENCE.closed    the file, waiting for the store
//! ```
//!
//! A journal is removed once its closed file is in place, and only then is that file sent, under a name that is fixed from
//! the start. So each step can be done again, and a row is stored once wherever a gputap dies.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use gputap_core::Run;
use gputap_tables::Table;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

pub(crate) const JOURNAL: &str = "journal";
pub(crate) const CLOSED: &str = "closed";
pub(crate) const OPEN: &str = "open";
const LOCK: &str = "lock";
/// Not every shared file system has locks between hosts. So another host's gputap is dead only once it has not touched
/// its lock for this long too, which it does every second.
const SILENCE: Duration = Duration::from_secs(300);
/// For a reader, which changes nothing, a shorter silence is enough.
const READERS_SILENCE: Duration = Duration::from_secs(15);
/// Readers of Hive partitions undo this escaping.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub(crate) fn partition(job: &str) -> String {
    format!("job={}", utf8_percent_encode(job, ESCAPED))
}

pub(crate) fn job_of(partition: &str) -> Option<String> {
    Some(percent_decode_str(partition.strip_prefix("job=")?).decode_utf8_lossy().into_owned())
}

/// What the name of a stored file says.
pub(crate) fn run_and_number(name: &str) -> Option<(&str, u64)> {
    let (run, number) = name.strip_suffix(".parquet")?.rsplit_once('-')?;
    Some((run, number.parse().ok()?))
}

/// Whether an open file still has this name. It has not once it, or a folder above it, was deleted or moved.
pub(crate) fn is_at(file: &File, path: &Path) -> bool {
    let identity = |found: std::fs::Metadata| (found.dev(), found.ino());
    path.metadata().map(identity).is_ok_and(|named| file.metadata().map(identity).is_ok_and(|open| open == named))
}

/// One Parquet file of a run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FileName {
    pub(crate) sequence: u64,
    pub(crate) table: Table,
    date: String,
}

impl FileName {
    pub(crate) fn next(table: Table) -> Self {
        // Of all sinks, in case two share a folder.
        static SEQUENCE: AtomicU64 = AtomicU64::new(1);
        Self { sequence: SEQUENCE.fetch_add(1, Relaxed), table, date: chrono::Utc::now().format("%F").to_string() }
    }

    /// The file of another table that has the same number.
    pub(crate) fn of_table(&self, table: Table) -> Self {
        Self { table, ..self.clone() }
    }

    fn parse(file: &str, ending: &str) -> Option<Self> {
        let [table, date, sequence, found] = file.split('.').collect::<Vec<_>>()[..] else { return None };
        let is_date = date.len() == 10 && date.bytes().all(|byte| byte == b'-' || byte.is_ascii_digit());
        (found == ending && is_date).then_some(Self {
            sequence: sequence.parse().ok()?,
            table: Table::named(table)?,
            date: date.into(),
        })
    }
}

/// The folder of one run, and its lock.
pub(crate) struct RunFolder {
    path: PathBuf,
    pub(crate) run: String,
    /// The number of the sink among the run's.
    pub(crate) sink: String,
    pub(crate) partition: String,
    lock: Mutex<File>,
}

fn take_lock(folder: &Path) -> io::Result<File> {
    let mut lock = File::create(folder.join(LOCK))?;
    // Where there are no locks, the file names no boot, and the run is judged by its silence alone.
    let boot = lock.try_lock().map_or(String::new(), |()| boot());
    lock.write_all(boot.as_bytes()).map(|()| lock)
}

/// Processes with the same boot id share a kernel, whose locks then say who lives.
fn boot() -> String {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

fn is_of_this_kernel(folder: &Path) -> bool {
    std::fs::read_to_string(folder.join(LOCK)).is_ok_and(|named| !named.is_empty() && named == boot())
}

fn children(folder: &Path) -> Vec<(String, PathBuf)> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path()))).collect()
}

fn runs_in(job: &Path) -> Vec<PathBuf> {
    children(job).into_iter().filter(|run| !run.0.starts_with('.')).map(|run| run.1).collect()
}

impl RunFolder {
    pub(crate) fn create(state: &Path, run: &Run) -> io::Result<Self> {
        static SINKS: AtomicU64 = AtomicU64::new(0);
        let (partition, sink) = (partition(run.job()), SINKS.fetch_add(1, Relaxed));
        let (parent, name) = (state.join(&partition), format!("{}.{sink}", run.id()));
        // It gets its name once it is locked. A run that is ending may take the empty folders above it away.
        let fresh = parent.join(format!(".{name}"));
        let make = || std::fs::create_dir_all(&fresh);
        (0..4).find_map(|_| make().ok()).map_or_else(make, Ok)?;
        let path = parent.join(name);
        let lock = take_lock(&fresh).and_then(|lock| std::fs::rename(&fresh, &path).map(|()| lock));
        Ok(Self::with_lock(&path, lock.inspect_err(|_| _ = std::fs::remove_dir_all(&fresh))?))
    }

    /// Makes the folder again if it was deleted or moved, and says whether it was.
    pub(crate) fn restore(&self) -> io::Result<bool> {
        let mut lock = self.lock.lock();
        let is_gone = !is_at(&lock, &self.path.join(LOCK));
        if is_gone {
            std::fs::create_dir_all(&self.path)?;
            *lock = take_lock(&self.path)?;
            tracing::warn!("{} was deleted or moved, and is made again", self.shown());
        }
        Ok(is_gone)
    }

    /// The folders of all runs, with their job's.
    pub(crate) fn all(state: &Path) -> Vec<PathBuf> {
        let jobs = children(state).into_iter().filter(|job| job.0.starts_with("job="));
        let mut all: Vec<_> = jobs.flat_map(|job| runs_in(&job.1)).collect();
        all.sort();
        all
    }

    pub(crate) fn of_job(state: &Path, job: &str) -> Vec<PathBuf> {
        runs_in(&state.join(partition(job)))
    }

    /// Takes over the folder of a dead gputap. `Err` says why not, and `None` is a folder that is done.
    pub(crate) fn adopt(path: &Path) -> Result<Option<Self>, String> {
        let lock = match OpenOptions::new().write(true).open(path.join(LOCK)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Self::prune(path);
                return Ok(None);
            }
            opened => opened.map_err(|error| error.to_string())?,
        };
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err("another gputap is at work on it".into());
        }
        let Ok(touched) = path.join(LOCK).metadata().and_then(|found| found.modified()) else { return Ok(None) };
        if !is_of_this_kernel(path) && !touched.elapsed().is_ok_and(|silence| silence > SILENCE) {
            return Err("its gputap may be running on another host; after five silent minutes it counts as dead".into());
        }
        Ok(Some(Self::with_lock(path, lock)))
    }

    /// A run's folder, only to be read.
    pub(crate) fn visit(path: &Path) -> io::Result<Self> {
        Ok(Self::with_lock(path, File::open(path.join(LOCK))?))
    }

    pub(crate) fn is_of_this_kernel(&self) -> bool {
        is_of_this_kernel(&self.path)
    }

    /// Whether the gputap of a visited folder lives.
    pub(crate) fn is_alive(&self) -> bool {
        let lock = self.lock.lock();
        match lock.try_lock_shared() {
            Err(TryLockError::WouldBlock) => return true,
            _ => _ = lock.unlock(),
        }
        let silence = lock.metadata().and_then(|found| found.modified()).map(|it| it.elapsed().unwrap_or_default());
        !is_of_this_kernel(&self.path) && silence.is_ok_and(|silence| silence < READERS_SILENCE)
    }

    fn with_lock(path: &Path, lock: File) -> Self {
        let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let (own, partition) = (name(path), name(path.parent().unwrap_or(path)));
        let (run, sink) = own.split_once('.').unwrap_or((&own, ""));
        Self { path: path.into(), run: run.into(), sink: sink.into(), partition, lock: Mutex::new(lock) }
    }

    pub(crate) fn child(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub(crate) fn manifest(&self) -> PathBuf {
        self.child("manifest")
    }

    pub(crate) fn last_touched(&self) -> io::Result<SystemTime> {
        self.lock.lock().metadata()?.modified()
    }

    pub(crate) fn shown(&self) -> std::path::Display<'_> {
        self.path.display()
    }

    pub(crate) fn job(&self) -> String {
        job_of(&self.partition).unwrap_or_default()
    }

    pub(crate) fn touch(&self) -> io::Result<()> {
        self.lock.lock().set_modified(SystemTime::now())
    }

    pub(crate) fn file(&self, FileName { sequence, table, date }: &FileName, ending: &str) -> PathBuf {
        self.path.join(format!("{}.{date}.{sequence:06}.{ending}", table.name()))
    }

    /// Where a file goes in the store.
    pub(crate) fn destination(&self, FileName { sequence, table, date }: &FileName) -> String {
        format!("{}/{}/date={date}/{}-{sequence:06}.parquet", table.name(), self.partition, self.run)
    }

    /// The files with this ending, oldest first.
    pub(crate) fn names(&self, ending: &str) -> Vec<FileName> {
        let mut names: Vec<_> =
            children(&self.path).iter().filter_map(|file| FileName::parse(&file.0, ending)).collect();
        names.sort();
        names
    }

    /// Removes it, unless it still has rows. Says whether it is gone.
    pub(crate) fn remove(&self) -> bool {
        let (spent, kept): (Vec<_>, Vec<_>) = children(&self.path).into_iter().partition(|file| file.0.ends_with(OPEN));
        spent.iter().for_each(|file| _ = std::fs::remove_file(&file.1));
        let is_empty = kept.iter().all(|file| file.0 == LOCK);
        if is_empty && std::fs::remove_file(self.path.join(LOCK)).is_ok() {
            Self::prune(&self.path);
        }
        is_empty
    }

    /// Removes the folder and those above it, as far as they are empty.
    fn prune(path: &Path) {
        let _ = path.ancestors().take(3).try_for_each(std::fs::remove_dir);
    }
}
