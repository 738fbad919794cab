//! Rows into traces: a span for each step, with its ranges and, on request, its kernels.

mod spans;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::HashMap;
use gputap_core::Receipt;
use gputap_core::call_sites::CallSiteLookup;
use gputap_tables::{Batch, Kernel, Origin, Row, Table};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans};
use tokio::task::JoinSet;

use super::client::Request;
use super::exporter::Exporter;
use super::receipts::Receipts;
use super::resource::{Resources, scope};
use spans::{Item, Parent};

/// Of spans that wait for the end of their step, and again of those that wait for the receiver.
const MAX_BYTES: usize = 16 << 20;
/// These stay under 4 MiB with the longest names. Rotel also drops a request of more than twice its batch size.
const REQUEST_SPANS: usize = 2000;
/// The spans of a step that goes on for longer are sent ahead of it.
const PATIENCE: Duration = Duration::from_secs(120);

/// A process that has had no step for this long is forgotten until its next.
const SILENCE: Duration = Duration::from_secs(3600);

/// The spans of one step.
struct Group {
    items: Vec<Item>,
    receipts: Receipts,
    since: Instant,
    is_whole: bool,
}

/// The next request.
#[derive(Default)]
struct Parcel {
    spans: HashMap<Origin, Vec<opentelemetry_proto::tonic::trace::v1::Span>>,
    receipts: Receipts,
    count: usize,
    bytes: usize,
}

pub(super) struct Traces {
    exporter: Arc<Exporter>,
    resources: Resources,
    parent: Option<Parent>,
    kernel_spans: bool,
    call_sites: CallSiteLookup,
    groups: HashMap<(Origin, i64), Group>,
    grouped_bytes: usize,
    /// Each process's highest step that has had its row, and when it last had one.
    last_steps: HashMap<Origin, (i64, Instant)>,
    parcel: Parcel,
    /// The parcels under way, by the number of each one's task, with their bytes.
    sent: HashMap<tokio::task::Id, (Receipts, usize)>,
    deliveries: JoinSet<Result<u64>>,
    /// The last failure, until it is reported.
    failure: Option<anyhow::Error>,
}

impl Traces {
    pub(super) fn new(exporter: Arc<Exporter>, resources: Resources, kernel_spans: bool) -> Self {
        let (parent, (groups, parcel, sent, deliveries)) = (Parent::from_environment(), Default::default());
        Self {
            exporter,
            resources,
            parent,
            kernel_spans,
            call_sites: CallSiteLookup::default(),
            groups,
            grouped_bytes: 0,
            last_steps: HashMap::default(),
            parcel,
            sent,
            deliveries,
            failure: None,
        }
    }

    /// Takes the rows that make spans, and their share of the receipt. Returns how many they were.
    pub(super) async fn add(&mut self, batch: &Batch, receipt: &mut Receipt) -> u64 {
        let before = receipt.covers().1;
        match batch.table() {
            Table::Steps => self.group(batch, receipt, Item::of_step),
            Table::Markers => self.group(batch, receipt, Item::of_marker),
            Table::Kernels if self.kernel_spans => {
                let mut sites = std::mem::take(&mut self.call_sites);
                let item = |row: Kernel| {
                    let site = sites.get(row.call_site);
                    Item::of_kernel(row, site)
                };
                self.group(batch, receipt, item);
                self.call_sites = sites;
            }
            Table::CallSites if self.kernel_spans => self.call_sites.add(batch),
            _ => {}
        }
        if self.grouped_bytes > MAX_BYTES {
            self.pack(|_| true).await;
        }
        before - receipt.covers().1
    }

    fn group<R: Row>(&mut self, batch: &Batch, receipt: &mut Receipt, mut item: impl FnMut(R) -> Option<(i64, Item)>) {
        for (origin, (step, item)) in batch.rows().filter_map(|(origin, row)| Some((origin, item(row)?))) {
            if item.is_step() {
                let last = self.last_steps.get(&origin).map_or(step, |last| step.max(last.0));
                self.last_steps.insert(origin.clone(), (last, Instant::now()));
            }
            let fresh =
                || Group { items: Vec::new(), receipts: Receipts::default(), since: Instant::now(), is_whole: false };
            let group = self.groups.entry((origin, step)).or_insert_with(fresh);
            self.grouped_bytes += item.bytes();
            // A step's row comes after its work.
            group.is_whole |= item.is_step();
            group.items.push(item);
            group.receipts.add(receipt.split(1));
        }
    }

    async fn pack(&mut self, is_due: fn(&Group) -> bool) {
        let mut due: Vec<_> = self.groups.extract_if(|_, group| is_due(group)).collect();
        due.sort_by_key(|((_, step), _)| *step);
        for ((origin, step), Group { items, mut receipts, .. }) in due {
            for item in spans::tree(&origin, step, items, self.parent.as_ref()) {
                let parcel = &mut self.parcel;
                (parcel.count, parcel.bytes, self.grouped_bytes) =
                    (parcel.count + 1, parcel.bytes + item.bytes(), self.grouped_bytes - item.bytes());
                receipts.hand_over(item.table, &mut parcel.receipts);
                parcel.spans.entry(origin.clone()).or_default().push(item.span);
                if parcel.count == REQUEST_SPANS {
                    self.send().await;
                }
            }
        }
    }

    /// With too much under way, a live run drops the parcel and a recording waits.
    async fn send(&mut self) {
        let Parcel { spans, receipts, bytes, .. } = std::mem::take(&mut self.parcel);
        self.settle_finished();
        while self.sent.values().map(|sent| sent.1).sum::<usize>() + bytes > MAX_BYTES {
            if self.resources.run.lag().is_some() {
                return receipts.lost("the receiver was too slow");
            }
            self.settle_next().await;
        }
        let of_process = |(origin, spans)| ResourceSpans {
            resource: self.resources.of(&origin),
            scope_spans: vec![ScopeSpans { scope: scope(), spans, ..Default::default() }],
            ..Default::default()
        };
        if !spans.is_empty() {
            let request = Request::Traces(ExportTraceServiceRequest {
                resource_spans: spans.into_iter().map(of_process).collect(),
            });
            let exporter = self.exporter.clone();
            let task = self.deliveries.spawn(async move { exporter.deliver(&request).await });
            self.sent.insert(task.id(), (receipts, bytes));
        }
    }

    fn settle(&mut self, ended: Result<(tokio::task::Id, Result<u64>), tokio::task::JoinError>) {
        let (task, outcome) = ended.unwrap_or_else(|error| (error.id(), Err(error.into())));
        let (receipts, _) = self.sent.remove(&task).unwrap_or_default();
        match outcome {
            Ok(rejected) => receipts.written_as_spans(rejected),
            Err(error) => {
                receipts.lost(super::UNDELIVERED);
                self.failure = Some(error);
            }
        }
    }

    fn settle_finished(&mut self) {
        while let Some(ended) = self.deliveries.try_join_next_with_id() {
            self.settle(ended);
        }
    }

    async fn settle_next(&mut self) -> Option<()> {
        self.deliveries.join_next_with_id().await.map(|ended| self.settle(ended))
    }

    pub(super) async fn tick(&mut self) -> Result<()> {
        self.pack(|group| group.is_whole || group.since.elapsed() > PATIENCE).await;
        self.last_steps.retain(|_, last| last.1.elapsed() < SILENCE);
        self.send().await;
        self.failure.take().map_or(Ok(()), Err)
    }

    pub(super) async fn flush(&mut self) -> Result<()> {
        // What follows the last step has a number, but no step's span to stand under.
        for (_, group) in
            self.groups.extract_if(|(origin, step), _| self.last_steps.get(origin).is_none_or(|last| *step > last.0))
        {
            self.grouped_bytes -= group.items.iter().map(Item::bytes).sum::<usize>();
            group.receipts.filtered();
        }
        self.pack(|_| true).await;
        self.send().await;
        while self.settle_next().await.is_some() {}
        self.failure.take().map_or(Ok(()), Err)
    }

    pub(super) fn give_up(&mut self) {
        self.deliveries = JoinSet::new();
        self.sent.drain().for_each(|(_, (receipts, _))| receipts.lost(super::UNDELIVERED));
    }
}
