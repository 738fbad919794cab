//! Decodes thread traces in a process of its own, because AMD's decoder can crash or hang.

use std::io::Seek;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use gputap_formats::thread_trace;

/// A full buffer of the default size takes some minutes to decode.
const TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// Runs `gputap helper decode`.
pub struct DecoderProcess {
    /// The folder that the decoded traces go into.
    pub folder: PathBuf,
    /// The folders in which AMD's decoder is looked for first.
    pub library_path: Vec<PathBuf>,
    /// The names of the counters in the traces, where they are known.
    pub counters: Vec<String>,
}

impl DecoderProcess {
    /// Decodes the raw streams of one dispatch, and returns the new folder.
    pub fn decode(&self, streams: &[PathBuf]) -> Result<PathBuf> {
        thread_trace::decode_into(&self.folder, streams, |staging| self.run(streams, staging))
    }

    /// Returns the lines that the helper printed, which are the decoder's warnings.
    fn run(&self, streams: &[PathBuf], staging: &Path) -> Result<Vec<String>> {
        let mut output = tempfile::tempfile_in(staging)?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["helper", "decode", "--into"]).arg(staging);
        for folder in &self.library_path {
            command.arg("--library-path").arg(folder);
        }
        command.args(self.counters.iter().map(|name| format!("--counter={name}")));
        command.arg("--").args(streams).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(Stdio::null());
        // Ctrl-C is meant for the job.
        command.process_group(0);
        let (mut helper, start) = (command.spawn()?, Instant::now());
        while helper.try_wait()?.is_none() && start.elapsed() < TIMEOUT {
            std::thread::sleep(Duration::from_millis(10));
        }
        helper.kill()?;
        let status = helper.wait()?;
        output.rewind()?;
        let printed = std::io::read_to_string(output)?;
        ensure!(status.code().is_some(), "AMD's decoder crashed or hung ({status})");
        ensure!(status.success(), "{}", printed.lines().last().unwrap_or("it failed"));
        Ok(printed.trim().lines().map(str::to_owned).collect())
    }
}
