//! One process's open windows of `kernel_stats`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::Due;
use crate::histogram::Histogram;
use crate::run::unix_now_ns;
use crate::table::Text;
use crate::table::declarations::KernelStat;

/// A name and a device.
type Kernel = (Text, Option<i32>);

struct Window {
    kernels: HashMap<Kernel, Histogram>,
    touched: Instant,
    bytes: usize,
}

pub(super) struct Windows {
    length_ns: i64,
    /// By their starts, which are multiples of the length, so that all ranks have the same.
    open: BTreeMap<i64, Window>,
    pub(super) bytes: usize,
}

impl Windows {
    pub(super) fn new(length: Duration) -> Self {
        Self { length_ns: length.as_nanos() as i64, open: BTreeMap::new(), bytes: 0 }
    }

    pub(super) fn add(&mut self, kernel: Kernel, start_ns: i64, duration_ns: i64, now: Instant) {
        let window = self.open.entry(start_ns.saturating_sub(start_ns.rem_euclid(self.length_ns)));
        let window = window.or_insert_with(|| Window { kernels: HashMap::default(), touched: now, bytes: 0 });
        let name_bytes = kernel.0.len();
        let histogram = window.kernels.entry(kernel).or_default();
        let before = if histogram.count == 0 { 0 } else { name_bytes + histogram.bytes() };
        histogram.add(duration_ns);
        let added = name_bytes + histogram.bytes() - before;
        (window.touched, window.bytes, self.bytes) = (now, window.bytes + added, self.bytes + added);
    }

    pub(super) fn take(&mut self, due: Due) -> Vec<KernelStat> {
        let (length_ns, half, now_ns, mut rows) = (self.length_ns, self.bytes / 2, unix_now_ns(), Vec::new());
        let taken = self.open.extract_if(.., |start_ns, window| {
            let is_due = match due {
                Due::Quiet(lag) => start_ns.saturating_add(length_ns) < now_ns && window.touched.elapsed() >= lag,
                Due::OlderHalf => self.bytes > half,
                Due::All => true,
            };
            self.bytes -= if is_due { window.bytes } else { 0 };
            is_due
        });
        for (start_ns, window) in taken {
            let mut kernels: Vec<_> = window.kernels.into_iter().collect();
            kernels.sort_by(|a, b| a.0.cmp(&b.0));
            rows.extend(kernels.into_iter().map(|((name, device), histogram)| KernelStat {
                start_ns,
                duration_ns: Some(length_ns),
                device,
                ..histogram.to_row(name)
            }));
        }
        rows
    }
}
