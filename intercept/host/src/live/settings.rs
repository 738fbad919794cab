//! Turns the config into the settings that the interceptor gets.

use std::path::PathBuf;

use gputap_config::{Capture, PauseCalls, Preset, Trace};
use gputap_core::Run;
use gputap_ring::record::Api;
use gputap_ring::{Settings, Ticks};

pub(super) fn of(capture: &Capture, run: &Run, attached: bool) -> Settings {
    let has = |kind| capture.trace.contains(&kind);
    let reads_hardware = !capture.pmc.is_empty() || capture.pc_sampling || capture.timer_counters || capture.att;
    let hsa = [
        (Trace::HsaCore, Api::HsaCore),
        (Trace::HsaAmd, Api::HsaAmd),
        (Trace::HsaImage, Api::HsaImage),
        (Trace::HsaFinalizer, Api::HsaFinalize),
    ];
    let others =
        [(Trace::HipCompiler, Api::HipCompiler), (Trace::Rocdecode, Api::Rocdecode), (Trace::Rocjpeg, Api::Rocjpeg)];
    let hsa = hsa.into_iter().filter(|&(kind, _)| has(kind) || has(Trace::Hsa));
    let more_apis = hsa.chain(others.into_iter().filter(|&(kind, _)| has(kind)));
    let text_of = |path: Option<PathBuf>| path.unwrap_or_default().to_string_lossy().into_owned();
    Settings {
        socket: format!("gputap/{}/{}", std::process::id(), run.id()),
        uid: rustix::process::geteuid().as_raw(),
        buffer_words: (capture.ring_size.0 as usize).next_power_of_two() / 8,
        lossless: capture.lossless,
        flush_ms: capture.flush_every.0.as_millis() as u64,
        max_overhead: capture.max_overhead.map_or(0.0, |budget| budget.0),
        hang_after_ms: capture.hang_after.0.as_millis() as u64,
        sample_every_ms: if capture.preset == Preset::Light { capture.sample_every.0.as_millis() as u64 } else { 0 },
        sample_for_ms: capture.sample_for.0.as_millis() as u64,
        gpu: reads_hardware || capture.trace.iter().any(|&kind| kind != Trace::Marker && kind != Trace::Kokkos),
        // A counter's row takes its name and times from the kernel's record.
        kernels: has(Trace::Kernel) || !capture.pmc.is_empty(),
        copies: has(Trace::Copy),
        allocations: has(Trace::Allocation),
        markers: has(Trace::Marker) || has(Trace::Kokkos),
        api: has(Trace::Api) || has(Trace::Hsa),
        scratch: has(Trace::Allocation) && capture.scratch_memory,
        more_apis: more_apis.map(|(_, api)| 1 << api as u32).sum(),
        kokkos: has(Trace::Kokkos),
        sdk: text_of(crate::rocm::sdk(capture.rocm_root.as_deref()).ok()),
        is_sdk_named: capture.rocm_root.is_some(),
        extra_counters: text_of(capture.extra_counters.as_ref().and_then(|path| std::path::absolute(path).ok())),
        starts_paused: capture.selected_regions,
        obeys_pauses: capture.pause_calls != PauseCalls::Ignore && capture.collection_period.is_empty(),
        nests_pauses: capture.pause_calls == PauseCalls::Nest,
        ticks: Ticks::best(),
        step_marker: capture.live_step_marker(),
        // A user who names the optimizer's kernels wants the steps that those give.
        framework_steps: capture.step_kernel.0.as_str() == Capture::default().step_kernel.0.as_str(),
        call_sites: capture.call_sites,
        native_call_sites: capture.native_call_sites,
        host_samples: capture.host_samples,
        attached,
        counters: capture.pmc.iter().map(|name| name.0.as_str()).collect::<Vec<_>>().join(" "),
        kernel_include: capture.kernel_include.0.clone(),
        kernel_exclude: capture.kernel_exclude.0.clone(),
        kernel_iterations: capture.kernel_iterations.to_string(),
        timer_counters: capture.timer_counters,
        pc_sampling: capture.pc_sampling,
        pc_method: capture.pc_sampling_method.map_or("", |method| method.word()).to_owned(),
        pc_unit: capture.pc_sampling_unit.map_or("", |unit| unit.word()).to_owned(),
        pc_interval: capture.pc_sampling_interval.map_or(0, |interval| interval.get().into()),
        att: capture.att,
        att_cu: capture.att_target_cu.into(),
        att_engines: capture.att_shader_engine_mask.into(),
        att_simds: capture.att_simd_select.into(),
        att_bytes: capture.att_buffer_size.0,
        att_gpus: capture.att_gpus.iter().fold(0, |bits, &gpu| bits | 1 << gpu),
        att_consecutive: if capture.att { capture.att_consecutive_kernels.into() } else { 0 },
        att_serializes_all: capture.att_serialize_all,
        att_counters: Vec::from_iter(capture.att_counters.iter().map(|it| format!("{}:{}", it.name.0, it.simds)))
            .join(" "),
        att_counter_period: capture.att_counter_period.into(),
        att_counters_target_only: capture.att_counters_target_only,
    }
}
