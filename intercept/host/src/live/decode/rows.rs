//! The ring's records as rows, field by field.

use gputap_core::call_sites::{Product, add_product, locate};
use gputap_ring::record::{self, Api, BetweenSamples, Direction, Kind, Memory, Phase, RangeFlags, StepRule};
use gputap_tables::{
    Allocation, CallSite, Cause, Collective, Communicator, Device, HostSample, Kernel, Marker, MemoryReading, Overhead,
    PcSample, Step, Table, Text, Transfer, operation_named, text, unix_now_ns,
};

use super::names::Names;

/// The table that a record would have become a row of.
pub(super) fn table_of(kind: Kind) -> Option<Table> {
    Some(match kind {
        Kind::Range | Kind::SpanStart => Table::Markers,
        Kind::Step => Table::Steps,
        Kind::Call => Table::ApiCalls,
        Kind::CallSite => Table::CallSites,
        Kind::Kernel => Table::Kernels,
        Kind::Transfer => Table::Copies,
        Kind::Allocation => Table::Allocations,
        Kind::Collective => Table::Collectives,
        Kind::Device => Table::Devices,
        Kind::CounterValue => Table::Counters,
        Kind::Reading => Table::Metrics,
        Kind::Samples => Table::PcSamples,
        Kind::ThreadName => Table::Threads,
        Kind::HostActivity => Table::HostSamples,
        Kind::Overhead => Table::Overhead,
        Kind::AllocatorState => Table::Memory,
        Kind::NamePart | Kind::SpanEnd | Kind::FrameworkSteps | Kind::FalseStart | Kind::Notice | Kind::VendorDrop => {
            return None;
        }
    })
}

/// `None` for [`record::NONE`], and for any other number that is too large.
pub(super) fn known(number: u32) -> Option<i32> {
    number.try_into().ok()
}

/// The `domain` of a call of this API.
pub(super) fn domain(api: u16) -> Text {
    const DOMAINS: &[(Api, Text)] = &[
        (Api::CudaDriver, text!("cuda_driver")),
        (Api::Hip, text!("hip_runtime")),
        (Api::HsaCore, text!("hsa_core")),
        (Api::HsaAmd, text!("hsa_amd_ext")),
        (Api::HsaImage, text!("hsa_image_ext")),
        (Api::HsaFinalize, text!("hsa_finalize_ext")),
        (Api::Rccl, text!("rccl")),
        (Api::HipCompiler, text!("hip_compiler")),
        (Api::Rocdecode, text!("rocdecode")),
        (Api::Rocjpeg, text!("rocjpeg")),
    ];
    DOMAINS.iter().find(|domain| domain.0 as u16 == api).map_or(text!("cuda_runtime"), |domain| domain.1.clone())
}

pub(super) fn step(recorded: u32) -> Option<i64> {
    recorded.checked_sub(1).map(i64::from)
}

pub(super) fn call_site_id(recorded: u64) -> Option<i64> {
    (recorded != 0).then_some(recorded as i64)
}

pub(super) fn call_site(record: &record::CallSite, names: &mut Names) -> CallSite {
    let mut row = CallSite {
        call_site: record.id as i64,
        stack: names.optional(record.stack),
        module: names.optional(record.module),
        operator: names.optional(record.operator),
        phase: match Phase::from_code(record.phase as u16) {
            Some(Phase::Forward) => Some(text!("forward")),
            Some(Phase::Backward) => Some(text!("backward")),
            Some(Phase::Optimizer) => Some(text!("optimizer")),
            Some(Phase::Unknown) | None => None,
        },
        ..CallSite::default()
    };
    locate(&mut row);
    if let Some(product) = Product::parse(&names.get(record.call)) {
        add_product(&mut row, &product, record.is_first_kernel != 0);
    }
    row
}

/// The start and duration of work on the GPU. The vendor gives zeros for work that it could not time, and a
/// wall clock that was stepped can put the end before the start.
#[inline]
fn times(start: u64, end: u64) -> (i64, Option<i64>) {
    match (i64::try_from(start), i64::try_from(end)) {
        (Ok(start @ 1..), end) => (start, end.ok().filter(|&end| end >= start).map(|end| end - start)),
        _ => (unix_now_ns(), None),
    }
}

/// Fills the columns that kernels and copies share. The correlator adds those of the launch.
macro_rules! gpu_work {
    ($row:ident, $record:ident, { $($field:ident: $value:expr,)* }) => {{
        let (start_ns, duration_ns) = times($record.start, $record.end);
        $row {
            start_ns,
            duration_ns,
            correlation_id: Some($record.correlation as i64),
            device: known($record.device),
            stream: Some($record.stream.into()),
            queue: ($record.queue != record::NONE).then_some($record.queue.into()),
            graph_id: ($record.graph != 0).then_some($record.graph.into()),
            call_site: call_site_id($record.call_site),
            $($field: $value,)*
            tid: None,
            step: None,
            launch_ns: None,
            sample: None,
            weight: None,
            marker: None,
        }
    }};
}

#[inline]
pub(super) fn kernel(record: &record::Kernel, (mangled, name): (Text, Text)) -> Kernel {
    let (grid, block) =
        (record.grid.map(|threads| Some(threads as i64)), record.block.map(|threads| Some(threads.into())));
    gpu_work!(Kernel, record, {
        name: name,
        mangled_name: Some(mangled),
        dispatch_id: Some(record.dispatch as i64),
        grid_threads_x: grid[0],
        grid_threads_y: grid[1],
        grid_threads_z: grid[2],
        block_x: block[0],
        block_y: block[1],
        block_z: block[2],
        registers: Some(record.registers.into()),
        shared_bytes: Some(record.shared_bytes.into()),
        scratch_bytes: Some(record.scratch_bytes.into()),
        original_name: None,
        accum_registers: known(record.accum_registers),
        scalar_registers: known(record.scalar_registers),
        backend: None,
        unfinished: (record.end == 0).then_some(true),
    })
}

pub(super) fn transfer(record: &record::Transfer) -> Transfer {
    const DIRECTIONS: &[(Direction, Text, Text)] = &[
        (Direction::HostToDevice, text!("Memcpy HtoD"), text!("host_to_device")),
        (Direction::DeviceToHost, text!("Memcpy DtoH"), text!("device_to_host")),
        (Direction::DeviceToDevice, text!("Memcpy DtoD"), text!("device_to_device")),
        (Direction::HostToHost, text!("Memcpy HtoH"), text!("host_to_host")),
        (Direction::PeerToPeer, text!("Memcpy PtoP"), text!("peer_to_peer")),
        (Direction::Memset, text!("Memset"), text!("memset")),
    ];
    let way = DIRECTIONS.iter().find(|way| way.0 as u16 == record.direction);
    gpu_work!(Transfer, record, {
        name: way.map_or(text!("Memcpy"), |way| way.1.clone()),
        direction: way.map(|way| way.2.clone()),
        bytes: Some(record.bytes as i64),
        source_memory: memory(record.source.into()),
        target_memory: memory(record.target.into()),
        target_device: known(record.target_device),
    })
}

fn memory(kind: u16) -> Option<Text> {
    const KINDS: &[(Memory, Text)] = &[
        (Memory::Pageable, text!("pageable")),
        (Memory::Pinned, text!("pinned")),
        (Memory::Device, text!("device")),
        (Memory::Managed, text!("managed")),
        (Memory::Scratch, text!("scratch")),
    ];
    KINDS.iter().find(|known| known.0 as u16 == kind).map(|known| known.1.clone())
}

pub(super) fn allocation(record: &record::Allocation) -> Allocation {
    Allocation {
        name: if record.freed == 0 { text!("allocate") } else { text!("free") },
        start_ns: record.time as i64,
        duration_ns: record.end.checked_sub(record.time).filter(|_| record.end != 0).map(|ns| ns as i64),
        bytes: Some(record.bytes as i64),
        address: (record.address != 0).then_some(record.address as i64),
        memory: memory(record.memory),
        correlation_id: Some(record.correlation as i64),
        device: known(record.device),
        tid: (record.tid != 0).then_some(record.tid as i64),
    }
}

pub(super) fn exact_sample(cause: Cause, (start_ns, duration_ns): (i64, i64), tid: u32, call_site: u64) -> HostSample {
    let (tid, call_site) = (Some(tid.into()), call_site_id(call_site));
    HostSample { start_ns, duration_ns, tid, step: None, call_site, cause: cause.name(), is_exact: true }
}

pub(super) fn memory_reading(record: &record::AllocatorState, start_ns: i64) -> MemoryReading {
    MemoryReading {
        start_ns,
        step: step(record.step),
        device: record.device as i32,
        allocated_bytes: record.allocated as i64,
        reserved_bytes: record.reserved as i64,
        peak_bytes: record.peak as i64,
        limit_bytes: record.limit as i64,
        requested_bytes: (record.requested != 0).then_some(record.requested as i64),
        call_site: call_site_id(record.call_site),
    }
}

pub(super) fn overhead(record: &record::Overhead, time_ns: i64, budget: Option<f64>) -> Overhead {
    let figures = record.figures.map(f64::from_bits).map(|figure| if figure.is_finite() { figure } else { 0.0 });
    let [measured, error, tracing, traced, unseen] = figures;
    // What is not measured may be off by half.
    let margin = 1.96 * error + unseen / 2.0;
    let [ratio, low, high] = [0.0, -margin, margin].map(|offset| (measured.max(0.0) + unseen + offset).max(0.0));
    let between_samples = match BetweenSamples::from_code(record.between_samples as u16) {
        Some(BetweenSamples::Off) => text!("off"),
        Some(BetweenSamples::Tracing) => text!("tracing"),
        _ => text!("idle"),
    };
    Overhead { time_ns, step: step(record.step), ratio, low, high, unseen, tracing, traced, budget, between_samples }
}

pub(super) fn samples(record: &record::Samples, names: &mut Names) -> PcSample {
    let (mangled_name, kernel) = (record.function != 0).then(|| names.symbol(record.function)).unzip();
    PcSample {
        kernel,
        mangled_name,
        start_ns: Some(record.time as i64),
        offset: Some(record.offset as i64),
        stall_reason: names.optional(record.stall),
        count: record.count.into(),
        dispatch_id: (record.dispatch != 0).then_some(record.dispatch as i64),
        device: Some(record.device as i32),
        code_object: Some(record.object as i64),
        ..PcSample::default()
    }
}

pub(super) fn device(record: &record::Device, names: &mut Names) -> Device {
    Device {
        name: names.get(record.name),
        device: record.device as i32,
        uuid: names.optional(record.uuid),
        architecture: names.optional(record.architecture),
        memory_bytes: Some(record.memory_bytes as i64),
        compute_units: Some(record.compute_units as i32),
        simds: Some(record.simds as i32),
        waves_per_simd: Some(record.waves_per_simd.into()),
        wave_size: Some(record.wave_size.into()),
    }
}

pub(super) fn range(
    record: &record::Range,
    (start_ns, duration_ns): (i64, i64),
    tid: u32,
    names: &mut Names,
) -> Marker {
    Marker {
        name: names.get(record.name),
        start_ns,
        duration_ns: (!record.flags.contains(RangeFlags::UNFINISHED)).then_some(duration_ns),
        kind: match record.flags {
            flags if !flags.contains(RangeFlags::MARK) => text!("range"),
            flags if flags.contains(RangeFlags::PAUSE) => text!("pause"),
            flags if flags.contains(RangeFlags::RESUME) => text!("resume"),
            _ => text!("mark"),
        },
        domain: names.optional(record.domain),
        tid: Some(tid.into()),
        depth: Some(record.depth.into()),
        step: step(record.step),
        is_step: record.flags.contains(RangeFlags::IS_STEP),
    }
}

pub(super) fn span(record: &record::SpanStart, start_ns: i64, tid: u32, names: &mut Names) -> Marker {
    let &record::SpanStart { name, domain, start, step, flags, .. } = record;
    let open = record::Range { name, domain, start, end: start, step, depth: 0, flags: flags | RangeFlags::UNFINISHED };
    Marker { kind: text!("span"), depth: None, ..range(&open, (start_ns, 0), tid, names) }
}

pub(super) fn reported_step(record: &record::Step, (start_ns, duration_ns): (i64, i64), names: &mut Names) -> Step {
    Step {
        name: names.get(record.name),
        start_ns,
        duration_ns: Some(duration_ns),
        step: step(record.step).unwrap_or(0),
        rule: match StepRule::from_code(record.rule as u16) {
            Some(StepRule::Token) => text!("token"),
            Some(StepRule::Marker) => text!("marker"),
            _ => text!("optimizer"),
        },
        ..Step::default()
    }
}

fn communicator_id(number: u64) -> Option<Text> {
    (number != 0).then(|| format!("{number:016x}").into())
}

pub(super) fn communicator(record: &record::Collective) -> Communicator {
    Communicator {
        communicator: communicator_id(record.communicator).unwrap_or_default(),
        size: known(record.size),
        member: known(record.member),
        parent: communicator_id(record.parent),
        split_key: (record.parent != 0).then_some(record.peer as i32),
        ranks: None,
    }
}

pub(super) fn collective(record: &record::Collective, function: &str, start_ns: i64, tid: u32) -> Collective {
    Collective {
        name: operation_named(function),
        start_ns,
        communicator: communicator_id(record.communicator),
        sequence: record.sequence.try_into().ok(),
        bytes: record.bytes.try_into().ok(),
        peer: known(record.peer),
        tid: Some(tid.into()),
        step: step(record.step),
        launch_ns: Some(start_ns),
        ..Collective::default()
    }
}
