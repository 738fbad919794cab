//! Flags into a config. A flag overrides what the file says.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use gputap_config::{Capture, CollectionPeriod, Component, Config, PauseCalls, Trace};
use gputap_sinks::DEFAULT_FOLDER;

use crate::arguments::{ControlFlags, OutputFlags, RunFlags};

const DEFAULT_NAME: &str = "%tag%-%run%";

pub(crate) fn of_run(flags: &RunFlags) -> Result<Config> {
    let (mut config, trace) = (of_output(&flags.output)?, &flags.trace);
    let kinds = [
        (trace.kernel_trace, Trace::Kernel),
        (trace.memory_copy_trace, Trace::Copy),
        (trace.marker_trace, Trace::Marker),
        (trace.memory_allocation_trace, Trace::Allocation),
        (trace.api_trace, Trace::Api),
    ];
    let kinds: Vec<_> =
        kinds.into_iter().filter_map(|(given, kind)| (given || trace.runtime_trace).then_some(kind)).collect();
    if !kinds.is_empty() {
        config.capture.trace = kinds;
    }
    config.capture.lossless |= flags.lossless;
    control(&mut config.capture, &flags.control)?;
    Ok(config)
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
        stages.push(Component::new("aggregate"));
        stages.len() - 1
    });
    let forms =
        [(flags.mangled_kernels, "mangled"), (flags.truncate_kernels, "truncated"), (flags.kernel_rename, "marker")];
    let renames = forms.into_iter().filter(|form| form.0).map(|(_, form)| {
        let mut stage = Component::new("rename");
        stage.options.set("from", form);
        stage
    });
    stages.splice(aggregate..aggregate, renames);
}

pub(crate) fn of_output(flags: &OutputFlags) -> Result<Config> {
    let mut config = flags.config.as_deref().map(Config::read).transpose()?.unwrap_or_default();
    config.job = flags.job.clone().or(config.job);
    let is_twice_controlled = config.capture.selected_regions && !config.capture.collection_period.is_empty();
    ensure!(!is_twice_controlled, "`selected_regions` and `collection_period` exclude each other");
    choose_stages(&mut config.stages, flags);
    choose_sinks(&mut config.sinks, flags);
    for sink in &mut config.sinks {
        place(sink, flags);
    }
    Ok(config)
}

/// The format that `--output-format` knows this sink by, if it is one that writes files.
fn format_of(sink: &Component) -> Option<&str> {
    match sink.kind.as_str() {
        "parquet" => Some("parquet"),
        "file" => Some(sink.options.text("format").unwrap_or_default()),
        _ => None,
    }
}

fn choose_sinks(sinks: &mut Vec<Component>, flags: &OutputFlags) {
    let formats = &flags.output_format;
    if !formats.is_empty() {
        sinks.retain(|sink| format_of(sink).is_none_or(|format| formats.iter().any(|wanted| wanted == format)));
    }
    for format in formats {
        if !sinks.iter().any(|sink| format_of(sink) == Some(format)) {
            let mut sink = Component::new(if format == "parquet" { "parquet" } else { "file" });
            if sink.kind == "file" {
                sink.options.set("format", format);
            }
            sinks.push(sink);
        }
    }
    if let Some(endpoint) = &flags.otlp {
        if sinks.iter().all(|sink| sink.kind != "otlp") {
            sinks.push(Component::new("otlp"));
        }
        for sink in sinks.iter_mut().filter(|sink| sink.kind == "otlp").take(1) {
            sink.options.set("endpoint", endpoint);
            sink.options.set("protocol", "http");
        }
    }
    if sinks.is_empty() || (flags.output_directory.is_some() && sinks.iter().all(|sink| format_of(sink).is_none())) {
        sinks.push(Component::new("parquet"));
    }
}

/// Applies `-d` and `-o`.
fn place(sink: &mut Component, flags: &OutputFlags) {
    let (folder, name) = (flags.output_directory.as_deref(), flags.output_file.as_deref());
    match (sink.kind.as_str(), folder) {
        ("parquet", Some(folder)) => sink.options.set("url", folder),
        ("file", _) if folder.is_some() || name.is_some() || !sink.options.has("path") => {
            let path = sink.options.text("path").map(Path::new);
            let folder = folder.map(Path::new).or(path.and_then(Path::parent)).unwrap_or(Path::new(DEFAULT_FOLDER));
            let name = name.or(path.and_then(|path| path.file_name()?.to_str())).unwrap_or(DEFAULT_NAME);
            let path = folder.join(name).display().to_string();
            sink.options.set("path", &path);
        }
        _ => {}
    }
}
