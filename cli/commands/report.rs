//! `gputap report` and `gputap diff`.

use std::fs::Metadata;
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use gputap_analysis::{Diff, Profile, Report};
use gputap_formats::Inputs;
use gputap_storage::MANIFESTS;
use gputap_tables::Table;
use walkdir::WalkDir;

use crate::Registry;
use crate::arguments::{DiffFlags, DiffFormat, ReportFlags, ReportFormat};
use crate::messages::{self, Json};
use crate::tables::{Place, Tables};

/// Where the HTML goes when it would else go to a terminal.
const HTML_FILE: &str = "gputap-report.html";

fn json(value: &impl serde::Serialize) -> Result<String> {
    Ok(format!("{}\n", Json(&serde_json::to_string_pretty(value)?)))
}

fn print(text: &str) -> Result<()> {
    messages::unless_unread(io::stdout().write_all(text.as_bytes()).map_err(Into::into))
}

fn show_sql(name: Option<&str>) -> Result<ExitCode> {
    let all = || gputap_analysis::listed();
    let Some(name) = name else {
        return print(&String::from_iter(all().map(|(name, about)| format!("{name:<22}{about}\n"))))
            .map(|()| ExitCode::SUCCESS);
    };
    let unknown = || format!("there is no analysis `{name}`; {}", gputap_config::nearest(name, all().map(|it| it.0)));
    print(&gputap_analysis::whole_sql(name).with_context(unknown)?).map(|()| ExitCode::SUCCESS)
}

/// Whether a path names a file that the report reads, by whatever link.
fn is_input(output: &Path, flags: &ReportFlags) -> bool {
    let identity = |path: &Path| path.metadata().ok().filter(Metadata::is_file).map(|file| (file.dev(), file.ino()));
    let Some(wanted) = identity(output) else { return false };
    let holds_it = |root: &Path| {
        WalkDir::new(root).follow_links(true).into_iter().flatten().any(|file| identity(file.path()) == Some(wanted))
    };
    let is_in_store = |input: &Path| {
        Table::ALL.iter().map(|table| table.name()).chain([MANIFESTS, ".gputap"]).any(|it| holds_it(&input.join(it)))
    };
    // An earlier report in a folder of traces is no trace, and may be replaced.
    let is_trace = Inputs::is_trace(output);
    let is_in = |input: &Path| identity(input) == Some(wanted) || is_in_store(input) || (is_trace && holds_it(input));
    flags.inputs.iter().map(Path::new).chain(flags.reading.config.as_deref()).any(is_in)
}

pub(crate) fn report(flags: &ReportFlags, registry: &Registry) -> Result<ExitCode> {
    if let Some(name) = &flags.sql {
        return show_sql(name.as_deref());
    }
    let ending = flags.output.as_deref().and_then(Path::extension).and_then(|ending| ending.to_str());
    let by_name = ending.and_then(|ending| clap::ValueEnum::from_str(ending, true).ok());
    let format = flags.format.or(by_name).unwrap_or(ReportFormat::Text);
    let usual = (format == ReportFormat::Html && io::stdout().is_terminal()).then_some(Path::new(HTML_FILE));
    let output = flags.output.as_deref().or(usual);
    if let Some(output) = output {
        ensure!(!is_input(output, flags), "{} is an input, and would be overwritten", output.display());
    }
    let report = if let Some(job) = flags.job.as_deref().filter(|_| flags.other_engine) {
        super::compute(|| async {
            let (database, source) = crate::other_engine::open(&flags.inputs[0], job, &flags.reading).await?;
            Report::of(&database, source).await
        })?
    } else {
        let place = Place::find(&flags.inputs, flags.job.as_deref(), &flags.reading, registry)?;
        super::compute(|| async {
            let mut tables = place.open(flags.job.as_deref(), true, Table::ALL, &flags.reading).await?;
            tables.read(async |database, tables| Report::of(&database, tables.source().await?).await).await
        })?
    };
    let text = match format {
        ReportFormat::Text => report.page().text(),
        ReportFormat::Json => json(&report)?,
        ReportFormat::Html => report.page().html(),
    };
    match output {
        Some(path) => {
            std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
            tracing::info!("wrote the report to {}", path.display());
        }
        None => print(&text)?,
    }
    Ok(ExitCode::SUCCESS)
}

pub(crate) fn diff(flags: &DiffFlags, registry: &Registry) -> Result<ExitCode> {
    let profile = |input: &String, job: &Option<String>| {
        let place = Place::find(std::slice::from_ref(input), job.as_deref(), &flags.reading, registry)?;
        super::compute(|| async {
            let mut tables = place.open(job.as_deref(), true, Table::ALL, &flags.reading).await?;
            let read = async |database, tables: &Tables| {
                let source = tables.source().await?;
                source.freshness.iter().for_each(|line| tracing::warn!("{line}"));
                let name = if source.other_jobs > 0 { format!("{input} (job {})", source.job) } else { input.clone() };
                Profile::of(&database, name, source.completeness).await
            };
            tables.read(read).await
        })
    };
    let (before, after) = (profile(&flags.before, &flags.before_job)?, profile(&flags.after, &flags.after_job)?);
    let diff = Diff::of(before, after, flags.fail_if_slower)?;
    print(&if flags.format == DiffFormat::Json { json(&diff)? } else { diff.page().text() })?;
    Ok(if diff.has_failed() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
