//! The runtime: a thread for the source, a task for each stage and each sink, and bounded channels between them.

mod channel;
mod sink;
mod source;
mod stage;
#[cfg(test)]
pub(crate) mod tests;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::join_all;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use crate::Run;
use crate::board::Board;
use crate::ledger::{Account, Cause, Report, TOO_SLOW};
use crate::table::declarations::Rows;
use crate::table::{Batch, Text, text};
use crate::words::printable;
use channel::{Refusal, Sender, channel};
pub use sink::Sink;
pub use source::{Intake, Source};
pub use stage::{Emitter, Stage};

const STAGE_QUEUE_BYTES: usize = 4 << 20;
/// What a stage may hold back and then let go at once. It is about 300,000 launches of a running job.
pub(crate) const HELD_BYTES: usize = 96 << 20;
/// Queues share their batches, so several sinks that lag take no more than the one that lags most.
const SINK_QUEUE_BYTES: usize = HELD_BYTES + (48 << 20);
/// Before a sink for which the job waits. It covers the closing of a file.
const LOSSLESS_QUEUE_BYTES: usize = 16 << 20;
const SINK_TICK: Duration = Duration::from_secs(1);
/// What a stage holds back is not in the journal yet, so it is let go on time.
const STAGE_TICK: Duration = Duration::from_millis(100);
const CLOSING_PATIENCE: u32 = 20;

/// A sink, ready to be run.
pub struct Outlet {
    /// What the ledger and messages call it.
    pub name: Text,
    /// The sink.
    pub sink: Box<dyn Sink>,
    /// Stages for this sink alone.
    pub stages: Vec<Box<dyn Stage>>,
    /// Whether the pipeline waits for it. If not, what it has no room for is lost to it, and its end has a deadline.
    pub lossless: bool,
}

/// Stages and sinks, not yet running.
pub struct Pipeline {
    /// The stages, in order.
    pub stages: Vec<Box<dyn Stage>>,
    /// The sinks.
    pub outlets: Vec<Outlet>,
    /// How long sinks that are not lossless get to finish.
    pub drain_timeout: Duration,
}

impl Pipeline {
    /// Makes sure that every sink can write.
    pub async fn open(&mut self) -> Result<()> {
        for Outlet { name, sink, .. } in &mut self.outlets {
            sink.open().await.with_context(|| format!("the {name} sink cannot write"))?;
        }
        Ok(())
    }

    /// Likewise, but leaves out those that cannot, with a word, unless that is all.
    pub async fn open_what_works(&mut self) -> Result<()> {
        for mut outlet in std::mem::take(&mut self.outlets) {
            match outlet.sink.open().await {
                Ok(()) => self.outlets.push(outlet),
                Err(error) => tracing::warn!("the {} sink cannot write, and is left out: {error:#}", outlet.name),
            }
        }
        self.outlets.first().map(drop).context("no sink can write")
    }

    /// Runs until the source has ended and all has drained, in order from the source to the sinks.
    pub async fn run(self, run: &Run, source: Box<dyn Source>) -> Report {
        let account = Account::new(run.origin().clone(), self.outlets.iter().map(|outlet| outlet.name.clone()));
        run.board.ledger.get_or_init(|| account.clone());
        let (mut branches, mut sinks) = (Vec::new(), Vec::new());
        for (index, Outlet { name, sink, stages, lossless }) in self.outlets.into_iter().enumerate() {
            // A source that can wait would only keep a long queue full.
            let bytes = match run.lag() {
                None => STAGE_QUEUE_BYTES,
                Some(_) if lossless => LOSSLESS_QUEUE_BYTES,
                Some(_) => SINK_QUEUE_BYTES,
            };
            let (account, (queue, input)) = (account.of_sink(index), channel(bytes, SINK_TICK));
            let stages = stages.into_iter().map(|stage| stage::Running::new(stage, &account)).collect();
            let complaints = Complaints::new(format!("the {name} sink"), &account);
            let running = sink::Running { sink, stages, account: account.clone(), complaints };
            let limit = (!lossless).then_some(self.drain_timeout);
            sinks.push((Watch { name, account: account.clone(), limit }, tokio::spawn(running.drive(input))));
            branches.push(Branch { queue, account, waits: lossless, board: Some(run.board.clone()) });
        }

        let (mut next, mut stages) = (Next(branches), Vec::new());
        for stage in self.stages.into_iter().rev() {
            let (queue, input) = channel(STAGE_QUEUE_BYTES, STAGE_TICK);
            let after = std::mem::replace(
                &mut next,
                Next(vec![Branch { queue, account: account.clone(), waits: true, board: None }]),
            );
            stages.push(tokio::spawn(stage::Running::new(stage, &account).drive(input, after)));
        }

        let mut intake = Intake { rows: Rows::default(), next, account: account.clone() };
        let source = tokio::task::spawn_blocking(move || {
            let outcome = source.run(&mut intake);
            intake.flush();
            outcome
        });
        Complaints::new("the source".into(), &account).check(source.await.unwrap_or_else(|error| Err(error.into())));
        join_all(stages).await;

        let stored =
            join_all(sinks.into_iter().map(async |(watch, task)| Some((watch.wait(task).await?, watch)))).await;
        let closed = stored.into_iter().flatten().map(async |(running, mut watch)| {
            // A sink that has kept up so far is not stuck, and joining a large file's parts takes its time.
            watch.limit = watch.limit.map(|limit| limit * CLOSING_PATIENCE);
            let locations = watch.wait(tokio::spawn(running.close())).await;
            watch.account.seal(text!("it did not say what became of them"));
            locations
        });
        account.report(join_all(closed).await.into_iter().flatten().flatten().collect())
    }
}

/// Waits for a sink's task, and closes its account if that fails.
struct Watch {
    name: Text,
    account: Account,
    limit: Option<Duration>,
}

impl Watch {
    async fn wait<T>(&self, mut task: JoinHandle<T>) -> Option<T> {
        let reason = match tokio::time::timeout(self.limit.unwrap_or(Duration::MAX), &mut task).await {
            Ok(Ok(result)) => return Some(result),
            Ok(Err(_)) => text!("it crashed"),
            Err(_) => text!("it did not finish within drain_timeout"),
        };
        tracing::error!("the {} sink was given up: {reason}", self.name);
        self.account.set_failed();
        self.account.seal(reason);
        task.abort();
        None
    }
}

/// Where a source or a stage sends: to the next stage, or to every sink.
struct Next(Vec<Branch>);

struct Branch {
    queue: Sender,
    account: Account,
    waits: bool,
    /// Before a sink.
    board: Option<Arc<Board>>,
}

impl Next {
    async fn send(&self, batch: Batch) {
        for Branch { queue, account, waits, board } in &self.0 {
            board.iter().for_each(|board| _ = board.queue_bytes.fetch_max(queue.bytes(), Relaxed));
            let reason = match if *waits { queue.send(batch.clone()).await } else { queue.try_send(batch.clone()) } {
                Ok(()) => continue,
                Err(Refusal::Full) => text!(TOO_SLOW),
                Err(Refusal::Closed) => text!("it crashed"),
            };
            account.lost(Cause::new(text!("sink"), reason, Some(batch.table())), None, batch.count());
        }
    }
}

/// Tells the user of a component's errors, at most once a minute.
struct Complaints {
    about: String,
    account: Account,
    last: Option<Instant>,
}

impl Complaints {
    fn new(about: String, account: &Account) -> Self {
        Self { about, account: account.clone(), last: None }
    }

    /// Whether all was well.
    fn check(&mut self, outcome: Result<()>) -> bool {
        let Err(error) = outcome else { return true };
        self.account.set_failed();
        if self.last.is_none_or(|last| last.elapsed() > Duration::from_secs(60)) {
            self.last = Some(Instant::now());
            tracing::error!("{} failed: {}", self.about, printable(&format!("{error:#}"), 2000));
        }
        false
    }
}
