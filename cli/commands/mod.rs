//! The commands, a file each.

mod attach;
mod capture;
mod check;
mod compact;
mod completions;
mod convert;
mod demo;
mod doctor;
mod helper;
mod query;
mod recover;
mod report;
mod rocpd;
mod run;
mod self_test;
mod steer;
mod top;
mod ui;

use anyhow::Result;
use gputap_analysis::QUERY_STACK_BYTES;
use gputap_config::Config;
use gputap_core::{Pipeline, Stage};

use crate::Registry;
use crate::arguments::OutputFlags;
use crate::statistics::Tally;
use crate::totals::Summary;
use crate::wiring::Wiring;

pub(crate) use attach::attach;
pub(crate) use check::check;
pub(crate) use compact::compact;
pub(crate) use completions::completions;
pub(crate) use convert::{convert, convert_quietly};
pub(crate) use demo::demo;
pub(crate) use doctor::doctor;
pub(crate) use helper::helper;
pub(crate) use query::query;
pub(crate) use recover::recover;
pub(crate) use report::{diff, report};
pub(crate) use rocpd::{merge, summary};
pub(crate) use run::run;
pub(crate) use self_test::self_test;
pub(crate) use steer::steer;
pub(crate) use top::top;
pub(crate) use ui::ui;

/// The interceptor, as `build.rs` built it.
const AGENT: &[u8] = include_bytes!(env!("GPUTAP_AGENT_LIBRARY"));

/// The pipeline of a run, and its summary.
fn prepare(
    config: &Config,
    flags: &OutputFlags,
    wiring: &mut Wiring,
    cut: Vec<Box<dyn Stage>>,
    registry: &Registry,
) -> Result<(Pipeline, Summary)> {
    wiring.settings = crate::settings::described(config, flags).to_string().into();
    let (pipeline, summary) = registry.build(config, wiring, cut)?;
    if flags.summary.asks_for_any() {
        summary.add_statistics(Tally::new(flags, &wiring.run));
    }
    Ok((pipeline, summary))
}

/// Runs a command's asynchronous part, and waits for nothing after it: a sink that was given up may be stuck for good.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    // Not one for each core, since the cores are the job's.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(4).enable_all().build()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}

/// Runs an analysis, which may have every core.
pub(crate) fn compute<T: Send, Work: Future<Output = Result<T>>>(work: impl FnOnce() -> Work + Send) -> Result<T> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().thread_stack_size(QUERY_STACK_BYTES).enable_all().build()?;
    // The main thread's stack is as small as the user's `ulimit -s`.
    let thread = std::thread::Builder::new().stack_size(QUERY_STACK_BYTES);
    std::thread::scope(|scope| {
        let outcome = thread.spawn_scoped(scope, || runtime.block_on(work()))?.join();
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
