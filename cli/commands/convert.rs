//! `gputap convert`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use gputap_config::{Config, JobId, Pattern};
use gputap_core::{Run, Stage};
use gputap_formats::{Inputs, ReadSettings, Recording};
use gputap_host::DecoderProcess;
use gputap_storage::Conversion;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::arguments::{ConvertFlags, CutFlags, OutputFlags};
use crate::cut::Remainder;
use crate::input_audit::InputAudit;
use crate::summary::NO_LOSS;
use crate::totals::Summary;
use crate::wiring::Wiring;
use crate::{Registry, messages, settings};

const MAX_READS: usize = 100;

/// It shows on a terminal alone, and goes when it is dropped.
fn progress(doing: &'static str, total: u64) -> impl Fn(u64) + Send + Sync + use<> {
    let style =
        ProgressStyle::with_template("gputap: {msg} {wide_bar} {percent}%, {eta} left").expect("it is a template");
    let bar = ProgressBar::new(total).with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear);
    move |done| bar.inc(done)
}

pub(crate) fn convert(flags: &ConvertFlags, registry: &Registry) -> Result<ExitCode> {
    let Converted { lines, has_failed, .. } = run(flags, settings::of_convert(&flags.output)?, registry, |_| {})?;
    messages::show(std::io::stderr(), &lines);
    Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Into Parquet in a folder. Of a config, only how steps are found counts.
pub(crate) fn convert_quietly(
    input: Vec<PathBuf>,
    job: Option<&str>,
    into: &Path,
    config: Option<&Path>,
    registry: &Registry,
) -> Result<()> {
    let output = OutputFlags { output_directory: Some(into.display().to_string()), ..OutputFlags::default() };
    let mut plain = settings::of_convert(&output)?;
    plain.capture = config.map(Config::read).transpose()?.unwrap_or_default().capture;
    plain.job = job.map(str::parse).transpose().map_err(anyhow::Error::msg)?;
    let flags = ConvertFlags { input, att_library_path: Vec::new(), output, cut: CutFlags::none() };
    ensure!(!run(&flags, plain, registry, |_| {})?.has_failed, "the input could not be converted");
    Ok(())
}

/// Reads all inputs, and starts again if a store's files are merged or deleted meanwhile.
fn read(flags: &ConvertFlags, config: &Config, run: &Run, recomputes: bool) -> Result<(InputAudit, Inputs, Recording)> {
    let step_marker = config.capture.step_marker.parse::<Pattern>().map_err(anyhow::Error::msg)?.0;
    let library_path = [&flags.att_library_path[..], &config.capture.att_library_path].concat();
    let decoder = DecoderProcess {
        folder: settings::trace_folder(config, &flags.output, run),
        library_path,
        counters: Vec::new(),
    };
    for _ in 0..MAX_READS {
        let mut audit = InputAudit::of_stores(&flags.input, config.job.as_ref().map(JobId::as_str))?;
        let inputs = Inputs::find(&flags.input, &|path| audit.rules_out(path));
        if audit.is_outdated() {
            continue;
        }
        let (inputs, cut) = (inputs?, &flags.cut);
        audit.add_files(inputs.paths());
        let (step_marker, is_cut, steps, markers) =
            (step_marker.clone(), cut.cuts_rows(), cut.steps_alone(), cut.markers());
        let settings = ReadSettings { step_marker, recomputes, is_cut, steps, markers };
        match inputs.read(settings, |streams| decoder.decode(streams), progress("reading", inputs.bytes())) {
            Err(_) if audit.is_outdated() => {}
            recording => return Ok((audit, inputs, recording?)),
        }
    }
    bail!("the input's files keep being deleted while they are read; try again once its compaction has ended")
}

pub(super) struct Converted {
    pub(super) summary: Summary,
    /// What ends a conversion.
    pub(super) lines: Vec<String>,
    pub(super) has_failed: bool,
}

/// `prepare` may ask the summary to add up more.
pub(super) fn run(
    flags: &ConvertFlags,
    mut config: Config,
    registry: &Registry,
    prepare: impl FnOnce(&Summary),
) -> Result<Converted> {
    // A wrong config is refused before the long read.
    let early = Run::new(config.job.as_ref(), "convert", 0);
    registry.build(&config, &Wiring::new(early.clone()), Vec::new())?;
    let recomputes = flags.cut.cuts_rows()
        || config.stages.first().is_some_and(|stage| stage.kind != "aggregate" || stage.options.has("window"));
    let (audit, inputs, mut recording) = read(flags, &config, &early, recomputes)?;

    let has_files = config.sinks.iter().any(|sink| sink.kind == "file");
    ensure!(
        recording.rows() > 0 || !has_files,
        "the input has no record that gputap carries over, so no file is written"
    );

    let jobs = recording.jobs();
    match &config.job {
        Some(job) if jobs.contains(job.as_str()) => recording.keep_job(job.as_str()),
        None if jobs.len() == 1 => config.job = jobs.first().and_then(|job| job.parse().ok()),
        _ if jobs.len() > 1 => {
            tracing::info!("the input's {} jobs become one; --job with one's id picks that one", jobs.len())
        }
        _ => {}
    }
    if !flags.cut.ranks.is_empty() {
        recording.keep_ranks(|rank| flags.cut.ranks.iter().any(|ranks| ranks.contains(rank)))?;
    }
    let by_time = flags.cut.by_time(&recording)?;
    let remainder = flags.cut.cuts_rows().then(|| Remainder::new(recording.wanted_steps_span()));
    let mut cut: Vec<Box<dyn Stage>> = Vec::new();
    if let Some(remainder) = &remainder {
        cut.push(gputap_core::stages::filter(&by_time.stage(recording.span())?.options)?);
        cut.push(Box::new(remainder.clone()));
    }
    let run = Run::new(config.job.as_ref(), recording.program().as_deref().unwrap_or("convert"), 0);
    audit.losses().try_for_each(|loss| recording.add_loss(loss))?;
    let conversion = Some(Conversion {
        processes: recording.process_spans(),
        cut: by_time.described(),
        unknowns: audit.completeness.unknowns.clone(),
        remarks: recording.remarks(),
    });
    let mut wiring = Wiring {
        conversion,
        inputs: inputs.paths().into(),
        gets_raw: recomputes.then_some(true),
        ..Wiring::new(run.clone())
    };
    let (mut pipeline, summary) = super::prepare(&config, &flags.output, &mut wiring, cut, registry)?;
    prepare(&summary);

    let (mut remarks, rows) = (recording.remarks(), recording.rows());
    let report = super::block_on(async {
        pipeline.open().await?;
        Ok(pipeline.run(recording.into_source(&run, progress("writing", rows))).await)
    })?;
    let is_incomplete = audit.completeness.is_complete() == Some(false);
    if is_incomplete {
        remarks.push("The input is incomplete, and so the output is too:".to_owned());
        remarks.extend(audit.completeness.details());
    }
    let mut lines = summary.lines_of_part(&report, remainder.map(|left| left.rows()).as_ref(), remarks);
    lines.retain(|line| !(is_incomplete && line.trim() == NO_LOSS));
    Ok(Converted { summary, lines, has_failed: report.failed })
}
