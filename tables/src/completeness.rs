//! Whether stored tables hold all that their job produced, and how that is said.

use crate::declarations::Table;
use crate::display::{counted, printable};

/// Place of a loss that counts whole processes, of which an unknown number of rows is missing.
pub const IN_PROCESS: &str = "process";
/// Place of a loss that has no count. Its reason is a sentence that says what is missing.
pub const IN_RUN: &str = "run";
/// Place of the rows that were stored, and whose files are now missing or damaged.
pub const IN_STORE: &str = "store";

/// A loss as a sentence with no full stop.
pub fn describe_loss(place: &str, reason: &str, table: Option<&str>, count: u64) -> String {
    let sentence = match (place, table) {
        (IN_RUN, _) => reason.to_owned(),
        (IN_PROCESS, _) => format!("Lost some or all rows of {}: {reason}", counted(count, "process", "processes")),
        (_, Some(table)) => format!("Lost {} of {table} in the {place}: {reason}", counted(count, "row", "rows")),
        (_, None) => format!("Lost {} in the {place}: {reason}", counted(count, "record", "records")),
    };
    printable(&sentence, 1000)
}

/// What is missing for one cause.
#[derive(Clone, Debug)]
pub struct Missing {
    /// Where it was lost, as in the `losses` table.
    pub place: String,
    /// Why.
    pub reason: String,
    /// The table that lacks it.
    pub table: Option<String>,
    /// How much is missing.
    pub count: u64,
    /// How much of that the `losses` table tells of.
    pub in_losses_table: u64,
}

/// What a reader found when it held the runs' manifests against their files. The texts are sentences with no full stop.
#[derive(Clone, Debug, Default)]
pub struct Completeness {
    /// The losses that have a count, largest first.
    pub missing: Vec<Missing>,
    /// The losses that have none, such as what came after a run was killed.
    pub gaps: Vec<String>,
    /// The reasons why more may be missing.
    pub unknowns: Vec<String>,
    /// The files that were left out, the commands that failed, and what a conversion repaired or passed over.
    pub notes: Vec<String>,
}

impl Completeness {
    /// `None` where it cannot be known.
    pub fn is_complete(&self) -> Option<bool> {
        if self.missing.is_empty() && self.gaps.is_empty() {
            self.unknowns.is_empty().then_some(true)
        } else {
            Some(false)
        }
    }

    /// Whether steps may be missing or misnumbered, or stored files are gone.
    pub fn may_lack_steps(&self) -> bool {
        let is_of_steps = |table: &str| [Table::Steps, Table::Markers].map(Table::name).contains(&table);
        !self.gaps.is_empty()
            || self.missing.iter().any(|loss| loss.place == IN_STORE || loss.table.as_deref().is_some_and(is_of_steps))
    }

    /// The verdict in a few words.
    pub fn verdict(&self) -> &'static str {
        match self.is_complete() {
            Some(true) => "The data is complete. Nothing was lost.",
            Some(false) => "The data is incomplete.",
            None => "No loss is recorded, but whether the data is complete is unknown.",
        }
    }

    /// The sentences that explain the verdict.
    pub fn details(&self) -> Vec<String> {
        const SHOWN_OF_EACH_KIND: usize = 20;
        let describe = |it: &Missing| describe_loss(&it.place, &it.reason, it.table.as_deref(), it.count);
        let mut lines = Vec::new();
        for kind in [&self.gaps, &self.missing.iter().map(describe).collect(), &self.unknowns, &self.notes] {
            lines.extend(kind.iter().take(SHOWN_OF_EACH_KIND).map(|line| printable(line, 2000) + "."));
            if kind.len() > SHOWN_OF_EACH_KIND {
                lines.push(format!("There are {} more of this kind.", kind.len() - SHOWN_OF_EACH_KIND));
            }
        }
        lines
    }
}
