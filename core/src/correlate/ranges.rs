//! Finds the range and the step that were open at each moment, for a source whose records do not say.
//!
//! The interceptor stamps its records in the job. Other profilers' files only have times, and come here in their order.

use foldhash::HashMap;
use gputap_tables::{ApiCall, Marker, Text};
use regex::Regex;

/// Ranges that never close must not pile up.
const MAX_DEPTH: usize = 1024;

struct OpenRange {
    name: Text,
    end_ns: i64,
}

#[derive(Clone, Copy)]
struct LatestStep {
    number: i64,
    end_ns: i64,
}

/// The open ranges of one process.
pub struct RangeTracker {
    step_marker: Regex,
    stacks: HashMap<i64, Vec<OpenRange>>,
    step: Option<LatestStep>,
    first_step: i64,
}

impl RangeTracker {
    /// `step_marker` matches the names of the ranges that are steps.
    pub fn new(step_marker: Regex) -> Self {
        Self { step_marker, stacks: HashMap::default(), step: None, first_step: 0 }
    }

    /// For a process whose earlier steps are in another file.
    pub fn counting_from(self, first_step: i64) -> Self {
        Self { first_step, ..self }
    }

    fn step_at(&self, time_ns: i64) -> Option<LatestStep> {
        self.step.filter(|step| time_ns < step.end_ns)
    }

    fn stack_at(&mut self, tid: Option<i64>, time_ns: i64) -> &[OpenRange] {
        let Some(stack) = tid.and_then(|tid| self.stacks.get_mut(&tid)) else { return &[] };
        stack.retain(|range| time_ns < range.end_ns);
        stack
    }

    /// Opens a range, and fills in its step and depth. Step ranges may nest, and then only the outermost one counts. A
    /// step range that outlasts the open one is the next step.
    pub fn open(&mut self, row: &mut Marker) {
        let end_ns = row.duration_ns.map_or(i64::MAX, |duration_ns| row.start_ns.saturating_add(duration_ns));
        let is_nested = self.step_at(row.start_ns).is_some_and(|step| end_ns <= step.end_ns);
        row.is_step = (row.kind == "range" || row.kind == "span") && !is_nested && self.step_marker.is_match(&row.name);
        if row.is_step {
            self.step = Some(LatestStep { number: self.step.map_or(self.first_step, |step| step.number + 1), end_ns });
        }
        row.step = if row.is_step { self.step } else { self.step_at(row.start_ns) }.map(|step| step.number);
        let depth = self.stack_at(row.tid, row.start_ns).len();
        row.depth = (row.kind != "span").then_some(depth as i32);
        if let Some(tid) = row.tid.filter(|_| row.kind == "range" && depth < MAX_DEPTH) {
            self.stacks.entry(tid).or_default().push(OpenRange { name: row.name.clone(), end_ns });
        }
    }

    /// Fills in the range and the step that a call was made in.
    pub fn stamp(&mut self, row: &mut ApiCall) {
        row.marker = self.stack_at(row.tid, row.start_ns).last().map(|range| range.name.clone());
        row.step = self.step_at(row.start_ns).map(|step| step.number);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nested_step_range_is_no_step_and_an_overlapping_one_is() {
        let mut tracker = RangeTracker::new("^step".parse().unwrap());
        let steps = [(0, 10), (2, 3), (8, 10), (30, 5)].map(|(start_ns, duration_ns)| {
            let (name, kind) = ("step".into(), "range".into());
            let mut row = Marker { name, kind, start_ns, duration_ns: Some(duration_ns), ..Marker::default() };
            tracker.open(&mut row);
            (row.is_step, row.step)
        });
        assert_eq!(steps, [(true, Some(0)), (false, Some(0)), (true, Some(1)), (true, Some(2))]);
    }
}
