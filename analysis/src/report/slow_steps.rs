//! The slow steps, each with what was different in it and, if its detail is stored, the command that opens it.

use anyhow::Result;
use gputap_tables::{human_time, printable};

use super::{Source, idle};
use crate::Database;
use crate::page::short_name;
use crate::row::Row;

/// A cause is named from this share of the step's extra time.
const NOTABLE: f64 = 0.2;
/// A slow step is compared with those within this many of it, as in `neighbours.sql`.
const NEIGHBOURS: i64 = 10;

pub(super) async fn explained(tables: &Database, source: &Source) -> Result<Vec<Row>> {
    let mut steps = tables.rows("slow_steps").await?;
    if steps.is_empty() {
        return Ok(steps);
    }
    let around =
        |step: &Row| step.whole("step").saturating_sub(NEIGHBOURS)..=step.whole("step").saturating_add(NEIGHBOURS);
    let near: Vec<_> = steps.iter().map(around).collect();
    let [causes, stored] = tables.rows_of_steps(["slow_step_causes", "stored_slow_steps"], &near).await?;
    let waits = tables.rows("slow_step_idle").await?;
    for step in &mut steps {
        let own: Vec<_> = causes.iter().filter(|cause| cause.text("step") == step.text("step")).collect();
        let least_ns = NOTABLE * (step.number("duration_ns") - step.number("median_ns"));
        let is_notable = |it: &&Row| it.whole("step") == step.whole("step") && it.number("extra_ns") >= least_ns;
        let waits: Vec<_> = waits.iter().filter(is_notable).collect();
        let known = waits.iter().filter(|wait| idle::is_known(wait));
        let known = known.map(|wait| format!("{} +{}", idle::cause_in_words(wait), wait.time("extra_ns")));
        step.set("different", Vec::from_iter(known.chain(differences(step, &own))));
        step.set("causes", Vec::from_iter(waits.iter().map(|wait| wait.0.clone())));
        let is_stored = stored.iter().any(|it| it.whole("step") == step.whole("step"));
        step.set("command", is_stored.then(|| command(step, source)));
    }
    Ok(steps)
}

fn differences(step: &Row, causes: &[&Row]) -> Vec<String> {
    let extra_ns = step.number("duration_ns") - step.number("median_ns");
    let describe = |cause: &&Row| {
        let (kind, extra) = (cause.text("kind"), cause.number("extra"));
        let (words, is_notable) = match kind.as_str() {
            "launches" => (format!("{extra:+.0} launches"), extra.abs() >= (0.05 * step.number("launches")).max(1.0)),
            "busy" => (
                format!("GPU idle +{}", human_time(extra_ns - extra.max(0.0))),
                step.number("busy_ns") > 0.0 && extra_ns - extra >= NOTABLE * extra_ns,
            ),
            _ => (
                format!("{kind} {} +{}", printable(short_name(&cause.text("name")), 60), human_time(extra)),
                extra >= NOTABLE * extra_ns,
            ),
        };
        is_notable.then_some(words)
    };
    causes.iter().filter_map(describe).collect()
}

fn command(step: &Row, source: &Source) -> String {
    let quoted = |word: &str| shlex::try_quote(word).unwrap_or_default().into_owned();
    // `convert` reads no bucket.
    let input = |input: &String| if input.contains("://") { "LOCAL_COPY".to_owned() } else { quoted(input) };
    let inputs: Vec<_> = source.inputs.iter().map(input).collect();
    let job = if source.is_converted { String::new() } else { format!(" --job={}", quoted(&source.job)) };
    let (rank, step) = (step.text("rank"), step.text("step"));
    format!("gputap convert -i {}{job} --ranks {rank} --steps {step} -f perfetto -d . -o step-{step}", inputs.join(" "))
}
