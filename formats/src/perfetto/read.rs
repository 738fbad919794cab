//! Reads a trace's packets: follows its tracks, clocks and interned names, and pairs the two ends of each slice.

use std::io::BufRead;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use gputap_tables::{Text, Thread};

use super::proto::*;
use super::rows::{Argument, Rows, Slice, TrackName};
use crate::reading::protobuf::{NameBudget, for_each_field, text_of};
use crate::reading::{MIN_UNIX_NS, Recording};

const BOOT_CLOCK: u32 = 6;
const MAX_TRACK_DEPTH: usize = 16;

#[derive(Default)]
struct Track {
    name: TrackName,
    parent: Option<u64>,
    pid: Option<i32>,
    /// The innermost is last.
    open: Vec<Slice>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Interned {
    Category,
    EventName,
    ArgumentName,
    ArgumentValue,
}

/// What the packets of one writer share.
#[derive(Default)]
struct Sequence {
    names: HashMap<(Interned, u64), Text>,
    default_track: u64,
    default_clock: Option<u32>,
    /// The clock whose times are differences: its id, its unit and its present time.
    incremental: Option<(u32, u64, u64)>,
}

impl Sequence {
    fn name(&self, kind: Interned, id: Option<u64>, own: Option<&Vec<u8>>) -> Option<Text> {
        own.map(|name| text_of(name)).or_else(|| self.names.get(&(kind, id?)).cloned())
    }

    fn learn(&mut self, packet: &TracePacket, budget: &mut NameBudget) -> Result<()> {
        if packet.sequence_flags & SEQ_INCREMENTAL_STATE_CLEARED != 0 {
            std::mem::take(self).names.values().for_each(|name| budget.give_back(name.len()));
        }
        if let Some(defaults) = &packet.trace_packet_defaults {
            self.default_clock = defaults.timestamp_clock_id;
            self.default_track = defaults.track_event_defaults.as_ref().map_or(0, |it| it.track_uuid);
        }
        let clocks = packet.clock_snapshot.as_ref().map_or(&[][..], |snapshot| &snapshot.clocks);
        if let Some((own, boot)) =
            clocks.iter().find(|it| it.is_incremental).zip(clocks.iter().find(|it| it.clock_id == BOOT_CLOCK))
        {
            self.incremental = Some((own.clock_id, own.unit_multiplier_ns.max(1), boot.timestamp));
        }
        let Some(data) = &packet.interned_data else { return Ok(()) };
        for (kind, all) in [
            (Interned::Category, &data.event_categories),
            (Interned::EventName, &data.event_names),
            (Interned::ArgumentName, &data.debug_annotation_names),
            (Interned::ArgumentValue, &data.debug_annotation_string_values),
        ] {
            for InternedString { iid, name } in all {
                let name = text_of(name.as_deref().unwrap_or_default());
                budget.take(name.len())?;
                self.names.insert((kind, *iid), name).into_iter().for_each(|old| budget.give_back(old.len()));
            }
        }
        Ok(())
    }

    fn time_ns(&mut self, packet: &TracePacket) -> i64 {
        let (time, clock) = (packet.timestamp.unwrap_or(0), packet.timestamp_clock_id.or(self.default_clock));
        let Some((_, unit_ns, now_ns)) = self.incremental.as_mut().filter(|it| Some(it.0) == clock) else {
            return time as i64;
        };
        *now_ns = now_ns.saturating_add(time.saturating_mul(*unit_ns));
        *now_ns as i64
    }

    fn slice(&self, event: &TrackEvent, start_ns: i64) -> Slice {
        let argument = |it: &DebugAnnotation| {
            let text = || self.name(Interned::ArgumentValue, it.string_value_iid, it.string_value.as_ref());
            let number = it.int_value.or(it.uint_value.map(|value| value as i64));
            let value = number.map(Argument::Number).or_else(|| text().map(Argument::Text))?;
            Some((self.name(Interned::ArgumentName, Some(it.name_iid), it.name.as_ref())?, value))
        };
        let category = self.name(Interned::Category, event.category_iids.first().copied(), event.categories.first());
        Slice {
            name: self.name(Interned::EventName, event.name_iid, event.name.as_ref()).unwrap_or_default(),
            category: category.unwrap_or_default(),
            arguments: event.debug_annotations.iter().filter_map(argument).collect(),
            start_ns,
            end_ns: None,
        }
    }
}

struct Reader<'a> {
    recording: &'a mut Recording,
    tracks: HashMap<u64, Track>,
    sequences: HashMap<u32, Sequence>,
    rows: Rows,
    budget: NameBudget,
}

impl Reader<'_> {
    fn track(&mut self, uuid: u64) -> Result<&mut Track> {
        if !self.tracks.contains_key(&uuid) {
            self.budget.take(size_of::<Track>())?;
        }
        Ok(self.tracks.entry(uuid).or_default())
    }

    /// A track may be described again, with less.
    fn describe(&mut self, descriptor: TrackDescriptor) -> Result<()> {
        let TrackDescriptor { uuid, name, process, thread, parent_uuid, .. } = descriptor;
        let track = self.track(uuid)?;
        track.parent = parent_uuid.or(track.parent);
        track.pid = process.as_ref().map(|it| it.pid).or(thread.as_ref().map(|it| it.pid)).or(track.pid);
        track.name.learn(name.as_deref().map(text_of).as_deref(), thread.as_ref().map(|it| it.tid.into()));
        if let Some(ProcessDescriptor { pid, process_name }) = process {
            let (process, name) = (self.recording.process_with_pid(pid.into())?, text_of(&process_name));
            let info = self.recording.process_mut(process);
            let (rank, host) = name.split_once(" on ").unwrap_or((&name, ""));
            match rank.strip_prefix("Rank ").and_then(|rank| rank.parse().ok()) {
                Some(rank) => (info.rank, info.host) = (Some(rank), host.into()),
                None => info.program = name.split(' ').next().and_then(|it| it.rsplit('/').next()).unwrap_or("").into(),
            }
        }
        if let Some(ThreadDescriptor { pid, tid, thread_name: Some(name) }) = thread
            && name != format!("Thread {tid}").as_bytes()
            && self.rows.is_new_thread(pid, tid)
        {
            let process = self.recording.process_with_pid(pid.into())?;
            self.recording.add(process, Thread { name: text_of(&name), tid: tid.into() }.into())?;
        }
        Ok(())
    }

    fn add(&mut self, uuid: u64, slice: &Slice) -> Result<()> {
        let lineage = std::iter::successors(self.tracks.get(&uuid), |track| self.tracks.get(&track.parent?));
        let pid = lineage.take(MAX_TRACK_DEPTH).find_map(|track| track.pid).unwrap_or(0);
        let process = self.recording.process_with_pid(pid.into())?;
        self.recording.process_mut(process).has_unix_clock |= slice.start_ns > MIN_UNIX_NS;
        let name = self.tracks.get(&uuid).map(|track| track.name).unwrap_or_default();
        self.rows.add(slice, name, process, self.recording)
    }

    fn packet(&mut self, mut packet: TracePacket) -> Result<()> {
        ensure!(
            packet.compressed_packets.is_none(),
            "its packets are compressed; `traceconv decompress_packets` undoes that"
        );
        if !self.sequences.contains_key(&packet.trusted_packet_sequence_id) {
            self.budget.take(size_of::<Sequence>())?;
        }
        packet.track_descriptor.take().map(|descriptor| self.describe(descriptor)).transpose()?;
        let sequence = self.sequences.entry(packet.trusted_packet_sequence_id).or_default();
        sequence.learn(&packet, &mut self.budget)?;
        let time_ns = sequence.time_ns(&packet);
        let Some(event) = &packet.track_event else { return Ok(()) };
        let uuid = event.track_uuid.unwrap_or(sequence.default_track);
        match event.kind {
            SLICE_BEGIN => {
                let slice = sequence.slice(event, time_ns);
                self.budget.take(slice.bytes())?;
                self.track(uuid)?.open.push(slice);
            }
            SLICE_END => match self.tracks.get_mut(&uuid).and_then(|track| track.open.pop()) {
                Some(slice) => {
                    self.budget.give_back(slice.bytes());
                    self.add(uuid, &Slice { end_ns: Some(time_ns), ..slice })?;
                }
                None => self.recording.skip("ends of slices that never began", 1),
            },
            INSTANT => {
                let slice = Slice { end_ns: Some(time_ns), ..sequence.slice(event, time_ns) };
                self.add(uuid, &slice)?;
            }
            COUNTER => self.recording.skip("values of counter tracks", 1),
            _ => self.recording.skip("events that are no slices", 1),
        }
        Ok(())
    }

    /// Adds the slices that never ended.
    fn finish(mut self) -> Result<()> {
        let mut open = Vec::from_iter(self.tracks.iter_mut().map(|(&uuid, it)| (uuid, std::mem::take(&mut it.open))));
        open.sort_by_key(|(uuid, _)| *uuid);
        open.iter().try_for_each(|(uuid, slices)| slices.iter().try_for_each(|slice| self.add(*uuid, slice)))
    }
}

/// The file has no signature, but each packet is field 1, and says which writer it is from.
pub(crate) fn recognizes(mut head: &[u8]) -> bool {
    let mut is_packet = false;
    // The walk is ended at the first field.
    _ = for_each_field(&mut head, |number, field| {
        is_packet = number == 1 && field.decode::<TracePacket>()?.trusted_packet_sequence_id != 0;
        anyhow::bail!("enough")
    });
    is_packet
}

pub(crate) fn read(mut input: impl BufRead, recording: &mut Recording) -> Result<()> {
    let (tracks, sequences, rows, budget) = Default::default();
    let mut reader = Reader { recording, tracks, sequences, rows, budget };
    let outcome =
        for_each_field(&mut input, |number, field| if number == 1 { reader.packet(field.decode()?) } else { Ok(()) });
    reader.finish().and(outcome)
}
