//! The detail that the timeline draws, decoded a row group at a time. The groups that were drawn last are kept.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::Array;
use foldhash::HashMap;
use gputap_core::GenerationalCache;
use gputap_tables::Table;
use parking_lot::Mutex;

use crate::index::{Group, Rows, at};

/// The cache holds up to twice this.
const GENERATION_BYTES: usize = 40 << 20;

/// How a table's rows become spans.
pub(crate) struct Layout {
    pub(crate) table: Table,
    name: &'static str,
    /// The column that says on which stream or thread a row is.
    pub(crate) lane: Option<&'static str>,
    pub(super) is_on_gpu: bool,
    pub(crate) has_site: bool,
    /// How many rows are read for one picture. With more in view, the table is left out.
    pub(super) most_rows: usize,
}

const ON_HOST: Layout = Layout {
    table: Table::Markers,
    name: "name",
    lane: Some("tid"),
    is_on_gpu: false,
    has_site: true,
    most_rows: 400_000,
};
const ON_GPU: Layout =
    Layout { table: Table::Kernels, lane: Some("stream"), is_on_gpu: true, most_rows: 1_000_000, ..ON_HOST };

pub(super) const LAYOUTS: &[Layout] = &[
    ON_GPU,
    Layout { table: Table::Copies, most_rows: 400_000, ..ON_GPU },
    Layout { has_site: false, ..ON_HOST },
    Layout { table: Table::ApiCalls, ..ON_HOST },
    Layout { table: Table::HostSamples, name: "cause", ..ON_HOST },
    Layout { table: Table::Gaps, name: "cause", lane: None, ..ON_HOST },
];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Lane {
    pub(super) rank: i32,
    pub(super) device: Option<i32>,
    /// The stream or the thread.
    pub(super) id: Option<i64>,
}

#[derive(Clone, Copy)]
pub(super) struct Span {
    pub(super) start_ns: i64,
    /// 0 where it is unknown.
    pub(super) duration_ns: i64,
    /// 0 where it has none.
    pub(super) site: i64,
    /// Places in `names` and `lanes`.
    pub(super) name: u32,
    pub(super) lane: u32,
}

/// The rows of one group.
pub(super) struct Spans {
    pub(super) table: Table,
    pub(super) spans: Vec<Span>,
    pub(super) names: Vec<Arc<str>>,
    pub(super) lanes: Vec<Lane>,
}

struct Builder {
    spans: Spans,
    name_places: HashMap<Arc<str>, u32>,
    lane_places: HashMap<Lane, u32>,
}

impl Layout {
    pub(crate) fn of(table: Table) -> Option<&'static Self> {
        LAYOUTS.iter().find(|layout| layout.table == table)
    }

    fn add(&self, rows: &Rows, to: &mut Builder) -> Result<()> {
        let optional = |name: Option<&str>| name.map(|name| rows.numbers(name)).transpose();
        let (ranks, starts, durations) =
            (rows.numbers("rank")?, rows.numbers("start_ns")?, rows.numbers("duration_ns")?);
        let (ids, devices) = (optional(self.lane)?, optional(self.is_on_gpu.then_some("device"))?);
        let sites = optional(self.has_site.then_some("call_site"))?;
        let names = rows.texts(self.name);
        // By the dictionary's keys, and then one for a row with no name.
        let mut name_places = vec![None; names.map_or(0, |(_, dictionary)| dictionary.len()) + 1];
        let mut last_lane = None;
        for row in 0..rows.len() {
            let value = |column: &Option<_>| column.as_ref().and_then(|column| at(column, row));
            let lane =
                Lane { rank: ranks.value(row) as i32, device: value(&devices).map(|it| it as i32), id: value(&ids) };
            let (_, lane) = *match &last_lane {
                Some(last @ (known, _)) if *known == lane => last,
                _ => last_lane.insert((lane, place_of(lane, &mut to.lane_places, &mut to.spans.lanes))),
            };
            let key = names.and_then(|(keys, _)| keys.is_valid(row).then(|| keys.value(row) as usize));
            let no_name = name_places.len() - 1;
            let name = *name_places[key.unwrap_or(no_name)].get_or_insert_with(|| {
                let name = names.zip(key).map_or("", |((_, dictionary), key)| dictionary.value(key));
                place_of(name.into(), &mut to.name_places, &mut to.spans.names)
            });
            let (duration_ns, site) = (at(&durations, row).unwrap_or(0).max(0), value(&sites).unwrap_or(0));
            to.spans.spans.push(Span { start_ns: starts.value(row), duration_ns, site, name, lane });
        }
        Ok(())
    }
}

/// The place of a value in a list, to which it is added if it is new.
pub(super) fn place_of<T: Clone + Eq + std::hash::Hash>(
    value: T,
    places: &mut HashMap<T, u32>,
    all: &mut Vec<T>,
) -> u32 {
    *places.entry(value).or_insert_with_key(|value| {
        all.push(value.clone());
        all.len() as u32 - 1
    })
}

pub(crate) struct SpanCache(Mutex<GenerationalCache<(String, usize), Arc<Spans>>>);

impl Default for SpanCache {
    fn default() -> Self {
        Self(Mutex::new(GenerationalCache::new(GENERATION_BYTES)))
    }
}

impl SpanCache {
    pub(super) async fn get(&self, layout: &'static Layout, group: Group) -> Result<Arc<Spans>> {
        if let Some(spans) = self.0.lock().get(&group.key()) {
            return Ok(spans.clone());
        }
        let columns =
            ["rank", "start_ns", "duration_ns", "device", "call_site", layout.name, layout.lane.unwrap_or("rank")];
        let room = Vec::with_capacity(group.rows.min(layout.most_rows));
        let spans = Spans { table: layout.table, spans: room, names: Vec::new(), lanes: Vec::new() };
        let builder = Builder { spans, name_places: HashMap::default(), lane_places: HashMap::default() };
        let spans = Arc::new(group.fold(&columns, builder, |builder, rows| layout.add(rows, builder)).await?.spans);
        let bytes = size_of_val(&spans.spans[..]) + spans.names.iter().map(|name| name.len()).sum::<usize>();
        self.0.lock().keep(group.key(), spans.clone(), bytes);
        Ok(spans)
    }
}
