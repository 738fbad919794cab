//! `gputap diff`: what accounts for the change in step time between two jobs. The struct is the JSON output.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use gputap_tables::{Completeness, human_time};
use serde::Serialize;

use crate::Database;
use crate::kernel_names::shortened;
use crate::line_changes::{self, LineChange, file_name};
use crate::page::{Block, Line, Page};
use crate::report::{ESTIMATED, lacks_detail};
use crate::row::{Row, percent};
use crate::step_change::{Bin, StepChange};

const SHOWN: usize = 10;
/// A job with fewer steps than this, and less than half the other job's, was probably cut short.
const FEW_STEPS: f64 = 10.0;

/// One job's side of a comparison.
#[derive(Serialize)]
pub struct Profile {
    name: String,
    steps: f64,
    /// The median step, as in the report.
    step_ns: f64,
    busy_ns: f64,
    lost: f64,
    /// Whether its kernels and lines are those of samples.
    estimated: bool,
    /// Null where it cannot be known.
    complete: Option<bool>,
    #[serde(skip)]
    completeness: Completeness,
    #[serde(skip)]
    bins: Vec<Bin>,
    #[serde(skip)]
    parts: Vec<Row>,
    #[serde(skip)]
    lines: Vec<Row>,
}

impl Profile {
    /// `tables` has one job's rows.
    pub async fn of(tables: &Database, name: String, completeness: Completeness) -> Result<Self> {
        let steps = tables.row("step_percentiles").await?;
        let bin = |row: Row| Bin {
            first_step: row.whole("first_step"),
            width: row.whole("width"),
            mean_ns: row.number("mean_ns"),
        };
        let mut parts = tables.rows("time_in_a_step").await?;
        let has_sites = tables.row("site_extent").await?.flag("has_sites");
        if lacks_detail(&tables.row("extent").await?) {
            tables.substitute("sites_in_a_step", "site_stats_in_a_step").await?;
            parts.retain(|part| part.text("kind") != "kernel");
            parts.extend(tables.rows("stats_in_a_step").await?);
        }
        Ok(Self {
            name,
            steps: steps.number("count"),
            step_ns: steps.number("p50_ns"),
            estimated: tables.row("scaling").await?.has("scale"),
            busy_ns: if steps.has("p50_ns") { tables.row("typical_step").await?.number("busy_ns") } else { 0.0 },
            lost: completeness.missing.iter().fold(0.0, |all, loss| all + loss.count as f64),
            complete: completeness.is_complete(),
            completeness,
            bins: tables.rows("step_bins").await?.into_iter().map(bin).collect(),
            parts,
            lines: if has_sites { tables.rows("lines_in_a_step").await? } else { Vec::new() },
        })
    }
}

/// What a kernel, a copy or a range takes in a step, before and after.
#[derive(Default, Serialize)]
struct Change {
    name: String,
    change_ns: f64,
    before_ns: f64,
    after_ns: f64,
    before_calls: f64,
    after_calls: f64,
}

/// Two jobs, compared.
#[derive(Serialize)]
pub struct Diff {
    before: Profile,
    after: Profile,
    /// How much longer the same steps take, as a share. Null unless both jobs have steps.
    change: Option<f64>,
    /// Half the width of the 95% interval of `change`. Null with too few steps.
    noise: Option<f64>,
    /// Empty unless both jobs have lines.
    lines: Vec<LineChange>,
    kernels: Vec<Change>,
    ranges: Vec<Change>,
    /// With a gate: the share that it allows, and its verdict.
    limit: Option<f64>,
    passed: Option<bool>,
    verdict: Option<Verdict>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Pass,
    Fail,
    Inconclusive,
}

/// The largest first.
fn changes(sides: [&Profile; 2], of_ranges: bool) -> Vec<Change> {
    let mut all = BTreeMap::<String, Change>::new();
    for (side, profile) in sides.into_iter().enumerate() {
        for part in profile.parts.iter().filter(|part| (part.text("kind") == "range") == of_ranges) {
            let it = all.entry(part.text("name")).or_default();
            let (time, calls) = if side == 0 {
                (&mut it.before_ns, &mut it.before_calls)
            } else {
                (&mut it.after_ns, &mut it.after_calls)
            };
            (*time, *calls) = (part.number("total_ns"), part.number("calls"));
        }
    }
    let named = |(name, it): (String, Change)| Change { name, change_ns: it.after_ns - it.before_ns, ..it };
    let mut all: Vec<_> = all.into_iter().map(named).filter(|it| it.change_ns.abs() >= 1.0).collect();
    all.sort_by(|a, b| b.change_ns.abs().total_cmp(&a.change_ns.abs()));
    all.truncate(10 * SHOWN);
    all
}

fn signed(time_ns: f64) -> String {
    format!("{}{}", if time_ns < 0.0 { '-' } else { '+' }, human_time(time_ns.abs()))
}

/// Why the steps that both jobs have cannot stand for the jobs, if they cannot.
fn lack_of_data(before: &Profile, after: &Profile) -> Option<String> {
    [("before", before, after), ("after", after, before)].into_iter().find_map(|(name, side, other)| {
        if side.completeness.may_lack_steps() {
            return Some(format!("The job {name} is incomplete"));
        }
        let is_short = side.steps < FEW_STEPS && 2.0 * side.steps < other.steps;
        is_short.then(|| format!("The job {name} has {} steps, and the other has {}", side.steps, other.steps))
    })
}

impl Diff {
    /// `limit` is the share by which a step may have grown.
    pub fn of(before: Profile, after: Profile, limit: Option<f64>) -> Result<Self> {
        for side in [&before, &after] {
            let advice = "Open a range named `step` around each, or set `step_marker` or `step_kernel`";
            ensure!(
                limit.is_none() || side.step_ns > 0.0,
                "{} has no steps for the gate to judge. {advice}",
                side.name
            );
            let advice = "To compare totals, give two jobs without steps";
            let is_alone = side.step_ns == 0.0 && before.step_ns + after.step_ns > 0.0;
            ensure!(!is_alone, "{} has no steps, and the other job has. {advice}", side.name);
        }
        let steps = StepChange::between(&before.bins, &after.bins);
        let verdict = limit.map(|limit| match steps.as_ref().and_then(|steps| steps.is_above(limit)) {
            Some(true) => Verdict::Fail,
            Some(false) if lack_of_data(&before, &after).is_none() => Verdict::Pass,
            _ => Verdict::Inconclusive,
        });
        let [kernels, ranges] = [false, true].map(|of_ranges| changes([&before, &after], of_ranges));
        let (change, noise) = steps.map_or((None, None), |steps| (Some(steps.change), steps.noise));
        let passed = verdict.map(|verdict| verdict == Verdict::Pass);
        let has_lines = !before.lines.is_empty() && !after.lines.is_empty();
        let mut lines = if has_lines { line_changes::between(&before.lines, &after.lines) } else { Vec::new() };
        lines.truncate(10 * SHOWN);
        Ok(Self { before, after, change, noise, lines, kernels, ranges, limit, passed, verdict })
    }

    /// Whether a gate was asked for, and the later job is not known to be fast enough for it.
    pub fn has_failed(&self) -> bool {
        self.passed == Some(false)
    }

    fn verdict(&self) -> Vec<Block> {
        let Some(change) = self.change else {
            return vec![Block::Warning(
                "Neither job has steps, so the times below are those of a whole process.".into(),
            )];
        };
        let line = |(name, side): (&str, &Profile)| {
            let idle = human_time((side.step_ns - side.busy_ns).max(0.0));
            Line::of([human_time(side.step_ns), human_time(side.busy_ns), idle, side.steps.to_string(), name.into()])
        };
        let sides = [("before", &self.before), ("after", &self.after)];
        let table = Block::table(["median step", "GPU busy", "GPU idle", "steps", ""], sides.into_iter().map(line));
        let way = if change < 0.0 { "faster" } else { "slower" };
        let certainty = match self.noise {
            Some(noise) if change.abs() <= noise => format!("which is within the noise of {}", percent(noise)),
            Some(noise) => format!("which is beyond the noise of {}", percent(noise)),
            None => "but there are too few to tell the noise".into(),
        };
        let words = format!("The same steps are {} {way}, {certainty}.", percent(change.abs()));
        let gate = self.limit.zip(self.verdict).map(|(limit, verdict)| {
            let outcome = match verdict {
                Verdict::Pass => "passes".to_owned(),
                Verdict::Fail => "fails".to_owned(),
                Verdict::Inconclusive => {
                    let advice = "Run more steps, on the same batches in both jobs";
                    let cause = lack_of_data(&self.before, &self.after).unwrap_or(advice.into());
                    format!("is inconclusive, and does not pass. {cause}")
                }
            };
            format!("The gate of {} {outcome}.", percent(limit))
        });
        table.into_iter().chain([words].into_iter().chain(gate).map(Block::Text)).collect()
    }

    /// What the text shows.
    pub fn page(&self) -> Page {
        let mut page = Page::new("gputap diff".into(), format!("{} → {}", self.before.name, self.after.name));
        let recorded = [("Before", &self.before), ("After", &self.after)].into_iter().flat_map(|(name, side)| {
            let estimated = side.estimated.then(|| ESTIMATED.to_owned());
            let details = side.completeness.details().into_iter().chain(estimated).map(Block::Warning);
            [Block::Text(format!("{name}: {}", side.completeness.verdict()))].into_iter().chain(details)
        });
        page.add("What was recorded", recorded);
        page.add("Step time", self.verdict());
        let head = ["change", "before", "after", "line"];
        page.add("Lines, in one step", Block::table(head, self.lines.iter().take(SHOWN).map(changed_line)));
        let names = |all: &[Change]| all.iter().take(SHOWN).map(|it| it.name.clone()).collect::<Vec<_>>();
        page.add("Kernels and copies, in one step", changes_table(&self.kernels, shortened(&names(&self.kernels))));
        page.add("Ranges on the host, in one step", changes_table(&self.ranges, names(&self.ranges)));
        page
    }
}

fn changed_line(it: &LineChange) -> Line {
    let note = match it.before_line {
        None => " (new)".into(),
        Some(_) if it.is_gone => " (gone)".into(),
        Some(line) if line != it.line => format!(" (was line {line})"),
        Some(_) => String::new(),
    };
    let place = format!("{}:{} in {}{note}", file_name(&it.file), it.line, it.function);
    Line::of([signed(it.change_ns), human_time(it.before_ns), human_time(it.after_ns), place])
}

fn changes_table(changes: &[Change], names: Vec<String>) -> Option<Block> {
    let line = |(it, name): (&Change, String)| {
        let [before, after] = [it.before_calls, it.after_calls].map(|calls| (calls * 10.0).round() / 10.0);
        let calls = if before == after { before.to_string() } else { format!("{before} → {after}") };
        Line::of([signed(it.change_ns), human_time(it.before_ns), human_time(it.after_ns), calls, name])
    };
    Block::table(["change", "before", "after", "calls", "name"], changes.iter().zip(names).map(line))
}
