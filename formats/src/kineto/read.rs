//! Reads a trace. A trace from torch.profiler holds one process, or several under labels. The rank and the base time
//! may come after the events.

use std::collections::{BTreeMap, BTreeSet};
use std::io::BufRead;

use anyhow::{Context, Result, ensure};
use gputap_tables::{AnyRow, ApiCall, Communicator, Device, Kernel, Marker, Text, Thread, is_collective, text};
use serde::Deserialize;

use super::collectives::CollectiveCall;
use super::event::{Arguments, Event};
use super::merged::Unlabelled;
use super::number::Integer;
use super::streams::Streams;
use super::{NOTE_EVENT, native_columns};
use crate::reading::json::JsonWalker;
use crate::reading::{MIN_UNIX_NS, Recording, Repair, shift_start};

const MAX_NAMES: usize = 10_000;

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct DeviceProperties {
    id: i32,
    name: String,
    total_global_mem: Option<i64>,
    compute_major: Option<i32>,
    compute_minor: Option<i32>,
    num_sms: Option<i32>,
}

impl From<DeviceProperties> for Device {
    fn from(device: DeviceProperties) -> Self {
        let capability = device.compute_major.zip(device.compute_minor).filter(|_| !device.name.contains("AMD"));
        Self {
            name: device.name.into(),
            device: device.id,
            architecture: capability.map(|(major, minor)| format!("sm_{major}{minor}").into()),
            memory_bytes: device.total_global_mem,
            compute_units: device.num_sms,
            ..Self::default()
        }
    }
}

/// The name of a thread, or without a tid, the name of a process.
#[derive(Clone)]
struct TrackName {
    label: String,
    pid: i64,
    tid: Option<i64>,
    name: Text,
}

#[derive(Default)]
struct Reader {
    /// The processes of the events that gputap did not write, by their labels.
    foreign: BTreeMap<String, usize>,
    /// By the same labels.
    pids: BTreeMap<String, i64>,
    unlabelled: Unlabelled,
    streams: Streams,
    rank: Option<i32>,
    world_size: Option<i32>,
    base_ns: i64,
    has_unix_clock: bool,
    /// Each GPU has a pid too, so the names are kept until the pid of the real process is known.
    names: Vec<TrackName>,
    host: Text,
    devices: Vec<DeviceProperties>,
    communicators: BTreeMap<Text, Communicator>,
}

impl Reader {
    fn foreign_process(&mut self, label: &str, recording: &mut Recording) -> Result<usize> {
        match self.foreign.get(label) {
            Some(&process) => Ok(process),
            None => recording.add_process(0).inspect(|&process| _ = self.foreign.insert(label.into(), process)),
        }
    }

    fn event(&mut self, event: Event<'_>, recording: &mut Recording) -> Result<()> {
        let args: Arguments = event.arguments()?;
        match (&*event.ph, &*event.name, &args.gputap) {
            ("M", NOTE_EVENT, Some(note)) => return recording.add_note(note),
            ("M", "process_name" | "thread_name", _) if self.names.len() < MAX_NAMES => {
                let tid = event.tid.0.filter(|_| event.name == "thread_name");
                if let (Some(pid), Some(name)) = (event.pid.number.0, args.name.as_str()) {
                    self.names.push(TrackName { label: event.pid.label.clone(), pid, tid, name: name.trim().into() });
                }
                return Ok(());
            }
            ("M", ..) => return Ok(()),
            // Flow events only repeat what the correlation ids and the sequence numbers say.
            ("s" | "f" | "t", ..) => return Ok(()),
            _ => {}
        }
        let Some(mut row) = event.row(&args)? else {
            recording.skip(&format!("`{}` events", if event.cat.is_empty() { &event.ph } else { &event.cat }), 1);
            return Ok(());
        };
        // gputap's notes have absolute times, so the events that are sorted among them need absolute times too.
        if args.gputap.is_some() {
            shift_start(&mut row, self.base_ns);
        }
        if let AnyRow::ApiCall(ApiCall { start_ns, .. })
        | AnyRow::Marker(Marker { start_ns, .. })
        | AnyRow::Kernel(Kernel { start_ns, .. }) = row
        {
            self.has_unix_clock |= start_ns > MIN_UNIX_NS;
        }
        let is_on_host = matches!(row, AnyRow::ApiCall(_) | AnyRow::Marker(_));
        let is_plain = event.pid.label.is_empty() && args.gputap.is_none();
        let label =
            &if is_plain { self.unlabelled.label(event.pid.number.0, is_on_host) } else { event.pid.label.clone() };
        if let (true, Some(pid)) = (is_on_host, event.pid.number.0)
            && !self.pids.contains_key(label)
            && self.pids.len() < MAX_NAMES
        {
            self.pids.insert(label.clone(), pid);
        }
        if let (AnyRow::Kernel(kernel), None) = (&row, &args.gputap)
            && is_collective(&kernel.name)
        {
            let (call, process) = (event.arguments::<CollectiveCall>()?, self.foreign_process(label, recording)?);
            recording.add(process, call.row(kernel).into())?;
            if let Some(row) = call.communicator()
                && self.communicators.len() < MAX_NAMES
            {
                self.communicators.insert(row.communicator.clone(), row);
            }
        }
        match row {
            AnyRow::Kernel(kernel) if args.gputap.is_none() => {
                let process = self.foreign_process(label, recording)?;
                let Some((settled, is_cut)) = self.streams.add(process, kernel) else { return Ok(()) };
                recording.count_repairs(Repair::Overlong, is_cut.into());
                recording.add(process, settled.into())
            }
            _ => recording.add_record(row, args.gputap.as_ref(), native_columns, |it| self.foreign_process(label, it)),
        }
    }

    fn document(&mut self, json: &mut JsonWalker<impl BufRead>, recording: &mut Recording) -> Result<()> {
        if json.peek()? == Some(b'[') {
            return json.array(|json| self.event(json.read()?, recording));
        }
        json.object(|json, key| {
            match key {
                "traceEvents" => json.array(|json| self.event(json.read()?, recording))?,
                "baseTimeNanoseconds" => {
                    ensure!(
                        !recording.is_written_by_gputap(),
                        "in a trace of gputap's, {key} must come before traceEvents"
                    );
                    self.base_ns = json.read()?;
                }
                "deviceProperties" => self.devices = json.read()?,
                "host_name" => self.host = json.read::<String>()?.into(),
                "distributedInfo" => json.object(|json, key| match key {
                    "rank" => json.read().map(|rank: Integer| self.rank = rank.as_i32()),
                    "world_size" => json.read().map(|size: Integer| self.world_size = size.as_i32()),
                    _ => json.skip(),
                })?,
                _ => json.skip()?,
            }
            Ok(())
        })
    }

    fn finish(mut self, recording: &mut Recording) -> Result<()> {
        self.streams.drain().into_iter().try_for_each(|(process, kernel)| recording.add(process, kernel.into()))?;
        // A merged trace has the header of only one of its ranks.
        if self.foreign.len() > 1 {
            (self.rank, self.world_size) = (None, None);
        }
        self.foreign.iter().try_for_each(|(label, &process)| self.describe(label, process, recording))
    }

    fn describe(&self, label: &str, process: usize, recording: &mut Recording) -> Result<()> {
        let (info, own_pid) = (recording.process_mut(process), self.pids.get(label).copied());
        info.pid = own_pid.unwrap_or(0);
        info.rank = self.rank;
        info.host = self.host.clone();
        info.may_have_cycles = true;
        info.base_ns = self.base_ns;
        info.has_unix_clock = self.has_unix_clock || self.base_ns > MIN_UNIX_NS;
        info.has_raw_grids = true;
        let world = Communicator {
            communicator: text!("world"),
            size: self.world_size,
            member: self.rank,
            ..Default::default()
        };
        for mut row in self.communicators.values().cloned().chain(Some(world).filter(|world| world.size > Some(1))) {
            let own_index = |ranks: &str| ranks.split(' ').position(|rank| rank.parse().ok() == self.rank);
            row.member = row.member.or(row.ranks.as_deref().and_then(own_index).map(|index| index as i32));
            recording.add(process, row.into())?;
        }
        let mut named = BTreeSet::new();
        for TrackName { pid, tid, name, .. } in
            self.names.iter().filter(|name| name.label == label || name.label.is_empty()).cloned()
        {
            if Some(pid) != own_pid || !named.insert(tid) {
                continue;
            }
            match tid {
                Some(tid) => recording.add(process, Thread { name, tid }.into())?,
                None => recording.process_mut(process).program = name,
            }
        }
        self.devices.iter().cloned().try_for_each(|device| recording.add(process, Device::from(device).into()))
    }
}

pub(crate) fn read(input: impl BufRead, recording: &mut Recording) -> Result<()> {
    let (mut json, mut reader) = (JsonWalker::new(input), Reader::default());
    let outcome = reader.document(&mut json, recording).with_context(|| json.position());
    recording.count_repairs(Repair::Unescaped, json.repaired);
    reader.finish(recording).and(outcome)
}
