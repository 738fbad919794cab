//! One process's open steps. A step's row and its work come in either order.

use std::collections::BTreeMap;
use std::time::Instant;

use super::Due;
use crate::table::declarations::Step;
use crate::table::{Text, text};

pub(super) const LATE: Text = text!("late");
const STEP_BYTES: usize = 2 * size_of::<Open>();
/// A list's capacity is up to twice its length.
const SPAN_BYTES: usize = 2 * size_of::<(i64, i64)>();

impl Step {
    /// Whether an `aggregate` stage has added up its work.
    pub fn is_added_up(&self) -> bool {
        self.launches.is_some() || self.sampled.is_some()
    }
}

struct Open {
    row: Option<Step>,
    launches: i64,
    kernel_ns: i64,
    /// When its work ran, but for what is already counted in `busy_ns`.
    spans: Vec<(i64, i64)>,
    busy_ns: i64,
    first_ns: i64,
    touched: Instant,
}

impl Open {
    /// Counts the earliest spans as busy time, up to the part that later ones cover, and lets them go.
    fn fold(&mut self, count: usize) {
        self.spans.sort_unstable();
        let (limit_ns, mut reached_ns) = (self.spans.get(count).map_or(i64::MAX, |span| span.0), i64::MIN);
        let mut farthest_ns = i64::MIN;
        for (start_ns, end_ns) in self.spans.drain(..count) {
            let counted_end_ns = end_ns.min(limit_ns).max(reached_ns);
            self.busy_ns = self.busy_ns.saturating_add(counted_end_ns.saturating_sub(start_ns.max(reached_ns)).max(0));
            (reached_ns, farthest_ns) = (counted_end_ns, farthest_ns.max(end_ns));
        }
        if let Some(next) = self.spans.first_mut() {
            next.1 = next.1.max(farthest_ns);
        }
        self.spans.shrink_to_fit();
    }
}

#[derive(Default)]
pub(super) struct Steps {
    open: BTreeMap<i64, Open>,
    /// The highest step whose row has been written.
    written: Option<i64>,
    pub(super) bytes: usize,
}

impl Steps {
    fn touch(&mut self, step: i64, now: Instant) -> &mut Open {
        let open = self.open.entry(step).or_insert_with(|| {
            self.bytes += STEP_BYTES;
            Open {
                row: None,
                launches: 0,
                kernel_ns: 0,
                spans: Vec::new(),
                busy_ns: 0,
                first_ns: i64::MAX,
                touched: now,
            }
        });
        open.touched = now;
        open
    }

    pub(super) fn add(&mut self, step: i64, is_kernel: bool, start_ns: i64, duration_ns: i64, now: Instant) {
        self.bytes += SPAN_BYTES;
        let open = self.touch(step, now);
        open.spans.push((start_ns, start_ns.saturating_add(duration_ns)));
        open.first_ns = open.first_ns.min(start_ns);
        if is_kernel {
            (open.launches, open.kernel_ns) = (open.launches + 1, open.kernel_ns.saturating_add(duration_ns));
        }
    }

    /// Takes a step's row, unless it is a late one or the step has a row already.
    pub(super) fn bound(&mut self, row: Step, now: Instant) -> bool {
        let is_new = row.rule != LATE && self.open.get(&row.step).is_none_or(|open| open.row.is_none());
        if is_new {
            let step = row.step;
            self.touch(step, now).row = Some(row);
        }
        is_new
    }

    pub(super) fn take(&mut self, due: Due, is_sampled: bool) -> Vec<Step> {
        let (mut older, written) = (0..self.open.len() / 2, self.written);
        let taken = self.open.extract_if(.., |&step, open| match due {
            Due::Quiet(lag) => (open.row.is_some() || Some(step) <= written) && open.touched.elapsed() >= lag,
            Due::OlderHalf => older.next().is_some(),
            Due::All => true,
        });
        let mut rows = Vec::new();
        for (step, mut open) in taken {
            open.fold(open.spans.len());
            // Work that no step's row follows, such as that after the last optimizer kernel, is in no step.
            let is_late = Some(step) <= self.written || (self.written.is_some() && matches!(due, Due::OlderHalf));
            let late = || Step { name: text!("step"), start_ns: open.first_ns, step, rule: LATE, ..Step::default() };
            self.written = self.written.max(open.row.is_some().then_some(step));
            let sampled = is_sampled.then_some(open.first_ns != i64::MAX);
            let [launches, kernel_ns, busy_ns] =
                [open.launches, open.kernel_ns, open.busy_ns].map(|sum| (sampled != Some(false)).then_some(sum));
            let row = open.row.or(is_late.then(late));
            rows.extend(row.map(|row| Step { launches, kernel_ns, busy_ns, sampled, ..row }));
        }
        if matches!(due, Due::OlderHalf) {
            // One step can outgrow the budget by itself.
            let is_huge = |open: &&mut Open| open.spans.len() * SPAN_BYTES > self.bytes / 4;
            self.open.values_mut().filter(is_huge).for_each(|open| open.fold(open.spans.len() / 2));
        }
        self.bytes = self.open.values().map(|open| STEP_BYTES + SPAN_BYTES * open.spans.len()).sum();
        rows
    }
}
