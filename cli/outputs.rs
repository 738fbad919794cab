//! Which sinks the flags ask for, and where their files go.

use std::path::Path;

use gputap_config::Component;
use gputap_formats::Format;
use gputap_storage::DEFAULT_FOLDER;

use crate::arguments::OutputFlags;

/// The name of a format's files where none is given. Those of rocprofv3 are named as it names them.
pub(crate) type Naming = fn(&Format) -> &'static str;
pub(crate) const OF_A_RUN: Naming = |format| if format.is_in_rocprofv3 { "%hostname%/%pid%" } else { "%tag%-%run%" };
pub(crate) const OF_A_CONVERSION: Naming = |_| "out";

/// The format that `--output-format` knows this sink by, if it is one that writes files.
pub(crate) fn format_of(sink: &Component) -> Option<&str> {
    match sink.kind.as_str() {
        "parquet" => Some("parquet"),
        "file" => Some(main_name(sink.options.text("format").unwrap_or_default())),
        _ => None,
    }
}

fn main_name(format: &str) -> &str {
    Format::named(format).map_or(format, |format| format.names[0])
}

pub(crate) fn apply(sinks: &mut Vec<Component>, flags: &OutputFlags, naming: Naming) {
    choose_sinks(sinks, flags);
    if let Some((sink, folder)) =
        sinks.iter_mut().find(|sink| sink.kind == "parquet").zip(flags.output_directory.as_ref())
    {
        sink.options.set("url", folder);
    }
    sinks.iter_mut().filter(|sink| sink.kind == "file").for_each(|sink| adjust_file(sink, flags, naming));
}

fn choose_sinks(sinks: &mut Vec<Component>, flags: &OutputFlags) {
    let formats: Vec<_> =
        flags.output_format.iter().map(|format| main_name(&format.to_lowercase()).to_owned()).collect();
    if !formats.is_empty() {
        sinks.retain(|sink| format_of(sink).is_none_or(|format| formats.iter().any(|wanted| wanted == format)));
    }
    formats.iter().for_each(|format| ensure_format(sinks, format));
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
        ensure_format(sinks, "parquet");
    }
    for (_, format) in [(flags.stats && formats.is_empty(), "csv"), (flags.output_config, "config")]
        .into_iter()
        .filter(|extra| extra.0)
    {
        ensure_format(sinks, format);
    }
}

fn ensure_format(sinks: &mut Vec<Component>, format: &str) {
    if !sinks.iter().any(|sink| format_of(sink) == Some(format)) {
        let mut sink = Component::new(if format == "parquet" { "parquet" } else { "file" });
        if sink.kind == "file" {
            sink.options.set("format", format);
        }
        sinks.push(sink);
    }
}

fn adjust_file(sink: &mut Component, flags: &OutputFlags, naming: Naming) {
    let (folder, name, options) = (flags.output_directory.as_deref(), flags.output_file.as_deref(), &mut sink.options);
    if folder.is_some() || name.is_some() || !options.has("path") {
        let (path, usual) =
            (options.text("path").map(Path::new), options.text("format").and_then(Format::named).map_or("out", naming));
        let folder = folder.map(Path::new).or(path.and_then(Path::parent)).unwrap_or(Path::new(DEFAULT_FOLDER));
        let path = folder.join(name.or(path.and_then(|path| path.file_name()?.to_str())).unwrap_or(usual));
        options.set("path", &path.display().to_string());
    }
    let has_summary = flags.summary.asks_for_any() && options.text("format") == Some("json");
    let switches = [
        (flags.group_by_queue, "group_by_queue"),
        (flags.stats || has_summary, "stats"),
        (flags.agent_index.as_deref() == Some("type-relative"), "agents_by_type"),
    ];
    switches.into_iter().filter(|switch| switch.0).for_each(|(_, key)| options.set_value(key, true));
    if let Some(kilobytes) =
        flags.minimum_output_data.filter(|&size| size > 0 && options.text("format") != Some("config"))
    {
        options.set("minimum_size", &format!("{kilobytes} KiB"));
    }
}
