//! One process's open windows of `kernel_stats`.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use gputap_tables::{Fields, Histogram, Kernel, KernelStat, Text, unix_now_ns};

use super::due::Due;

/// A kernel's name, its device and its weight.
type Key = (Text, (Option<i32>, Option<i32>));

/// Durations are added to a histogram in sorted runs of this many, which look each bucket up once.
const RUN_LENGTH: usize = 4096;
const UNSORTED_UP_TO_BYTES: usize = 3 << 20;

/// One kernel's durations in one window.
#[derive(Default)]
struct Durations {
    histogram: Histogram,
    unsorted: Vec<i64>,
}

impl Durations {
    fn fold(&mut self) -> &Histogram {
        self.unsorted.sort_unstable();
        self.histogram.add_sorted(&std::mem::take(&mut self.unsorted));
        &self.histogram
    }

    fn bytes(&self) -> usize {
        self.histogram.bytes() + self.unsorted.capacity() * size_of::<i64>()
    }
}

struct Window {
    kernels: HashMap<Key, Durations>,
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

    /// Adds some rows. They are first grouped by their keys in the batch, so that a name is hashed once for many rows.
    pub(super) fn add(&mut self, kernels: &<Kernel as Fields>::Columns, rows: Range<usize>, now: Instant) {
        let starts = kernels.start_ns.values();
        // By the name's key in the batch. All are of one window, one device and one weight.
        let mut groups: Vec<(usize, Vec<i64>)> = vec![Default::default(); kernels.name.dictionary().len()];
        let (mut used_keys, mut window, mut kind) = (Vec::new(), 0..0, (None, None));
        let kind_of = |row| (kernels.device.get(row), kernels.weight.get(row));
        for row in rows.clone().chain([rows.end]) {
            if row == rows.end || !window.contains(&starts[row]) || kind_of(row) != kind {
                for key in used_keys.drain(..) {
                    let (first_row, durations): &mut (usize, Vec<i64>) = &mut groups[key];
                    let name = kernels.name.text(*first_row).cloned().unwrap_or_default();
                    self.add_durations(window.start, (name, kind), durations, now);
                    durations.clear();
                }
                if row == rows.end {
                    break;
                }
                let start_ns = starts[row].saturating_sub(starts[row].rem_euclid(self.length_ns));
                (window, kind) = (start_ns..start_ns.saturating_add(self.length_ns), kind_of(row));
            }
            let Some((key, duration_ns)) = kernels.name.key(row).zip(kernels.duration_ns.get(row)) else { continue };
            let (first_row, durations) = &mut groups[key];
            if durations.is_empty() {
                *first_row = row;
                used_keys.push(key);
            }
            durations.push(duration_ns);
        }
    }

    fn add_durations(&mut self, start_ns: i64, key: Key, added: &[i64], now: Instant) {
        let window =
            self.open.entry(start_ns).or_insert_with(|| Window { kernels: HashMap::default(), touched: now, bytes: 0 });
        let name_bytes = key.0.len();
        let (durations, before) = match window.kernels.entry(key) {
            Entry::Occupied(known) => {
                let before = name_bytes + known.get().bytes();
                (known.into_mut(), before)
            }
            Entry::Vacant(place) => (place.insert(Durations::default()), 0),
        };
        durations.unsorted.extend_from_slice(added);
        // Near the stage's budget, only the histogram is kept.
        if durations.unsorted.len() >= RUN_LENGTH || self.bytes > UNSORTED_UP_TO_BYTES {
            durations.fold();
        }
        let after = name_bytes + durations.bytes();
        window.touched = now;
        window.bytes = window.bytes + after - before;
        self.bytes = self.bytes + after - before;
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
            rows.extend(kernels.into_iter().map(|((name, (device, weight)), mut durations)| KernelStat {
                start_ns,
                duration_ns: Some(length_ns),
                device,
                weight,
                ..durations.fold().to_row(name)
            }));
        }
        rows
    }
}
