//! Flags into a config. A flag overrides what the file says.

use std::path::Path;

use anyhow::Result;
use gputap_config::{Component, Config, Trace};
use gputap_sinks::DEFAULT_FOLDER;

use crate::arguments::{OutputFlags, RunFlags};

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
    Ok(config)
}

pub(crate) fn of_output(flags: &OutputFlags) -> Result<Config> {
    let mut config = flags.config.as_deref().map(Config::read).transpose()?.unwrap_or_default();
    config.job = flags.job.clone().or(config.job);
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
