//! Divides one gap among its causes. What was recorded exactly comes first, then the samples, then a synchronization
//! before the gap. In a short gap, the synchronization comes before the samples.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gputap_tables::{Cause, Text};

use super::host::Entry;
use super::launches::Launch;
use super::{Blame, Boundary, Idle, QUEUED_GAP_NS, SAMPLED_GAP_NS};
use crate::rollup::breakdown::LONG_GAP_NS;
use crate::rollup::gaps::HostSpan;
use crate::rollup::samples::is_always_counted;
use crate::rollup::untraced::Stretches;

/// Samples explain this much more time than they stand for, since a gap begins and ends between two of them.
const UNSAMPLED_EDGES_NS: i64 = 40_000_000;
/// A gap with no sample is like the last sampled one before the same launch, unless it is this many times longer.
const LIKE_GAP_FACTOR: i64 = 3;
const MAX_REMEMBERED_GAPS: usize = 4096;
/// How many ranges, from the one that began last, are looked at for one that covers a gap.
const NEAREST_RANGES: usize = 64;

/// What else is known of a process's time.
pub(in crate::rollup) struct Surroundings<'a> {
    pub(in crate::rollup) untraced: &'a Stretches,
    /// The ranges that can cover half of a long gap, sorted by their starts.
    pub(in crate::rollup) ranges: &'a [&'a HostSpan],
}

impl Surroundings<'_> {
    /// The innermost range that covers half of this time.
    pub(in crate::rollup) fn range_around(&self, from_ns: i64, to_ns: i64) -> Option<Text> {
        let half_ns = to_ns.saturating_sub(from_ns) / 2;
        let begun = &self.ranges[..self.ranges.partition_point(|range| range.start_ns <= from_ns + half_ns)];
        let covers =
            |range: &&&HostSpan| range.end_ns.min(to_ns).saturating_sub(range.start_ns.max(from_ns)) >= half_ns;
        begun.iter().rev().take(NEAREST_RANGES).find(covers).map(|range| range.name.clone())
    }
}

struct Gap {
    length_ns: i64,
    end_ns: i64,
    /// The launch whose work ends it.
    launch: Launch,
    /// Whether a synchronization has ended in it.
    follows_a_wait: bool,
    /// Whether the launch's operator was slow at a new shape, once that has been asked.
    is_at_new_shape: Option<bool>,
    charged: Vec<(Blame, i64)>,
}

/// A part of a gap that lies in one step.
#[derive(Clone, Copy)]
struct Piece {
    from_ns: i64,
    to_ns: i64,
    /// Whether the work was launched long before it ran, so that the host is to blame only while it is in that launch.
    is_after_launch: bool,
}

/// The weighted samples of one stretch of time.
fn shares(samples: &[Entry], idle_ns: i64) -> impl Iterator<Item = (&Entry, i64)> {
    let all_ns = samples.iter().map(|sample| sample.duration_ns().max(1) as f64).sum::<f64>();
    let (mut weight_ns, mut given_ns) = (0.0, 0);
    samples.iter().map(move |sample| {
        weight_ns += sample.duration_ns().max(1) as f64;
        let until_ns = if weight_ns >= all_ns { idle_ns } else { (idle_ns as f64 * weight_ns / all_ns) as i64 };
        (sample, until_ns - std::mem::replace(&mut given_ns, until_ns))
    })
}

impl Idle {
    /// Returns the cause of most of the gap, if it is a long one.
    #[inline(never)]
    pub(super) fn explain_gap(
        &mut self,
        mut from_ns: i64,
        end_ns: i64,
        launch: Launch,
        around: &Surroundings<'_>,
    ) -> Option<Blame> {
        let is_sampled =
            self.sampled_threads.is_empty() || launch.tid.is_some_and(|it| self.sampled_threads.contains(&it));
        if is_sampled && launch.grids.is_some() && !self.launches.site(launch.call_site).is_backward {
            self.driver = launch.tid.or(self.driver);
        }
        let length_ns = end_ns.saturating_sub(from_ns);
        let mut gap =
            Gap { length_ns, end_ns, launch, follows_a_wait: false, is_at_new_shape: None, charged: Vec::new() };
        let launched_ns = launch.time_ns.filter(|&it| end_ns.saturating_sub(it.max(from_ns)) >= LONG_GAP_NS);
        self.pass(from_ns, false);
        while from_ns < end_ns {
            let ends = [launched_ns.filter(|&it| it > from_ns), Some(self.window.next_boundary_ns())];
            let to_ns = ends.into_iter().flatten().fold(end_ns, i64::min);
            let piece = Piece { from_ns, to_ns, is_after_launch: launched_ns.is_some_and(|it| it <= from_ns) };
            self.explain_piece(piece, &mut gap, around);
            self.pass(to_ns, false);
            from_ns = to_ns;
        }
        self.quiet_until_ns = self.host.next_ns().min(self.window.next_boundary_ns()).min(self.window.next_second_ns());
        gap.charged.into_iter().max_by_key(|charged| charged.1).map(|charged| charged.0)
    }

    fn charge(&mut self, gap: &mut Gap, blame: Blame, idle_ns: i64, host_range: Option<Text>) {
        if idle_ns <= 0 {
            return;
        }
        let is_its_operator = blame == (Cause::Operator, gap.launch.call_site);
        let is_new = is_its_operator
            && *gap.is_at_new_shape.get_or_insert_with(|| self.launches.is_slow_at_a_new_shape(&gap.launch));
        if blame == (Cause::Synchronize, self.lead.call_site) {
            self.lead.charge(idle_ns);
        } else {
            let total = self.window.total(blame, host_range);
            total.idle_ns = total.idle_ns.saturating_add(idle_ns);
            total.new_shapes_ns = total.new_shapes_ns.saturating_add(if is_new { idle_ns } else { 0 });
        }
        match gap.charged.iter_mut().find(|charged| charged.0 == blame) {
            Some(charged) => charged.1 = charged.1.saturating_add(idle_ns),
            None if gap.length_ns >= LONG_GAP_NS => gap.charged.push((blame, idle_ns)),
            None => {}
        }
    }

    fn explain_piece(&mut self, piece: Piece, gap: &mut Gap, around: &Surroundings<'_>) {
        let Piece { from_ns, to_ns, .. } = piece;
        let untraced_ns = around.untraced.overlap(from_ns, to_ns);
        self.is_untraced = untraced_ns > 0;
        let (waits, mut samples) = self.take_rows(to_ns);
        self.is_untraced = false;
        let is_sampled = gap.length_ns >= SAMPLED_GAP_NS && untraced_ns == 0;
        for sample in &mut samples {
            *sample = if is_sampled { self.in_operator(*sample, &gap.launch) } else { *sample };
            self.release_sample(sample, is_sampled || self.window.current.excess_ns > 0);
        }
        let mut left_ns = to_ns.saturating_sub(from_ns) - untraced_ns;
        if untraced_ns > 0 && self.is_live && self.is_traced_in_part {
            self.charge_untraced_stall(piece, gap, std::mem::take(&mut samples));
        }
        if untraced_ns > 0 || gap.length_ns < QUEUED_GAP_NS {
            let cause = if untraced_ns > 0 { Cause::Unknown } else { Cause::LaunchOverhead };
            return self.charge(gap, (cause, None), left_ns, None);
        }
        let thread = if samples.iter().any(|it| it.tid == gap.launch.tid) { gap.launch.tid } else { self.driver };
        samples.retain(|sample| sample.tid == thread);
        gap.follows_a_wait |= !waits.is_empty();
        left_ns -= self.charge_exact(piece, gap, waits, &mut samples);

        let lead = (Cause::Synchronize, self.lead.call_site);
        if gap.length_ns < LONG_GAP_NS {
            let part_ns = if gap.follows_a_wait { left_ns } else { left_ns.min(self.lead.left_ns) };
            self.charge(gap, lead, part_ns, None);
            left_ns -= part_ns;
        }
        let is_long = gap.length_ns >= LONG_GAP_NS;
        let host_range = (is_long && left_ns > 0).then(|| around.range_around(from_ns, to_ns)).flatten();
        if is_sampled {
            left_ns -= self.charge_samples(piece, gap, samples, left_ns, &host_range);
        }
        // The lead would have hidden a range's work too, or a later stall, but those are what to look at.
        let is_the_waits = gap.follows_a_wait && !piece.is_after_launch && host_range.is_none();
        let part_ns = if is_the_waits { left_ns.min(self.lead.left_ns) } else { 0 };
        self.charge(gap, lead, part_ns, None);
        let rest = if is_long { Cause::Unknown } else { Cause::LaunchOverhead };
        self.charge(gap, (rest, None), left_ns - part_ns, host_range);
    }

    /// Between samples, the GPU is taken to be idle for as much as a slow step is too long, and for a stall between steps.
    /// What the host did most is blamed first: a checkpoint, a compile or a collection, then data loading, then a sample.
    fn charge_untraced_stall(&mut self, piece: Piece, gap: &mut Gap, mut samples: Vec<Entry>) {
        let Boundary { step, excess_ns, .. } = self.window.current;
        let mut left_ns =
            if step.is_some() { excess_ns } else { i64::MAX }.min(piece.to_ns.saturating_sub(piece.from_ns));
        self.window.is_untraced |= excess_ns > 0 && !samples.is_empty();
        let counts = |it: &&Entry| {
            (step.is_some() || is_always_counted(it.cause))
                && (it.cause == Cause::GarbageCollection || self.is_driver(it.tid))
        };
        let mut events: Vec<_> = self.active.iter().filter(counts).copied().collect();
        events.sort_by_key(|event| event.cause);
        self.window.is_untraced |= excess_ns > 0 && !events.is_empty();
        let mut covered = Stretches::default();
        for event in events {
            let (from_ns, to_ns) = (event.start_ns.max(piece.from_ns), event.end_ns.min(piece.to_ns));
            let own_ns = (to_ns.saturating_sub(from_ns) - covered.overlap(from_ns, to_ns)).clamp(0, left_ns);
            covered.add(from_ns, to_ns);
            self.charge(gap, (event.cause, event.call_site), own_ns, None);
            left_ns -= own_ns;
        }
        samples.retain(|it| it.tid == self.driver && covered.overlap(it.start_ns, it.start_ns.saturating_add(1)) == 0);
        let mut lines = BTreeMap::<Blame, i64>::new();
        for sample in samples {
            let sampled_ns = lines.entry((sample.cause, sample.call_site)).or_default();
            *sampled_ns = sampled_ns.saturating_add(sample.duration_ns());
        }
        let mut lines = Vec::from_iter(lines);
        lines.sort_by_key(|line| Reverse(line.1));
        for (blame, sampled_ns) in lines.into_iter().filter(|line| step.is_some() || is_always_counted(line.0.0)) {
            self.charge(gap, blame, sampled_ns.min(left_ns), None);
            left_ns -= sampled_ns.min(left_ns);
        }
    }

    /// A sample at the line of the launch that ends the gap is in that launch's operator.
    fn in_operator(&mut self, sample: Entry, launch: &Launch) -> Entry {
        let (own, next) = (self.launches.site(sample.call_site), self.launches.site(launch.call_site));
        let is_in_it = match sample.cause {
            Cause::Operator if !self.is_live => (own.place, own.operator) == (next.place, next.operator),
            Cause::Operator if next.is_backward => true,
            Cause::Operator | Cause::Python => self.is_live && own.place == next.place && own.place != 0,
            _ => false,
        };
        if is_in_it { Entry { cause: Cause::Operator, call_site: launch.call_site, ..sample } } else { sample }
    }

    /// Returns the time that the exact rows explain, and removes the samples in it.
    fn charge_exact(&mut self, piece: Piece, gap: &mut Gap, mut events: Vec<Entry>, samples: &mut Vec<Entry>) -> i64 {
        // A garbage collection holds the interpreter's lock, and so holds up every thread.
        let holds_up =
            |it: &&Entry| it.cause == Cause::GarbageCollection || it.tid == gap.launch.tid || self.is_driver(it.tid);
        events.extend(self.active.iter().filter(holds_up));
        events.extend(self.host.waits.front().filter(|wait| wait.end_ns <= gap.end_ns).filter(holds_up));
        events.retain(|event| !piece.is_after_launch || event.cause <= Cause::Compile);
        events.sort_by_key(|event| event.cause);
        let (mut covered, mut all_ns) = (Stretches::default(), 0);
        for event in events {
            let (from_ns, to_ns) = (event.start_ns.max(piece.from_ns), event.end_ns.min(piece.to_ns));
            if from_ns >= to_ns {
                continue;
            }
            let own_ns = to_ns.saturating_sub(from_ns) - covered.overlap(from_ns, to_ns);
            covered.add(from_ns, to_ns);
            all_ns += own_ns;
            let mut inside: Vec<_> = samples.extract_if(.., |it| (from_ns..to_ns).contains(&it.start_ns)).collect();
            // Without workers, the samples show the line of the dataset that is slow.
            inside.retain(|sample| event.cause == Cause::DataLoading && sample.cause == event.cause);
            if event.cause == Cause::DataLoading {
                let alike = |(wait, sample): &(Entry, Entry)| {
                    (wait.call_site == event.call_site && own_ns / LIKE_GAP_FACTOR <= wait.duration_ns())
                        .then_some(*sample)
                };
                match inside.last() {
                    Some(&last) => self.last_in_loader = Some((event, last)),
                    None => inside.extend(self.last_in_loader.as_ref().and_then(alike)),
                }
            }
            for (sample, part_ns) in shares(&inside, own_ns) {
                self.charge(gap, (event.cause, sample.call_site), part_ns, None);
            }
            self.charge(gap, (event.cause, event.call_site), if inside.is_empty() { own_ns } else { 0 }, None);
        }
        all_ns
    }

    /// Returns how much of `idle_ns` the samples explain.
    fn charge_samples(
        &mut self,
        piece: Piece,
        gap: &mut Gap,
        mut samples: Vec<Entry>,
        idle_ns: i64,
        host_range: &Option<Text>,
    ) -> i64 {
        // A new shape makes a new call site, so the launch goes by its line and its operator.
        let site = self.launches.site(gap.launch.call_site);
        let key = (site.place, site.operator);
        if let Some(&last) = samples.last() {
            if self.last_in_gap.len() == MAX_REMEMBERED_GAPS {
                self.last_in_gap.clear();
            }
            self.last_in_gap.insert(key, (last, idle_ns));
        } else {
            let earlier = self.last_in_gap.get(&key).filter(|_| site.place != 0);
            let alike = earlier.filter(|(_, length_ns)| idle_ns / LIKE_GAP_FACTOR <= *length_ns).map(|it| it.0);
            let next = self.host.samples.front().filter(|it| it.start_ns < gap.end_ns && it.tid == self.driver);
            let is_exact = |it: &Entry| self.host.events.front().is_some_and(|event| event.start_ns <= it.start_ns);
            let like = next.copied().filter(|it| !is_exact(it)).or(alike);
            samples.extend(like.map(|like| self.in_operator(like, &gap.launch)));
        }
        samples
            .retain(|it| !piece.is_after_launch || (it.cause, it.call_site) == (Cause::Operator, gap.launch.call_site));
        let sampled_ns = samples.iter().map(Entry::duration_ns).reduce(i64::saturating_add);
        let explained_ns =
            sampled_ns.map_or(0, |sampled_ns| idle_ns.min(sampled_ns.saturating_add(UNSAMPLED_EDGES_NS)));
        for (sample, part_ns) in shares(&samples, explained_ns) {
            match sample.cause {
                Cause::Operator if gap.length_ns < LONG_GAP_NS => {
                    self.charge(gap, (Cause::LaunchOverhead, None), part_ns, None);
                }
                Cause::Python => self.charge(gap, (sample.cause, sample.call_site), part_ns, host_range.clone()),
                cause => self.charge(gap, (cause, sample.call_site), part_ns, None),
            }
        }
        explained_ns
    }
}
