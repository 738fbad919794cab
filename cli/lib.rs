//! gputap as a library: the whole command line, with sinks and stages of your own beside the built-in ones.
//!
//! Implement [`Sink`] or [`Stage`], add it to a [`Registry`] under the name that a config gives as its `type`, and
//! call [`main`]. What this crate exports is the whole stable Rust API; the workspace's other crates are its parts.
#![forbid(unsafe_code)]

mod arguments;
mod commands;
mod counters;
mod cut;
mod input_audit;
mod messages;
mod other_engine;
mod outputs;
mod registry;
mod rocprofv3;
mod settings;
mod statistics;
mod status;
mod summary;
mod tables;
mod totals;
mod wiring;

use std::process::ExitCode;

pub use anyhow::{Error, Result};
pub use arrow;
pub use async_trait::async_trait;
pub use gputap_config::{Error as ConfigError, Options};
pub use gputap_core::{Emitter, Receipt, Run, Sink, Stage};
#[doc(inline)]
pub use gputap_formats::armnn::codec as armnn;
use gputap_host::control::Order;
use gputap_tables::printable;
pub use gputap_tables::{Batch, Table};
pub use registry::Registry;

use arguments::Command;

/// The exit status when gputap refuses to start. clap uses the same for a wrong flag.
const REFUSED: u8 = 2;

/// Runs the command line of this process.
///
/// After `run`, the result is the job's exit status; if a signal killed the job, this process dies of it too.
pub fn main(registry: Registry) -> ExitCode {
    let passes = rocprofv3::parse();
    messages::install(passes.first().map_or("info", |first| &first.log_level));
    gputap_host::share_one_heap();
    gputap_host::survive_size_limits();
    let mut statuses = passes.into_iter().map(|pass| execute(pass.command, &registry));
    statuses.find(|status| *status != ExitCode::SUCCESS).unwrap_or(ExitCode::SUCCESS)
}

fn execute(command: Command, registry: &Registry) -> ExitCode {
    let outcome = match command {
        Command::Run(run) => commands::run(&run, registry),
        Command::Attach(flags) => {
            commands::attach(flags.pid, flags.attach_children, flags.duration.map(|it| it.0), &flags.capture, registry)
        }
        Command::Helper(helper) => commands::helper(&helper),
        Command::Convert(convert) => commands::convert(&convert, registry),
        Command::Summary(flags) => commands::summary(&flags, registry),
        Command::Merge(files) => commands::merge(&files, registry),
        Command::Report(flags) => commands::report(&flags, registry),
        Command::Diff(flags) => commands::diff(&flags, registry),
        Command::Query(flags) => commands::query(&flags, registry),
        Command::Ui(flags) => commands::ui(&flags, registry),
        Command::Top { once } => commands::top(once),
        Command::Completions { shell } => commands::completions(shell),
        Command::Check { file } => commands::check(&file, registry),
        Command::Doctor { self_test: false, .. } => commands::doctor(),
        Command::Doctor { config, .. } => commands::doctor().and_then(|_| commands::self_test(config.as_deref())),
        Command::Demo(output) => commands::demo(&output, registry),
        Command::Pause { chosen, release } => {
            commands::steer(if release { Order::Release } else { Order::Pause }, &chosen)
        }
        Command::Dump(chosen) => commands::steer(Order::Dump, &chosen),
        Command::Recover { directory, config } => commands::recover(directory, config),
        Command::Compact { directory, job, config } => commands::compact(&directory, job.as_deref(), config),
        Command::Resume(chosen) => commands::steer(Order::Resume, &chosen),
    };
    outcome.unwrap_or_else(|error| {
        let lines: Vec<_> = format!("{error:#}").lines().map(|line| printable(line, 10_000)).collect();
        tracing::error!("{}", lines.join("\n"));
        ExitCode::from(REFUSED)
    })
}
