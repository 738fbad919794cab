//! The findings about the host and about memory. The report applies these rules to a whole job, and [`LiveFindings`] to
//! the last minutes of a running one. `docs/report.md` lists their thresholds.

mod host;
mod live;
mod memory;

use gputap_tables::{CallSite, Finding, Text, printable};

pub use host::{CauseTotal, Extent, host_findings, rule_of};
pub use live::LiveFindings;
pub use memory::{MemoryBin, memory_growth, out_of_memory};

/// The id of each finding that a running job can get.
pub const LIVE_FINDINGS: [&str; 11] = [
    "data_loading",
    "sync_in_step",
    "pageable_copies",
    "garbage_collection",
    "recompiling",
    "new_shapes",
    "checkpoint_stall",
    "waiting_on_host",
    "launch_bound",
    "memory_growth",
    "out_of_memory",
];

/// A line of the job's code.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    /// As in `call_sites`, as are the other two.
    pub file: Option<Text>,
    /// The line.
    pub line: Option<i32>,
    /// The function.
    pub function: Option<Text>,
}

impl Place {
    /// The user's line of a call site.
    pub fn of(site: &CallSite) -> Self {
        Self { file: site.file.clone(), line: site.line, function: site.function.clone() }
    }

    /// `train.py:88`, or `None` where the file is unknown.
    pub fn short(&self) -> Option<String> {
        let file = printable(self.file.as_ref()?.rsplit('/').next()?, 80);
        Some(self.line.map_or(file.clone(), |line| format!("{file}:{line}")))
    }

    /// ` at train.py:88`, or nothing.
    pub fn at(&self) -> String {
        self.short().map(|place| format!(" at {place}")).unwrap_or_default()
    }

    fn finding(&self, id: &str, title: String, evidence: String, advice: &str) -> Finding {
        let Self { file, line, function } = self.clone();
        let (finding, title, evidence, advice) = (id.into(), title.into(), evidence.into(), advice.into());
        Finding { finding, is_active: true, title, evidence, advice, file, line, function, ..Finding::default() }
    }
}
