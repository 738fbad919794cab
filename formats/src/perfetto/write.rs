//! Writes Perfetto's protobuf trace. Each rank is a process, with tracks for its threads, streams and counters. The
//! file is a valid trace after each packet.

use std::fs::File;
use std::io::{BufWriter, Write};

use anyhow::Result;
use foldhash::HashMap;
use gputap_core::call_sites::{CallSiteLookup, place_of};
use gputap_tables::{AnyRow, Batch, Origin, Text, text};
use prost::Message;

use super::proto::*;
use crate::writing::ids::{FileProcess, FileProcesses, Interner};
use crate::writing::reorder::Flush;
use crate::writing::slices::{Slice, Track};
use crate::writing::tracks::{TrackWriter, Tracks};
use crate::writing::{Output, Writer};

/// A lane's number is its track's id. The ids of the other tracks start far above.
const FIRST_PROCESS_TRACK: u64 = 1 << 60;
const FIRST_COUNTER_TRACK: u64 = 2 << 60;
const MAX_THREAD_NAMES: usize = 10_000;
const CALL_SITE_ARGUMENTS: [Text; 6] =
    [text!("line"), text!("function"), text!("module"), text!("operator"), text!("phase"), text!("shapes")];

#[derive(Default)]
struct ThreadTrack {
    first_lane: Option<u64>,
    name: Option<Text>,
}

/// Returns the id of a text, and adds its definition to `definitions` if the id is new.
fn intern(interner: &mut Interner<Text>, text: &Text, definitions: &mut Vec<InternedString>) -> u64 {
    let (id, is_new) = interner.intern(text, text.len());
    if is_new {
        definitions.push(InternedString { iid: id as u64, name: Some(text.as_bytes().into()) });
    }
    id as u64
}

struct PacketWriter {
    out: BufWriter<File>,
    categories: Interner<Text>,
    event_names: Interner<Text>,
    argument_names: Interner<Text>,
    argument_values: Interner<Text>,
    call_sites: CallSiteLookup,
    threads: HashMap<(FileProcess, i32), ThreadTrack>,
}

impl PacketWriter {
    fn write(&mut self, packet: TracePacket) -> Result<()> {
        let trace = Trace { packet: vec![TracePacket { trusted_packet_sequence_id: 1, ..packet }] };
        Ok(self.out.write_all(&trace.encode_to_vec())?)
    }

    fn describe(&mut self, track: TrackDescriptor) -> Result<()> {
        self.write(TracePacket { track_descriptor: Some(track), ..Default::default() })
    }

    fn event(&mut self, time_ns: u64, event: TrackEvent, interned_data: Option<InternedData>) -> Result<()> {
        let sequence_flags = SEQ_NEEDS_INCREMENTAL_STATE;
        self.write(TracePacket {
            timestamp: Some(time_ns),
            track_event: Some(event),
            interned_data,
            sequence_flags,
            ..Default::default()
        })
    }

    /// Describes a thread's track. Its lane and its name become known in either order.
    fn thread(&mut self, process: FileProcess, tid: i32, lane: Option<u64>, name: Option<Text>) -> Result<()> {
        let known = self.threads.remove(&(process, tid)).unwrap_or_default();
        let (lane, name) = (lane.or(known.first_lane), name.or(known.name));
        if self.threads.len() < MAX_THREAD_NAMES {
            self.threads.insert((process, tid), ThreadTrack { first_lane: lane, name: name.clone() });
        }
        // AMD's reader takes no thread without a name.
        let shown = name.map_or_else(|| Track::Thread(tid.into()).name(), |name| name.to_string());
        let thread = Some(ThreadDescriptor { pid: process.pid as i32, tid, thread_name: Some(shown.into()) });
        let parent_uuid = Some(FIRST_PROCESS_TRACK + process.index as u64);
        lane.map_or(Ok(()), |uuid| self.describe(TrackDescriptor { uuid, thread, parent_uuid, ..Default::default() }))
    }
}

fn track_of_process(process: FileProcess, uuid: u64, name: String) -> TrackDescriptor {
    TrackDescriptor {
        uuid,
        name: Some(name.into()),
        parent_uuid: Some(FIRST_PROCESS_TRACK + process.index as u64),
        ..Default::default()
    }
}

impl TrackWriter for PacketWriter {
    fn open_lane(&mut self, lane: u64, process: FileProcess, track: Track, is_first: bool) -> Result<()> {
        match track {
            Track::Thread(tid @ 1..=0x7fff_ffff) if is_first => self.thread(process, tid as i32, Some(lane), None),
            _ => self.describe(track_of_process(process, lane, track.name())),
        }
    }

    fn begin(&mut self, lane: u64, process: FileProcess, time_ns: u64, slice: &Slice) -> Result<u32> {
        let mut new = InternedData::default();
        let arguments = slice.arguments.iter().map(|&(name, value)| DebugAnnotation {
            name_iid: intern(&mut self.argument_names, &name.into(), &mut new.debug_annotation_names),
            int_value: Some(value),
            ..Default::default()
        });
        let mut arguments: Vec<_> = arguments.collect();
        if let Some(site) = self.call_sites.get(slice.call_site) {
            let line = place_of(site);
            let columns = [&line, &site.function, &site.module, &site.operator, &site.phase, &site.shapes];
            for (name, value) in
                CALL_SITE_ARGUMENTS.iter().zip(columns).filter_map(|(name, it)| Some((name, it.as_ref()?)))
            {
                arguments.push(DebugAnnotation {
                    name_iid: intern(&mut self.argument_names, name, &mut new.debug_annotation_names),
                    string_value_iid: Some(intern(
                        &mut self.argument_values,
                        value,
                        &mut new.debug_annotation_string_values,
                    )),
                    ..Default::default()
                });
            }
        }
        // Correlation ids are unique only within a process.
        let flow_id = slice.correlation_id.filter(|&id| id != 0).map(|id| id as u64 ^ (process.index as u64) << 44);
        let event = TrackEvent {
            kind: if slice.is_mark { INSTANT } else { SLICE_BEGIN },
            track_uuid: Some(lane),
            debug_annotations: arguments,
            category_iids: vec![intern(&mut self.categories, &slice.category.into(), &mut new.event_categories)],
            name_iid: Some(intern(&mut self.event_names, &slice.name, &mut new.event_names)),
            flow_ids: Vec::from_iter(flow_id),
            ..Default::default()
        };
        self.event(time_ns, event, (new.encoded_len() > 0).then_some(new))?;
        Ok(0)
    }

    fn end(&mut self, lane: u64, time_ns: u64, _: u32) -> Result<()> {
        self.event(time_ns, TrackEvent { kind: SLICE_END, track_uuid: Some(lane), ..Default::default() }, None)
    }

    fn close_lane(&mut self, _: u64) -> Result<()> {
        Ok(())
    }
}

struct PerfettoWriter {
    packets: PacketWriter,
    tracks: Tracks,
    processes: FileProcesses,
    counters: Interner<(FileProcess, Option<i32>, Text)>,
}

pub(crate) fn writer(output: Output) -> Result<Box<dyn Writer>> {
    let tracks = Tracks::new(&output.run, output.layout.group_by_queue);
    let mut packets = PacketWriter {
        out: BufWriter::with_capacity(1 << 18, output.file),
        categories: Interner::default(),
        event_names: Interner::default(),
        argument_names: Interner::default(),
        argument_values: Interner::default(),
        call_sites: CallSiteLookup::default(),
        threads: HashMap::default(),
    };
    packets.write(TracePacket { sequence_flags: SEQ_INCREMENTAL_STATE_CLEARED, ..Default::default() })?;
    Ok(Box::new(PerfettoWriter { packets, tracks, processes: FileProcesses::default(), counters: Interner::default() }))
}

impl PerfettoWriter {
    fn write_counter(
        &mut self,
        process: FileProcess,
        device: Option<i32>,
        name: Text,
        time_ns: i64,
        value: f64,
    ) -> Result<()> {
        let (number, is_new) = self.counters.intern(&(process, device, name.clone()), name.len());
        let track_uuid = FIRST_COUNTER_TRACK + number as u64;
        if is_new {
            let name = device.map_or_else(|| name.to_string(), |device| format!("GPU {device} {name}"));
            self.packets.describe(TrackDescriptor {
                counter: Some(CounterDescriptor {}),
                ..track_of_process(process, track_uuid, name)
            })?;
        }
        self.packets.event(
            time_ns.max(0) as u64,
            TrackEvent {
                kind: COUNTER,
                track_uuid: Some(track_uuid),
                double_counter_value: Some(value),
                ..Default::default()
            },
            None,
        )
    }

    fn row(&mut self, origin: &Origin, row: AnyRow) -> Result<bool> {
        let (process, is_new) = self.processes.get_or_add(origin);
        if is_new {
            let process_name = if origin.host.is_empty() {
                format!("Rank {}", origin.rank)
            } else {
                format!("Rank {} on {}", origin.rank, origin.host)
            };
            let descriptor = Some(ProcessDescriptor { pid: process.pid as i32, process_name: process_name.into() });
            self.packets.describe(TrackDescriptor {
                uuid: FIRST_PROCESS_TRACK + process.index as u64,
                process: descriptor,
                ..Default::default()
            })?;
        }
        match row {
            AnyRow::Metric(row) => self.write_counter(process, row.device, row.name, row.time_ns, row.value)?,
            AnyRow::Counter(row) if row.start_ns.is_some() => {
                let name = format!("Agent [{}] PMC {}", row.device.unwrap_or(0), row.counter);
                self.write_counter(process, None, name.into(), row.start_ns.unwrap_or(0), row.value)?
            }
            AnyRow::Thread(row) => self.packets.thread(process, row.tid as i32, None, Some(row.name))?,
            AnyRow::Process(_) => self.tracks.flush(Flush::Process(process), &mut self.packets)?,
            _ => return Ok(self.tracks.add(process, &row)),
        }
        Ok(true)
    }

    fn flush(&mut self, flush: Flush) -> Result<()> {
        self.tracks.flush(flush, &mut self.packets)?;
        Ok(self.packets.out.flush()?)
    }
}

impl Writer for PerfettoWriter {
    fn write(&mut self, batch: &Batch) -> Result<u64> {
        self.packets.call_sites.add(batch);
        let written =
            AnyRow::of(batch).map(|(origin, row)| self.row(&origin, row).map(u64::from)).sum::<Result<_>>()?;
        self.flush(Flush::Overflow).map(|()| written)
    }

    fn tick(&mut self) -> Result<()> {
        self.flush(Flush::Settled)
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.flush(Flush::All)
    }
}
