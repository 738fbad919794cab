//! `gputap demo`: replays 20 steps of `workloads/train_gpt.py`, as gputap recorded them on an H200.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::UNIX_EPOCH;

use anyhow::Result;
use bytes::Bytes;
use gputap_core::{Run, Source, SourceOutput};
use gputap_tables::{AnyRow, Origin, Text};

use crate::arguments::{MEMORY_LIMIT, OutputFlags, ReadingFlags, ReportFlags};
use crate::wiring::Wiring;
use crate::{Registry, messages, settings};

/// Made by `gputap run -- python workloads/train_gpt.py --shape gpu --steps 10`, which warms up for ten steps more.
/// The folders were then cut off its paths.
const RECORDING: &[&[u8]] = &[
    include_bytes!("recording/devices.parquet"),
    include_bytes!("recording/call_sites.parquet"),
    include_bytes!("recording/phases.parquet"),
    include_bytes!("recording/memory.parquet"),
    include_bytes!("recording/host_samples.parquet"),
    include_bytes!("recording/markers.parquet"),
    include_bytes!("recording/api_calls.parquet"),
    include_bytes!("recording/kernels.parquet"),
    include_bytes!("recording/copies.parquet"),
    include_bytes!("recording/processes.parquet"),
];

const SCRIPT: &str = include_str!("../../workloads/train_gpt.py");
const SCRIPT_NAME: &str = "train_gpt.py";

/// The recording, as rows of this run.
struct Replay {
    run: Run,
    /// Where a copy of the job's script is, so that reports can quote it.
    script: Text,
}

/// Saves the script, dated before the recording. A file that is there already is left alone.
fn save_script(path: &Path) -> std::io::Result<()> {
    let mut file = File::create_new(path)?;
    file.write_all(SCRIPT.as_bytes())?;
    file.set_modified(UNIX_EPOCH)
}

impl Source for Replay {
    fn run(self: Box<Self>, output: &mut SourceOutput) -> Result<()> {
        let own = self.run.origin();
        let [recorded, copied] = [SCRIPT_NAME, &self.script].map(|file| format!("({file}:"));
        for file in RECORDING {
            for batch in gputap_storage::parquet::read(Bytes::from_static(file))? {
                for (origin, mut row) in AnyRow::of(&batch?) {
                    if let AnyRow::CallSite(site) = &mut row {
                        site.file
                            .iter_mut()
                            .filter(|file| *file == SCRIPT_NAME)
                            .for_each(|file| *file = self.script.clone());
                        site.stack = site.stack.as_ref().map(|stack| stack.replace(&recorded, &copied).into());
                    }
                    output.push_any(&Origin { job: own.job.clone(), run: own.run.clone(), ..origin }, &row);
                }
            }
            output.flush();
        }
        Ok(())
    }
}

pub(crate) fn demo(flags: &OutputFlags, registry: &Registry) -> Result<ExitCode> {
    let config = settings::of_output(flags)?;
    let run = Run::new(config.job.as_ref(), "demo", 0);
    let (mut pipeline, summary) = super::prepare(&config, flags, &mut Wiring::new(run.clone()), Vec::new(), registry)?;
    let parquet = config.sinks.iter().find(|sink| sink.kind == "parquet");
    let place = parquet.map(|sink| {
        gputap_storage::expand_placeholders(sink.options.text("url").unwrap_or(gputap_storage::DEFAULT_FOLDER), &run)
    });
    let folder = place.clone().filter(|place| !place.contains("://")).map(PathBuf::from);
    let report = super::block_on(async {
        pipeline.open().await?;
        tracing::info!("replaying a recording of a GPT-2-sized model training on an H200");
        let copy = folder.as_ref().map(|folder| folder.join(SCRIPT_NAME));
        // Without the copy, a report only lacks its quotes.
        let copy = copy
            .filter(|path| save_script(path).is_ok() || std::fs::read(path).is_ok_and(|it| it == SCRIPT.as_bytes()));
        let script = copy.map_or(SCRIPT_NAME.into(), |path| path.to_string_lossy().into());
        Ok(pipeline.run(Box::new(Replay { run: run.clone(), script })).await)
    })?;
    messages::show(std::io::stderr(), &summary.lines(&report, Vec::new()));
    if let Some(place) = place.filter(|_| !report.failed) {
        let output = Some(folder.unwrap_or_default().join("report.html"));
        let memory_limit = MEMORY_LIMIT.parse().map_err(anyhow::Error::msg)?;
        let (job, reading) = (Some(run.job().into()), ReadingFlags { config: flags.config.clone(), memory_limit });
        super::report(
            &ReportFlags {
                inputs: vec![place.clone()],
                job,
                format: None,
                output,
                sql: None,
                other_engine: false,
                reading,
            },
            registry,
        )?;
        tracing::info!("to explore it in a browser, run: gputap ui {}", shlex::try_quote(&place)?);
    }
    Ok(if report.failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
