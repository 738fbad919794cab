//! Cuts a kernel short whose end is plainly wrong, as in some traces from ROCm. A stream's kernels are in order in a trace.

use foldhash::HashMap;
use gputap_tables::Kernel;

/// Kernels of one stream can overlap a little, and those of one graph wholly.
const LEAST_OVERHANG_NS: i64 = 100_000_000;
const MAX_STREAMS: usize = 1024;

/// The last kernel of each stream of each process, which is held until the next one comes.
#[derive(Default)]
pub(super) struct Streams(HashMap<(usize, Option<i32>, Option<i64>), Kernel>);

fn end_ns(kernel: &Kernel) -> Option<i64> {
    kernel.start_ns.checked_add(kernel.duration_ns?)
}

fn outlasts(kernel: &Kernel, next: &Kernel) -> bool {
    let is_of_one_graph = kernel.graph_id.is_some() || kernel.correlation_id == next.correlation_id;
    let overhang_ns = end_ns(kernel).zip(end_ns(next)).map(|(own, next)| own.saturating_sub(next));
    !is_of_one_graph && next.start_ns > kernel.start_ns && overhang_ns >= Some(LEAST_OVERHANG_NS)
}

impl Streams {
    /// Returns a kernel that is now settled, and whether it was cut.
    pub(super) fn add(&mut self, process: usize, next: Kernel) -> Option<(Kernel, bool)> {
        let key = (process, next.device, next.stream);
        let Some(held) = self.0.get_mut(&key) else {
            return if self.0.len() < MAX_STREAMS { self.0.insert(key, next) } else { Some(next) }
                .map(|it| (it, false));
        };
        let is_cut = outlasts(held, &next);
        if is_cut {
            held.duration_ns = Some(next.start_ns.saturating_sub(held.start_ns));
        }
        Some((std::mem::replace(held, next), is_cut))
    }

    pub(super) fn drain(&mut self) -> Vec<(usize, Kernel)> {
        let mut held = Vec::from_iter(self.0.drain());
        held.sort_by_key(|(key, _)| *key);
        held.into_iter().map(|((process, ..), kernel)| (process, kernel)).collect()
    }
}
