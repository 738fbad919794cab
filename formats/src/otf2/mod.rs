//! Writes OTF2. Each lane of a track is a location, and a slice's category is an attribute. OTF2 has no place for marks.

mod library;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use foldhash::HashMap;
use gputap_tables::{AnyRow, Batch, Origin, Text};

use crate::common::api_calls::is_instant;
use crate::writing::ids::{FileProcess, FileProcesses, Interner};
use crate::writing::reorder::Flush;
use crate::writing::slices::{Slice, Track};
use crate::writing::tracks::{TrackWriter, Tracks};
use crate::writing::{Output, Writer};
use library::Archive;
pub(crate) use library::check;

/// The global definitions, and the folder of the locations' files.
pub(crate) fn companions(anchor: &Path) -> Vec<PathBuf> {
    vec![anchor.with_extension("def"), anchor.with_extension("")]
}

struct Location {
    process: FileProcess,
    track: Track,
    events: u64,
}

/// OTF2's references count from 0, and lanes and interned ids count from 1.
struct EventWriter {
    archive: Archive,
    strings: Interner<Text>,
    regions: Interner<Text>,
    /// By the number of the open lane.
    lanes: HashMap<u64, Location>,
    span: Option<(u64, u64)>,
    last_node: u32,
    /// The location group and the node of each process's threads, and of each of its GPUs.
    groups: HashMap<(FileProcess, Option<i32>), (u32, u32)>,
    gpu_models: HashMap<(FileProcess, i32), Text>,
}

impl EventWriter {
    fn string(&mut self, text: impl Into<Text>) -> Result<u32> {
        let text = text.into();
        let (number, is_new) = self.strings.intern(&text, text.len());
        if is_new {
            self.archive.define_string(number as u32 - 1, &text)?;
        }
        Ok(number as u32 - 1)
    }

    fn add_node(&mut self, name: impl Into<Text>, class: impl Into<Text>, parent: u32) -> Result<u32> {
        let (name, class) = (self.string(name)?, self.string(class)?);
        self.last_node += 1;
        self.archive.define_node(self.last_node, name, class, Some(parent)).map(|()| self.last_node)
    }

    /// A GPU is a node under its host, whose class is its model.
    fn group(&mut self, process: FileProcess, device: Option<i32>) -> Result<u32> {
        if let Some(&(group, _)) = self.groups.get(&(process, device)) {
            return Ok(group);
        }
        let (&(creator, host), gpu) = self.groups.get(&(process, None)).zip(device).context("a process is unknown")?;
        let model = self.gpu_models.remove(&(process, gpu)).unwrap_or_else(|| "GPU".into());
        let (name, group) = (format!("GPU {gpu}"), self.groups.len() as u32);
        let (node, name) = (self.add_node(&name, model, host)?, self.string(&name)?);
        self.groups.insert((process, device), (group, node));
        self.archive.define_gpu(group, name, node, creator).map(|()| group)
    }

    fn count_event(&mut self, lane: u64, time_ns: u64) {
        self.lanes.entry(lane).and_modify(|location| location.events += 1);
        self.span = Some(self.span.map_or((time_ns, time_ns), |span| (span.0.min(time_ns), span.1.max(time_ns))));
    }
}

impl TrackWriter for EventWriter {
    fn open_lane(&mut self, lane: u64, process: FileProcess, track: Track, _: bool) -> Result<()> {
        self.lanes.insert(lane, Location { process, track, events: 0 });
        Ok(())
    }

    fn begin(&mut self, lane: u64, _: FileProcess, time_ns: u64, slice: &Slice) -> Result<u32> {
        let (number, is_new) = self.regions.intern(&slice.name, slice.name.len());
        let (region, category) = (number as u32 - 1, self.string(slice.category)?);
        if is_new {
            let (name, empty) = (self.string(&slice.name)?, self.string("")?);
            self.archive.define_region(region, name, empty)?;
        }
        self.count_event(lane, time_ns);
        self.archive.enter(lane - 1, time_ns, region, category).map(|()| region)
    }

    fn end(&mut self, lane: u64, time_ns: u64, region: u32) -> Result<()> {
        self.count_event(lane, time_ns);
        self.archive.leave(lane - 1, time_ns, region)
    }

    fn close_lane(&mut self, lane: u64) -> Result<()> {
        let Location { process, track, events } = self.lanes.remove(&lane).context("a lane was closed twice")?;
        let (name, group) = (self.string(track.name())?, self.group(process, track.device())?);
        self.archive.finish_location(lane - 1, name, track.is_on_gpu(), events, group)
    }
}

struct Otf2Writer {
    events: EventWriter,
    tracks: Tracks,
    processes: FileProcesses,
    /// The node of each host.
    hosts: HashMap<Text, u32>,
}

pub(crate) fn writer(output: Output) -> Result<Box<dyn Writer>> {
    let (strings, regions, lanes, groups, gpu_models) = Default::default();
    let mut events = EventWriter {
        archive: Archive::open(&output.path)?,
        strings,
        regions,
        lanes,
        span: None,
        last_node: 0,
        groups,
        gpu_models,
    };
    let [category, job, class] = [events.string("category")?, events.string(output.run.job())?, events.string("job")?];
    events.archive.define_attribute(category)?;
    events.archive.define_node(0, job, class, None)?;
    Ok(Box::new(Otf2Writer {
        events,
        tracks: Tracks::new(&output.run, output.layout.group_by_queue),
        processes: FileProcesses::default(),
        hosts: HashMap::default(),
    }))
}

impl Otf2Writer {
    fn process(&mut self, origin: &Origin) -> Result<FileProcess> {
        let (process, is_new) = self.processes.get_or_add(origin);
        if is_new {
            let known = self.hosts.get(&origin.host).copied();
            let node = known.map_or_else(|| self.events.add_node(&origin.host, "node", 0), Ok)?;
            self.hosts.insert(origin.host.clone(), node);
            let name = self.events.string(format!("Rank {} (pid {})", origin.rank, origin.pid))?;
            let group = self.events.groups.len() as u32;
            self.events.groups.insert((process, None), (group, node));
            self.events.archive.define_process(group, name, node)?;
        }
        Ok(process)
    }
}

impl Writer for Otf2Writer {
    fn write(&mut self, batch: &Batch) -> Result<u64> {
        let mut written = 0;
        for (origin, row) in AnyRow::of(batch) {
            let process = self.process(&origin)?;
            match &row {
                AnyRow::Marker(marker) if is_instant(marker) => {}
                AnyRow::Device(gpu) => _ = self.events.gpu_models.insert((process, gpu.device), gpu.name.clone()),
                AnyRow::Process(_) => self.tracks.flush(Flush::Process(process), &mut self.events)?,
                _ => written += u64::from(self.tracks.add(process, &row)),
            }
        }
        self.tracks.flush(Flush::Overflow, &mut self.events).map(|()| written)
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.tracks.flush(Flush::All, &mut self.events)?;
        let (first_ns, last_ns) = self.events.span.unwrap_or_default();
        self.events.archive.close(first_ns, last_ns)
    }
}
