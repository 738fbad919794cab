//! One step's rows as a tree of spans.

use std::cmp::Reverse;

use gputap_tables::{CallSite, Kernel, Marker, Origin, Step, Table};
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_proto::tonic::trace::v1::span::{Link, SpanKind};

use crate::otlp::resource::{hash, number, short, text};
use crate::otlp::settings::variable;

/// The span that the job was started in. Steps link to it: as its children, a week's would be one trace.
pub(super) struct Parent(Link);

impl Parent {
    pub(super) fn from_environment() -> Option<Self> {
        let header = variable("TRACEPARENT")?;
        let parse = || {
            let [version, trace, span, flags, ..] = header.split('-').collect::<Vec<_>>()[..] else { return None };
            let is_hex = |(text, digits): (&str, usize)| {
                text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
            };
            let is_sound =
                version != "ff" && [(version, 2), (trace, 32), (span, 16), (flags, 2)].into_iter().all(is_hex);
            let (trace, span) = (u128::from_str_radix(trace, 16).ok()?, u64::from_str_radix(span, 16).ok()?);
            let link = Link {
                trace_id: trace.to_be_bytes().into(),
                span_id: span.to_be_bytes().into(),
                trace_state: variable("TRACESTATE").filter(|state| state.len() <= 512).unwrap_or_default(),
                ..Link::default()
            };
            (is_sound && trace != 0 && span != 0).then_some(Self(link))
        };
        parse().or_else(|| {
            tracing::warn!("TRACEPARENT is not of the form 00-<32 hex digits>-<16 hex digits>-01, and is ignored");
            None
        })
    }
}

/// A span that does not know its place yet.
pub(super) struct Item {
    pub(super) span: Span,
    /// The table of its row.
    pub(super) table: Table,
    place: Place,
}

enum Place {
    Step,
    /// A pushed range: its thread and its depth.
    Range(i64, i32),
    /// Inside whatever this thread had pushed at this time.
    At(i64, i64),
    UnderStep,
}

fn item<const N: usize>(
    table: Table,
    name: &str,
    start_ns: i64,
    duration_ns: Option<i64>,
    place: Place,
    numbers: [(&str, Option<i64>); N],
) -> Item {
    let unfinished = ("gputap.unfinished", duration_ns.is_none().then_some(1));
    let numbers = numbers.into_iter().chain([unfinished]).filter_map(|(key, value)| Some(number(key, value?)));
    let span = Span {
        name: if name.is_empty() { "(no name)".into() } else { short(name).to_string() },
        kind: SpanKind::Internal as i32,
        start_time_unix_nano: start_ns.max(0) as u64,
        end_time_unix_nano: start_ns.saturating_add(duration_ns.unwrap_or(0)).max(0) as u64,
        attributes: numbers.collect::<Vec<KeyValue>>(),
        ..Span::default()
    };
    Item { span, table, place }
}

/// Those that begin with `code.` are of OpenTelemetry's semantic conventions.
fn call_site_attributes(site: &CallSite) -> impl Iterator<Item = KeyValue> {
    let texts = [
        ("code.file.path", &site.file),
        ("code.function.name", &site.function),
        ("gputap.module", &site.module),
        ("gputap.operator", &site.operator),
        ("gputap.phase", &site.phase),
    ];
    let texts = texts.into_iter().filter_map(|(key, value)| Some(text(key, value.as_ref()?)));
    texts.chain(site.line.map(|line| number("code.line.number", line.into())))
}

impl Item {
    /// Each gives the row's step with it, or nothing if the row makes no span.
    pub(super) fn of_step(row: Step) -> Option<(i64, Self)> {
        let numbers =
            [("gputap.step", Some(row.step)), ("gputap.launches", row.launches), ("gputap.busy_ns", row.busy_ns)];
        (row.rule != "late")
            .then(|| (row.step, item(Table::Steps, &row.name, row.start_ns, row.duration_ns, Place::Step, numbers)))
    }

    pub(super) fn of_marker(row: Marker) -> Option<(i64, Self)> {
        let place = match (row.kind.as_str(), row.tid) {
            ("range", Some(tid)) => Place::Range(tid, row.depth.unwrap_or(0)),
            ("range" | "span", _) => Place::UnderStep,
            _ => return None,
        };
        Some((
            row.step.filter(|_| !row.is_step)?,
            item(Table::Markers, &row.name, row.start_ns, row.duration_ns, place, [("thread.id", row.tid)]),
        ))
    }

    pub(super) fn of_kernel(row: Kernel, site: Option<&CallSite>) -> Option<(i64, Self)> {
        let place = row.tid.zip(row.launch_ns).map_or(Place::UnderStep, |(tid, launch_ns)| Place::At(tid, launch_ns));
        let numbers = [("gputap.device", row.device.map(i64::from)), ("gputap.stream", row.stream)];
        let mut item = item(Table::Kernels, &row.name, row.start_ns, row.duration_ns, place, numbers);
        item.span.attributes.extend(site.into_iter().flat_map(call_site_attributes));
        Some((row.step?, item))
    }

    pub(super) fn is_step(&self) -> bool {
        matches!(self.place, Place::Step)
    }

    pub(super) fn bytes(&self) -> usize {
        size_of::<Self>() + self.span.name.len() + 128 * self.span.attributes.len() + 100
    }

    /// Sorted by this, what is inside a range comes after it.
    fn order(&self) -> (i64, u64, i32, Reverse<u64>) {
        let Span { start_time_unix_nano: start, end_time_unix_nano: end, .. } = self.span;
        match self.place {
            Place::Range(tid, depth) => (tid, start, depth, Reverse(end)),
            Place::At(tid, time_ns) => (tid, time_ns.max(0) as u64, i32::MAX, Reverse(0)),
            Place::Step | Place::UnderStep => (i64::MIN, start, 0, Reverse(end)),
        }
    }
}

/// The ids of the step's trace and span follow from the step, so a part that is sent apart still finds them.
pub(super) fn tree(origin: &Origin, step: i64, mut items: Vec<Item>, parent: Option<&Parent>) -> Vec<Item> {
    let id = |salt: u8| hash((origin, step, salt)).max(1);
    let (trace, root) = (u128::from(id(0)) << 64 | u128::from(id(1)), id(2));
    items.sort_by_key(Item::order);
    // The thread, the end and the id of each range around the present item.
    let mut around: Vec<(i64, u64, u64)> = Vec::new();
    let place = |item: Item| {
        let (tid, time, ..) = item.order();
        while around.pop_if(|&mut (thread, end, _)| thread != tid || end <= time).is_some() {}
        let inner = (fastrand::u64(1..), Some(around.last().map_or(root, |range| range.2)));
        let (own, above) = if item.is_step() { (root, None) } else { inner };
        if matches!(item.place, Place::Range(..)) {
            around.push((tid, item.span.end_time_unix_nano, own));
        }
        let span = Span {
            trace_id: trace.to_be_bytes().into(),
            span_id: own.to_be_bytes().into(),
            parent_span_id: above.map(|id| id.to_be_bytes().into()).unwrap_or_default(),
            links: parent.filter(|_| item.is_step()).map(|parent| parent.0.clone()).into_iter().collect(),
            ..item.span
        };
        Item { span, ..item }
    };
    items.into_iter().map(place).collect()
}
