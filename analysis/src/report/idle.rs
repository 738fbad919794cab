//! The part of a report that says why the GPUs waited.

use std::collections::BTreeMap;

use gputap_core::findings::{CauseTotal, Extent, host_findings};
use gputap_tables::Cause;

use super::findings::Finding;
use super::source_lines::quote;
use crate::page::{Block, Line};
use crate::row::{Row, percent};

const SHOWN: usize = 8;
const LEAST_SHOWN: f64 = 0.01;

fn total(row: &Row) -> CauseTotal {
    CauseTotal {
        cause: Cause::named(&row.text("cause")),
        place: row.place(),
        operator: row.optional_text("operator"),
        host_range: row.optional_text("host_range"),
        between_steps_ns: row.number("between_steps_ns"),
        idle_ns: row.number("idle_ns"),
        new_shapes_ns: row.number("new_shapes_ns"),
        pageable_ns: row.number("pageable_ns"),
        pageable_bytes: row.number("pageable_bytes"),
        calls: row.number("calls"),
        host_ns: row.number("host_ns"),
        stalls: row.number("stalls"),
    }
}

/// The findings in the rows of `dearest_causes.sql`.
pub(super) fn findings(rows: &[Row], has_ranks: bool) -> Vec<Finding> {
    let mut processes = BTreeMap::<_, Vec<_>>::new();
    rows.iter().for_each(|row| processes.entry(row.process()).or_default().push(row));
    let of_process = |rows: Vec<&Row>| {
        let first = rows[0];
        let extent =
            Extent { wall_ns: first.number("wall_ns"), steps: first.number("steps"), has_work: first.flag("has_work") };
        let rank = has_ranks.then(|| first.whole("rank"));
        let totals: Vec<_> = rows.into_iter().map(total).collect();
        host_findings(&totals, extent).into_iter().map(move |finding| Finding::of_rank(finding, rank))
    };
    processes.into_values().flat_map(of_process).collect()
}

/// Such as `garbage collection at train.py:88`, for a row that has a `cause`, a `file` and a `line`.
pub(super) fn cause_in_words(row: &Row) -> String {
    format!("{}{}", Cause::named(&row.text("cause")).in_words(), row.place().at())
}

/// Whether a row's `cause` says anything.
pub(super) fn is_known(row: &Row) -> bool {
    Cause::named(&row.text("cause")) != Cause::Unknown
}

/// The rows of `idle_causes.sql` as a table.
pub(super) fn blocks(causes: &[Row], job_began_ns: i64) -> Vec<Block> {
    let shown = causes.iter().filter(|row| row.number("share") >= LEAST_SHOWN).take(SHOWN);
    let line = |row: &Row| {
        let function = row.optional_text("function").map(|name| format!(" in {name}")).unwrap_or_default();
        let place = row.place().short().map(|place| place + &function).unwrap_or_default();
        Line {
            bar: vec![row.number("share")],
            source: quote(&row.text("file"), row.whole("line"), job_began_ns),
            ..Line::of([row.time("idle_ns"), percent(row.number("share")), row.text("cause"), place])
        }
    };
    let has_startup = causes.iter().any(|row| row.number("startup_idle_ns") > 0.0);
    let hint = has_startup.then(|| Block::Hint("Start-up and the first step are left out.".into()));
    Block::table(["idle", "share", "cause", "line"], shown.map(line))
        .map_or(Vec::new(), |table| [table].into_iter().chain(hint).collect())
}
