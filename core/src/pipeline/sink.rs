//! Sinks, and the task that drives one.

use anyhow::Result;
use async_trait::async_trait;

use super::channel::{Event, Receiver};
use super::{Complaints, stage};
use crate::ledger::{Account, Receipt};
use crate::table::Batch;

/// Where rows end up. Each sink has a task and a bounded queue of its own, so a slow one harms no other.
///
/// After an error the sink is still given what follows, so that it can recover.
#[async_trait]
pub trait Sink: Send {
    /// Makes sure that it can write. An error here stops gputap before the job starts.
    async fn open(&mut self) -> Result<()> {
        Ok(())
    }

    /// Takes a batch. The sink settles the receipt once it knows what became of the rows: at the latest in
    /// [`Self::flush`].
    async fn write(&mut self, batch: Batch, receipt: Receipt) -> Result<()>;

    /// Called about once a second.
    async fn tick(&mut self) -> Result<()> {
        Ok(())
    }

    /// Stores all that it holds. The last rows of `losses` follow one flush and are followed by another.
    async fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    /// Says, before it is closed, that some part of the run has failed.
    #[doc(hidden)]
    fn run_failed(&mut self) {}

    /// Called last.
    async fn close(&mut self) -> Result<()> {
        Ok(())
    }

    /// Whether `--lossless` may make a running job wait for it. Say no if it sends to a service that can be away.
    fn may_hold_up_the_job(&self) -> bool {
        true
    }

    /// Lines for the run's summary, on where the data is.
    fn location(&self) -> Vec<String> {
        Vec::new()
    }
}

/// A sink, with the stages that stand under it.
pub(super) struct Running {
    pub(super) sink: Box<dyn Sink>,
    pub(super) stages: Vec<stage::Running>,
    pub(super) account: Account,
    pub(super) complaints: Complaints,
}

impl Running {
    /// Writes all that comes, and returns once it is stored.
    pub(super) async fn drive(mut self, mut input: Receiver) -> Self {
        while let Some(event) = input.next().await {
            match event {
                Event::Batch(batch) => self.write(vec![batch], None).await,
                Event::Tick => {
                    self.write(Vec::new(), Some(|| Some(Event::Tick))).await;
                    self.report_losses().await;
                    self.complaints.check(self.sink.tick().await);
                }
            }
        }
        self.write(Vec::new(), Some(|| None)).await;
        self.report_losses().await;
        self.complaints.check(self.sink.flush().await);
        self
    }

    /// Takes batches through the stages and into the sink. Each stage gets `then` after them.
    async fn write(&mut self, mut batches: Vec<Batch>, then: Option<fn() -> Option<Event>>) {
        for stage in &mut self.stages {
            let events = batches.into_iter().map(|batch| Some(Event::Batch(batch))).chain(then.map(|event| event()));
            batches = events.flat_map(|event| stage.handle(event)).collect();
        }
        for batch in batches {
            let receipt = self.account.receipt(&batch);
            self.complaints.check(self.sink.write(batch, receipt).await);
        }
    }

    async fn report_losses(&mut self) {
        let batches: Vec<_> = std::iter::from_fn(|| self.account.unreported()).collect();
        for (batch, receipt) in batches {
            self.complaints.check(self.sink.write(batch, receipt).await);
        }
    }

    /// Called once every sink has stored its rows or been given up, so that the losses are final.
    pub(super) async fn close(mut self) -> Vec<String> {
        self.report_losses().await;
        self.complaints.check(self.sink.flush().await);
        if self.account.has_failed() {
            self.sink.run_failed();
        }
        self.complaints.check(self.sink.close().await);
        self.sink.location()
    }
}
