//! Flags into a config. A flag overrides what the file says.

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use gputap_config::{Capture, CollectionPeriod, Component, Config, Options, PauseCalls};
use gputap_core::Run;
use gputap_storage::DEFAULT_FOLDER;
use serde_json::{Value, json};

use crate::arguments::{AttFlags, CaptureFlags, ControlFlags, OutputFlags};
use crate::counters;
use crate::outputs::{self, Naming, OF_A_CONVERSION, OF_A_RUN, format_of};

const RECORDER: &str = "flight_recorder";
/// AMD's viewer shows the hardware's activity from these, in this order.
const ACTIVITY_COUNTERS: &str = "SQ_BUSY_CU_CYCLES SQ_VALU_MFMA_BUSY_CYCLES SQ_ACTIVE_INST_VALU SQ_ACTIVE_INST_LDS \
    SQ_ACTIVE_INST_VMEM SQ_ACTIVE_INST_FLAT SQ_ACTIVE_INST_SCA SQ_ACTIVE_INST_MISC";

pub(crate) fn of_capture(flags: &CaptureFlags) -> Result<Config> {
    let (mut config, trace) = (of_output(&flags.output)?, &flags.trace);
    flags.internals.note();
    let kinds = trace.kinds();
    config.capture.scratch_memory &= !trace.is_off("scratch-memory-trace");
    config.capture.rocm_root = flags.rocm_root.clone().or(config.capture.rocm_root);
    if trace.kokkos_trace && !flags.output.kernel_rename {
        choose_stages(&mut config.stages, &OutputFlags { kernel_rename: true, ..OutputFlags::default() });
    }
    if !kinds.is_empty() {
        config.capture.trace = kinds;
    }
    config.capture.preset = flags.preset.unwrap_or(config.capture.preset);
    config.capture.max_overhead = flags.max_overhead.or(config.capture.max_overhead);
    config.capture.lossless |= flags.lossless;
    config.capture.native_call_sites |= flags.native_call_sites;
    config.capture.armnn |= flags.armnn;
    control(&mut config.capture, &flags.control)?;
    counters::apply(&mut config.capture, &flags.hardware)?;
    thread_trace(&mut config.capture, &flags.att);
    counters::validate(&config.capture)?;
    if flags.flight_recorder && config.stages.iter().all(|stage| stage.kind != RECORDER) {
        config.stages.push(Component::new(RECORDER));
    }
    if config.capture.pc_sampling && config.stages.iter().all(|stage| stage.kind != "pc_decode") {
        config.stages.insert(0, Component::new("pc_decode"));
    }
    Ok(config)
}

fn thread_trace(capture: &mut Capture, flags: &AttFlags) {
    capture.att |= flags.att;
    capture.att_library_path.splice(..0, flags.att_library_path.iter().cloned());
    capture.att_target_cu = flags.att_target_cu.unwrap_or(capture.att_target_cu);
    capture.att_shader_engine_mask = flags.att_shader_engine_mask.unwrap_or(capture.att_shader_engine_mask);
    capture.att_simd_select = flags.att_simd_select.unwrap_or(capture.att_simd_select);
    capture.att_buffer_size = flags.att_buffer_size.unwrap_or(capture.att_buffer_size);
    if !flags.att_gpu_index.is_empty() {
        capture.att_gpus.clone_from(&flags.att_gpu_index);
    }
    capture.att_consecutive_kernels = flags.att_consecutive_kernels.unwrap_or(capture.att_consecutive_kernels);
    capture.att_serialize_all |= flags.att_serialize_all;
    capture.att_counters_target_only |= flags.att_perfcounter_target_only;
    // A period of 0 turns the counters off.
    let period = flags.att_activity.or(flags.att_perfcounter_ctrl);
    let activity = flags.att_activity.map(|_| ACTIVITY_COUNTERS.split(' ').flat_map(str::parse).collect());
    if let Some(counters) = flags.att_perfcounters.clone().or(activity) {
        capture.att_counters = counters;
    }
    match period {
        Some(0) => capture.att_counters.clear(),
        period => capture.att_counter_period = period.unwrap_or(capture.att_counter_period),
    }
}

/// Where thread traces go. They are files, so never into a bucket.
pub(crate) fn trace_folder(config: &Config, flags: &OutputFlags, run: &Run) -> PathBuf {
    let parquet = config.sinks.iter().find(|sink| sink.kind == "parquet").and_then(|sink| sink.options.text("url"));
    let local = |folder: Option<&str>| folder.filter(|folder| !folder.contains("://")).map(PathBuf::from);
    let chosen = local(flags.output_directory.as_deref()).or(config.capture.att_folder.clone()).or(local(parquet));
    gputap_storage::expand_placeholders(&chosen.unwrap_or(DEFAULT_FOLDER.into()).to_string_lossy(), run).into()
}

fn control(capture: &mut Capture, flags: &ControlFlags) -> Result<()> {
    if flags.selected_regions || !flags.collection_period.is_empty() {
        let periods =
            flags.collection_period.iter().map(|text| CollectionPeriod::parse(text, &flags.collection_period_unit));
        capture.collection_period =
            periods.collect::<Result<_, _>>().map_err(|cause| anyhow!("--collection-period: {cause}"))?;
        capture.selected_regions = flags.selected_regions;
    }
    if flags.selected_regions_ref_count {
        capture.pause_calls = PauseCalls::Nest;
    }
    Ok(())
}

/// Puts the flags' stages ahead of the aggregate, which there always is.
fn choose_stages(stages: &mut Vec<Component>, flags: &OutputFlags) {
    let aggregate = stages.iter().position(|stage| stage.kind == "aggregate").unwrap_or_else(|| {
        let place = stages.iter().position(|stage| stage.kind == RECORDER).unwrap_or(stages.len());
        stages.insert(place, Component::new("aggregate"));
        place
    });
    let forms =
        [(flags.mangled_kernels, "mangled"), (flags.truncate_kernels, "truncated"), (flags.kernel_rename, "marker")];
    let renames = forms.into_iter().filter(|form| form.0).map(|(_, form)| rename_from(form));
    stages.splice(aggregate..aggregate, renames);
}

pub(crate) fn rename_from(form: &str) -> Component {
    let mut stage = Component::new("rename");
    stage.options.set("from", form);
    stage
}

pub(crate) fn of_output(flags: &OutputFlags) -> Result<Config> {
    with_naming(flags, OF_A_RUN)
}

pub(crate) fn of_convert(flags: &OutputFlags) -> Result<Config> {
    with_naming(flags, OF_A_CONVERSION)
}

/// The options of the `parquet` sink that writes to a folder or a URL.
pub(crate) fn of_store(url: &str, config: Option<PathBuf>) -> Result<Options> {
    let mut sinks = of_output(&OutputFlags { config, ..OutputFlags::default() })?.sinks;
    sinks.retain(|sink| sink.kind == "parquet");
    sinks.push(Component::new("parquet"));
    let named = sinks.iter().position(|sink| sink.options.text("url") == Some(url));
    let mut options = sinks.swap_remove(named.unwrap_or(0)).options;
    options.set("url", url);
    Ok(options)
}

/// What `--output-config` writes. It has no component's options, which may be secret.
pub(crate) fn described(config: &Config, flags: &OutputFlags) -> Value {
    let (capture, stages): (_, Vec<_>) = (&config.capture, config.stages.iter().map(|stage| &stage.kind).collect());
    let sinks: Vec<_> = config.sinks.iter().map(|sink| format_of(sink).unwrap_or(&sink.kind)).collect();
    let trace: Vec<_> = capture.trace.iter().map(|kind| format!("{kind:?}").to_lowercase()).collect();
    let summary = &flags.summary;
    json!({
        "gputap_version": env!("CARGO_PKG_VERSION"), "trace": trace, "lossless": capture.lossless,
        "step_marker": capture.step_marker, "selected_regions": capture.selected_regions, "stages": stages,
        "sinks": sinks, "raw_output_file": flags.output_file, "kernel_rename": flags.kernel_rename,
        "truncate": flags.truncate_kernels, "demangle": !flags.mangled_kernels,
        "group_by_queue": flags.group_by_queue, "stats": flags.stats, "summary": summary.summary,
        "summary_per_domain": summary.summary_per_domain, "summary_unit": summary.unit().0,
        "summary_file": summary.summary_output_file.as_deref().unwrap_or("stderr"),
        "summary_groups": summary.summary_groups.iter().map(|group| group.0.as_str()).collect::<Vec<_>>(),
        "counters": capture.pmc.iter().map(|name| &name.0).collect::<Vec<_>>(), "pc_sampling": capture.pc_sampling,
    })
}

fn with_naming(flags: &OutputFlags, naming: Naming) -> Result<Config> {
    let mut config = flags.config.as_deref().map(Config::read).transpose()?.unwrap_or_default();
    flags.writer.note();
    config.job = flags.job.clone().or(config.job);
    let is_twice_controlled = config.capture.selected_regions && !config.capture.collection_period.is_empty();
    ensure!(!is_twice_controlled, "`selected_regions` and `collection_period` exclude each other");
    choose_stages(&mut config.stages, flags);
    let mut ahead = config.stages.iter().take_while(|stage| stage.kind != "aggregate");
    ensure!(
        ahead.all(|stage| stage.kind != RECORDER),
        "`{RECORDER}` must come after `aggregate`, which needs all rows"
    );
    outputs::apply(&mut config.sinks, flags, naming);
    Ok(config)
}
