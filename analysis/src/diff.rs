//! `gputap diff`: what accounts for the change in step time between two jobs. The struct is the JSON output.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use gputap_core::internal::shown_time;
use serde::Serialize;

use crate::Database;
use crate::page::{Block, Line, Page, short_name};
use crate::report::lacks_detail;
use crate::row::{Row, median, percent};

const SHOWN: usize = 10;
/// Standard errors, as Student's t has them for 95% from about ten blocks.
const SPREAD: f64 = 2.3;
/// From a median absolute deviation to a standard deviation, and from that to the error of a median.
const DEVIATION: f64 = 1.4826 * 1.2533;

/// One job's side of a comparison.
#[derive(Serialize)]
pub struct Profile {
    name: String,
    steps: f64,
    /// The median over the blocks of steps. A rare slow step then does not count, and a frequent one does.
    step_ns: f64,
    busy_ns: f64,
    /// Steps that follow each other are alike, so the noise is judged by blocks of them.
    error_ns: f64,
    lost: f64,
    #[serde(skip)]
    parts: Vec<Row>,
}

impl Profile {
    /// `tables` has one job's rows.
    pub async fn of(tables: &Database, name: String) -> Result<Self> {
        let blocks = tables.rows("steady_steps").await?;
        let column = |name: &'static str| blocks.iter().map(move |block| block.number(name));
        let step_ns = median(column("mean_ns"));
        let deviation_ns = DEVIATION * median(column("mean_ns").map(|mean_ns| (mean_ns - step_ns).abs()));
        let mut parts = tables.rows("time_in_a_step").await?;
        if lacks_detail(&tables.row("extent").await?) {
            parts.retain(|part| part.text("kind") != "kernel");
            parts.extend(tables.rows("stats_in_a_step").await?);
        }
        Ok(Self {
            name,
            steps: column("steps").fold(0.0, |all, steps| all + steps),
            step_ns,
            busy_ns: median(column("busy_ns")),
            error_ns: deviation_ns / (blocks.len().max(1) as f64).sqrt(),
            lost: tables.rows("lost").await?.iter().fold(0.0, |all, loss| all + loss.number("count")),
            parts,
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
    /// Shares of the step before. Null unless both jobs have steps.
    change: Option<f64>,
    noise: Option<f64>,
    kernels: Vec<Change>,
    ranges: Vec<Change>,
    /// With a gate: the share that it allows, and its verdict.
    limit: Option<f64>,
    passed: Option<bool>,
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
    format!("{}{}", if time_ns < 0.0 { '-' } else { '+' }, shown_time(time_ns.abs()))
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
        let share = |time_ns: f64| (before.step_ns > 0.0).then(|| time_ns / before.step_ns);
        let (change, noise) =
            (share(after.step_ns - before.step_ns), share(SPREAD * before.error_ns.hypot(after.error_ns)));
        let [kernels, ranges] = [false, true].map(|of_ranges| changes([&before, &after], of_ranges));
        let passed = limit.map(|limit| change <= Some(limit) || change <= noise);
        Ok(Self { before, after, change, noise, kernels, ranges, limit, passed })
    }

    /// Whether a gate was asked for, and the later job is too slow for it.
    pub fn has_failed(&self) -> bool {
        self.passed == Some(false)
    }

    fn verdict(&self) -> Vec<Block> {
        let Some((change, noise)) = self.change.zip(self.noise) else {
            return vec![Block::Warning(
                "Neither job has steps, so the times below are those of a whole process.".into(),
            )];
        };
        let line = |(name, side): (&str, &Profile)| {
            let idle = shown_time((side.step_ns - side.busy_ns).max(0.0));
            Line::of([shown_time(side.step_ns), shown_time(side.busy_ns), idle, side.steps.to_string(), name.into()])
        };
        let sides = [("before", &self.before), ("after", &self.after)];
        let table = Block::table(["step", "GPU busy", "GPU idle", "steps", ""], sides.into_iter().map(line));
        let way = if change < 0.0 { "faster" } else { "slower" };
        let time = signed(self.after.step_ns - self.before.step_ns);
        let within = if change.abs() <= noise { "within" } else { "beyond" };
        let words = format!(
            "A step is {} {way} ({time}), which is {within} the noise of {}.",
            percent(change.abs()),
            percent(noise)
        );
        let gate = self.limit.map(|limit| {
            format!("The gate of {} {}.", percent(limit), if self.has_failed() { "fails" } else { "passes" })
        });
        let lost = sides.into_iter().filter(|side| side.1.lost > 0.0);
        let lost = lost.map(|(name, side)| Block::Warning(format!("The job {name} lost {} records.", side.lost)));
        lost.chain(table).chain([words].into_iter().chain(gate).map(Block::Text)).collect()
    }

    /// What the text shows.
    pub fn page(&self) -> Page {
        let mut page = Page::new("gputap diff".into(), format!("{} → {}", self.before.name, self.after.name));
        page.add("Step time", self.verdict());
        let line = |it: &Change| {
            let [before, after] = [it.before_calls, it.after_calls].map(|calls| (calls * 10.0).round() / 10.0);
            let calls = if before == after { before.to_string() } else { format!("{before} → {after}") };
            Line::of([
                signed(it.change_ns),
                shown_time(it.before_ns),
                shown_time(it.after_ns),
                calls,
                short_name(&it.name).into(),
            ])
        };
        let table = |all: &[Change]| {
            Block::table(["change", "before", "after", "calls", "name"], all.iter().take(SHOWN).map(line))
        };
        page.add("Kernels and copies, in one step", table(&self.kernels));
        page.add("Ranges on the host, in one step", table(&self.ranges));
        page
    }
}
