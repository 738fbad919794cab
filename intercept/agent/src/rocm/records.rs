//! The SDK's buffered records of kernels, copies and allocations. It delivers them on a thread of its own.

use std::ptr::null;
use std::sync::atomic::Ordering::Relaxed;

use gputap_ring::record::{Kind, Memory, NONE};

use super::abi::*;
use super::delivery::Delivery;
use super::tool::{self, Tool};
use crate::sys::lock;

pub(super) fn configure(tool: &mut Tool) -> Result<(), String> {
    let settings = tool.settings;
    let context = tool.contexts.tracing;
    let buffer = tool.add_buffer(context, on_buffer, 0)?;
    let kinds = [
        (DISPATCHES, settings.kernels),
        (COPIES, settings.copies),
        (ALLOCATIONS, settings.allocations),
        (SCRATCHES, settings.scratch),
    ];
    for (kind, is_wanted) in kinds {
        if is_wanted {
            // SAFETY: the context and the buffer are ours.
            tool.sdk.check("to trace", unsafe { (tool.sdk.trace)(context, kind, null(), 0, buffer) })?;
        }
    }
    Ok(())
}

/// The buffer is lossless, so the SDK's count of dropped records stays 0.
unsafe extern "C" fn on_buffer(_: u64, _: u64, first: *const *const Header, count: usize, _: usize, _: u64) {
    tool::with_recording(|tool, recording| {
        let mut delivery = recording.delivery();
        delivery.update_clock(&tool.sdk);
        // SAFETY: the SDK's contract.
        unsafe {
            for header in array(first, count).iter().filter_map(|header| header.as_ref()) {
                if header.category != TRACING || translate(header, tool, &mut delivery).is_none() {
                    delivery.emitter.count_dropped(Kind::VendorDrop, 1);
                }
            }
        }
    });
}

/// Returns `None` for a record of an unknown kind, or one that is too short.
///
/// # Safety
/// The SDK has just delivered it.
unsafe fn translate(header: &Header, tool: &Tool, delivery: &mut Delivery) -> Option<()> {
    let device_of = |agent| tool.gpu(agent).map_or(NONE, |gpu| gpu.device);
    if [DISPATCHES, COPIES].contains(&header.kind) {
        tool.undelivered.fetch_sub(1, Relaxed);
    }
    // SAFETY: the kind says which struct this is.
    unsafe {
        match header.kind {
            DISPATCHES => {
                let dispatch = sized::<Dispatch>(header.payload)?;
                let has_counters = !tool.settings.counters.is_empty();
                delivery.write_kernel(dispatch, device_of(dispatch.launch.agent), has_counters, &lock(&tool.code));
            }
            COPIES => {
                let copy = sized::<Transfer>(header.payload)?;
                delivery.write_transfer(copy, device_of(copy.source), device_of(copy.target));
            }
            ALLOCATIONS => {
                let allocation = sized::<Allocation>(header.payload)?;
                let device = device_of(allocation.agent);
                let is_free = [FREE, FREE_VIRTUAL].contains(&allocation.operation);
                let memory = match device {
                    // A free does not name its agent.
                    NONE if is_free => Memory::Unknown,
                    NONE => Memory::Pinned,
                    _ => Memory::Device,
                };
                delivery.write_allocation(gputap_ring::record::Allocation {
                    time: allocation.start,
                    end: allocation.end,
                    correlation: allocation.correlation,
                    address: allocation.address,
                    bytes: allocation.bytes,
                    tid: allocation.tid,
                    device,
                    memory: memory as u16,
                    freed: is_free.into(),
                });
            }
            SCRATCHES => {
                let scratch = sized::<Scratch>(header.payload)?;
                delivery.write_allocation(gputap_ring::record::Allocation {
                    time: scratch.start,
                    end: scratch.end,
                    correlation: scratch.correlation,
                    address: 0,
                    bytes: scratch.bytes,
                    tid: scratch.tid,
                    device: device_of(scratch.agent),
                    memory: Memory::Scratch as u16,
                    freed: (scratch.operation != TAKE_SCRATCH).into(),
                });
            }
            _ => return None,
        }
    }
    Some(())
}
