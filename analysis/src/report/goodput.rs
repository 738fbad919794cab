//! Goodput: the share of a job's wall time that it spent in steps, and what the rest went to.

use std::collections::BTreeMap;

use anyhow::Result;
use gputap_tables::{counted, human_time, printable};
use serde::Serialize;

use crate::Database;
use crate::page::{Block, Line};
use crate::row::{Row, percent};

const LEAST_SHOWN: f64 = 0.001;
const MAX_RECURRING: usize = 8;

/// The parts of the wall time, each as the mean over the ranks.
#[derive(Clone, Copy, Default, Serialize)]
struct Parts {
    steps_ns: i64,
    startup_ns: i64,
    compile_ns: i64,
    checkpoint_ns: i64,
    evaluation_ns: i64,
    between_steps_ns: i64,
    stall_ns: i64,
    hang_ns: i64,
    shutdown_ns: i64,
    downtime_ns: i64,
}

/// Something that interrupts the steps again and again.
#[derive(Serialize)]
struct Recurring {
    name: String,
    every_steps: f64,
    total_ns: i64,
    share: f64,
}

#[derive(Serialize)]
pub(super) struct Goodput {
    ratio: f64,
    wall_ns: i64,
    restarts: usize,
    #[serde(flatten)]
    parts: Parts,
    recurring: Vec<Recurring>,
}

/// Takes up to `most_ns` out of a part.
fn take(part_ns: &mut i64, most_ns: i64) -> i64 {
    let taken_ns = most_ns.min(*part_ns).max(0);
    *part_ns -= taken_ns;
    taken_ns
}

impl Parts {
    fn named(&mut self) -> [(&'static str, &mut i64); 10] {
        [
            ("steps", &mut self.steps_ns),
            ("start-up", &mut self.startup_ns),
            ("compile", &mut self.compile_ns),
            ("checkpoint", &mut self.checkpoint_ns),
            ("evaluation", &mut self.evaluation_ns),
            ("between steps", &mut self.between_steps_ns),
            ("stalls", &mut self.stall_ns),
            ("hangs", &mut self.hang_ns),
            ("after the last step", &mut self.shutdown_ns),
            ("downtime", &mut self.downtime_ns),
        ]
    }

    /// `life` is a row of `lives.sql`. Where gputap did not see the process start, only the time of its steps is known.
    fn of_process(life: &Row, interruptions: &[&Row], hang_ns: i64) -> Self {
        let between = |from, to| life.whole(to).saturating_sub(life.whole(from)).max(0);
        let mut parts = Self { steps_ns: life.whole("all_steps_ns").max(0), ..Self::default() };
        parts.between_steps_ns = (between("first_ns", "end_ns") - parts.steps_ns).max(0);
        if life.has("began_ns") {
            parts.startup_ns = between("began_ns", "first_ns");
            parts.startup_ns = parts.startup_ns.saturating_add(take(&mut parts.steps_ns, life.whole("warm_up_ns")));
            parts.shutdown_ns = between("end_ns", "seen_ns");
        } else if life.whole("missing_steps") > 0 && interruptions.is_empty() {
            parts.between_steps_ns = 0;
        }
        for row in interruptions.iter().filter(|row| row.text("name") != "other") {
            let (name, period) = (row.text("name"), row.text("period"));
            let whole = match period.as_str() {
                _ if name == "unrecorded" => &mut parts.between_steps_ns,
                "start" => &mut parts.startup_ns,
                "step" => &mut parts.steps_ns,
                "between" => &mut parts.between_steps_ns,
                _ => &mut parts.shutdown_ns,
            };
            let taken_ns = take(whole, row.whole("total_ns"));
            if let Some((_, part_ns)) = parts.named().into_iter().find(|part| part.0 == name) {
                *part_ns = part_ns.saturating_add(taken_ns);
            }
        }
        parts.stall_ns = take(&mut parts.steps_ns, life.whole("stall_ns"));
        for part_ns in [&mut parts.shutdown_ns, &mut parts.stall_ns, &mut parts.between_steps_ns] {
            parts.hang_ns += take(part_ns, hang_ns - parts.hang_ns);
        }
        parts
    }
}

/// For how long a process hung. `silences` are its rank's.
fn hang_ns(life: &Row, silences: &[&Row]) -> i64 {
    let seen_ns = life.whole("seen_ns");
    let is_its = |it: &&&Row| !it.flag("is_idle") && (life.whole("first_ns")..seen_ns).contains(&it.whole("start_ns"));
    let length =
        |it: &&Row| if it.has("back_ns") { it.whole("back_ns") } else { seen_ns }.saturating_sub(it.whole("start_ns"));
    silences.iter().filter(is_its).map(length).fold(0, i64::saturating_add).max(0)
}

fn recurring(interruptions: &[Row], ranks: f64, wall_ns: i64) -> Vec<Recurring> {
    let mut sums = BTreeMap::<String, [f64; 3]>::new();
    for row in interruptions.iter().filter(|row| row.text("name") != "unrecorded") {
        let name = if row.has("host_range") { row.text("host_range") } else { row.text("name") };
        let figures = [row.number("total_ns"), row.number("over_steps"), (row.number("times") - 1.0).max(0.0)];
        sums.entry(name).or_default().iter_mut().zip(figures).for_each(|(sum, figure)| *sum += figure);
    }
    let one = |(name, [total_ns, over_steps, intervals]): (String, [f64; 3])| {
        let (total_ns, every_steps) = (total_ns / ranks, over_steps / intervals);
        let share = total_ns / wall_ns as f64;
        (intervals > 0.0 && share >= LEAST_SHOWN).then_some(Recurring {
            name,
            every_steps,
            total_ns: total_ns as i64,
            share,
        })
    };
    let mut all: Vec<_> = sums.into_iter().filter_map(one).collect();
    all.sort_by(|a, b| b.share.total_cmp(&a.share));
    all.truncate(MAX_RECURRING);
    all
}

impl Goodput {
    /// `None` for a job with no steps.
    pub(super) async fn of(tables: &Database, silences: &[Row]) -> Result<Option<Self>> {
        let (lives, interruptions) = (tables.rows("lives").await?, tables.rows("interruptions").await?);
        let (mut by_process, mut by_rank) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        interruptions.iter().for_each(|row| by_process.entry(row.process()).or_default().push(row));
        silences.iter().for_each(|row| by_rank.entry(row.whole("rank")).or_default().push(row));
        let (mut sums, mut ranks, mut restarts) = ([0.0; 10], 0.0, 0);
        for attempts in lives.chunk_by(|a, b| a.whole("rank") == b.whole("rank")) {
            let (mut last_seen_ns, mut own_restarts) = (None::<i64>, 0);
            for life in attempts {
                let own = by_process.get(&life.process()).map_or(&[][..], Vec::as_slice);
                let hang_ns = by_rank.get(&life.whole("rank")).map_or(0, |silences| hang_ns(life, silences));
                let mut parts = Parts::of_process(life, own, hang_ns);
                if let Some(seen_ns) = last_seen_ns.filter(|&it| life.has("began_ns") && it <= life.whole("first_ns")) {
                    // A process may be made before its predecessor is seen to end.
                    let down_ns = life.whole("began_ns").saturating_sub(seen_ns);
                    take(&mut parts.startup_ns, down_ns.saturating_neg());
                    (parts.downtime_ns, own_restarts) = (down_ns.max(0), own_restarts + 1);
                }
                last_seen_ns = last_seen_ns.max(Some(life.whole("seen_ns")));
                sums.iter_mut().zip(parts.named()).for_each(|(sum, part)| *sum += *part.1 as f64);
            }
            (ranks, restarts) = (ranks + 1.0, restarts.max(own_restarts));
        }
        let mut parts = Parts::default();
        parts.named().into_iter().zip(sums).for_each(|(part, sum)| *part.1 = (sum / ranks) as i64);
        let wall_ns = parts.named().into_iter().fold(0, |all, part| part.1.saturating_add(all));
        let (ratio, recurring) = (parts.steps_ns as f64 / wall_ns as f64, recurring(&interruptions, ranks, wall_ns));
        Ok((wall_ns > 0).then_some(Self { ratio, wall_ns, restarts, parts, recurring }))
    }

    pub(super) fn blocks(&self) -> Vec<Block> {
        let restarts =
            (self.restarts > 0).then(|| format!(", over {}", counted(self.restarts as u64, "restart", "restarts")));
        let wall = human_time(self.wall_ns as f64);
        let whole = format!("Steps took {} of {wall}{}.", percent(self.ratio), restarts.unwrap_or_default());
        let mut parts = self.parts;
        let mut lost: Vec<_> =
            parts.named().into_iter().skip(1).map(|(name, part_ns)| (name, *part_ns as f64)).collect();
        lost.retain(|part| part.1 >= LEAST_SHOWN * self.wall_ns as f64);
        lost.sort_by(|a, b| b.1.total_cmp(&a.1));
        let line = |(name, lost_ns): (&str, f64)| {
            let share = lost_ns / self.wall_ns as f64;
            Line { bar: vec![share], ..Line::of([human_time(lost_ns), percent(share), name.to_owned()]) }
        };
        let recurs = |it: &Recurring| {
            let name = if it.name == "other" { "other work between steps".into() } else { printable(&it.name, 80) };
            let every = if it.every_steps < 1.5 { "step".into() } else { format!("{:.0} steps", it.every_steps) };
            Block::Text(format!("{name}, every {every}: {}", percent(it.share)))
        };
        let table = Block::table(["lost", "share", "to"], lost.into_iter().map(line));
        [Block::Text(whole)].into_iter().chain(table).chain(self.recurring.iter().map(recurs)).collect()
    }
}
