//! Replays a recording into the pipeline, one process after another and each in order of time.

use anyhow::Result;
use gputap_core::correlate::{Correlator, Delivery, Launch, LaunchBudget, RangeTracker, WorkInfo};
use gputap_core::{Run, Source, SourceOutput};
use gputap_tables::{AnyRow, ApiCall, Origin, Phase, Process, text};

use super::process::{ProcessInfo, SERVING_STEP};
use super::recording::Recording;
use crate::common::api_calls::is_launch;
use crate::kineto::{PYTHON, Scopes};

/// All tables are flushed after this many rows, so that no table lags behind the others.
const ROWS_PER_FLUSH: u64 = 8192;

/// Adds a base time to a row's start. Only torch.profiler's traces have a base time, and they have only these tables.
pub(crate) fn shift_start(row: &mut AnyRow, base_ns: i64) {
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

/// The process that is being replayed.
struct ProcessReplay<'a> {
    index: usize,
    info: &'a ProcessInfo,
    correlator: Correlator,
    ranges: RangeTracker,
    scopes: Scopes,
    /// Whether the last row was a stored aggregate. Aggregates must reach the stages before the raw rows.
    after_aggregate: bool,
}

impl ProcessReplay<'_> {
    fn send(&mut self, mut row: AnyRow, output: &mut SourceOutput) {
        if row.table().is_detail() && std::mem::take(&mut self.after_aggregate) {
            output.flush();
        }
        self.after_aggregate |= matches!(&row, AnyRow::KernelStat(_) | AnyRow::GpuTime(_) | AnyRow::IdleStat(_))
            || matches!(&row, AnyRow::RangeStat(_) | AnyRow::CallSiteStat(_))
            || matches!(&row, AnyRow::Step(step) if step.is_added_up());
        shift_start(&mut row, self.info.base_ns);
        // gputap's own rows were correlated when they were recorded.
        if self.info.is_correlated {
            output.push_any(self.correlator.origin(), &row)
        } else {
            self.correlate(&mut row, output)
        }
    }

    fn correlate(&mut self, row: &mut AnyRow, output: &mut SourceOutput) {
        for found in self.scopes.host_rows_before(row) {
            output.push_any(self.correlator.origin(), &found);
        }
        match row {
            AnyRow::Kernel(row) => {
                let dispatch_key = row.dispatch_id.filter(|_| self.info.has_dispatch_data).map(|id| id as u64);
                return self.correlator.kernel(row, WorkInfo { dispatch_key, ..WorkInfo::default() }, output);
            }
            AnyRow::Transfer(row) => return self.correlator.copy(row, WorkInfo::default(), output),
            AnyRow::Collective(row) => return self.correlator.recorded_collective(row, output),
            AnyRow::Counter(row) => return self.correlator.recorded_counter(row, output),
            AnyRow::PcSample(row) => return self.correlator.recorded_sample(row, output),
            AnyRow::Marker(row) => self.ranges.open(row),
            AnyRow::ApiCall(row) if row.domain == PYTHON => return self.scopes.open(row),
            AnyRow::ApiCall(row) => self.call(row, output),
            _ => {}
        }
        output.push_any(self.correlator.origin(), row);
    }

    fn call(&mut self, row: &mut ApiCall, output: &mut SourceOutput) {
        if row.domain == "cpu_op" {
            self.scopes.open(row);
        }
        self.ranges.stamp(row);
        if let Some(id) = row.correlation_id.filter(|_| is_launch(&row.name)) {
            if let Some((call_site, new)) = self.scopes.launch(row) {
                row.call_site = Some(call_site);
                new.into_iter().for_each(|site| output.push(self.correlator.origin(), &site));
            }
            let grid_is_in_threads = self.info.has_raw_grids
                && ["hipExtModuleLaunchKernel", "hipHccModuleLaunchKernel"].contains(&row.name.as_str());
            let ApiCall { start_ns, tid, step, call_site, .. } = *row;
            let launch = Launch {
                start_ns,
                tid,
                marker: row.marker.clone(),
                call_site,
                step,
                grid_is_in_threads,
                ..Launch::default()
            };
            self.correlator.launch(id as u64, launch);
        }
    }

    fn end(self, output: &mut SourceOutput) {
        output.flush();
        let ProcessInfo { origin: None, span: Some((start_ns, end_ns)), base_ns, .. } = *self.info else { return };
        if let Some(cycle) = self.info.cycle {
            let duration_ns = start_ns.saturating_add(base_ns).saturating_sub(cycle.after_ns);
            let (name, step) = (text!("unrecorded"), (cycle.first_step > 0).then(|| cycle.first_step - 1));
            output.push(
                self.correlator.origin(),
                &Phase { name, start_ns: cycle.after_ns, duration_ns, step, host_range: None },
            );
        }
        let row = Process {
            name: self.info.program.clone(),
            start_ns: start_ns.saturating_add(base_ns),
            duration_ns: Some(end_ns.saturating_sub(start_ns)),
            clock: if self.info.has_unix_clock { text!("unix") } else { text!("source") },
            unjoined: self.correlator.counts().unjoined,
            cpu_cores: (self.info.cpu_cores > 0).then_some(self.info.cpu_cores),
            ..Process::default()
        };
        output.push(self.correlator.origin(), &row);
        output.flush();
    }
}

struct Replay<F> {
    recording: Recording,
    run_origin: Origin,
    progress: F,
}

impl Recording {
    /// A source that replays the rows as those of this run's job. `progress` gets the number of rows as they are sent.
    pub fn into_source(self, run: &Run, progress: impl Fn(u64) + Send + 'static) -> Box<dyn Source> {
        Box::new(Replay { recording: self, run_origin: run.origin().clone(), progress })
    }
}

impl<F: Fn(u64) + Send> Source for Replay<F> {
    fn run(self: Box<Self>, output: &mut SourceOutput) -> Result<()> {
        let Self { recording: Recording { sorter, processes, settings, .. }, run_origin, progress } = *self;
        let delivery = Delivery { is_ordered: true, has_collective_calls: false };
        let begin = |index: usize| {
            let info = &processes[index];
            let foreign =
                Origin { host: info.host.clone(), pid: info.pid, rank: info.rank.unwrap_or(0), ..run_origin.clone() };
            let origin = Origin { job: run_origin.job.clone(), ..info.origin.clone().unwrap_or(foreign) };
            ProcessReplay {
                index,
                info,
                correlator: Correlator::new(origin, delivery, &LaunchBudget::default()),
                ranges: RangeTracker::new(if info.steps > 0 { &settings.step_marker } else { &*SERVING_STEP }.clone())
                    .counting_from(info.cycle.map_or(0, |it| it.first_step)),
                scopes: Scopes::new(),
                after_aggregate: false,
            }
        };
        let (mut current, mut rows) = (None::<ProcessReplay<'_>>, 0);
        sorter.drain(|[index, ..], row| {
            let index = index as usize;
            if let Some(ended) = current.take_if(|current| current.index != index) {
                ended.end(output);
            }
            if !processes[index].is_excluded {
                current.get_or_insert_with(|| begin(index)).send(row, output);
            }
            rows += 1;
            if rows % ROWS_PER_FLUSH == 0 {
                output.flush();
                progress(ROWS_PER_FLUSH);
            }
            Ok(())
        })?;
        if let Some(last) = current {
            last.end(output);
        }
        Ok(())
    }
}
