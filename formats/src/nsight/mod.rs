//! Nsight Systems: its SQLite export, and its reports by way of that.

mod read;
mod rows;

use std::io::ErrorKind;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, bail, ensure};
use gputap_tables::printable;

use crate::reading::{Recording, sqlite};
pub(crate) use read::{is_export, read};

pub(crate) const REPORT_MAGIC: &[u8] = b"NVIDIA Tegra Profiler Report";

/// Only `nsys` knows the format of a report.
pub(crate) fn read_report(path: &Path, recording: &mut Recording) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let export = folder.path().join("export.sqlite");
    let mut nsys = Command::new("nsys");
    nsys.args(["export", "--type", "sqlite", "--output"]).arg(&export).arg(std::path::absolute(path)?);
    let output = match nsys.stdin(Stdio::null()).output() {
        Err(error) if error.kind() == ErrorKind::NotFound => bail!(
            "it is a report of Nsight Systems, and `nsys` is not on the PATH. Where it is, run \
             `nsys export --type sqlite` on this file, and give gputap the result"
        ),
        output => output?,
    };
    let said = printable(&String::from_utf8_lossy(&output.stderr), 500);
    ensure!(output.status.success() && export.exists(), "`nsys export` failed on it: {said}");
    read(&sqlite::open(&export)?, recording)
}
