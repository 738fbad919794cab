//! `gputap recover`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use gputap_core::Run;

use crate::arguments::OutputFlags;
use crate::{messages, settings};

pub(crate) fn recover(directory: String, config: Option<PathBuf>) -> Result<ExitCode> {
    let mut config = settings::of_output(&OutputFlags { config, ..OutputFlags::default() })?;
    let run = Run::new(config.job.as_ref(), "recover", 0);
    config.sinks.retain(|sink| sink.kind == "parquet");
    let named = config.sinks.iter().position(|sink| sink.options.text("url") == Some(&directory));
    let options = &mut config.sinks.get_mut(named.unwrap_or(0)).context("the config has no parquet sink")?.options;
    options.set("url", &directory);
    let (lines, is_whole) = super::block_on(gputap_sinks::recover(options, &run))?;
    messages::show(std::io::stderr(), &lines.iter().map(|line| format!("gputap: {line}")).collect::<Vec<_>>());
    Ok(if is_whole { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
