//! The rows of `steps` and `gpu_time`, added up in equal bins of time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;
use gputap_tables::Table;

use crate::index::{Group, Rows, at};

const SECOND_NS: i64 = 1_000_000_000;

/// A stretch of time in equal bins.
#[derive(Clone, Copy)]
pub(crate) struct Axis {
    pub(crate) from_ns: i64,
    pub(crate) bins: usize,
    bins_per_ns: f64,
}

impl Axis {
    pub(crate) fn new(times: &Range<i64>, bins: usize) -> Self {
        let length_ns = times.end.saturating_sub(times.start).max(1);
        Self { from_ns: times.start, bins, bins_per_ns: bins as f64 / length_ns as f64 }
    }

    pub(crate) fn bin_ns(&self) -> f64 {
        1.0 / self.bins_per_ns
    }

    /// A time, in bins from the start.
    #[inline]
    pub(crate) fn place(&self, time_ns: i64) -> f64 {
        time_ns.saturating_sub(self.from_ns) as f64 * self.bins_per_ns
    }

    /// Calls `each` with the bins that a span overlaps, and the share of the span that lies in each.
    #[inline]
    pub(crate) fn spread(&self, start_ns: i64, duration_ns: i64, mut each: impl FnMut(usize, f32)) {
        let (start, length) = (self.place(start_ns), duration_ns.max(0) as f64 * self.bins_per_ns);
        let (end, first) = (start + length, start as usize);
        if start >= 0.0 && first < self.bins && end <= (first + 1) as f64 {
            return each(first, 1.0);
        }
        for bin in (first..self.bins).take_while(|&bin| (bin as f64) < end) {
            each(bin, ((end.min((bin + 1) as f64) - start.max(bin as f64)) / length) as f32);
        }
    }
}

pub(crate) trait Bin: Copy + Default {
    fn add(&mut self, other: &Self, share: f32);
}

/// Compute, exposed communication, exposed copies and idle time.
#[derive(Clone, Copy, Default)]
pub(crate) struct GpuBin(pub(crate) [f32; 4]);

#[derive(Clone, Copy, Default)]
pub(crate) struct StepBin {
    pub(crate) time_ns: f32,
    /// A step counts by the share of it that lies in the bin.
    pub(crate) steps: f32,
    pub(crate) longest_ns: f32,
    /// The part of `time_ns` that is in steps which were not sampled.
    pub(crate) untraced_ns: f32,
}

impl Bin for GpuBin {
    #[inline]
    fn add(&mut self, other: &Self, share: f32) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own += share * other);
    }
}

impl Bin for StepBin {
    #[inline]
    fn add(&mut self, other: &Self, share: f32) {
        self.time_ns += share * other.time_ns;
        self.steps += share * other.steps;
        self.untraced_ns += share * other.untraced_ns;
        self.longest_ns = self.longest_ns.max(other.longest_ns);
    }
}

impl GpuBin {
    pub(crate) fn traced_ns(&self) -> f32 {
        self.0.iter().sum()
    }
}

impl StepBin {
    pub(crate) fn mean_ns(&self) -> Option<f32> {
        (self.steps > 0.0).then(|| self.time_ns / self.steps)
    }
}

/// A rank, and for `gpu_time` its GPU.
pub(crate) type Key = (i32, Option<i32>);

/// The bins of one rank or one GPU.
pub(crate) struct Series<B> {
    pub(crate) bins: Vec<B>,
    /// From the start of its first row to the end of its last.
    pub(crate) life: Range<i64>,
    pub(crate) first_row_ends_ns: i64,
}

/// A step that is drawn by itself.
#[derive(Clone, Copy)]
pub(crate) struct StepSpan {
    pub(crate) rank: i32,
    pub(crate) start_ns: i64,
    pub(crate) duration_ns: i64,
    pub(crate) step: i64,
    pub(crate) is_untraced: bool,
}

/// Some ranks' steps and GPUs along an axis.
pub(crate) struct Binned {
    pub(crate) axis: Axis,
    pub(crate) steps: BTreeMap<Key, Series<StepBin>>,
    pub(crate) gpus: BTreeMap<Key, Series<GpuBin>>,
    pub(crate) wide_steps: Vec<StepSpan>,
}

/// The bins that one group's rows fall into, for each key.
struct Sparse<B> {
    places: HashMap<Key, usize>,
    series: Vec<(Key, Series<(usize, B)>)>,
    last: usize,
}

impl<B: Bin> Sparse<B> {
    fn new() -> Self {
        Self { places: HashMap::default(), series: Vec::new(), last: 0 }
    }

    /// The row lasts until `end_ns`, and is spread until `spread_ns`.
    #[inline]
    fn add(&mut self, axis: &Axis, key: Key, [start_ns, end_ns, spread_ns]: [i64; 3], value: B) {
        if self.series.get(self.last).is_none_or(|series| series.0 != key) {
            self.last = *self.places.entry(key).or_insert_with(|| {
                self.series.push((key, Series { bins: Vec::new(), life: start_ns..end_ns, first_row_ends_ns: end_ns }));
                self.series.len() - 1
            });
        }
        let series = &mut self.series[self.last].1;
        series.cover(start_ns..end_ns, end_ns);
        let bins = &mut series.bins;
        axis.spread(start_ns, spread_ns.saturating_sub(start_ns), |bin, share| {
            if bins.last().is_none_or(|last| last.0 != bin) {
                bins.push((bin, B::default()));
            }
            let last = bins.len() - 1;
            bins[last].1.add(&value, share);
        });
    }

    fn add_to(self, all: &mut BTreeMap<Key, Series<B>>, axis: &Axis) {
        for (key, own) in self.series {
            let series = all.entry(key).or_insert_with(|| own.with_bins(vec![B::default(); axis.bins]));
            series.cover(own.life, own.first_row_ends_ns);
            own.bins.iter().for_each(|(bin, value)| series.bins[*bin].add(value, 1.0));
        }
    }
}

/// What one group adds.
pub(crate) struct Addition {
    steps: Sparse<StepBin>,
    gpus: Sparse<GpuBin>,
    wide_steps: Vec<StepSpan>,
}

/// How rows are put into bins.
#[derive(Clone)]
pub(crate) struct Binning {
    pub(crate) axis: Axis,
    pub(crate) has_steps: bool,
    /// In rising order. With ranks, steps that are wider than a bin are also kept one by one.
    pub(crate) ranks: Option<Arc<[i32]>>,
}

impl Binning {
    /// Whether it matters which rows are steps.
    fn is_close(&self) -> bool {
        self.ranks.is_some() || self.axis.bin_ns() < SECOND_NS as f64
    }

    /// The rows that lie on the axis, of the wanted ranks, each with its rank.
    fn wanted<'a>(
        &'a self,
        ranks: &'a [i64],
        starts: &'a [i64],
        longest_ns: i64,
    ) -> impl Iterator<Item = (usize, i32)> {
        let times = self.axis.from_ns.saturating_sub(longest_ns.max(SECOND_NS))
            ..=self.axis.from_ns.saturating_add((self.axis.bin_ns() * self.axis.bins as f64) as i64);
        let is_wanted = move |&(row, rank): &(usize, i32)| {
            self.ranks.as_ref().is_none_or(|ranks| times.contains(&starts[row]) && ranks.binary_search(&rank).is_ok())
        };
        ranks.iter().map(|&rank| rank as i32).enumerate().filter(is_wanted)
    }

    fn add_steps(&self, rows: &Rows, longest_ns: i64, to: &mut Addition) -> Result<()> {
        let [ranks, starts, durations, numbers, sampled] =
            ["rank", "start_ns", "duration_ns", "step", "sampled"].map(|name| rows.numbers(name));
        let (ranks, starts, durations, numbers, sampled) = (ranks?, starts?, durations?, numbers?, sampled?);
        for (row, rank) in self.wanted(ranks.values(), starts.values(), longest_ns) {
            let (start_ns, Some(duration_ns @ 0..)) = (starts.value(row), at(&durations, row)) else { continue };
            let (time_ns, is_untraced) = (duration_ns as f32, at(&sampled, row) == Some(0));
            let bin = StepBin {
                time_ns,
                steps: 1.0,
                longest_ns: time_ns,
                untraced_ns: if is_untraced { time_ns } else { 0.0 },
            };
            let end_ns = start_ns.saturating_add(duration_ns);
            to.steps.add(&self.axis, (rank, None), [start_ns, end_ns, end_ns], bin);
            if self.ranks.is_some() && duration_ns as f64 >= self.axis.bin_ns() && end_ns >= self.axis.from_ns {
                to.wide_steps.push(StepSpan { rank, start_ns, duration_ns, step: numbers.value(row), is_untraced });
            }
        }
        Ok(())
    }

    fn add_gpu_time(&self, rows: &Rows, longest_ns: i64, to: &mut Addition) -> Result<()> {
        let [ranks, devices, starts, steps, partial] =
            ["rank", "device", "start_ns", "step", "partial"].map(|name| rows.numbers(name));
        let (ranks, devices, starts, steps, partial) = (ranks?, devices?, starts?, steps?, partial?);
        let [compute, communication, copies, idle] = GPU_PARTS.map(|name| rows.numbers(name));
        let parts = [compute?, communication?, copies?, idle?];
        for (row, rank) in self.wanted(ranks.values(), starts.values(), longest_ns) {
            let (start_ns, parts) = (starts.value(row), parts.each_ref().map(|part| part.value(row).max(0)));
            let end_ns = parts.iter().fold(start_ns, |end_ns, part| end_ns.saturating_add(*part));
            // Such a row adds up the time between all the steps of its second.
            let is_between_steps =
                self.has_steps && self.is_close() && at(&steps, row).is_none() && at(&partial, row).is_none();
            let second_ends_ns = start_ns.saturating_add(SECOND_NS - start_ns.rem_euclid(SECOND_NS));
            let spread_ns = if is_between_steps { end_ns.max(second_ends_ns) } else { end_ns };
            let key = (rank, at(&devices, row).map(|device| device as i32));
            to.gpus.add(&self.axis, key, [start_ns, end_ns, spread_ns], GpuBin(parts.map(|part| part as f32)));
        }
        Ok(())
    }

    /// Reads a group of `steps` or of `gpu_time`.
    pub(crate) async fn read(self, group: Group) -> Result<Addition> {
        let is_of_steps = group.table == Table::Steps;
        let own: &[&str] =
            if is_of_steps { &["duration_ns", "sampled"] } else { &[&GPU_PARTS[..], &["device"]].concat() };
        let close: &[&str] = if self.is_close() { &["step", "partial"] } else { &[] };
        let columns = [&["rank", "start_ns"], own, close].concat();
        let (empty, longest_ns) =
            (Addition { steps: Sparse::new(), gpus: Sparse::new(), wide_steps: Vec::new() }, group.longest_ns);
        let add = if is_of_steps { Self::add_steps } else { Self::add_gpu_time };
        group.fold(&columns, empty, move |addition, rows| add(&self, rows, longest_ns, addition)).await
    }
}

const GPU_PARTS: [&str; 4] = ["compute_ns", "exposed_comm_ns", "exposed_copy_ns", "idle_ns"];

impl<B> Series<B> {
    #[inline]
    fn cover(&mut self, life: Range<i64>, first_row_ends_ns: i64) {
        self.life = self.life.start.min(life.start)..self.life.end.max(life.end);
        self.first_row_ends_ns = self.first_row_ends_ns.min(first_row_ends_ns);
    }

    fn with_bins<Other>(&self, bins: Vec<Other>) -> Series<Other> {
        Series { bins, life: self.life.clone(), first_row_ends_ns: self.first_row_ends_ns }
    }
}

impl<B: Bin> Series<B> {
    /// Adds its bins to those of another axis.
    pub(crate) fn add_to(&self, own: &Axis, axis: &Axis, bins: &mut [B]) {
        let (first, bin_ns) = (own.place(axis.from_ns) as usize, own.bin_ns());
        let count = (axis.bin_ns() * axis.bins as f64 / bin_ns) as usize;
        for (number, bin) in self.bins.iter().enumerate().skip(first).take(count.saturating_add(2)) {
            let start_ns = own.from_ns.saturating_add((number as f64 * bin_ns) as i64);
            axis.spread(start_ns, bin_ns as i64, |place, share| bins[place].add(bin, share));
        }
    }
}

impl Binned {
    pub(crate) fn new(axis: Axis) -> Self {
        Self { axis, steps: BTreeMap::new(), gpus: BTreeMap::new(), wide_steps: Vec::new() }
    }

    pub(crate) fn add(&mut self, addition: Addition) {
        addition.steps.add_to(&mut self.steps, &self.axis);
        addition.gpus.add_to(&mut self.gpus, &self.axis);
        self.wide_steps.extend(addition.wide_steps);
    }

    /// Some of its ranks, along another axis.
    pub(crate) fn resampled(&self, axis: Axis, ranks: &[i32]) -> Self {
        fn resample<B: Bin>(
            all: &BTreeMap<Key, Series<B>>,
            [own, axis]: [&Axis; 2],
            ranks: &[i32],
        ) -> BTreeMap<Key, Series<B>> {
            let one = |(key, series): (&Key, &Series<B>)| {
                let mut bins = vec![B::default(); axis.bins];
                series.add_to(own, axis, &mut bins);
                (*key, series.with_bins(bins))
            };
            ranks.iter().flat_map(|&rank| of_rank(all, rank)).map(one).collect()
        }
        let axes = [&self.axis, &axis];
        Self {
            axis,
            steps: resample(&self.steps, axes, ranks),
            gpus: resample(&self.gpus, axes, ranks),
            wide_steps: Vec::new(),
        }
    }
}

pub(crate) fn of_rank<B>(all: &BTreeMap<Key, Series<B>>, rank: i32) -> impl Iterator<Item = (&Key, &Series<B>)> {
    all.range((rank, None)..=(rank, Some(i32::MAX)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(start_ns: i64, duration_ns: i64) -> Vec<(usize, f32)> {
        let mut shares = Vec::new();
        Axis::new(&(1000..1400), 4).spread(start_ns, duration_ns, |bin, share| shares.push((bin, share)));
        shares
    }

    #[test]
    fn a_span_is_divided_among_its_bins_and_what_lies_outside_is_left_out() {
        assert_eq!(shares(1110, 0), [(1, 1.0)]);
        assert_eq!(shares(1050, 200), [(0, 0.25), (1, 0.5), (2, 0.25)]);
        assert_eq!(shares(700, 400), [(0, 0.25)]);
        assert_eq!(shares(1350, 100), [(3, 0.5)]);
        assert_eq!([shares(900, 50), shares(950, 0), shares(1400, 5), shares(i64::MAX, i64::MAX)], [[]; 4]);
    }
}
