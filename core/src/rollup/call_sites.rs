//! Adds up the time on the GPU of each call site: the rows of `call_site_stats`.

use std::ops::Range;

use foldhash::HashMap;
use gputap_tables::{Batch, CallSiteStat, Table};

use super::gaps::WINDOW_NS;

/// With more call sites than this, the window ends early.
const MAX_SITES: usize = 1 << 14;

#[derive(Default)]
pub(super) struct CallSiteTotals {
    /// By call site and weight.
    window: HashMap<(Option<i64>, Option<i32>), CallSiteStat>,
    window_start_ns: Option<i64>,
    /// A process that has no call sites gets no rows.
    has_sites: bool,
    pub(super) rows: Vec<CallSiteStat>,
}

impl CallSiteTotals {
    /// Takes some rows of `kernels` or of `copies`.
    pub(super) fn add(&mut self, batch: &Batch, rows: Range<usize>) {
        let columns = batch.shared_columns();
        let (Some(sites), Some(names), Some(starts), Some(durations), Some(weights)) =
            (columns.call_site, columns.name, columns.start_ns, columns.duration_ns, columns.weight)
        else {
            return;
        };
        let Some(start_ns) = rows.clone().next().map(|row| starts.values()[row]) else { return };
        if self.window.len() > MAX_SITES
            || self.window_start_ns.is_some_and(|it| start_ns.saturating_sub(it) > WINDOW_NS)
        {
            self.flush();
        }
        self.window_start_ns.get_or_insert(start_ns);
        let is_kernel = batch.table() == Table::Kernels;
        let timed = |row| Some((row, (sites.get(row), weights.get(row)), durations.get(row)?));
        let mut rows = rows.filter_map(timed).peekable();
        while let Some((row, key @ (call_site, weight), mut total_ns)) = rows.next() {
            // In a job with no call sites, the whole batch is one such run.
            let mut count = 1;
            while let Some((.., duration_ns)) = rows.next_if(|next| next.1 == key) {
                (count, total_ns) = (count + 1, total_ns.saturating_add(duration_ns));
            }
            self.has_sites |= call_site.is_some();
            let fresh =
                || CallSiteStat { call_site, weight, start_ns: starts.values()[row], ..CallSiteStat::default() };
            let total = self.window.entry(key).or_insert_with(fresh);
            total.total_ns = total.total_ns.saturating_add(total_ns);
            *(if is_kernel { &mut total.kernels } else { &mut total.copies }) += count;
            if is_kernel && total.kernel.is_none() && call_site.is_some() {
                total.kernel = names.text(row).cloned();
            }
        }
    }

    pub(super) fn flush(&mut self) {
        let mut rows: Vec<_> = self.window.drain().map(|(_, total)| total).filter(|_| self.has_sites).collect();
        rows.sort_by_key(|row| (row.start_ns, row.call_site, row.weight));
        self.rows.extend(rows);
        self.window_start_ns = None;
    }
}
