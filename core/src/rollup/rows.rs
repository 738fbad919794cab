//! What a rollup gives out.

use gputap_tables::{
    Batch, BatchBuilder, CallSiteStat, Gap, GpuTime, HostSample, IdleStat, Origin, Phase, RangeStat, Step, Table,
};

/// The rows that a rollup has completed.
#[derive(Default)]
pub struct RollupRows {
    /// The rows of `steps` that it was given, with their final times.
    pub steps: Vec<Step>,
    /// Rows of `gpu_time`.
    pub gpu_time: Vec<GpuTime>,
    /// Rows of `gaps`.
    pub gaps: Vec<Gap>,
    /// Rows of `range_stats`.
    pub range_stats: Vec<RangeStat>,
    /// Rows of `call_site_stats`.
    pub call_site_stats: Vec<CallSiteStat>,
    /// Rows of `idle_stats`.
    pub idle_stats: Vec<IdleStat>,
    /// Rows of `phases`.
    pub phases: Vec<Phase>,
    /// The rows of `host_samples` that it was given and keeps.
    pub host_samples: Vec<HostSample>,
    /// How many of those that it was given it has left out.
    pub filtered_samples: u64,
}

impl RollupRows {
    /// Drops the rows of one table.
    pub fn clear(&mut self, table: Table) {
        match table {
            Table::Steps => self.steps.clear(),
            Table::GpuTime => self.gpu_time.clear(),
            Table::Gaps => self.gaps.clear(),
            Table::RangeStats => self.range_stats.clear(),
            Table::CallSiteStats => self.call_site_stats.clear(),
            Table::IdleStats => self.idle_stats.clear(),
            Table::Phases => self.phases.clear(),
            _ => {}
        }
    }

    /// Adds the rows to `builder`, and the batches that they fill to `full`.
    pub fn push_to(&self, origin: &Origin, builder: &mut BatchBuilder, full: &mut Vec<Batch>) {
        full.extend(self.steps.iter().filter_map(|row| builder.push(origin, row)));
        full.extend(self.gpu_time.iter().filter_map(|row| builder.push(origin, row)));
        full.extend(self.gaps.iter().filter_map(|row| builder.push(origin, row)));
        full.extend(self.range_stats.iter().filter_map(|row| builder.push(origin, row)));
        full.extend(self.call_site_stats.iter().filter_map(|row| builder.push(origin, row)));
        full.extend(self.idle_stats.iter().filter_map(|row| builder.push(origin, row)));
        full.extend(self.phases.iter().filter_map(|row| builder.push(origin, row)));
        full.extend(self.host_samples.iter().filter_map(|row| builder.push(origin, row)));
    }
}
