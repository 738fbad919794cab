//! Quotes the lines that a report names, where their files are at hand.

use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

/// A profile may come from a stranger, and must not make a report quote just any file.
const ENDINGS: [&str; 10] = ["py", "cu", "cuh", "hip", "c", "cc", "cpp", "cxx", "h", "hpp"];
const MAX_BYTES: u64 = 4 << 20;

/// Whether a path with no links in it is of a file that may be shown as source code.
pub fn is_source_file(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ENDINGS.iter().any(|known| ending == *known))
        && path.metadata().is_ok_and(|about| about.is_file() && about.len() <= MAX_BYTES)
}

/// `None` for a file that has changed since the job began, whose lines may be others now.
pub(super) fn quote(file: &str, line: i64, job_began_ns: i64) -> Option<String> {
    let path = Path::new(file).canonicalize().ok()?;
    let began = UNIX_EPOCH + Duration::from_nanos(job_began_ns.try_into().ok()?);
    if !is_source_file(&path) || path.metadata().ok()?.modified().ok()? > began {
        return None;
    }
    let bytes = std::fs::read(path).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let line = text.trim_start_matches('\u{feff}').lines().nth(usize::try_from(line).ok()?.checked_sub(1)?)?;
    Some(line.trim().replace('\t', " "))
}
