//! PC sampling, by the host's traps or by the GPU's own sampler. gputap finds the samples' kernels and lines.

use std::collections::HashMap;
use std::ffi::c_void;

use gputap_ring::Settings;
use gputap_ring::record::Samples;

use super::Tool;
use super::abi::*;
use super::delivery::Delivery;
use super::library::collect;
use crate::lock;
use crate::name::Name;

const METHODS: [(u32, &str); 2] = [(STOCHASTIC, "stochastic"), (HOST_TRAP, "host_trap")];
/// Each with its usual interval.
const UNITS: [(u32, &str, u64); 3] =
    [(CYCLES, "cycles", 1 << 20), (TIME, "time", 1000), (INSTRUCTIONS, "instructions", 1 << 20)];
/// Why a wave did not issue, by the SDK's number, in the words that `convert` gives rocprofv3's.
const STALLS: [&str; LAST_STALL as usize + 1] = [
    "none",
    "no_instruction_available",
    "alu_dependency",
    "waitcnt",
    "internal_instruction",
    "barrier_wait",
    "arbiter_not_win",
    "arbiter_win_ex_stall",
    "other_wait",
    "sleep_wait",
];

/// The best of a GPU's ways to sample that the user allows, and its interval.
fn choose(offered: &[Sampling], settings: &Settings) -> Result<(Sampling, u64), String> {
    let named = |way: &Sampling| {
        let (method, unit) = (METHODS.iter().find(|it| it.0 == way.method)?, UNITS.iter().find(|it| it.0 == way.unit)?);
        Some((*way, method.1, unit.1, unit.2))
    };
    let ways: Vec<_> = offered.iter().filter_map(named).collect();
    let allows = |wanted: &str, word| wanted.is_empty() || wanted == word;
    let allowed = ways.iter().filter(|way| allows(&settings.pc_method, way.1) && allows(&settings.pc_unit, way.2));
    let &(way, .., usual) = allowed.min_by_key(|way| way.0.method != STOCHASTIC).ok_or_else(|| {
        let words: Vec<_> = ways.iter().map(|way| format!("{} by {}", way.1, way.2)).collect();
        format!("the GPU offers {}", if words.is_empty() { "no sampling".to_owned() } else { words.join(" and ") })
    })?;
    let interval = if settings.pc_interval == 0 { usual } else { settings.pc_interval };
    let interval = if way.flags & u64::from(POWERS_OF_TWO) != 0 { 1 << interval.ilog2() } else { interval };
    Ok((way, interval.max(way.least).min(way.most)))
}

pub(super) fn configure(tool: &mut Tool) -> Result<(), String> {
    unsafe extern "C" fn offer(first: *const Sampling, count: usize, all: *mut c_void) -> u32 {
        // SAFETY: the SDK's contract.
        unsafe { collect(0, first, count, all) }
    }
    let gpus: Vec<_> = tool.gpus.iter().filter(|gpu| gpu.is_used).map(|gpu| (gpu.agent, gpu.device)).collect();
    // One GPU that cannot be sampled does not keep the others from it.
    let start = |(agent, device)| {
        let mut offered = Vec::<Sampling>::new();
        // SAFETY: the vector outlives the call.
        let status = unsafe { (tool.sdk.samplings)(agent, offer, (&raw mut offered).cast()) };
        tool.sdk.check("to say how it samples", status)?;
        let ((way, interval), buffer) =
            (choose(&offered, tool.settings)?, tool.add_buffer(tool.contexts.hardware, device)?);
        // SAFETY: the context and the buffer are ours.
        tool.sdk.check("to sample", unsafe {
            (tool.sdk.sample)(tool.contexts.hardware, agent, way.method, way.unit, interval, buffer, 0)
        })
    };
    gpus.into_iter().map(start).fold(Ok(()), Result::and)
}

/// Object, offset, dispatch and stall.
type Place = (u64, u64, u64, &'static str);

/// One buffer's samples by place: the time of the first, and their count.
#[derive(Default)]
pub(super) struct Sums(HashMap<Place, (u64, u32), foldhash::fast::FixedState>);

impl Sums {
    /// `None` for a sample that is too short. The invalid ones, which all sampling gives, say nothing and are no loss.
    ///
    /// # Safety
    /// The SDK has just delivered it.
    pub(super) unsafe fn add(&mut self, header: &Header) -> Option<()> {
        // SAFETY: the kind says which struct this is.
        let (key, time) = unsafe {
            match header.kind {
                TRAP_SAMPLE => {
                    sized(header.payload).map(|it: &TrapSample| ((it.object, it.offset, it.dispatch, ""), it.time))?
                }
                STOCHASTIC_SAMPLE => {
                    let it = sized::<StochasticSample>(header.payload)?;
                    let stall = STALLS.get(it.snapshot as usize & 0xf).unwrap_or(&"unknown");
                    ((it.object, it.offset, it.dispatch, if it.wave & 1 == 1 { "" } else { *stall }), it.time)
                }
                _ => return Some(()),
            }
        };
        self.0.entry(key).or_insert((time, 0)).1 += 1;
        Some(())
    }

    pub(super) fn send(self, device: u32, tool: &Tool, delivery: &mut Delivery) {
        for ((object, offset, dispatch, stall), (time, count)) in self.0 {
            let (object, stall, time) =
                (lock(&tool.code).key_of(object), Name::new(stall.as_bytes()), delivery.unix_ns(time));
            delivery.outlet.emit(
                &Samples { object, function: 0, offset, stall: stall.id, time, dispatch, count, device },
                &[stall],
            );
        }
    }
}
