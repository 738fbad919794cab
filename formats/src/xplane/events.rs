//! Turns the events of the GPUs' streams and of the host's threads into rows.

use std::hash::BuildHasher;
use std::io::BufRead;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use gputap_tables::{AnyRow, ApiCall, CallSite, Kernel, Marker, Text, Thread, Transfer, text};

use super::operations;
use super::planes::{Plane, Space, Stats};
use super::proto::Event;
use crate::common::api_calls::domain_of_function;
use crate::common::copies::copy_named;
use crate::reading::protobuf::{Field, for_each_field};
use crate::reading::{MIN_UNIX_NS, Recording};

/// Comes before the name of a kernel that stands in place of an operation.
const KERNEL: &str = "kernel ";

#[derive(Default)]
struct Line {
    id: i64,
    name: Text,
    start_ns: i64,
}

struct Reader<'a> {
    space: &'a Space,
    recording: &'a mut Recording,
    process: usize,
    /// What the lines' times count from, unless they are Unix time already.
    base_ns: i64,
    /// By the program and the operation that a kernel names.
    call_sites: HashMap<(Option<i64>, Text), i64>,
    written_sites: HashSet<i64>,
    /// The function that launches each name of work on a GPU.
    launches: HashMap<&'a Text, Text>,
}

/// A value in a text such as `regs:32 grid:4,1,1`.
fn detail<'a>(details: &'a str, key: &str) -> Option<&'a str> {
    details.split_whitespace().find_map(|part| part.strip_prefix(key)?.strip_prefix(':'))
}

fn number<T: std::str::FromStr>(details: &str, key: &str) -> Option<T> {
    detail(details, key)?.parse().ok()
}

fn kernel(details: &str, is_amd: bool) -> Kernel {
    let size = |key, axis| detail(details, key)?.split(',').nth(axis)?.parse::<i32>().ok();
    let grid_threads = |axis| Some(i64::from(size("grid", axis)?) * i64::from(size("block", axis)?));
    // On AMD, older releases write NVIDIA's fields with whatever was in memory.
    let shared = if is_amd { &["group_mem"][..] } else { &["static_shared", "dynamic_shared", "shm"] };
    Kernel {
        grid_threads_x: grid_threads(0),
        grid_threads_y: grid_threads(1),
        grid_threads_z: grid_threads(2),
        block_x: size("block", 0),
        block_y: size("block", 1),
        block_z: size("block", 2),
        registers: number(details, "regs").filter(|_| !is_amd),
        shared_bytes: shared.iter().filter_map(|key| number(details, key)).reduce(i64::saturating_add),
        scratch_bytes: number(details, "private_mem"),
        ..Kernel::default()
    }
}

fn copy(name: &str, details: &str) -> Transfer {
    const KINDS: [(&str, [&str; 2]); 5] = [
        ("Memcpy HtoD", ["H2D", "HostToDevice"]),
        ("Memcpy DtoH", ["D2H", "DeviceToHost"]),
        ("Memcpy DtoD", ["D2D", "DeviceToDevice"]),
        ("Memcpy PtoP", ["P2P", "PeerToPeer"]),
        ("Memset", ["Memset", "Fill"]),
    ];
    let kind = KINDS.iter().find(|kind| kind.1.iter().any(|word| name.contains(word)));
    let memory = |key| detail(details, key).filter(|it| ["pageable", "pinned", "device", "managed"].contains(it));
    Transfer {
        bytes: number(details, "size").or(number(details, "num_bytes")),
        source_memory: memory("kind_src").map(Text::from),
        target_memory: memory("kind_dst").map(Text::from),
        ..copy_named(kind.map_or("", |kind| kind.0))
    }
}

impl Reader<'_> {
    /// A compiled program has the whole stack. Without one, the event has the operation's name.
    fn find_site(&self, (program, operation): &(Option<i64>, Text), stats: &Stats<'_>) -> Option<CallSite> {
        let Some(program) = program else { return operations::of_tensorflow(operation) };
        let compiled = self.space.programs.get(program).and_then(|program| match operation.strip_prefix(KERNEL) {
            Some(kernel) => program.call_site_of_kernel(kernel),
            None => program.call_site(operation),
        });
        compiled.or_else(|| stats.text("name").filter(|path| path.contains('/')).map(|path| operations::of_jax(&path)))
    }

    fn call_site(&mut self, work: &str, stats: &Stats<'_>) -> Result<Option<i64>> {
        // XLA replays most of a program as one graph, whose kernels all name that as their operation.
        let own = |name: Text| if name.starts_with("command_buffer") { format!("{KERNEL}{work}").into() } else { name };
        let compiled = stats.number("program_id").zip(stats.text("hlo_op")).map(|(id, name)| (Some(id), own(name)));
        // `level 0` is the name in older releases.
        let Some(key) = compiled.or_else(|| Some((None, stats.text("tf_op").or_else(|| stats.text("level 0"))?)))
        else {
            return Ok(None);
        };
        if let Some(&known) = self.call_sites.get(&key) {
            return Ok(Some(known));
        }
        let Some(mut site) = self.find_site(&key, stats) else { return Ok(None) };
        let content = (&site.stack, &site.module, &site.operator, &site.phase);
        let id = foldhash::quality::FixedState::default().hash_one(content) as i64;
        site.call_site = id;
        // Several operations can come from one place, which has one row.
        if self.written_sites.insert(id) {
            self.recording.add(self.process, site.into())?;
        }
        self.call_sites.insert(key, id);
        Ok(Some(id))
    }

    fn work(&mut self, plane: &Plane, line: &Line, span: Marker, stats: &Stats<'_>) -> Result<Option<AnyRow>> {
        let Marker { name, start_ns, duration_ns, .. } = span;
        let (device, stream, correlation_id) = (plane.gpu(), Some(line.id), stats.number("correlation_id"));
        let (graph_id, call_site) =
            (stats.number("cuda_graph_id").filter(|&id| id != 0), self.call_site(&name, stats)?);
        if let Some(details) = stats.text("memcpy_details").or_else(|| stats.text("memset_details")) {
            let row = copy(&name, &details);
            let row = Transfer { start_ns, duration_ns, correlation_id, device, stream, graph_id, call_site, ..row };
            return Ok(Some(row.into()));
        }
        // A graph's replay is one event, unless its nodes were traced.
        let details = stats.text("kernel_details").or_else(|| name.starts_with("CudaGraphExec").then(Text::default));
        Ok(details.map(|details| {
            let row = kernel(&details, plane.is_amd());
            Kernel { name, start_ns, duration_ns, correlation_id, device, stream, graph_id, call_site, ..row }.into()
        }))
    }

    fn event(&mut self, plane: &Plane, line: &Line, event: &Event) -> Result<()> {
        let (name, shared) =
            plane.events.get(&event.metadata_id).map_or(Default::default(), |it| (it.0.clone(), &it.1[..]));
        let stats = plane.stats(&event.stats, shared);
        let base_ns = if line.start_ns > MIN_UNIX_NS { 0 } else { self.base_ns };
        let start_ns = line.start_ns.saturating_add(base_ns).saturating_add(event.offset_ps / 1000);
        self.recording.process_mut(self.process).has_unix_clock |= start_ns > MIN_UNIX_NS;
        let duration_ns = (event.duration_ps >= 0).then_some(event.duration_ps / 1000);
        let range =
            Marker { name, start_ns, duration_ns, kind: text!("range"), tid: Some(line.id), ..Marker::default() };
        let row = match () {
            // A GPU's other lines only sum up its streams.
            () if plane.gpu().is_some() && line.name.starts_with("Stream") => self.work(plane, line, range, &stats)?,
            () if !plane.name.starts_with("/host:") => None,
            () if range.name.starts_with('$') => {
                self.recording.skip("calls of Python functions", 1);
                return Ok(());
            }
            () => Some(self.on_host(range, &stats)),
        };
        let Some(row) = row else {
            self.recording.skip(&format!("other events of `{}`", plane.name), 1);
            return Ok(());
        };
        self.recording.add(self.process, row)
    }

    fn line(&mut self, plane: &Plane, message: Field<'_, '_>) -> Result<()> {
        let mut line = Line::default();
        message.for_each(|number, field| {
            match number {
                1 => line.id = field.number(),
                2 => line.name = field.text()?,
                3 => line.start_ns = field.number(),
                4 => self.event(plane, &line, &field.decode()?)?,
                _ => {}
            }
            Ok(())
        })?;
        if plane.name.starts_with("/host:") && !line.name.is_empty() {
            self.recording.add(self.process, Thread { name: line.name, tid: line.id }.into())?;
        }
        Ok(())
    }

    /// A step, a call of the GPU's runtime or within the framework, or else a range.
    fn on_host(&self, range: Marker, stats: &Stats<'_>) -> AnyRow {
        let correlation_id = stats.number("correlation_id");
        if stats.number("step_num").is_some() {
            return Marker { name: format!("step {}", range.name).into(), ..range }.into();
        }
        let is_internal =
            || stats.has_internal() || range.name.contains("::") || operations::is_of_tensorflow(&range.name);
        if correlation_id.is_none() && !is_internal() {
            return Marker { kind: if range.duration_ns == Some(0) { text!("mark") } else { range.kind }, ..range }
                .into();
        }
        let Marker { name, start_ns, duration_ns, tid, .. } = range;
        let name = match name.split_once(" (CudaGraph:") {
            Some((function, _)) => function.into(),
            None => correlation_id.and_then(|_| self.launches.get(&name)).cloned().unwrap_or(name),
        };
        let domain = correlation_id.and_then(|_| domain_of_function(&name)).unwrap_or(text!("xla"));
        ApiCall { name, start_ns, duration_ns, domain, correlation_id, tid, ..ApiCall::default() }.into()
    }
}

/// On the host, a kernel's launch has the name of the kernel, and not that of the function.
fn launches(space: &Space) -> HashMap<&Text, Text> {
    let gpus = space.planes.iter().filter(|plane| plane.gpu().is_some());
    let named = gpus.flat_map(|plane| {
        let function = if plane.is_amd() { text!("hipLaunchKernel") } else { text!("cuLaunchKernel") };
        plane.events.values().map(move |(name, _)| (name, function.clone()))
    });
    named.filter(|(name, _)| !["Memcpy", "Memset", "Memory"].iter().any(|kind| name.starts_with(kind))).collect()
}

pub(super) fn read(input: &mut dyn BufRead, space: Space, recording: &mut Recording) -> Result<()> {
    let process = recording.add_process(space.number("process_id").unwrap_or(0))?;
    let info = recording.process_mut(process);
    (info.host, info.has_raw_grids) = (space.host.clone(), true);
    let base_ns = space.number("profile_start_time").unwrap_or(0);
    let (call_sites, written_sites) = Default::default();
    let mut reader =
        Reader { space: &space, recording, process, base_ns, call_sites, written_sites, launches: launches(&space) };
    let mut planes = space.planes.iter();
    for_each_field(input, |number, field| {
        let Some(plane) = (number == 1).then(|| planes.next()).flatten() else { return Ok(()) };
        plane.device().into_iter().try_for_each(|device| reader.recording.add(process, device.into()))?;
        field.for_each_of(3, |line| reader.line(plane, line))
    })
}
