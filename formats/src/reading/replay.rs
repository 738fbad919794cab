//! Sends a recording on, a process at a time and in the order of time.

use anyhow::Result;
use gputap_core::Run;
use gputap_core::internal::{AnyRow, Intake, Origin, Process, Source, text};

use super::stamp::Stamper;
use super::{About, Recording};

/// Each table is sent on after this many rows of any, so that none lags behind the others.
const ROWS_AT_ONCE: u64 = 8192;

/// Only a torch.profiler trace has a base, and only these kinds of row.
pub(crate) fn shift(row: &mut AnyRow, base_ns: i64) {
    let start_ns = match row {
        AnyRow::Kernel(row) => &mut row.start_ns,
        AnyRow::Transfer(row) => &mut row.start_ns,
        AnyRow::Collective(row) => &mut row.start_ns,
        AnyRow::ApiCall(row) => &mut row.start_ns,
        AnyRow::Marker(row) => &mut row.start_ns,
        _ => return,
    };
    *start_ns = start_ns.saturating_add(base_ns);
}

/// The process that is being sent.
struct Current<'a> {
    index: usize,
    about: &'a About,
    origin: Origin,
    stamper: Stamper<'a>,
    unjoined: i64,
    /// Whether the last row was a stored aggregate. Those must reach the stages ahead of the raw rows.
    after_aggregate: bool,
}

impl Current<'_> {
    fn send(&mut self, mut row: AnyRow, intake: &mut Intake) {
        if row.table().is_detail() && std::mem::take(&mut self.after_aggregate) {
            intake.flush();
        }
        self.after_aggregate |=
            matches!(&row, AnyRow::KernelStat(_)) || matches!(&row, AnyRow::Step(step) if step.is_added_up());
        shift(&mut row, self.about.base_ns);
        if !self.about.is_ours {
            self.stamper.stamp(&mut row);
        }
        self.unjoined += i64::from(match &row {
            AnyRow::Kernel(row) => row.launch_ns.is_none(),
            AnyRow::Transfer(row) => row.launch_ns.is_none(),
            _ => false,
        });
        intake.push_any(&self.origin, &row);
    }

    fn end(self, intake: &mut Intake) {
        intake.flush();
        let About { origin: None, span: Some((start_ns, end_ns)), base_ns, .. } = *self.about else { return };
        let row = Process {
            name: self.about.program.clone(),
            start_ns: start_ns.saturating_add(base_ns),
            duration_ns: Some(end_ns.saturating_sub(start_ns)),
            clock: if self.about.is_unix { text!("unix") } else { text!("source") },
            unjoined: self.unjoined,
            ..Process::default()
        };
        intake.push(&self.origin, &row);
        intake.flush();
    }
}

struct Replay<F> {
    recording: Recording,
    own: Origin,
    progress: F,
}

impl Recording {
    /// The source that sends it, as rows of this run's job. `progress` is told of the rows.
    pub fn into_source(self, run: &Run, progress: impl Fn(u64) + Send + 'static) -> Box<dyn Source> {
        Box::new(Replay { recording: self, own: run.origin().clone(), progress })
    }
}

impl<F: Fn(u64) + Send> Source for Replay<F> {
    fn run(self: Box<Self>, intake: &mut Intake) -> Result<()> {
        let Self { recording: Recording { sorter, processes, settings, .. }, own, progress } = *self;
        let begin = |index: usize| {
            let about = &processes[index];
            let foreign =
                Origin { host: about.host.clone(), pid: about.pid, rank: about.rank.unwrap_or(0), ..own.clone() };
            let origin = Origin { job: own.job.clone(), ..about.origin.clone().unwrap_or(foreign) };
            Current {
                index,
                about,
                origin,
                stamper: Stamper::new(&settings.step_marker, about),
                unjoined: 0,
                after_aggregate: false,
            }
        };
        let (mut current, mut rows) = (None::<Current<'_>>, 0);
        sorter.drain(|[index, ..], row| {
            let index = index as usize;
            current.take_if(|current| current.index != index).into_iter().for_each(|ended| ended.end(intake));
            if !processes[index].is_left_out {
                current.get_or_insert_with(|| begin(index)).send(row, intake);
            }
            rows += 1;
            if rows % ROWS_AT_ONCE == 0 {
                intake.flush();
                progress(ROWS_AT_ONCE);
            }
            Ok(())
        })?;
        current.into_iter().for_each(|ended| ended.end(intake));
        Ok(())
    }
}
