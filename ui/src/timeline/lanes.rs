//! Turns spans into boxes. Spans that are too narrow to see are merged, so a lane has about one box for each column.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use gputap_analysis::shortened;
use gputap_tables::{Table, is_collective};
use serde::Serialize;

use super::search::Matcher;
use super::spans::{Lane, Layout, Span, Spans, place_of};
use crate::bins::{Axis, Key};
use crate::sites::Sites;

const MOST_LANES_OF_A_RANK: usize = 96;
/// What is nested more deeply is left out.
const MOST_ROWS: usize = 16;
const LONGEST_NAME: usize = 200;
/// Shortening compares each name with all others.
const MOST_SHORTENED: usize = 1000;

/// One span or several, with the name of the longest.
#[derive(Clone)]
struct Merged {
    start_ns: i64,
    end_ns: i64,
    count: u32,
    /// The sum of their durations.
    busy_ns: i64,
    longest: Span,
    /// The place of `longest`'s group.
    group: usize,
    is_match: bool,
}

struct LaneBoxes {
    wide: Vec<Merged>,
    /// By column.
    narrow: Vec<Option<Merged>>,
}

/// A lane in the reply. A box is its start from the axis's, its duration, name, count, row, whether it is a match, and
/// the percent of it that its spans fill.
#[derive(Serialize)]
pub(super) struct DrawnLane {
    table: &'static str,
    device: Option<i32>,
    /// As text, since a thread's id can be too large for JavaScript.
    id: Option<String>,
    boxes: Vec<[i64; 7]>,
}

/// A name in the reply, and what decides its colour.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
pub(super) struct Name {
    text: String,
    kind: String,
}

#[derive(Default)]
pub(super) struct Drawn {
    pub(super) lanes: BTreeMap<i32, Vec<DrawnLane>>,
    pub(super) names: Vec<Name>,
    /// For each GPU and column, the time of compute, of communication and of copies. They can overlap.
    pub(super) busy: BTreeMap<Key, Vec<[f32; 3]>>,
}

pub(super) struct Picture<'a> {
    pub(super) axis: Axis,
    pub(super) times: Range<i64>,
    pub(super) ranks: &'a [i32],
    pub(super) groups: &'a [Arc<Spans>],
    pub(super) sites: Option<&'a Sites>,
    pub(super) matcher: Option<&'a Matcher>,
}

impl Merged {
    fn add(&mut self, other: Self) {
        (self.start_ns, self.end_ns) = (self.start_ns.min(other.start_ns), self.end_ns.max(other.end_ns));
        if (other.is_match, other.longest.duration_ns) > (self.is_match, self.longest.duration_ns) {
            (self.longest, self.group, self.is_match) = (other.longest, other.group, other.is_match);
        }
        (self.count, self.busy_ns) = (self.count + other.count, self.busy_ns.saturating_add(other.busy_ns));
    }
}

/// Gives each box the first row in which it overlaps no other.
fn rows_of(boxes: &[Merged]) -> impl Iterator<Item = Option<usize>> {
    let mut ends = Vec::new();
    boxes.iter().map(move |it| {
        let row = ends.iter().position(|&end_ns| end_ns <= it.start_ns).unwrap_or(ends.len());
        (row < MOST_ROWS).then(|| {
            ends.resize(ends.len().max(row + 1), 0);
            ends[row] = it.end_ns;
            row
        })
    })
}

impl Picture<'_> {
    fn merge(&self, busy: &mut BTreeMap<Key, Vec<[f32; 3]>>) -> BTreeMap<(Lane, Table), LaneBoxes> {
        let (mut lanes, mut counts) = (BTreeMap::<_, LaneBoxes>::new(), HashMap::<_, usize>::default());
        let wide_ns = self.axis.bin_ns();
        for (number, group) in self.groups.iter().enumerate() {
            let (is_on_gpu, matches) =
                (Layout::of(group.table).is_some_and(|it| it.is_on_gpu), self.matcher.map(|it| it.of(group)));
            let part =
                |name: &Arc<str>| if group.table == Table::Copies { 2 } else { usize::from(is_collective(name)) };
            let parts: Vec<_> = group.names.iter().map(part).collect();
            let is_in_view = |span: &&Span| {
                span.start_ns < self.times.end && span.start_ns.saturating_add(span.duration_ns) >= self.times.start
            };
            let is_shown: Vec<_> = group.lanes.iter().map(|lane| self.ranks.contains(&lane.rank)).collect();
            for run in group.spans.chunk_by(|a, b| a.lane == b.lane).filter(|run| is_shown[run[0].lane as usize]) {
                let (lane, mut spans) = (group.lanes[run[0].lane as usize], run.iter().filter(is_in_view).peekable());
                let count = counts.entry(lane.rank).or_default();
                if spans.peek().is_none()
                    || (*count >= MOST_LANES_OF_A_RANK && !lanes.contains_key(&(lane, group.table)))
                {
                    continue;
                }
                let boxes = lanes.entry((lane, group.table)).or_insert_with(|| {
                    *count += 1;
                    LaneBoxes { wide: Vec::new(), narrow: vec![None; self.axis.bins] }
                });
                let mut busy = is_on_gpu
                    .then(|| busy.entry((lane.rank, lane.device)).or_insert_with(|| vec![[0.0; 3]; self.axis.bins]));
                for &span in spans {
                    let (start_ns, is_match) = (span.start_ns, matches.as_ref().is_some_and(|matches| matches(&span)));
                    let own = Merged {
                        start_ns,
                        end_ns: start_ns.saturating_add(span.duration_ns),
                        count: 1,
                        busy_ns: span.duration_ns,
                        longest: span,
                        group: number,
                        is_match,
                    };
                    if let Some(busy) = &mut busy {
                        let part = parts[span.name as usize];
                        self.axis.spread(start_ns, span.duration_ns, |bin, share| {
                            busy[bin][part] += share * span.duration_ns as f32
                        });
                    }
                    if span.duration_ns as f64 >= wide_ns && boxes.wide.len() < 4 * self.axis.bins {
                        boxes.wide.push(own);
                        continue;
                    }
                    match &mut boxes.narrow[(self.axis.place(start_ns) as usize).min(self.axis.bins - 1)] {
                        Some(merged) => merged.add(own),
                        empty => *empty = Some(own),
                    }
                }
            }
        }
        lanes
    }

    fn name_of(&self, it: &Merged) -> Name {
        let group = &self.groups[it.group];
        let name = &*group.names[it.longest.name as usize];
        let (text, kind) = match group.table {
            Table::HostSamples | Table::Gaps => {
                let place = self.sites.and_then(|sites| sites.0.get(&it.longest.site)?.short());
                let cause = if name.is_empty() { "unknown" } else { name };
                (place.map_or(cause.to_owned(), |place| format!("{cause} at {place}")), cause)
            }
            Table::Kernels if is_collective(name) => (name.to_owned(), "communication"),
            table => (name.to_owned(), table.name()),
        };
        Name { text, kind: kind.chars().take(LONGEST_NAME).collect() }
    }

    pub(super) fn draw(&self) -> Drawn {
        let (mut drawn, mut name_places, mut known) = (Drawn::default(), HashMap::default(), HashMap::default());
        for ((lane, table), LaneBoxes { wide: mut all, narrow }) in self.merge(&mut drawn.busy) {
            all.extend(narrow.into_iter().flatten());
            all.sort_by_key(|it| (it.start_ns, std::cmp::Reverse(it.end_ns)));
            let is_nested = matches!(table, Table::Markers | Table::ApiCalls);
            let rows: Vec<_> = if is_nested { rows_of(&all).collect() } else { vec![Some(0); all.len()] };
            let mut boxes = Vec::new();
            for (it, row) in all.iter().zip(rows).filter_map(|(it, row)| Some((it, row?))) {
                let name = known.entry((it.group, it.longest.name, it.longest.site));
                let name = *name.or_insert_with(|| place_of(self.name_of(it), &mut name_places, &mut drawn.names));
                let times = [it.start_ns.saturating_sub(self.axis.from_ns), it.end_ns.saturating_sub(it.start_ns)];
                let filled = (100.0 * it.busy_ns as f64 / times[1].max(1) as f64).min(100.0) as i64;
                boxes.push([times[0], times[1], name.into(), it.count.into(), row as i64, it.is_match.into(), filled]);
            }
            let id = lane.id.map(|id| id.to_string());
            drawn.lanes.entry(lane.rank).or_default().push(DrawnLane {
                table: table.name(),
                device: lane.device,
                id,
                boxes,
            });
        }
        let is_kernel = |name: &&mut Name| ["kernels", "communication"].contains(&name.kind.as_str());
        let mut kernels: Vec<_> = drawn.names.iter_mut().filter(is_kernel).take(MOST_SHORTENED).collect();
        let short_names = shortened(&Vec::from_iter(kernels.iter().map(|name| name.text.clone())));
        kernels.iter_mut().zip(short_names).for_each(|(name, short)| name.text = short);
        drawn.names.iter_mut().for_each(|name| name.text = gputap_tables::printable(&name.text, LONGEST_NAME));
        drawn
    }
}
