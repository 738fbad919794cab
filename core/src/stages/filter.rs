//! The `filter` stage: a row passes if it meets every condition that applies to its table.

use anyhow::Result;
use gputap_config::{Length, Options, Pattern};
use serde::Deserialize;

use crate::{Batch, Emitter, Run, Stage, Table};

#[derive(Deserialize, PartialEq)]
#[serde(try_from = "String")]
struct Named(Table);

impl TryFrom<String> for Named {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let advice = || gputap_config::nearest(&name, Table::ALL.iter().map(|table| table.name()));
        Table::named(&name).map(Self).ok_or_else(|| format!("unknown table `{name}`; {}", advice()))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Filter {
    tables: Option<Vec<Named>>,
    exclude_tables: Vec<Named>,
    applies_to: Option<Vec<Named>>,
    include: Option<Pattern>,
    exclude: Option<Pattern>,
    min_duration: Option<Length>,
    max_duration: Option<Length>,
    devices: Option<Vec<i32>>,
    ranks: Option<Vec<i32>>,
    from_ns: Option<i64>,
    to_ns: Option<i64>,
    wholly_inside: bool,
    from_step: Option<u32>,
    to_step: Option<u32>,
    one_step_in: Option<std::num::NonZeroU32>,
}

/// Makes a `filter` stage.
pub fn filter(options: &Options, _: &Run) -> Result<Box<dyn Stage>> {
    let filter: Filter = options.parse()?;
    if filter.min_duration.zip(filter.max_duration).is_some_and(|(min, max)| min.0 > max.0) {
        return Err(options.error("max_duration", "it is below min_duration, so nothing would pass").into());
    }
    if filter.from_step.zip(filter.to_step).is_some_and(|(from, to)| from > to) {
        return Err(options.error("to_step", "it is below from_step, so nothing would pass").into());
    }
    Ok(Box::new(filter))
}

/// Which rows of a batch still pass.
struct Passing(Vec<bool>);

impl Passing {
    fn require<T>(&mut self, values: Vec<T>, holds: impl Fn(T) -> bool) {
        self.0.iter_mut().zip(values).for_each(|(passes, value)| *passes &= holds(value));
    }
}

impl Filter {
    fn wants(&self, table: Table) -> bool {
        self.tables.as_ref().is_none_or(|tables| tables.contains(&Named(table)))
            && !self.exclude_tables.contains(&Named(table))
    }

    fn passing(&self, batch: &Batch) -> Vec<bool> {
        let table = batch.table();
        let listed = |tables: &Vec<Named>| tables.contains(&Named(table));
        let wanted = self.wants(table);
        let mut rows = Passing(vec![wanted; batch.count() as usize]);
        if !wanted || !self.applies_to.as_ref().is_none_or(listed) {
            return rows.0;
        }
        let named = table.is_detail() || table == Table::KernelStats || self.applies_to.is_some();
        for (pattern, wanted) in [(&self.include, true), (&self.exclude, false)] {
            if let Some(Pattern(pattern)) = pattern.as_ref().filter(|_| named) {
                rows.require(batch.derive("name", |name| pattern.is_match(name)), |found| found != Some(!wanted));
            }
        }
        if (table.is_detail() || self.applies_to.is_some()) && self.min_duration.or(self.max_duration).is_some() {
            let range = self.min_duration.map_or(0, |min| min.0)..=self.max_duration.map_or(i64::MAX, |max| max.0);
            rows.require(batch.column("duration_ns"), |duration| duration.is_none_or(|ns| range.contains(&ns)));
        }
        for (column, allowed) in [("device", &self.devices), ("rank", &self.ranks)] {
            if let Some(allowed) = allowed {
                rows.require(batch.column(column), |value| value.is_none_or(|value| allowed.contains(&value)));
            }
        }
        if self.from_ns.or(self.to_ns).is_some() && ![Table::Processes, Table::Losses].contains(&table) {
            let (from_ns, to_ns) = (self.from_ns.unwrap_or(i64::MIN), self.to_ns.unwrap_or(i64::MAX));
            let starts = batch.column::<i64>(if table.has("time_ns") { "time_ns" } else { "start_ns" });
            rows.require(starts.into_iter().zip(batch.column("duration_ns")).collect(), |(start_ns, duration_ns)| {
                let Some(start_ns) = start_ns else { return true };
                let end_ns = start_ns.saturating_add(duration_ns.unwrap_or(0));
                if self.wholly_inside {
                    from_ns <= start_ns && end_ns <= to_ns
                } else {
                    from_ns <= end_ns && start_ns <= to_ns
                }
            });
        }
        if table.has("step") {
            self.require_steps(batch, &mut rows);
        }
        rows.0
    }

    fn require_steps(&self, batch: &Batch, rows: &mut Passing) {
        if self.from_step.or(self.to_step).is_some() {
            let range = self.from_step.map_or(0, i64::from)..=self.to_step.map_or(i64::MAX, i64::from);
            rows.require(batch.column("step"), |step| step.is_some_and(|step| range.contains(&step)));
        }
        if let Some(every) = self.one_step_in {
            // A step that has been added up is an aggregate. One that has not would seem to have had no work.
            let steps = batch.column::<i64>("step").into_iter().zip(batch.column::<i64>("launches")).collect();
            rows.require(steps, |(step, launches)| {
                launches.is_some() || step.is_some_and(|step| step % i64::from(every.get()) == 0)
            });
        }
    }
}

impl Stage for Filter {
    fn drops_kernels(&self) -> bool {
        !self.wants(Table::Kernels)
    }

    fn process(&mut self, batch: Batch, out: &mut Emitter) -> Result<()> {
        let kept = batch.filter(self.passing(&batch))?;
        out.filtered(batch.table(), batch.count() - kept.count());
        out.pass(kept);
        Ok(())
    }
}
