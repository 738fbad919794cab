//! Stages, and the task that drives one.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Result, anyhow};

use super::channel::{Event, Receiver};
use super::{Complaints, Next};
use crate::ledger::{Account, Cause};
use crate::table::{Batch, Table, text};

/// Changes, drops or adds rows on their way to the sinks. It must not block.
///
/// Each row that it is given must, now or later, be either passed on or counted as filtered.
pub trait Stage: Send {
    /// Takes a batch. After an error, the rows that it has not accounted for count as lost.
    fn process(&mut self, batch: Batch, out: &mut Emitter) -> Result<()>;

    /// Whether it lets no row of `kernels` pass.
    #[doc(hidden)]
    fn drops_kernels(&self) -> bool {
        false
    }

    /// Called about once a second, or more often.
    fn tick(&mut self, _out: &mut Emitter) -> Result<()> {
        Ok(())
    }

    /// Called after the last batch.
    fn finish(&mut self, _out: &mut Emitter) -> Result<()> {
        Ok(())
    }
}

/// Takes what a stage gives out.
pub struct Emitter {
    batches: Vec<Batch>,
    account: Account,
    /// Rows passed on or filtered during this call.
    accounted: u64,
}

impl Emitter {
    /// Passes on rows that the stage was given, changed or not.
    pub fn pass(&mut self, batch: Batch) {
        self.accounted += batch.count();
        self.batches.extend((batch.count() > 0).then_some(batch));
    }

    /// Adds rows that the stage made.
    pub fn create(&mut self, batch: Batch) {
        self.account.produced(batch.table(), batch.count());
        self.batches.extend((batch.count() > 0).then_some(batch));
    }

    /// Counts a loss of things that are not rows.
    #[doc(hidden)]
    pub fn also_lost(&mut self, reason: &'static str, count: u64) {
        self.account.lost(Cause::new(text!("stage"), reason.into(), None), None, count);
    }

    /// Counts rows that the stage was given and leaves out on purpose.
    pub fn filtered(&mut self, table: Table, rows: u64) {
        self.accounted += rows;
        self.account.filtered(table, rows);
    }
}

/// A stage with its account.
pub(super) struct Running {
    stage: Box<dyn Stage>,
    out: Emitter,
    complaints: Complaints,
}

impl Running {
    pub(super) fn new(stage: Box<dyn Stage>, account: &Account) -> Self {
        let out = Emitter { batches: Vec::new(), account: account.clone(), accounted: 0 };
        Self { stage, out, complaints: Complaints::new("a stage".into(), account) }
    }

    /// What the stage gives out for an event, or for the end.
    pub(super) fn handle(&mut self, event: Option<Event>) -> Vec<Batch> {
        let Self { stage, out, complaints } = self;
        let given = if let Some(Event::Batch(batch)) = &event { Some((batch.table(), batch.count())) } else { None };
        out.accounted = 0;
        let outcome = catch_unwind(AssertUnwindSafe(|| match event {
            Some(Event::Batch(batch)) => stage.process(batch, out),
            Some(Event::Tick) => stage.tick(out),
            None => stage.finish(out),
        }));
        if !complaints.check(outcome.unwrap_or_else(|_| Err(anyhow!("it panicked"))))
            && let Some((table, rows)) = given
        {
            let cause = Cause::new(text!("stage"), text!("it failed"), Some(table));
            out.account.lost(cause, None, rows.saturating_sub(out.accounted));
        }
        std::mem::take(&mut out.batches)
    }

    pub(super) async fn drive(mut self, mut input: Receiver, next: Next) {
        loop {
            let event = input.next().await;
            let ended = event.is_none();
            for batch in self.handle(event) {
                next.send(batch).await;
            }
            if ended {
                return;
            }
        }
    }
}
