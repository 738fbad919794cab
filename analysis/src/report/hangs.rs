//! Joins the ranks' silences into hangs: who waits in which operation, and who never entered it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use gputap_tables::{human_time, printable};
use serde::Serialize;

use super::ranks::named;
use super::stacks::{self, StackGroup};
use crate::Database;
use crate::page::short_name;
use crate::row::Row;

const KEPT: usize = 20;

#[derive(Default, Serialize)]
pub(super) struct Hang {
    pub(super) missing_ranks: Vec<i64>,
    pub(super) waiting_ranks: Vec<i64>,
    /// Those that are silent outside any known operation, and that nobody is known to wait for.
    silent_ranks: Vec<i64>,
    collective: Option<String>,
    communicator: Option<String>,
    sequence: Option<i64>,
    /// When the first of its ranks went silent.
    start_ns: i64,
    noticed_ns: i64,
    /// Whether all its ranks came back.
    pub(super) resumed: bool,
    /// Whether every missing rank is itself waiting in another operation.
    is_passed_on: bool,
    pub(super) summary: String,
    pub(super) stacks: Vec<StackGroup>,
}

/// A rank's silence that covers a time, give or take the hosts' clocks and timers.
fn silence_at<'a>(silences: &[&'a Row], time_ns: i64) -> Option<&'a Row> {
    let covers = |it: &&Row| it.whole("start_ns") <= time_ns && (!it.has("back_ns") || it.whole("back_ns") >= time_ns);
    silences.iter().copied().find(covers)
}

fn whereabouts(silence: &Row) -> String {
    let kernel = printable(short_name(&silence.text("name")), 80);
    let kernel = match (silence.flag("is_stuck"), kernel.is_empty()) {
        (true, _) => format!("stuck in {kernel}"),
        (false, false) => format!("silent after {kernel}"),
        (false, true) => "silent".to_owned(),
    };
    let ranges = printable(&silence.text("open_ranges").replace('\n', ", "), 160);
    let place = if ranges.is_empty() { kernel } else { format!("{kernel}, inside {ranges}") };
    place + &stacks::whereabouts(silence)
}

fn ending(silences: &[&Row]) -> (bool, String) {
    let is_over = !silences.is_empty() && silences.iter().all(|it| it.has("back_ns"));
    // A rank may have exited with nothing to show that it went on.
    let resumed = is_over && silences.iter().any(|it| it.flag("has_resumed"));
    let telling = silences.iter().filter(|it| !resumed || it.flag("has_resumed"));
    let length_ns = telling.map(|it| it.whole("back_ns").saturating_sub(it.whole("start_ns"))).max().unwrap_or(0);
    let how = if resumed { "It ended" } else { "The silence ended with an exit" };
    (resumed, if is_over { format!(" {how} after {}.", human_time(length_ns as f64)) } else { String::new() })
}

fn first_start_ns(silences: &[&Row]) -> Option<i64> {
    silences.iter().map(|silence| silence.whole("start_ns")).min()
}

fn in_an_operation(members: &[Row], by_rank: &BTreeMap<i64, Vec<&Row>>) -> Hang {
    let (first, noticed_ns) = (&members[0], members[0].whole("noticed_ns"));
    let ranks =
        |place: &str| Vec::from_iter(members.iter().filter(|it| it.text("place") == place).map(|it| it.whole("rank")));
    let silence = |rank: &i64| silence_at(by_rank.get(rank)?, noticed_ns);
    let (waiting_ranks, missing_ranks) = (ranks("waiting"), ranks("missing"));
    let waits_too = |rank: &i64| silence(rank).is_some_and(|it| it.flag("is_in_collective") && it.has("sequence"));
    let silences = Vec::from_iter(waiting_ranks.iter().chain(&missing_ranks).filter_map(silence));
    let (resumed, end) = ending(&silences);
    let operation = format!("{} {}", first.text("collective").replace('_', "-"), first.text("sequence"));
    let missing = if missing_ranks.is_empty() {
        "no rank that there is data for is missing from it".into()
    } else {
        format!("{} never entered it", named(&missing_ranks))
    };
    let place = missing_ranks.iter().find_map(|rank| Some(format!(" Rank {rank} is {}.", whereabouts(silence(rank)?))));
    let verb = if waiting_ranks.len() == 1 { "is" } else { "are" };
    Hang {
        summary: format!(
            "{} {verb} in {operation}; {missing}.{}{end}",
            named(&waiting_ranks),
            place.unwrap_or_default()
        ),
        is_passed_on: !missing_ranks.is_empty() && missing_ranks.iter().all(waits_too),
        collective: Some(first.text("collective")),
        communicator: Some(first.text("communicator")),
        sequence: Some(first.whole("sequence")),
        silent_ranks: Vec::new(),
        stacks: stacks::grouped(&silences, &missing_ranks),
        missing_ranks,
        waiting_ranks,
        start_ns: first_start_ns(&silences).unwrap_or(noticed_ns),
        noticed_ns,
        resumed,
    }
}

/// Ranks that went silent at the same place.
fn by_themselves(silences: &[&Row], by_rank: &BTreeMap<i64, Vec<&Row>>) -> Hang {
    let silent_ranks = Vec::from_iter(BTreeSet::from_iter(silences.iter().map(|it| it.whole("rank"))));
    let ((resumed, end), verb) = (ending(silences), if silent_ranks.len() == 1 { "is" } else { "are" });
    let noticed_ns = silences[0].whole("noticed_ns");
    // With no known operation between them, the ranks that are silent at the same time may still wait for each other.
    let at_that_time: Vec<_> = by_rank.values().filter_map(|silences| silence_at(silences, noticed_ns)).collect();
    let idle = at_that_time.iter().find(|it| it.flag("is_idle") && it.has("stack"));
    let odd = idle.map(|it| format!(" Rank {} is {}.", it.text("rank"), whereabouts(it))).unwrap_or_default();
    let summary = format!("{} {verb} {}.{odd}{end}", named(&silent_ranks), whereabouts(silences[0]));
    let stacks = stacks::grouped(&at_that_time, &Vec::from_iter(idle.map(|it| it.whole("rank"))));
    let start_ns = first_start_ns(silences).unwrap_or(noticed_ns);
    Hang { silent_ranks, start_ns, noticed_ns, resumed, summary, stacks, ..Hang::default() }
}

/// Those that have not ended come first, and of them those where the waiting begins.
pub(super) async fn joined(tables: &Database, silences: &[Row]) -> Result<Vec<Hang>> {
    let members = if silences.is_empty() { Vec::new() } else { tables.rows("hang_members").await? };
    let mut by_rank = BTreeMap::<_, Vec<_>>::new();
    silences.iter().for_each(|silence| by_rank.entry(silence.whole("rank")).or_default().push(silence));
    let is_same = |a: &Row, b: &Row| {
        ["communicator", "sequence", "collective", "caller"].iter().all(|it| a.text(it) == b.text(it))
    };
    let mut hangs: Vec<_> = members.chunk_by(is_same).map(|members| in_an_operation(members, &by_rank)).collect();

    let explained = members.iter().filter_map(|it| silence_at(by_rank.get(&it.whole("rank"))?, it.whole("noticed_ns")));
    let explained = BTreeSet::from_iter(explained.map(|it| (it.whole("rank"), it.whole("start_ns"))));
    let mut others = BTreeMap::<_, Vec<_>>::new();
    // An idle rank is of interest only where others wait for it.
    let stalls = silences.iter().filter(|it| !it.flag("is_idle"));
    for silence in stalls.filter(|it| !explained.contains(&(it.whole("rank"), it.whole("start_ns")))) {
        others.entry((whereabouts(silence), silence.has("back_ns"))).or_default().push(silence);
    }
    hangs.extend(others.values().map(|alike| by_themselves(alike, &by_rank)));
    hangs
        .sort_by_key(|it| (it.resumed, it.is_passed_on, it.missing_ranks.is_empty(), std::cmp::Reverse(it.noticed_ns)));
    hangs.truncate(KEPT);
    Ok(hangs)
}
