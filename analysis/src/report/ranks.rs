//! Which ranks there is no data for, and which keep the others waiting.

use anyhow::Result;
use gputap_tables::Cause;

use super::findings::THROTTLED;
use super::idle;
use crate::Database;
use crate::row::Row;

/// No job has more, whatever a file says.
const MAX_RANKS: i64 = 1 << 20;
const SHOWN_RUNS: usize = 12;

/// Such as `rank 1`, `ranks 0 and 2` or `ranks 0, 4 to 7 and 9`. They are in order.
pub(super) fn named(ranks: &[i64]) -> String {
    let words = |run: &[i64]| match run {
        [first, _, .., last] => vec![format!("{first} to {last}")],
        _ => run.iter().map(i64::to_string).collect(),
    };
    let mut parts: Vec<_> = ranks.chunk_by(|a, b| a + 1 == *b).flat_map(words).collect();
    if parts.len() > SHOWN_RUNS {
        parts.splice(SHOWN_RUNS - 1.., [format!("more, {} in all", ranks.len())]);
    }
    match parts.split_last() {
        Some((last, [])) => format!("{} {last}", if ranks.len() == 1 { "rank" } else { "ranks" }),
        Some((last, others)) => format!("ranks {} and {last}", others.join(", ")),
        None => "no rank".into(),
    }
}

/// Those below the highest rank, or below the size of a communicator.
pub(super) async fn without_data(tables: &Database) -> Result<Vec<i64>> {
    let rows = tables.rows("ranks_seen").await?;
    let seen: Vec<_> = rows.iter().map(|row| row.whole("rank")).collect();
    let count = rows.iter().map(|row| row.whole("size").max(row.whole("rank"))).max().unwrap_or(0);
    Ok((0..count.min(MAX_RANKS)).filter(|rank| seen.binary_search(rank).is_err()).collect())
}

/// Each with its `cause`.
pub(super) async fn late(tables: &Database, throttling: &[Row]) -> Result<Vec<Row>> {
    let mut ranks = tables.rows("late_ranks").await?;
    let causes = if ranks.is_empty() { Vec::new() } else { tables.rows("late_causes").await? };
    let lines = if ranks.is_empty() { Vec::new() } else { tables.rows("late_idle").await? };
    for late in &mut ranks {
        let is_its = |row: &&Row| row.whole("rank") == late.whole("rank");
        let more = causes.iter().find(is_its).cloned().unwrap_or_default();
        let [compute_ns, host_ns] = ["more_compute_ns", "more_host_ns"].map(|column| more.number(column));
        let is_throttled = throttling.iter().filter(is_its).any(|gpu| gpu.number("share") >= THROTTLED);
        let cause = match () {
            () if compute_ns.max(host_ns) < 0.25 * late.number("late_ns") => "unknown",
            () if host_ns > compute_ns => "host",
            () if is_throttled => "throttled",
            () => "kernels",
        };
        let is_notable =
            |line: &&Row| cause == "host" && idle::is_known(line) && line.number("extra_ns") >= 0.25 * host_ns;
        let line = lines.iter().find(is_its).filter(is_notable);
        late.set("host_cause", line.map(|line| line.text("cause")));
        for column in ["file", "line", "function"] {
            late.set(column, line.map(|line| line.0[column].clone()));
        }
        late.set("cause", cause);
        late.set("more_compute_ns", compute_ns as i64);
        late.set("more_host_ns", host_ns as i64);
    }
    Ok(ranks)
}

/// A late rank's cause, as a sentence.
pub(super) fn why(late: &Row) -> String {
    let kernels = format!("kernels took {} longer than the median rank's", late.time("more_compute_ns"));
    match late.text("cause").as_str() {
        "host" => {
            let cause = late.optional_text("host_cause").map(|cause| Cause::named(&cause).in_words());
            let cause = cause.map(|cause| format!(" The cause is {cause}{}.", late.place().at())).unwrap_or_default();
            format!("The time went on the host: its GPU waited {} longer for it.{cause}", late.time("more_host_ns"))
        }
        "throttled" => format!("Its GPU is throttled, and its {kernels}."),
        "kernels" => format!("Its {kernels}."),
        _ => "Its kernels and its idle time do not say why.".into(),
    }
}
