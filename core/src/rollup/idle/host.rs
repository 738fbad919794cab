//! One process's rows of `host_samples`, which wait until the GPU's work of the same time has arrived.

use std::collections::VecDeque;

use foldhash::HashMap;
use gputap_tables::{Cause, HostSample};

/// Of each kind. With more samples, the older ones are merged in pairs. With more of the others, the oldest are let go.
const MAX_WAITING: usize = 1 << 15;

/// A row of `host_samples`.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub(super) start_ns: i64,
    pub(super) end_ns: i64,
    pub(super) tid: Option<i64>,
    pub(super) call_site: Option<i64>,
    pub(super) cause: Cause,
}

impl Entry {
    pub(super) fn duration_ns(&self) -> i64 {
        self.end_ns.saturating_sub(self.start_ns)
    }
}

#[derive(Default)]
pub(super) struct Host {
    /// Sorted by their ends, since a wait has its effect once it is over.
    pub(super) waits: VecDeque<Entry>,
    /// The other exact rows, sorted by their starts, as the samples are.
    pub(super) events: VecDeque<Entry>,
    pub(super) samples: VecDeque<Entry>,
    pub(super) kept: Vec<HostSample>,
    /// How many rows were left out, or merged into another.
    pub(super) filtered: u64,
}

impl Host {
    pub(super) fn bytes(&self) -> usize {
        (self.waits.len() + self.events.len() + self.samples.len()) * size_of::<Entry>()
    }

    pub(super) fn add(&mut self, entry: Entry, is_exact: bool) {
        let (queue, key): (_, fn(&Entry) -> i64) = match entry.cause {
            Cause::Synchronize if is_exact => (&mut self.waits, |it| it.end_ns),
            _ if is_exact => (&mut self.events, |it| it.start_ns),
            _ => (&mut self.samples, |it| it.start_ns),
        };
        queue.insert(queue.partition_point(|known| key(known) <= key(&entry)), entry);
        if queue.len() > MAX_WAITING {
            match queue.pop_front_if(|_| is_exact) {
                Some(oldest) => self.keep(&oldest, None, true),
                None => self.merge_older_samples(),
            }
        }
    }

    fn merge_older_samples(&mut self) {
        let mut merged: Vec<Entry> = Vec::new();
        let mut unpaired = HashMap::<_, usize>::default();
        for sample in self.samples.drain(..MAX_WAITING * 3 / 4) {
            if let Some(first) = unpaired.remove(&sample.tid).map(|index| &mut merged[index]) {
                first.end_ns = first.end_ns.saturating_add(sample.duration_ns());
                self.filtered += 1;
            } else if unpaired.len() < MAX_WAITING / 8 {
                unpaired.insert(sample.tid, merged.len());
                merged.push(sample);
            } else {
                self.filtered += 1;
            }
        }
        merged.into_iter().rev().for_each(|sample| self.samples.push_front(sample));
    }

    /// When the first row falls due.
    pub(super) fn next_ns(&self) -> i64 {
        let starts = [self.events.front(), self.samples.front()].map(|first| first.map(|it| it.start_ns));
        starts.into_iter().flatten().chain(self.waits.front().map(|it| it.end_ns)).min().unwrap_or(i64::MAX)
    }

    /// Makes a row. Equal samples that follow each other become one.
    pub(super) fn keep(&mut self, entry: &Entry, step: Option<i64>, is_exact: bool) {
        let &Entry { start_ns, tid, call_site, .. } = entry;
        let (duration_ns, cause) = (entry.duration_ns(), entry.cause.name());
        let row = HostSample { start_ns, duration_ns, tid, step, call_site, cause, is_exact };
        let goes_on = |last: &&mut HostSample| {
            let end_ns = last.start_ns.saturating_add(last.duration_ns);
            !is_exact
                && start_ns.saturating_sub(end_ns) <= duration_ns
                && HostSample { start_ns, duration_ns, ..(**last).clone() } == row
        };
        match self.kept.last_mut().filter(goes_on) {
            Some(last) => {
                last.duration_ns = last.duration_ns.saturating_add(duration_ns);
                self.filtered += 1;
            }
            None => self.kept.push(row),
        }
    }
}
