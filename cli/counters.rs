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

/// The names on the `pmc:` lines of rocprofv3's text input.
fn read(path: &Path) -> Result<Vec<CounterName>> {
    let mut text = String::new();
    std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_string(&mut text).context("save it as UTF-8")?;
    ensure!(text.len() as u64 <= MAX_FILE_BYTES, "it may be at most 1 MiB");
    let mut names = Vec::new();
    for (index, line) in text.trim_start_matches('\u{feff}').lines().enumerate() {
        let line = line.split('#').next().unwrap_or_default().trim();
        match line.split_once(':') {
            Some((key, words)) if key.trim().eq_ignore_ascii_case("pmc") => {
                for word in words.split(|c: char| c.is_whitespace() || c == ',').filter(|word| !word.is_empty()) {
                    names.push(word.parse().map_err(|cause| anyhow!("line {}: {cause}", index + 1))?);
                }
            }
            _ => ensure!(
                line.is_empty(),
                "line {}: gputap reads only lines such as `pmc: SQ_WAVES`, and no JSON or YAML",
                index + 1
            ),
        }
    }
    ensure!(!names.is_empty(), "it names no counter");
    Ok(names)
}

pub(crate) fn apply(capture: &mut Capture, flags: &HardwareFlags) -> Result<()> {
    let listed = flags.input.as_ref().map(|path| read(path).with_context(|| path.display().to_string())).transpose()?;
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
    Ok(())
}

/// Each counter's name and what it counts. A helper asks, since that starts the driver, which would stay in gputap.
pub(crate) fn available(wanted: &[CounterName]) -> Result<Vec<(String, String)>> {
    let mut helper = Command::new(std::env::current_exe()?);
    let output =
        helper.args(["helper", "counters"]).args(wanted.iter().map(|name| &name.0)).stdin(Stdio::null()).output()?;
    let text = String::from_utf8_lossy(&output.stdout);
    // A vendor's library may print too.
    let answer = text.lines().rev().find_map(|line| serde_json::from_str::<Result<_, String>>(line).ok());
    answer
        .with_context(|| format!("listing them failed ({})", output.status))?
        .map_err(|cause| anyhow!(printable(&cause, 1000)))
}

/// Refuses a name that the GPU lacks. Where that cannot be known here, the interceptor says it from inside the job.
pub(crate) fn check(wanted: &[CounterName]) -> Result<()> {
    let known = if wanted.is_empty() { Ok(Vec::new()) } else { available(wanted) };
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
