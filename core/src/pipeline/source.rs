//! Where rows enter the pipeline.

use anyhow::Result;

use super::Next;
use crate::ledger::{Account, Cause};
use crate::table::declarations::{AnyRow, Loss, Rows};
use crate::table::{Batch, Origin, Row, Table};

/// What makes rows: a live job, or files. It gets a thread of its own, and may block.
pub trait Source: Send {
    /// Gives all its rows to `intake`. The pipeline drains when this returns.
    fn run(self: Box<Self>, intake: &mut Intake) -> Result<()>;
}

/// A source's end of the pipeline. Each call may wait for room.
pub struct Intake {
    pub(super) rows: Rows,
    pub(super) next: Next,
    pub(super) account: Account,
}

impl Intake {
    /// Adds a row. It goes on when its batch is full, or at [`Self::flush`].
    #[inline]
    pub fn push(&mut self, origin: &Origin, row: &impl Row) {
        if let Some(batch) = self.rows.push(origin, row) {
            self.send(batch);
        }
    }

    /// Likewise, for a row of any table.
    pub fn push_any(&mut self, origin: &Origin, row: &AnyRow) {
        if let Some(batch) = row.push(origin, &mut self.rows) {
            self.send(batch);
        }
    }

    /// Sends on the rows that have been pushed.
    pub fn flush(&mut self) {
        self.rows.finish().for_each(|batch| self.send(batch));
    }

    /// Sends a whole batch. Recorded losses go into the ledger, like new ones.
    pub fn send(&mut self, batch: Batch) {
        for (origin, Loss { place, reason, count, table_name, .. }) in batch.rows() {
            self.lost(
                &origin,
                Cause::new(place, reason, table_name.and_then(|name| Table::named(&name))),
                count.max(0) as u64,
            );
        }
        if batch.table() != Table::Losses {
            self.account.produced(batch.table(), batch.count());
            futures::executor::block_on(self.next.send(batch));
        }
    }

    /// Counts a record that is left out on purpose.
    pub fn filtered(&mut self, table: Table) {
        self.account.produced(table, 1);
        self.account.filtered(table, 1);
    }

    /// Counts records that the job produced and the source will never get.
    pub fn lost(&mut self, origin: &Origin, cause: Cause, count: u64) {
        if let Some(table) = cause.table {
            self.account.produced(table, count);
        }
        self.account.lost(cause, Some(origin), count);
    }
}
