//! The part of a recording that `convert` keeps.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use gputap_config::{Component, Length};
use gputap_core::{Emitter, Stage};
use gputap_formats::Recording;
use gputap_tables::{Batch, Metric, Table};
use parking_lot::Mutex;

use crate::arguments::CutFlags;

/// `7`, `10-19` or `100-`.
#[derive(Clone)]
pub(crate) struct Numbers(pub(crate) RangeInclusive<u32>);

impl Numbers {
    pub(crate) fn contains(&self, number: i32) -> bool {
        u32::try_from(number).is_ok_and(|number| self.0.contains(&number))
    }
}

impl FromStr for Numbers {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let range = first.parse().ok().zip(if last.is_empty() { Some(u32::MAX) } else { last.parse().ok() });
        range
            .filter(|(first, last)| first <= last)
            .map(|(first, last)| Self(first..=last))
            .ok_or("write a number or a rising range, such as 7, 10-19 or 100-")
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Time {
    At(i64),
    After(i64),
    Percent(f64),
}

impl FromStr for Time {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let share =
            || text.strip_suffix('%')?.parse().ok().filter(|share| (0.0..=100.0).contains(share)).map(Self::Percent);
        let after = || text.parse::<Length>().ok().map(|length| Self::After(length.0));
        text.parse()
            .ok()
            .map(Self::At)
            .or_else(share)
            .or_else(after)
            .ok_or("write nanoseconds, a share such as 25%, or a time such as 1.5s")
    }
}

impl CutFlags {
    /// It keeps everything.
    pub(crate) fn none() -> Self {
        let (start, end, start_marker, end_marker, steps, ranks) = Default::default();
        Self { start, end, start_marker, end_marker, inclusive: true, steps, ranks }
    }

    pub(crate) fn markers(&self) -> Vec<String> {
        self.start_marker.iter().chain(&self.end_marker).cloned().collect()
    }

    /// The same cut with times in place of its markers.
    pub(crate) fn by_time(&self, recording: &Recording) -> Result<Self> {
        let starts = |name: &Option<String>| name.as_deref().map(|name| recording.marker_starts(name)).transpose();
        let start = starts(&self.start_marker)?.map(|starts| Time::At(starts.0)).or(self.start);
        let end = starts(&self.end_marker)?.map(|starts| Time::At(starts.1)).or(self.end);
        Ok(Self { start, end, start_marker: None, end_marker: None, ..self.clone() })
    }

    fn cuts_time(&self) -> bool {
        self.start.or(self.end).is_some() || !self.markers().is_empty()
    }

    /// Whether it changes a process's rows.
    pub(crate) fn cuts_rows(&self) -> bool {
        self.cuts_time() || self.steps.is_some()
    }

    /// The same for the same cut, and empty if no rows are cut.
    pub(crate) fn described(&self) -> String {
        let parts = (self.start, self.end, self.steps.as_ref().map(|steps| &steps.0), self.inclusive);
        if self.cuts_rows() { format!("{parts:?}") } else { String::new() }
    }

    /// The steps, if nothing else depends on what lies outside them.
    pub(crate) fn steps_alone(&self) -> Option<RangeInclusive<i64>> {
        let Numbers(steps) = self.steps.as_ref().filter(|_| !self.cuts_time())?;
        Some((*steps.start()).into()..=(*steps.end()).into())
    }

    /// The filter that cuts a recording of this span.
    pub(crate) fn stage(&self, span: Option<(i64, i64)>) -> Result<Component> {
        let (mut stage, (first_ns, last_ns)) = (
            Component::new("filter"),
            span.or(self.steps_alone().map(|_| (0, 0))).context("the input has no times to cut by")?,
        );
        let [from_ns, to_ns] = [self.start, self.end].map(|time| {
            time.map(|time| match time {
                Time::At(time_ns) => time_ns,
                Time::After(length_ns) => first_ns.saturating_add(length_ns),
                Time::Percent(share) => {
                    first_ns.saturating_add((last_ns.saturating_sub(first_ns) as f64 * share / 100.0).round() as i64)
                }
            })
        });
        let is_some_of_it = from_ns.unwrap_or(first_ns).max(first_ns) <= to_ns.unwrap_or(last_ns).min(last_ns);
        ensure!(
            is_some_of_it,
            "the start and the end leave nothing of the input, which runs from {first_ns} to {last_ns}"
        );
        let steps = self.steps.as_ref().map(|steps| (i64::from(*steps.0.start()), i64::from(*steps.0.end()))).unzip();
        for (key, value) in [("from_ns", from_ns), ("to_ns", to_ns), ("from_step", steps.0), ("to_step", steps.1)] {
            value.into_iter().for_each(|value| stage.options.set_value(key, value));
        }
        stage.options.set_value("wholly_inside", !self.inclusive);
        Ok(stage)
    }
}

/// Follows the cut, and counts the rows that are left. An output must not be replaced with nothing.
#[derive(Clone)]
pub(crate) struct Remainder {
    /// The time of the steps that are kept. Readings have no step, so they are cut to this.
    steps_span: Option<(i64, i64)>,
    rows: Arc<Mutex<BTreeMap<Table, u64>>>,
}

impl Remainder {
    pub(crate) fn new(steps_span: Option<(i64, i64)>) -> Self {
        Self { steps_span, rows: Arc::default() }
    }

    pub(crate) fn rows(&self) -> BTreeMap<Table, u64> {
        self.rows.lock().clone()
    }
}

impl Stage for Remainder {
    fn process(&mut self, mut batch: Batch, out: &mut Emitter) -> Result<()> {
        if let Some((from_ns, to_ns)) = self.steps_span.filter(|_| batch.table() == Table::Metrics) {
            let is_inside = batch.rows::<Metric>().map(|(_, reading)| (from_ns..=to_ns).contains(&reading.time_ns));
            let kept = batch.filter(is_inside)?;
            out.filtered(Table::Metrics, batch.count() - kept.count());
            batch = kept;
        }
        *self.rows.lock().entry(batch.table()).or_default() += batch.count();
        out.pass(batch);
        Ok(())
    }

    fn finish(&mut self, _: &mut Emitter) -> Result<()> {
        let has_detail = self.rows().into_iter().any(|(table, rows)| table.is_detail() && rows > 0);
        ensure!(has_detail, "the cut leaves nothing of the input; steps count from 0");
        Ok(())
    }
}
