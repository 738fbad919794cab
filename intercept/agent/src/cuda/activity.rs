//! CUPTI's activity records, rewritten as ours.

use std::collections::HashSet;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use gputap_ring::record::{self, Direction, Kind, NONE, Transfer};

use super::abi::*;
use super::calls::unwrap_correlation;
use super::library::Cupti;
use crate::name::Name;
use crate::outlet::{BURST_PATIENCE, Outlet};
use crate::session::Session;

/// Of the launches whose kernels came last, between this many and twice as many are remembered.
const REMEMBERED: usize = 1 << 15;

/// The one writer of what CUPTI delivers, whichever thread it delivers on.
pub(super) struct Delivery {
    pub(super) outlet: Outlet,
    lossless: bool,
    dispatches: &'static AtomicU64,
    /// While counters are read, CUPTI gives a kernel more than one record.
    counted: Option<[HashSet<u32>; 2]>,
}

impl Delivery {
    pub(super) fn new(session: &'static Session) -> Self {
        let mut outlet = Outlet::new(session, None, 0);
        let lossless = session.settings.lossless;
        if lossless {
            outlet.on_wait = super::buffers::set_delivery_waits;
        }
        Self {
            outlet,
            lossless,
            dispatches: &session.dispatches,
            counted: (!session.settings.counters.is_empty()).then(Default::default),
        }
    }

    /// # Safety
    /// CUPTI has just completed this buffer, with this many valid bytes.
    pub(super) unsafe fn deliver(&mut self, cupti: &Cupti, buffer: *mut u8, valid: usize) {
        if !self.lossless {
            let hopeless = self.outlet.refused || super::buffers::backlogged();
            self.outlet.patience = if hopeless { Duration::ZERO } else { BURST_PATIENCE };
        }
        let (mut record, mut dropped) = (std::ptr::null(), 0);
        // SAFETY: CUPTI gives records that lie in the buffer, aligned to 8, and start with their kind.
        unsafe {
            while valid > 0 && (cupti.next_record)(buffer, valid, &mut record) == SUCCESS {
                self.translate(record);
            }
            if (cupti.dropped_records)(std::ptr::null_mut(), 0, &mut dropped) == SUCCESS {
                self.outlet.count_dropped(Kind::VendorDrop, dropped as u64);
            }
        }
    }

    unsafe fn translate(&mut self, record: *const u32) {
        macro_rules! transfer {
            ($type:ty, |$copy:ident| $direction:expr, $source:expr) => {{
                let $copy = &*record.cast::<$type>();
                let transfer = Transfer {
                    start: $copy.start,
                    end: $copy.end,
                    correlation: unwrap_correlation($copy.correlation),
                    bytes: $copy.bytes,
                    device: $copy.device,
                    stream: $copy.stream,
                    queue: $copy.channel,
                    graph: $copy.graph,
                    target_device: NONE,
                    direction: $direction,
                    source: $source,
                    target: memory($copy.target.into()),
                };
                self.outlet.emit(&transfer, &[]);
            }};
        }
        // SAFETY: the kind says which struct this is, and the names in it outlive the delivery.
        unsafe {
            match *record {
                KERNEL => {
                    let kernel = &*record.cast::<Kernel>();
                    self.kernel(kernel, Name::from_c(kernel.name));
                }
                MEMCPY => transfer!(Memcpy, |copy| direction(copy.direction), memory(copy.source.into())),
                PEER_MEMCPY => transfer!(PeerMemcpy, |copy| direction(copy.direction), memory(copy.source.into())),
                MEMSET => transfer!(Memset, |copy| Direction::Memset as u16, record::Memory::Unknown as u8),
                MEMORY => self.allocation(&*record.cast()),
                DEVICE => {
                    let device = &*record.cast::<Device>();
                    self.device(device, Name::from_c(device.name));
                }
                _ => {}
            }
        }
    }

    fn kernel(&mut self, kernel: &Kernel, name: Name<'_>) {
        let (correlation, mut token) = (unwrap_correlation(kernel.correlation), 0);
        if let Some([young, old]) = self.counted.as_mut().filter(|_| kernel.graph == 0) {
            if old.contains(&kernel.correlation) || !young.insert(kernel.correlation) {
                return;
            }
            if young.len() == REMEMBERED {
                *old = std::mem::take(young);
            }
            token = correlation;
        }
        let blocks = [kernel.grid_x, kernel.grid_y, kernel.grid_z];
        let block = [kernel.block_x, kernel.block_y, kernel.block_z];
        let record = record::Kernel {
            name: name.id,
            start: kernel.start,
            end: kernel.end,
            correlation,
            token,
            dispatch: self.dispatches.fetch_add(1, Relaxed) + 1,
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
        self.outlet.emit(&record, &[name]);
    }

    fn allocation(&mut self, allocation: &Memory) {
        let &Memory { time, address, bytes, device, .. } = allocation;
        let (memory, freed) = (memory(allocation.memory).into(), (allocation.operation == RELEASE).into());
        let correlation = unwrap_correlation(allocation.correlation);
        self.outlet.emit(&record::Allocation { time, end: 0, correlation, address, bytes, device, memory, freed }, &[]);
    }

    fn device(&mut self, device: &Device, name: Name<'_>) {
        if device.visible == 0 {
            return;
        }
        let architecture = format!("sm_{}{}", device.major, device.minor);
        let hex = format!("{:032x}", u128::from_be_bytes(device.uuid));
        let uuid = format!("GPU-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]);
        let [architecture, uuid] = [&architecture, &uuid].map(|text| Name::new(text.as_bytes()));
        let record = record::Device {
            name: name.id,
            architecture: architecture.id,
            memory_bytes: device.memory_bytes,
            uuid: uuid.id,
            render_minor: 0,
            device: device.id,
            compute_units: device.multiprocessors,
        };
        self.outlet.emit(&record, &[name, architecture, uuid]);
    }
}

fn direction(kind: u8) -> u16 {
    (match kind.into() {
        HOST_TO_DEVICE | HOST_TO_ARRAY => Direction::HostToDevice,
        DEVICE_TO_HOST | ARRAY_TO_HOST => Direction::DeviceToHost,
        DEVICE_TO_DEVICE | ARRAY_TO_ARRAY | ARRAY_TO_DEVICE | DEVICE_TO_ARRAY => Direction::DeviceToDevice,
        HOST_TO_HOST => Direction::HostToHost,
        PEER_TO_PEER => Direction::PeerToPeer,
        _ => Direction::Unknown,
    }) as u16
}

fn memory(kind: u32) -> u8 {
    (match kind {
        PAGEABLE => record::Memory::Pageable,
        PINNED => record::Memory::Pinned,
        ON_DEVICE | ON_DEVICE_STATIC | ARRAY => record::Memory::Device,
        MANAGED | MANAGED_STATIC => record::Memory::Managed,
        _ => record::Memory::Unknown,
    }) as u8
}
