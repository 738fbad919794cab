//! Joins counters to their kernels, for rocprofv3's formats, which repeat a dispatch's queue, thread and shape with each.

use std::collections::VecDeque;

use gputap_core::GenerationalCache;
use gputap_tables::{Counter, Kernel};

use super::ids::FileProcess;

/// A counter comes within a batch or two of its kernel, before or after it.
const KERNEL_BYTES: usize = 6 << 20;
const MAX_WAITING: usize = 1 << 15;

pub(crate) struct CounterJoin {
    kernels: GenerationalCache<(FileProcess, i64), Box<Kernel>>,
    waiting: VecDeque<(FileProcess, Counter)>,
}

impl Default for CounterJoin {
    fn default() -> Self {
        Self { kernels: GenerationalCache::new(KERNEL_BYTES), waiting: VecDeque::new() }
    }
}

impl CounterJoin {
    pub(crate) fn add_kernel(&mut self, process: FileProcess, kernel: &Kernel) {
        if let Some(id) = kernel.dispatch_id {
            self.kernels.keep((process, id), kernel.clone().into(), size_of::<Kernel>());
        }
    }

    pub(crate) fn add_counter(&mut self, process: FileProcess, counter: Counter) {
        self.waiting.push_back((process, counter));
    }

    /// The next dispatch's counters, once they are all there and so is the kernel. If that never comes, as when a filter
    /// left it out, the kernel is what the counters say of it.
    pub(crate) fn next(&mut self, has_ended: bool) -> Option<(FileProcess, Kernel, Vec<Counter>)> {
        let (process, first) = self.waiting.front()?.clone();
        let is_its = |(own, it): &&(FileProcess, Counter)| {
            (*own, it.dispatch_id, it.start_ns) == (process, first.dispatch_id, first.start_ns)
        };
        let count = self.waiting.iter().take_while(is_its).count();
        let known = self.kernels.get(&(process, first.dispatch_id));
        if !has_ended && self.waiting.len() < MAX_WAITING && (known.is_none() || count == self.waiting.len()) {
            return None;
        }
        let Counter { name, start_ns, duration_ns, dispatch_id, correlation_id, device, .. } = first;
        let (start_ns, dispatch_id) = (start_ns.unwrap_or(0), Some(dispatch_id));
        let rest = known.map(|kernel| Kernel::clone(kernel)).unwrap_or_default();
        let kernel = Kernel { name, start_ns, duration_ns, dispatch_id, correlation_id, device, ..rest };
        Some((process, kernel, self.waiting.drain(..count).map(|(_, counter)| counter).collect()))
    }
}
