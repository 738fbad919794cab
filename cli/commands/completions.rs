//! `gputap completions`.

use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;

use crate::arguments::Arguments;
use crate::messages;

pub(crate) fn completions(shell: clap_complete::Shell) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "gputap", &mut script);
    messages::show(std::io::stdout(), &[String::from_utf8(script)?]);
    Ok(ExitCode::SUCCESS)
}
