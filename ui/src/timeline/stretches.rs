//! The times in which records are missing, or in which a rank hung. They must not be taken for idle time.

use std::ops::Range;

use anyhow::Result;
use serde::Serialize;

use crate::bins::Axis;
use crate::snapshot::Snapshot;

#[derive(Clone, Serialize)]
pub(crate) struct Stretch {
    /// `None` for all ranks.
    #[serde(skip)]
    rank: Option<i32>,
    start: i64,
    end: i64,
    kind: String,
    text: String,
}

/// In the order of their starts.
pub(crate) struct Stretches(Vec<Stretch>);

impl Stretches {
    pub(super) async fn of(snapshot: &Snapshot) -> Result<Self> {
        let rows = snapshot.tables.rows(None, include_str!("../../sql/stretches.sql")).await?;
        let ranks = snapshot.summary.ranks();
        let stretch = |row: &gputap_analysis::Row| Stretch {
            rank: Some(row.whole("rank") as i32).filter(|rank| row.has("rank") && ranks.contains(rank)),
            start: row.whole("start_ns"),
            end: if row.has("end_ns") { row.whole("end_ns") } else { i64::MAX },
            kind: row.text("kind"),
            text: gputap_tables::printable(&row.text("text"), 200),
        };
        Ok(Self(rows.iter().map(stretch).collect()))
    }

    /// A rank's, cut to `times` and counted from their start. Those of one kind that lie within a column are joined.
    pub(super) fn in_view(&self, rank: i32, axis: &Axis, times: &Range<i64>) -> Vec<Stretch> {
        let mut all = Vec::<Stretch>::new();
        let is_in_view =
            |it: &&Stretch| it.rank.is_none_or(|own| own == rank) && it.start < times.end && it.end > times.start;
        for stretch in self.0.iter().filter(is_in_view) {
            let [start, end] =
                [stretch.start.max(times.start), stretch.end.min(times.end)].map(|it| it.saturating_sub(times.start));
            match all.iter_mut().rev().find(|it| it.kind == stretch.kind) {
                Some(last) if (start.saturating_sub(last.end) as f64) < axis.bin_ns() => last.end = last.end.max(end),
                _ => all.push(Stretch { start, end, ..stretch.clone() }),
            }
        }
        all
    }
}
