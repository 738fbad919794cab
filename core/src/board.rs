//! What the parts of a run tell each other, outside the flow of rows.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;

use crate::ledger::{Account, Report};

/// One run's.
#[derive(Debug, Default)]
pub struct Board {
    /// How often all that is held back has been asked for.
    pub dumps: AtomicU64,
    /// The bytes in the fullest queue before a sink, since this was last taken.
    pub queue_bytes: AtomicU64,
    /// The bytes of closed files that are not in their stores yet.
    pub spool_bytes: AtomicU64,
    pub(crate) ledger: OnceLock<Account>,
}

impl Board {
    /// The ledger as it stands.
    pub fn report(&self) -> Report {
        self.ledger.get().map(|account| account.report(Vec::new())).unwrap_or_default()
    }
}
