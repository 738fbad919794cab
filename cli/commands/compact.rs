//! `gputap compact`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use gputap_core::Run;
use gputap_storage::{Compaction, StoreConfig};
use gputap_tables::{counted, grouped};

use crate::{messages, settings};

pub(crate) fn compact(directory: &str, job: Option<&str>, config: Option<PathBuf>) -> Result<ExitCode> {
    let config = StoreConfig::parse(&settings::of_store(directory, config)?, &Run::new(None, "compact", 0))?;
    let Compaction { merged, made, cleared, entries, left } = super::block_on(gputap_storage::compact(&config, job))?;
    let files = |count| counted(count, "file", "files");
    let entries = counted(entries, "entry of a manifest", "entries of manifests");
    let mut lines = vec![format!("gputap: merged {} into {}, and bundled {entries}", files(merged), grouped(made))];
    lines.extend((cleared > 0).then(|| format!("  Deleted {} that had been merged before", files(cleared))));
    lines.extend(left.into_iter().map(|(reason, count)| format!("  Left {}, since {reason}", files(count))));
    messages::show(std::io::stderr(), &lines);
    Ok(ExitCode::SUCCESS)
}
