//! CUPTI's activity records, rewritten as the ring's.

use std::collections::HashSet;
use std::ffi::c_char;
use std::sync::atomic::Ordering::Relaxed;

use gputap_ring::record::{self, Direction, Kind, NONE, Transfer};

use super::abi::*;
use super::buffers;
use super::clock::Clock;
use super::correlation::widen_correlation;
use super::graphs::GraphNodes;
use super::guest::GUEST;
use super::library::Cupti;
use super::rest::Load;
use crate::emitter::Emitter;
use crate::name::Name;
use crate::session::Session;

/// The one writer of what CUPTI delivers, whichever thread it delivers on.
pub(super) struct Delivery {
    session: &'static Session,
    emitter: Emitter,
    clock: Clock,
    graph_nodes: &'static GraphNodes,
    /// The number of kernels so far, which is the latest one's dispatch id.
    dispatches: u64,
    /// Only while counters are read, since CUPTI then gives a kernel more than one record.
    recent_launches: Option<RecentLaunches>,
    pub(super) load: Load,
}

/// The correlation ids of the latest kernels, in two generations.
#[derive(Default)]
struct RecentLaunches {
    young: HashSet<u32>,
    old: HashSet<u32>,
}

impl RecentLaunches {
    const GENERATION: usize = 1 << 15;

    /// Returns whether the id is new.
    fn insert(&mut self, correlation: u32) -> bool {
        let is_new = !self.old.contains(&correlation) && self.young.insert(correlation);
        if self.young.len() == Self::GENERATION {
            self.old = std::mem::take(&mut self.young);
        }
        is_new
    }
}

/// The kernels' names in one buffer, by their addresses. All records of a kernel share one string, which can have
/// thousands of bytes. After a module is unloaded an address can mean another name, so no cache outlives its buffer.
struct NameCache<'a>([Name<'a>; 256]);

impl<'a> NameCache<'a> {
    /// # Safety
    /// `text` is null, or a C string that lives for `'a`.
    #[inline]
    unsafe fn get(&mut self, text: *const c_char) -> Name<'a> {
        const FIBONACCI: usize = 0x9e37_79b9_7f4a_7c15;
        let cached = &mut self.0[(text as usize).wrapping_mul(FIBONACCI) >> 56];
        if cached.bytes.as_ptr() != text.cast() {
            // SAFETY: the caller's promise.
            *cached = unsafe { Name::from_c(text) };
        }
        *cached
    }
}

impl Delivery {
    pub(super) fn new(session: &'static Session, graph_nodes: &'static GraphNodes) -> Self {
        let mut emitter = Emitter::for_activity(session);
        if session.settings.lossless {
            emitter.on_wait = buffers::set_delivery_waits;
        }
        let recent_launches = (!session.settings.counters.is_empty()).then(RecentLaunches::default);
        Self {
            session,
            emitter,
            clock: Clock::Unix,
            graph_nodes,
            dispatches: 0,
            recent_launches,
            load: Load::default(),
        }
    }

    /// Finds out which clock CUPTI uses now. Call it whenever tracing starts.
    pub(super) fn find_clock(&mut self, cupti: &Cupti) {
        self.clock = Clock::new(|| GUEST.cupti_now(cupti));
    }

    /// # Safety
    /// CUPTI has just completed this buffer, with this many valid bytes.
    pub(super) unsafe fn deliver(&mut self, cupti: &Cupti, buffer: *mut u8, valid: usize) {
        if buffers::is_backlogged() && !self.session.settings.lossless {
            self.emitter.stop_waiting();
        } else {
            self.emitter.start_burst();
        }
        self.clock.update(|| GUEST.cupti_now(cupti));
        if let Some(sampling) = &self.session.sampling {
            self.load.begin_at(sampling.warm_ns.load(Relaxed));
        }
        let mut names = NameCache([Name::default(); _]);
        let mut record = std::ptr::null();
        let mut dropped = 0;
        // SAFETY: CUPTI gives records that lie in the buffer, are aligned to 8, and start with their kind.
        unsafe {
            while valid > 0 && (cupti.next_record)(buffer, valid, &mut record) == SUCCESS {
                self.translate(record, &mut names);
            }
            if (cupti.dropped_records)(std::ptr::null_mut(), 0, &mut dropped) == SUCCESS {
                self.emitter.count_dropped(Kind::VendorDrop, dropped as u64);
            }
        }
    }

    unsafe fn translate(&mut self, record: *const u32, names: &mut NameCache<'_>) {
        // The three structs for copies have these fields in common, at different offsets.
        macro_rules! write_transfer {
            ($copy:ident, $direction:expr, $source:expr) => {{
                let transfer = Transfer {
                    start: self.clock.unix_ns($copy.start),
                    end: self.clock.unix_ns($copy.end),
                    correlation: widen_correlation($copy.correlation),
                    call_site: self.graph_nodes.site_of($copy.node),
                    bytes: $copy.bytes,
                    device: $copy.device,
                    stream: $copy.stream,
                    queue: $copy.channel,
                    graph: $copy.graph,
                    target_device: NONE,
                    direction: $direction as u16,
                    source: $source as u8,
                    target: memory($copy.target.into()) as u8,
                };
                self.emitter.emit(&transfer, &[]);
            }};
        }
        // SAFETY: the kind says which struct this is, and the names in it outlive the delivery.
        unsafe {
            match *record {
                KERNEL => {
                    let kernel = &*record.cast::<Kernel>();
                    self.write_kernel(kernel, names.get(kernel.name));
                }
                // Older releases must trace copies even where nobody wants them.
                MEMCPY | PEER_MEMCPY | MEMSET if !self.session.settings.copies => {}
                MEMCPY => {
                    let copy = &*record.cast::<Memcpy>();
                    write_transfer!(copy, direction(copy.direction), memory(copy.source.into()));
                }
                PEER_MEMCPY => {
                    let copy = &*record.cast::<PeerMemcpy>();
                    write_transfer!(copy, direction(copy.direction), memory(copy.source.into()));
                }
                MEMSET => {
                    let memset = &*record.cast::<Memset>();
                    write_transfer!(memset, Direction::Memset, record::Memory::Unknown);
                }
                MEMORY => self.write_allocation(&*record.cast()),
                DEVICE => {
                    let device = &*record.cast::<Device>();
                    self.write_device(device, Name::from_c(device.name));
                }
                _ => {}
            }
        }
    }

    #[inline]
    fn write_kernel(&mut self, kernel: &Kernel, name: Name<'_>) {
        let correlation = widen_correlation(kernel.correlation);
        let mut token = 0;
        // The kernels of a graph share one correlation id, and get no counters.
        if let Some(recent) = self.recent_launches.as_mut().filter(|_| kernel.graph == 0) {
            if !recent.insert(kernel.correlation) {
                return;
            }
            token = correlation;
        }
        self.dispatches += 1;
        let blocks = [kernel.grid_x, kernel.grid_y, kernel.grid_z];
        let block = [kernel.block_x, kernel.block_y, kernel.block_z];
        let mut record = record::Kernel {
            name: name.id,
            start: self.clock.unix_ns(kernel.start),
            end: self.clock.unix_ns(kernel.end),
            correlation,
            call_site: self.graph_nodes.site_of(kernel.node),
            token,
            dispatch: self.dispatches,
            grid: std::array::from_fn(|axis| u64::from(blocks[axis]) * u64::from(block[axis])),
            block: block.map(|threads| threads as u16),
            registers: kernel.registers,
            accum_registers: NONE,
            scalar_registers: NONE,
            shared_bytes: kernel.static_shared.saturating_add(kernel.dynamic_shared),
            scratch_bytes: kernel.local_per_thread,
            device: kernel.device,
            stream: kernel.stream,
            queue: kernel.channel,
            graph: kernel.graph,
        };
        if !self.load.add(record.start, record.end, kernel.graph != 0) {
            // An end before the start gives a row with no duration. One of 0 would say that the kernel still runs.
            record.end = 1;
        }
        self.emitter.emit(&record, &[name]);
    }

    fn write_allocation(&mut self, allocation: &Memory) {
        let record = record::Allocation {
            time: self.clock.unix_ns(allocation.time),
            end: 0,
            correlation: widen_correlation(allocation.correlation),
            address: allocation.address,
            bytes: allocation.bytes,
            tid: 0,
            device: allocation.device,
            memory: memory(allocation.memory) as u16,
            freed: (allocation.operation == RELEASE).into(),
        };
        self.emitter.emit(&record, &[]);
    }

    fn write_device(&mut self, device: &Device, name: Name<'_>) {
        if device.visible == 0 {
            return;
        }
        let architecture = format!("sm_{}{}", device.major, device.minor);
        // The instances of one GPU are different devices, so each goes by its own id, as `nvidia-smi -L` shows it.
        let uuid = if device.is_mig != 0 { uuid_text("MIG", device.mig_uuid) } else { uuid_text("GPU", device.uuid) };
        let architecture = Name::new(architecture.as_bytes());
        let uuid = Name::new(uuid.as_bytes());
        // Of a multiprocessor, by CUDA's programming guide.
        let schedulers = if (device.major, device.minor) == (6, 0) { 2 } else { 4 };
        let record = record::Device {
            name: name.id,
            architecture: architecture.id,
            memory_bytes: device.memory_bytes,
            uuid: uuid.id,
            render_minor: 0,
            device: device.id,
            compute_units: device.multiprocessors,
            simds: device.multiprocessors.saturating_mul(schedulers),
            waves_per_simd: (device.warps / schedulers) as u16,
            wave_size: device.warp_size as u16,
        };
        self.emitter.emit(&record, &[name, architecture, uuid]);
    }
}

fn uuid_text(prefix: &str, bytes: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    format!("{prefix}-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
}

fn direction(kind: u8) -> Direction {
    match kind.into() {
        HOST_TO_DEVICE | HOST_TO_ARRAY => Direction::HostToDevice,
        DEVICE_TO_HOST | ARRAY_TO_HOST => Direction::DeviceToHost,
        DEVICE_TO_DEVICE | ARRAY_TO_ARRAY | ARRAY_TO_DEVICE | DEVICE_TO_ARRAY => Direction::DeviceToDevice,
        HOST_TO_HOST => Direction::HostToHost,
        PEER_TO_PEER => Direction::PeerToPeer,
        _ => Direction::Unknown,
    }
}

fn memory(kind: u32) -> record::Memory {
    match kind {
        PAGEABLE => record::Memory::Pageable,
        PINNED => record::Memory::Pinned,
        ON_DEVICE | ON_DEVICE_STATIC | ARRAY => record::Memory::Device,
        MANAGED | MANAGED_STATIC => record::Memory::Managed,
        _ => record::Memory::Unknown,
    }
}
