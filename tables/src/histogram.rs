//! The sketch behind every quantile: OpenTelemetry's exponential histogram, at one fixed scale.
//!
//! Stored rows, their merging and OTLP all use the same buckets, so nothing is approximated twice.

use std::collections::BTreeMap;

use crate::declarations::KernelStat;
use crate::value::Text;

/// Durations, each known to within 0.3%.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Histogram {
    /// How many there are.
    pub count: i64,
    /// Their sum.
    pub total_ns: i64,
    /// The shortest.
    pub min_ns: i64,
    /// The longest.
    pub max_ns: i64,
    /// Bucket `i` holds those above 2^(i / 128) seconds, up to the next. Durations of zero are in none.
    pub buckets: BTreeMap<i32, i64>,
}

const PER_DOUBLING: f64 = (1 << Histogram::SCALE) as f64;
/// From below a nanosecond to above the longest time that a column holds.
const BUCKETS: std::ops::Range<i32> = -(30 << Histogram::SCALE)..34 << Histogram::SCALE;

impl Histogram {
    /// There are 2 to this power buckets between a duration and its double.
    pub const SCALE: i32 = 7;

    /// A histogram of one duration.
    pub fn of_one(duration_ns: i64) -> Self {
        let mut histogram = Self::default();
        histogram.add(duration_ns);
        histogram
    }

    /// Adds a duration.
    pub fn add(&mut self, duration_ns: i64) {
        self.add_sorted(&[duration_ns]);
    }

    /// Adds durations that are in rising order. Each bucket is then looked up once.
    pub fn add_sorted(&mut self, mut durations_ns: &[i64]) {
        let (Some(&min_ns), Some(&max_ns)) = (durations_ns.first(), durations_ns.last()) else { return };
        let total_ns = durations_ns.iter().fold(0_i64, |total, &ns| total.saturating_add(ns.max(0)));
        self.widen(durations_ns.len() as i64, total_ns, min_ns.max(0), max_ns.max(0));
        durations_ns = &durations_ns[durations_ns.partition_point(|&ns| ns <= 0)..];
        while let Some(&first_ns) = durations_ns.first() {
            let bucket = ((first_ns as f64 / 1e9).log2() * PER_DOUBLING).ceil() as i32 - 1;
            let end_ns = ((f64::from(bucket + 1) / PER_DOUBLING).exp2() * 1e9).max(first_ns as f64);
            let count = durations_ns.iter().take_while(|&&ns| ns as f64 <= end_ns).count();
            *self.buckets.entry(bucket).or_default() += count as i64;
            durations_ns = &durations_ns[count..];
        }
    }

    /// Adds all durations of another histogram.
    pub fn merge(&mut self, other: &Self) {
        if other.count > 0 {
            self.widen(other.count, other.total_ns, other.min_ns, other.max_ns);
        }
        for (&bucket, &count) in &other.buckets {
            let total = self.buckets.entry(bucket).or_default();
            *total = total.saturating_add(count);
        }
    }

    /// The same, with each duration so many times.
    #[must_use]
    pub fn times(mut self, weight: i64) -> Self {
        for sum in [&mut self.count, &mut self.total_ns].into_iter().chain(self.buckets.values_mut()) {
            *sum = sum.saturating_mul(weight.max(0));
        }
        if weight > 0 { self } else { Self::default() }
    }

    fn widen(&mut self, count: i64, total_ns: i64, min_ns: i64, max_ns: i64) {
        self.min_ns = if self.count == 0 { min_ns } else { self.min_ns.min(min_ns) };
        self.max_ns = self.max_ns.max(max_ns);
        self.count = self.count.saturating_add(count);
        self.total_ns = self.total_ns.saturating_add(total_ns);
    }

    /// How many durations are zero.
    pub fn zeros(&self) -> i64 {
        self.buckets.values().fold(self.count, |rest, &count| rest.saturating_sub(count)).max(0)
    }

    /// The least duration that this many percent of all do not exceed.
    pub fn percentile(&self, percent: i64) -> i64 {
        let mut rank = (self.count.saturating_mul(percent).saturating_add(99) / 100).max(1) - self.zeros();
        if rank <= 0 {
            return 0;
        }
        let found = self.buckets.iter().find(|&(_, count)| {
            rank -= count;
            rank <= 0
        });
        let middle = |(&bucket, _): (&i32, _)| (((f64::from(bucket) + 0.5) / PER_DOUBLING).exp2() * 1e9).round() as i64;
        found.map_or(self.max_ns, middle).max(self.min_ns).min(self.max_ns)
    }

    /// Roughly the memory that it takes.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + 160 + 24 * self.buckets.len()
    }

    /// A row of `kernel_stats`, less its window and device.
    pub fn to_row(&self, name: Text) -> KernelStat {
        let pairs: Vec<_> = self.buckets.iter().map(|(bucket, count)| format!("{bucket}:{count}")).collect();
        let [p50_ns, p90_ns, p99_ns] = [50, 90, 99].map(|percent| self.percentile(percent));
        let &Self { count: calls, total_ns, min_ns, max_ns, .. } = self;
        let histogram = pairs.join(" ").into();
        KernelStat { name, calls, total_ns, min_ns, max_ns, p50_ns, p90_ns, p99_ns, histogram, ..Default::default() }
    }

    /// The histogram that a row of `kernel_stats` was made of.
    pub fn of_row(row: &KernelStat) -> Self {
        let pair = |pair: &str| {
            let (bucket, count) = pair.split_once(':')?;
            Some((bucket.parse().ok().filter(|bucket| BUCKETS.contains(bucket))?, count.parse::<i64>().ok()?.max(0)))
        };
        let &KernelStat { calls: count, total_ns, min_ns, max_ns, .. } = row;
        Self { count, total_ns, min_ns, max_ns, buckets: row.histogram.split(' ').filter_map(pair).collect() }
    }
}
