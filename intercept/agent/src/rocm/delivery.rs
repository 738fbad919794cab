//! The SDK's buffered records, rewritten as ours. It delivers them on a thread of its own.

use std::ptr::null;

use gputap_ring::record::{self, Direction, Kind, Memory, NONE};

use super::abi::*;
use super::calls::unpack;
use super::code::Code;
use super::{Tool, sampler};
use crate::lock;
use crate::outlet::Outlet;
use crate::session::Session;

/// A smaller change in the distance between two clocks is the noise of reading them.
const CLOCK_STEP_NS: u64 = 100_000;

pub(super) struct Delivery {
    pub(super) outlet: Outlet,
    /// The wall clock less the SDK's, which counts from the boot.
    offset_ns: u64,
}

pub(super) fn configure(tool: &mut Tool) -> Result<(), String> {
    let (buffer, it) = (tool.add_buffer(tool.contexts.tracing, 0)?, tool.settings);
    let kinds =
        [(DISPATCHES, it.kernels), (COPIES, it.copies), (ALLOCATIONS, it.allocations), (SCRATCHES, it.allocations)];
    // SAFETY: the context and the buffer are ours.
    let trace =
        |kind| tool.sdk.check("to trace", unsafe { (tool.sdk.trace)(tool.contexts.tracing, kind, null(), 0, buffer) });
    kinds.into_iter().filter(|kind| kind.1).try_for_each(|(kind, _)| trace(kind))
}

/// The buffers are lossless, so the SDK's count of dropped records stays 0.
pub(super) unsafe extern "C" fn on_buffer(
    _: u64,
    _: u64,
    first: *const *const Header,
    count: usize,
    device: usize,
    _: u64,
) {
    super::visiting(|tool, visit| {
        let (mut delivery, mut samples) = (visit.delivery(), sampler::Sums::default());
        delivery.tie_clocks(tool);
        // SAFETY: the SDK's contract.
        unsafe {
            for header in array(first, count).iter().filter_map(|header| header.as_ref()) {
                let understood = match header.category {
                    TRACING => delivery.translate(tool, header),
                    SAMPLING => samples.add(header),
                    _ => None,
                };
                delivery.outlet.count_dropped(Kind::VendorDrop, understood.is_none().into());
            }
        }
        samples.send(device as u32, tool, &mut delivery);
    });
}

impl Delivery {
    pub(super) fn new(session: &'static Session) -> Self {
        Self { outlet: Outlet::for_bursts(session), offset_ns: 0 }
    }

    fn tie_clocks(&mut self, tool: &Tool) {
        let attempt = |_| {
            let (before, mut now) = (crate::unix_now_ns(), 0);
            // SAFETY: it writes a number.
            unsafe { (tool.sdk.timestamp)(&mut now) };
            (crate::unix_now_ns().wrapping_sub(before), before.wrapping_sub(now))
        };
        // The quickest of three was not interrupted.
        let measured = (0..3).map(attempt).min().unwrap_or_default().1;
        if measured.abs_diff(self.offset_ns) > CLOCK_STEP_NS {
            self.offset_ns = measured;
        }
    }

    pub(super) fn unix_ns(&self, time: u64) -> u64 {
        if time == 0 { 0 } else { time.wrapping_add(self.offset_ns) }
    }

    unsafe fn translate(&mut self, tool: &Tool, header: &Header) -> Option<()> {
        let device = |agent| tool.gpu(agent).map_or(NONE, |gpu| gpu.device);
        // SAFETY: the kind says which struct this is.
        unsafe {
            match header.kind {
                DISPATCHES => {
                    let dispatch = sized::<Dispatch>(header.payload)?;
                    let is_counted = !tool.settings.counters.is_empty();
                    self.kernel(dispatch, device(dispatch.launch.agent), is_counted, &lock(&tool.code));
                }
                COPIES => {
                    let copy = sized::<Transfer>(header.payload)?;
                    self.transfer(copy, device(copy.source), device(copy.target));
                }
                ALLOCATIONS => {
                    let &Allocation { operation, correlation, start, end, agent, address, bytes, .. } =
                        sized(header.payload)?;
                    let (device, freed) = (device(agent), [FREE, FREE_VIRTUAL].contains(&operation));
                    // A free does not name its agent.
                    let memory = [Memory::Device, if freed { Memory::Unknown } else { Memory::Pinned }]
                        [usize::from(device == NONE)];
                    self.allocation([start, end, correlation, address, bytes], device, memory, freed);
                }
                SCRATCHES => {
                    let &Scratch { operation, correlation, agent, start, end, bytes, .. } = sized(header.payload)?;
                    self.allocation(
                        [start, end, correlation, 0, bytes],
                        device(agent),
                        Memory::Scratch,
                        operation != TAKE_SCRATCH,
                    );
                }
                _ => return None,
            }
        }
        Some(())
    }

    fn kernel(&mut self, dispatch: &Dispatch, device: u32, is_counted: bool, code: &Code) {
        let (launch, (correlation, stream)) = (&dispatch.launch, unpack(dispatch.stamp, dispatch.correlation));
        let kernel = code.kernel(launch.kernel);
        let [registers, accum_registers, scalar_registers] = kernel.registers;
        let record = record::Kernel {
            name: kernel.name().id,
            start: self.unix_ns(dispatch.start),
            end: self.unix_ns(dispatch.end),
            correlation,
            dispatch: launch.dispatch,
            token: if is_counted { launch.dispatch } else { 0 },
            grid: launch.grid.map(u64::from),
            block: launch.block.map(|threads| threads as u16),
            registers,
            accum_registers: accum_registers.into(),
            scalar_registers: scalar_registers.into(),
            shared_bytes: launch.shared_bytes,
            scratch_bytes: launch.scratch_bytes,
            device,
            stream,
            queue: launch.queue as u32,
            graph: 0,
        };
        self.outlet.emit(&record, &[kernel.name()]);
    }

    fn transfer(&mut self, copy: &Transfer, source: u32, target: u32) {
        let direction = match copy.operation {
            HOST_TO_HOST => Direction::HostToHost,
            HOST_TO_DEVICE => Direction::HostToDevice,
            DEVICE_TO_HOST => Direction::DeviceToHost,
            DEVICE_TO_DEVICE if source != target => Direction::PeerToPeer,
            DEVICE_TO_DEVICE => Direction::DeviceToDevice,
            _ => Direction::Unknown,
        };
        let memory = |device| if device == NONE { Memory::Unknown } else { Memory::Device } as u8;
        let (correlation, stream) = unpack(copy.stamp, copy.correlation);
        let record = record::Transfer {
            start: self.unix_ns(copy.start),
            end: self.unix_ns(copy.end),
            correlation,
            bytes: copy.bytes,
            device: if source == NONE { target } else { source },
            target_device: if matches!(direction, Direction::PeerToPeer) { target } else { NONE },
            stream,
            queue: NONE,
            graph: 0,
            direction: direction as u16,
            source: memory(source),
            target: memory(target),
        };
        self.outlet.emit(&record, &[]);
    }

    fn allocation(
        &mut self,
        [start, end, correlation, address, bytes]: [u64; 5],
        device: u32,
        memory: Memory,
        freed: bool,
    ) {
        let (time, end, memory, freed) = (self.unix_ns(start), self.unix_ns(end), memory as u16, freed.into());
        self.outlet.emit(&record::Allocation { time, end, correlation, address, bytes, device, memory, freed }, &[]);
    }
}
