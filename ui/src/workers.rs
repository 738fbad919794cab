//! The threads that run queries. They give way to those that draw the timeline.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use gputap_analysis::QUERY_STACK_BYTES;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::oneshot;

const NICENESS: i32 = 10;
/// How long a query may run.
pub(crate) const QUERY_TIME: Duration = Duration::from_secs(60);
/// How long what reads a whole job may run.
pub(crate) const JOB_TIME: Duration = Duration::from_secs(900);

#[derive(Clone)]
pub(crate) struct Workers(Handle);

impl Workers {
    /// The runtime has to outlive the workers.
    pub(crate) fn start() -> Result<(Self, Runtime)> {
        let give_way = || _ = rustix::process::setpriority_process(None, NICENESS);
        let runtime = Builder::new_multi_thread()
            .thread_stack_size(QUERY_STACK_BYTES)
            .on_thread_start(give_way)
            .enable_all()
            .build()?;
        Ok((Self(runtime.handle().clone()), runtime))
    }

    /// The work is cancelled when it runs out of time, and when this future is dropped, as at a closed connection.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        limit: Duration,
        work: impl AsyncFnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let ((_is_wanted, unwanted), handle) = (oneshot::channel::<()>(), self.0.clone());
        let task = self.0.spawn_blocking(move || {
            handle.block_on(async {
                tokio::select! { outcome = work() => outcome, _ = unwanted => Err(anyhow!("it was cancelled")) }
            })
        });
        let late = || format!("it took more than {} s. Choose fewer rows, or use the command line", limit.as_secs());
        tokio::time::timeout(limit, task).await.ok().with_context(late)?.context("the query failed")?
    }
}
