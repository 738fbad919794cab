//! The counters that the user asks for: from flags and files, and held against those that the GPU has.

use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail, ensure};
use gputap_config::{Capture, CounterName, MAX_COUNTERS};
use gputap_tables::printable;

use crate::arguments::HardwareFlags;

const MAX_FILE_BYTES: u64 = 1 << 20;
const SUGGESTIONS: usize = 3;

/// One of rocprofv3's input files.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let mut text = String::new();
    std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_string(&mut text).context("save it as UTF-8")?;
    ensure!(text.len() as u64 <= MAX_FILE_BYTES, "it may be at most 1 MiB");
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// The names on the `pmc:` lines of rocprofv3's text input.
fn read(path: &Path) -> Result<Vec<CounterName>> {
    let mut names = Vec::new();
    for (index, line) in read_text(path)?.lines().enumerate() {
        let line = line.split('#').next().unwrap_or_default().trim();
        match line.split_once(':') {
            Some((key, words)) if key.trim().eq_ignore_ascii_case("pmc") => {
                for word in words.split(|c: char| c.is_whitespace() || c == ',').filter(|word| !word.is_empty()) {
                    names.push(word.parse().map_err(|cause| anyhow!("line {}: {cause}", index + 1))?);
                }
            }
            _ => ensure!(
                line.is_empty(),
                "line {}: it is no line such as `pmc: SQ_WAVES`. The name of a JSON or YAML file must end in .json or .yaml",
                index + 1
            ),
        }
    }
    ensure!(!names.is_empty(), "it names no counter");
    Ok(names)
}

pub(crate) fn apply(capture: &mut Capture, flags: &HardwareFlags) -> Result<()> {
    capture.extra_counters = flags.extra_counters.clone().or(capture.extra_counters.take());
    let listed = flags.input.as_ref().filter(|path| !crate::rocprofv3::has_jobs(path));
    let listed = listed.map(|path| read(path).with_context(|| path.display().to_string())).transpose()?;
    if listed.is_some() || !flags.pmc.is_empty() {
        capture.pmc = [flags.pmc.clone(), listed.unwrap_or_default()].concat();
    }
    let mut seen = std::collections::HashSet::new();
    capture.pmc.retain(|name| seen.insert(name.0.clone()));
    capture.kernel_include = flags.kernel_include_regex.clone().unwrap_or(capture.kernel_include.clone());
    capture.kernel_exclude = flags.kernel_exclude_regex.clone().unwrap_or(capture.kernel_exclude.clone());
    if !flags.kernel_iteration_range.is_empty() {
        let ranges = flags.kernel_iteration_range.join(" ").parse();
        capture.kernel_iterations = ranges.map_err(|cause| anyhow!("--kernel-iteration-range: {cause}"))?;
    }
    capture.timer_counters |= flags.timer_counters;
    let HardwareFlags { pc_sampling_method: method, pc_sampling_unit: unit, pc_sampling_interval: interval, .. } =
        *flags;
    capture.pc_sampling |= flags.pc_sampling || method.is_some() || unit.is_some() || interval.is_some();
    capture.pc_sampling_method = method.or(capture.pc_sampling_method);
    capture.pc_sampling_unit = unit.or(capture.pc_sampling_unit);
    capture.pc_sampling_interval = interval.or(capture.pc_sampling_interval);
    Ok(())
}

/// What a config must hold to, whatever the GPU.
pub(crate) fn validate(capture: &Capture) -> Result<()> {
    ensure!(capture.pmc.len() <= MAX_COUNTERS, "at most {MAX_COUNTERS} counters can be read at once");
    let is_shared = !capture.pmc.is_empty() && (capture.timer_counters || capture.pc_sampling || capture.att);
    ensure!(
        !is_shared,
        "`pmc` needs the counters to itself, and excludes timer counters, PC sampling and thread trace"
    );
    ensure!(
        capture.pmc.is_empty() || !capture.is_sampled(),
        "`pmc` needs every kernel, and excludes `light` and `max_overhead`"
    );
    ensure!(capture.sample_for.0 < capture.sample_every.0, "`sample_for` must be shorter than `sample_every`");
    ensure!(
        capture.att_target_cu < 16 && capture.att_simd_select < 16,
        "the traced compute unit and SIMDs must be below 16"
    );
    ensure!(capture.att_shader_engine_mask != 0, "the mask of traced shader engines must not be 0");
    ensure!(
        (1 << 20..2 << 30).contains(&capture.att_buffer_size.0),
        "a thread trace's buffer must be 1 MiB or more, and under 2 GiB"
    );
    ensure!(capture.att_gpus.iter().all(|&gpu| gpu < 64), "the index of a traced GPU must be below 64");
    ensure!(capture.att_counters.len() <= 8, "a thread trace has room for 8 counters");
    ensure!(
        (1..=32).contains(&capture.att_counter_period),
        "the period of a thread trace's counters must be from 1 to 32"
    );
    Ok(())
}

/// Each counter's name and what it counts. A helper asks, since that starts the driver, which would stay in gputap.
pub(crate) fn available(wanted: &[CounterName], rocm_root: Option<&Path>) -> Result<Vec<(String, String)>> {
    let mut helper = Command::new(std::env::current_exe()?);
    helper.args(["helper", "counters"]).args(rocm_root.into_iter().flat_map(|root| ["--rocm-root".as_ref(), root]));
    let output = helper.args(wanted.iter().map(|name| &name.0)).stdin(Stdio::null()).output()?;
    let text = String::from_utf8_lossy(&output.stdout);
    // A vendor's library may print too.
    let answer = text.lines().rev().find_map(|line| serde_json::from_str::<Result<_, String>>(line).ok());
    answer
        .with_context(|| format!("listing them failed ({})", output.status))?
        .map_err(|cause| anyhow!(printable(&cause, 1000)))
}

/// Refuses a name that the GPU lacks. Where that cannot be known here, the interceptor says it from inside the job.
pub(crate) fn check(capture: &Capture) -> Result<()> {
    if let Some(path) = &capture.extra_counters {
        return read_text(path).map(drop).with_context(|| path.display().to_string());
    }
    let wanted = &capture.pmc;
    let known = if wanted.is_empty() { Ok(Vec::new()) } else { available(wanted, capture.rocm_root.as_deref()) };
    let Ok(known) = known.inspect_err(|cause| tracing::debug!("the counters' names are not checked: {cause:#}")) else {
        return Ok(());
    };
    let Some(CounterName(name)) = wanted.iter().find(|name| known.iter().all(|known| known.0 != name.0)) else {
        return Ok(());
    };
    let nearest = gputap_config::ranked(name, known.iter().map(|known| known.0.as_str()));
    let nearest: Vec<_> = nearest.into_iter().take(SUGGESTIONS).map(|(_, name)| printable(name, 200)).collect();
    bail!("the GPU has no counter `{name}`. The nearest are `{}`; `gputap run -L` lists all", nearest.join("`, `"))
}
