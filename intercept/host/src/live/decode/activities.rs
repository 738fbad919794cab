//! Makes the exact rows of `host_samples`. What lasts long is written in pieces as it goes on, so that the rollup has it
//! before the work that follows, and so that a job that is killed in it still shows it.

use gputap_ring::record::Activity;
use gputap_tables::{Cause, HostSample};

const PIECE_NS: i64 = 500_000_000;
/// The end of an activity may have been written and not yet read, so a piece ends this long before the present.
const UNREAD_NS: i64 = 100_000_000;
const MAX_OPEN: usize = 256;

pub(super) fn cause_of(activity: u64) -> Cause {
    match Activity::from_code(activity as u16) {
        Some(Activity::DataLoading) => Cause::DataLoading,
        Some(Activity::Compile) => Cause::Compile,
        Some(Activity::Checkpoint) => Cause::Checkpoint,
        Some(Activity::Evaluation) => Cause::Evaluation,
        Some(Activity::GarbageCollection) => Cause::GarbageCollection,
        None => Cause::Unknown,
    }
}

/// One process's activities that have begun and not ended.
#[derive(Default)]
pub(super) struct OpenActivities {
    /// The part that has not been written, and how often the activity has begun within itself.
    open: Vec<(HostSample, u32)>,
}

impl OpenActivities {
    /// One thread may put a model into evaluation mode, and another take it out.
    fn find(&self, row: &HostSample) -> Option<usize> {
        let is_of_process = Cause::named(&row.cause) == Cause::Evaluation;
        self.open.iter().position(|(open, _)| open.cause == row.cause && (is_of_process || open.tid == row.tid))
    }

    pub(super) fn begin(&mut self, row: HostSample) {
        match self.find(&row) {
            Some(index) => self.open[index].1 += 1,
            None if self.open.len() < MAX_OPEN => self.open.push((row, 0)),
            None => {}
        }
    }

    /// `end` has the time of the end as its start. Returns the rest of the activity.
    pub(super) fn end(&mut self, end: &HostSample) -> Option<HostSample> {
        let index = self.find(end)?;
        if let Some(nested) = self.open[index].1.checked_sub(1) {
            self.open[index].1 = nested;
            return None;
        }
        let (row, _) = self.open.swap_remove(index);
        Some(HostSample { duration_ns: end.start_ns.saturating_sub(row.start_ns).max(0), ..row })
    }

    /// Whether one of them is saving, compiling or waiting for data, in which a job seldom waits for its GPU.
    pub(super) fn stop_launches(&self) -> bool {
        self.open.iter().any(|(row, _)| Cause::named(&row.cause) != Cause::Evaluation)
    }

    /// With records dropped, an end may be among them.
    pub(super) fn forget(&mut self) {
        self.open.clear();
    }

    /// The pieces that are due at `now_ns`, or with `all` whatever has not been written.
    pub(super) fn pieces(&mut self, now_ns: i64, all: bool) -> Vec<HostSample> {
        let until_ns = if all { now_ns } else { now_ns - UNREAD_NS };
        let piece = |(row, _): &mut (HostSample, u32)| {
            let duration_ns = Some(until_ns - row.start_ns).filter(|&ns| ns >= if all { 1 } else { PIECE_NS })?;
            Some(HostSample { start_ns: std::mem::replace(&mut row.start_ns, until_ns), duration_ns, ..row.clone() })
        };
        self.open.iter_mut().filter_map(piece).collect()
    }
}
