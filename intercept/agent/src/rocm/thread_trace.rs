//! Thread traces of chosen dispatches. Their raw streams go to gputap, which has them decoded.

use gputap_ring::Attachment;

use super::abi::*;
use super::counters::counter_ids;
use super::gpus::Gpu;
use super::tool::{self, Tool};

/// The SDK passes one word from a dispatch to its streams. Ours has this tag in its high bits, above the dispatch's id.
const TAG: u64 = 0xa77e << 48;
const HIGH_BITS: u64 = 0xffff << 48;

fn parameters(tool: &Tool, gpu: &Gpu) -> Result<Vec<Parameter>, String> {
    let settings = tool.settings;
    let mut values = vec![
        (TARGET_CU, settings.att_cu),
        (ENGINE_MASK, settings.att_engines),
        (SIMD_SELECT, settings.att_simds),
        (BUFFER_SIZE, settings.att_bytes),
    ];
    values.extend(settings.att_serializes_all.then_some((SERIALIZE_ALL, 1)));
    let counters: Vec<_> = settings.att_counters.split(' ').filter_map(|word| word.split_once(':')).collect();
    let mut ids = Vec::new();
    if !counters.is_empty() {
        values.push((COUNTER_PERIOD, settings.att_counter_period));
        values.extend(settings.att_counters_target_only.then_some((UNCOUNTED_CUS, !(1 << settings.att_cu))));
        ids = counter_ids(&tool.sdk, gpu, counters.iter().map(|counter| counter.0))?;
    }
    let counted = ids.into_iter().zip(counters).map(|(value, (_, mask))| Parameter {
        kind: TRACE_COUNTER,
        value,
        simds: mask.parse().unwrap_or(0xf),
    });
    Ok(values.into_iter().map(|(kind, value)| Parameter { kind, value, simds: 0 }).chain(counted).collect())
}

pub(super) fn configure(tool: &Tool) -> Result<(), String> {
    let (chosen, context) = (tool.settings.att_gpus, tool.contexts.hardware);
    let is_chosen = |gpu: &&Gpu| chosen == 0 || chosen.checked_shr(gpu.device).is_some_and(|bits| bits & 1 == 1);
    let gpus: Vec<_> = tool.gpus.iter().filter(|gpu| gpu.is_used).filter(is_chosen).collect();
    if gpus.is_empty() && chosen != 0 {
        return Err("this process has none of the GPUs of --att-gpu-index".into());
    }
    for gpu in gpus {
        let all = parameters(tool, gpu)?;
        // SAFETY: it copies the parameters, and the callbacks are never unloaded.
        let status =
            unsafe { (tool.sdk.trace_threads)(context, gpu.agent, all.as_ptr(), all.len(), on_dispatch, on_stream, 0) };
        tool.sdk.check("to take the `att` settings", status)?;
    }
    Ok(())
}

/// The third and the fourth argument are one struct of correlation ids.
unsafe extern "C" fn on_dispatch(
    _: u64,
    _: u64,
    _: u64,
    _: u64,
    kernel: u64,
    dispatch: u64,
    _: usize,
    word: *mut u64,
) -> u32 {
    // SAFETY: the SDK passes a place to write to.
    unsafe { *word = TAG | dispatch };
    if tool::with_recording(|tool, recording| recording.wants(tool, kernel)) { TRACE_IT } else { 0 }
}

/// Later 1.x releases pass flags ahead of our word, and the first ones do not.
unsafe extern "C" fn on_stream(agent: u64, engine: u64, first: *const u8, bytes: usize, fifth: u64, sixth: u64) {
    let word = if fifth & HIGH_BITS == TAG { fifth } else { sixth };
    tool::with_recording(|tool, recording| {
        // The SDK does not say that a stream was cut off. The engines share the buffer.
        let room = tool.settings.att_bytes / u64::from(tool.settings.att_engines.count_ones().max(1));
        let attachment = Attachment::Stream {
            agent,
            device: tool.gpu(agent).map_or(0, |gpu| gpu.device),
            engine,
            dispatch: word & !HIGH_BITS,
        };
        // SAFETY: the SDK's contract.
        let reason = if !recording.session.send_attachment(attachment, unsafe { array(first, bytes) }) {
            "thread traces could not be handed over"
        } else if bytes as u64 >= room / 20 * 19 {
            "thread traces filled their buffer, and may lack their ends; raise --att-buffer-size"
        } else {
            return;
        };
        recording.delivery().emitter.report_loss(reason, 1);
    });
}
