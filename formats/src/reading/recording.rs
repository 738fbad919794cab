//! Collects the rows that readers find, and sorts them by process and time.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use gputap_tables::{AnyRow, Kernel, Loss, Origin, Text, Transfer, counted, grouped, printable, text};

use super::file::{InputFile, InputFormat};
use super::process::{ProcessInfo, SERVING_STEP, assign_ranks, exclude_duplicates, join_cycles};
use super::shift_start;
use super::sort::Sorter;

const MAX_PROCESSES: usize = 100_000;
/// So much work with no start can wait for a row that has one.
const MAX_UNTIMED: usize = 10_000;
const MAX_SKIPPED_KINDS: usize = 40;
/// GPU work is sorted this much later than it began, so that it follows its launch even if the clocks differ.
const GPU_DELAY_NS: i64 = 100_000_000;
/// The duration by which a range that never ended is sorted, so that it encloses all that follows.
const ENDLESS_NS: i64 = i64::MAX;

/// What a conversion needs of its inputs.
pub struct ReadSettings {
    /// Matches the names of the ranges that are steps.
    pub step_marker: regex::Regex,
    /// Whether a stage will change the rows, so that stored aggregates no longer hold.
    pub recomputes: bool,
    /// Whether only a part of the time or of the steps is kept.
    pub is_cut: bool,
    /// If set, only these steps are wanted, and a reader may skip the others.
    pub steps: Option<RangeInclusive<i64>>,
    /// The names of the markers whose times are wanted.
    pub markers: Vec<String>,
}

/// A fault of an input that is put right.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Repair {
    Unescaped,
    Untimed,
    Overlong,
}

impl Repair {
    fn in_words(self) -> &'static str {
        match self {
            Self::Unescaped => "had a name that is not valid JSON, which was mended",
            Self::Untimed => "had no usable times, and got no duration",
            Self::Overlong => "far outlasted the next kernel of the same stream, and got cut to the start of the next",
        }
    }
}

/// Everything that the inputs hold. Readers refer to a process by its index in `processes`.
pub struct Recording {
    pub(super) settings: ReadSettings,
    pub(super) sorter: Sorter,
    pub(super) processes: Vec<ProcessInfo>,
    /// These two hold only the processes of the group of inputs that is being read.
    by_pid: HashMap<i64, usize>,
    by_origin: HashMap<Origin, usize>,
    current_path: PathBuf,
    is_reading_parquet: bool,
    rows: u64,
    wanted_steps_span: Option<(i64, i64)>,
    skipped: BTreeMap<String, u64>,
    repairs: BTreeMap<Repair, u64>,
    /// The folders of the thread traces whose decoded rows were among the inputs.
    decoded_traces: BTreeSet<String>,
}

/// The times by which a row is sorted.
struct Timing {
    start_ns: i64,
    duration_ns: i64,
    delay_ns: i64,
}

impl Timing {
    fn of(row: &AnyRow, recomputes: bool) -> Option<Self> {
        let (start_ns, duration_ns, delay_ns) = match row {
            AnyRow::Marker(row) => (row.start_ns, row.duration_ns.or(Some(ENDLESS_NS)), 0),
            AnyRow::ApiCall(row) => (row.start_ns, row.duration_ns, 0),
            AnyRow::Allocation(row) => (row.start_ns, row.duration_ns, 0),
            AnyRow::HostSample(row) => (row.start_ns, None, 0),
            AnyRow::Metric(row) => (row.time_ns, None, 0),
            AnyRow::Step(row) if recomputes => (row.start_ns, row.duration_ns, 0),
            AnyRow::Kernel(row) => (row.start_ns, row.duration_ns, GPU_DELAY_NS),
            AnyRow::Transfer(row) => (row.start_ns, row.duration_ns, GPU_DELAY_NS),
            AnyRow::Collective(row) => (row.start_ns, row.duration_ns, GPU_DELAY_NS),
            // Counters and samples follow their kernels.
            AnyRow::Counter(row) => (row.start_ns?, row.duration_ns, 2 * GPU_DELAY_NS),
            AnyRow::PcSample(row) => (row.start_ns?, None, 2 * GPU_DELAY_NS),
            _ => return None,
        };
        Some(Self { start_ns, duration_ns: duration_ns.unwrap_or(0), delay_ns })
    }

    fn end_ns(&self) -> i64 {
        if self.duration_ns == ENDLESS_NS { self.start_ns } else { self.start_ns.saturating_add(self.duration_ns) }
    }
}

/// A row's place within its process. Rows without a time come first, and the row of `processes` comes last.
fn sort_key(row: &AnyRow, timing: Option<&Timing>) -> [i64; 2] {
    match (row, timing) {
        (AnyRow::Process(_), _) => [i64::MAX; 2],
        (AnyRow::CallSite(_), _) => [i64::MIN, -1],
        (_, None) => [i64::MIN, row.table().is_detail().into()],
        // Of two rows that start together, the enclosing one comes first: the longer, or else the range.
        (_, Some(timing)) => {
            let is_range = matches!(row, AnyRow::Marker(_));
            let length = timing.duration_ns.max(0).saturating_mul(2).saturating_add(is_range.into());
            [timing.start_ns.saturating_add(timing.delay_ns), -length]
        }
    }
}

/// What readers use.
impl Recording {
    pub(crate) fn new(settings: ReadSettings) -> Self {
        Self {
            settings,
            sorter: Sorter::default(),
            processes: Vec::new(),
            by_pid: HashMap::default(),
            by_origin: HashMap::default(),
            current_path: PathBuf::new(),
            is_reading_parquet: false,
            rows: 0,
            wanted_steps_span: None,
            skipped: BTreeMap::new(),
            repairs: BTreeMap::new(),
            decoded_traces: BTreeSet::new(),
        }
    }

    /// Starts a group of inputs. The same pid in another group is another process.
    pub(crate) fn begin_group(&mut self) {
        self.by_pid.clear();
        self.by_origin.clear();
    }

    /// Runs a reader on a file. If the file is truncated, the whole records before the cut are kept.
    pub(crate) fn read_file(&mut self, input: &InputFile, read: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.set_current_path(&input.path);
        self.is_reading_parquet = input.format == InputFormat::Parquet;
        let (rows_before, path) = (self.rows, input.path.display());
        let Err(error) = read(self) else { return Ok(()) };
        let is_truncated =
            error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::UnexpectedEof);
        ensure!(is_truncated, "{path}: {}", printable(&format!("{error:#}"), 1000));
        ensure!(self.rows > rows_before, "{path}: it is cut off before its first whole record");
        tracing::warn!("{path} is cut off; the {} records before that are read", self.rows - rows_before);
        let loss = Loss {
            place: text!("file"),
            reason: text!("it is cut off, so this or more is missing"),
            count: 1,
            ..Loss::default()
        };
        self.add(self.processes.len() - 1, loss.into())
    }

    /// Called once all inputs are read.
    pub(crate) fn finish(&mut self) -> Result<()> {
        (0..self.processes.len()).try_for_each(|process| self.add_untimed(process))?;
        exclude_duplicates(&mut self.processes);
        join_cycles(&mut self.processes);
        assign_ranks(&mut self.processes);
        Ok(())
    }

    pub(crate) fn count_repairs(&mut self, repair: Repair, count: u64) {
        *self.repairs.entry(repair).or_default() += count;
    }

    /// Gives the work that has no start that of the last row of its process that had one.
    fn add_untimed(&mut self, process: usize) -> Result<()> {
        for mut row in std::mem::take(&mut self.processes[process].untimed) {
            shift_start(&mut row, self.processes[process].last_start_ns);
            self.add_in_order(process, row)?;
        }
        Ok(())
    }

    pub(crate) fn current_path(&self) -> &Path {
        &self.current_path
    }

    pub(crate) fn set_current_path(&mut self, path: &Path) {
        path.clone_into(&mut self.current_path);
    }

    fn push_process(&mut self, process: ProcessInfo) -> Result<usize> {
        ensure!(self.processes.len() < MAX_PROCESSES, "the input has more than {MAX_PROCESSES} processes");
        self.processes.push(ProcessInfo { path: self.current_path.clone(), ..process });
        Ok(self.processes.len() - 1)
    }

    /// Adds a process that [`Self::process_with_pid`] will not find.
    pub(crate) fn add_process(&mut self, pid: i64) -> Result<usize> {
        self.push_process(ProcessInfo { pid, ..ProcessInfo::default() })
    }

    /// Finds or adds the process that has this pid in the current group of inputs.
    pub(crate) fn process_with_pid(&mut self, pid: i64) -> Result<usize> {
        if let Some(&process) = self.by_pid.get(&pid) {
            return Ok(process);
        }
        let process = self.add_process(pid)?;
        self.by_pid.insert(pid, process);
        Ok(process)
    }

    /// Finds or adds a process that gputap recorded.
    pub(crate) fn process_with_origin(&mut self, origin: &Origin) -> Result<usize> {
        if let Some(&process) = self.by_origin.get(origin) {
            return Ok(process);
        }
        let process = self.push_process(ProcessInfo {
            origin: Some(origin.clone()),
            is_correlated: true,
            ..ProcessInfo::default()
        })?;
        self.by_origin.insert(origin.clone(), process);
        Ok(process)
    }

    pub(crate) fn processes(&self) -> &[ProcessInfo] {
        &self.processes
    }

    pub(crate) fn process_mut(&mut self, process: usize) -> &mut ProcessInfo {
        &mut self.processes[process]
    }

    pub(crate) fn wanted_steps(&self) -> Option<RangeInclusive<i64>> {
        self.settings.steps.clone()
    }

    /// Whether the records read so far show that gputap wrote the current input.
    pub(crate) fn is_written_by_gputap(&self) -> bool {
        self.by_pid.values().any(|&process| self.processes[process].is_correlated)
    }

    /// Whether the rows of the decoded thread trace in this folder have been added already.
    pub(crate) fn has_decoded_trace(&self, folder_name: &str) -> bool {
        self.decoded_traces.contains(folder_name)
    }

    /// Counts records of a kind that is not carried over.
    pub(crate) fn skip(&mut self, kind: &str, count: u64) {
        let has_room = self.skipped.len() < MAX_SKIPPED_KINDS || self.skipped.contains_key(kind);
        let kind = if has_room { kind } else { "of other kinds" };
        if count > 0 {
            *self.skipped.entry(printable(kind, 80)).or_default() += count;
        }
    }

    /// Whether a stored row still holds for the output of this conversion.
    fn is_wanted(&self, row: &AnyRow) -> bool {
        match row {
            // Steps that come from ranges are found again. Of other steps, the bounds are kept.
            AnyRow::Step(step) => !self.settings.recomputes || (step.rule != "marker" && step.rule != "late"),
            AnyRow::KernelStat(_) => !self.settings.recomputes,
            // These sums reach across a cut, so they are computed again.
            AnyRow::RangeStat(_) | AnyRow::CallSiteStat(_) => !self.settings.is_cut,
            // What another sink lost is not missing from this input.
            AnyRow::Loss(Loss { missing_here: Some(is_missing), .. }) => *is_missing,
            AnyRow::Loss(Loss { sink: Some(sink), .. }) => {
                sink.starts_with(if self.is_reading_parquet { "parquet" } else { "file" })
            }
            _ => true,
        }
    }

    pub(crate) fn add(&mut self, process: usize, mut row: AnyRow) -> Result<()> {
        if let AnyRow::Step(step) = &row
            && self.settings.steps.as_ref().is_some_and(|wanted| wanted.contains(&step.step))
        {
            let (first_ns, last_ns) = self.wanted_steps_span.unwrap_or((i64::MAX, i64::MIN));
            let end_ns = step.start_ns.saturating_add(step.duration_ns.unwrap_or(0));
            self.wanted_steps_span = Some((first_ns.min(step.start_ns), last_ns.max(end_ns)));
        }
        if !self.is_wanted(&row) {
            return Ok(());
        }
        let info = &mut self.processes[process];
        if let AnyRow::Marker(marker) = &row
            && self.settings.markers.iter().any(|wanted| *wanted == *marker.name)
        {
            info.wanted_markers.entry(marker.name.clone()).or_insert((marker.start_ns, 0)).1 += 1;
        }
        match &mut row {
            AnyRow::Step(step) if self.settings.recomputes => (step.launches, step.sampled) = (None, None),
            AnyRow::ThreadTrace(trace) => self.decoded_traces.extend(trace.folder.as_deref().map(str::to_owned)),
            AnyRow::Counter(_) | AnyRow::PcSample(_) => info.has_dispatch_data = true,
            AnyRow::Marker(marker) if !info.is_correlated => {
                info.steps += i64::from(self.settings.step_marker.is_match(&marker.name));
                info.serving_steps += i64::from(SERVING_STEP.is_match(&marker.name));
            }
            AnyRow::Kernel(Kernel { start_ns, duration_ns, .. })
            | AnyRow::Transfer(Transfer { start_ns, duration_ns, .. })
                if !info.is_correlated && (duration_ns.is_none() || (*start_ns, *duration_ns) == (0, Some(0))) =>
            {
                // Where the GPU gave no times, profilers write zeros.
                *duration_ns = None;
                *self.repairs.entry(Repair::Untimed).or_default() += 1;
                if *start_ns == 0 {
                    info.untimed.push(row);
                    let can_wait = info.span.is_none() && info.untimed.len() < MAX_UNTIMED;
                    return if can_wait { Ok(()) } else { self.add_untimed(process) };
                }
            }
            _ => {}
        }
        self.add_in_order(process, row)
    }

    fn add_in_order(&mut self, process: usize, row: AnyRow) -> Result<()> {
        let info = &mut self.processes[process];
        let timing = Timing::of(&row, self.settings.recomputes);
        // A Python function may have begun long before the recording.
        let is_python = matches!(&row, AnyRow::ApiCall(call) if call.domain == crate::kineto::PYTHON);
        if let Some(timing) = timing.as_ref().filter(|_| !is_python) {
            let (first_ns, last_ns) = info.span.unwrap_or((i64::MAX, i64::MIN));
            info.last_start_ns = timing.start_ns;
            info.span = Some((first_ns.min(timing.start_ns), last_ns.max(timing.end_ns())));
        }
        self.rows += 1;
        let [time, tie_breaker] = sort_key(&row, timing.as_ref());
        self.sorter.add([process as i64, time, tie_breaker], &row)
    }
}

/// What the caller uses once the inputs are read.
impl Recording {
    fn included(&self) -> impl Iterator<Item = &ProcessInfo> {
        self.processes.iter().filter(|process| !process.is_excluded)
    }

    /// The ids of the jobs that gputap recorded.
    pub fn jobs(&self) -> BTreeSet<Text> {
        self.included().filter_map(|process| Some(process.origin.as_ref()?.job.clone())).collect()
    }

    /// Excludes the processes of other jobs.
    pub fn keep_job(&mut self, job: &str) {
        for process in &mut self.processes {
            process.is_excluded |= process.origin.as_ref().is_some_and(|origin| origin.job != job);
        }
    }

    /// Excludes the ranks that are not wanted. Fails if no process is left.
    pub fn keep_ranks(&mut self, is_wanted: impl Fn(i32) -> bool) -> Result<()> {
        let ranks: BTreeSet<_> = self.included().filter_map(|process| process.rank).collect();
        let (first, last) = ranks.first().zip(ranks.last()).context("the input has no ranks")?;
        for process in &mut self.processes {
            process.is_excluded |= !process.rank.is_some_and(&is_wanted);
        }
        ensure!(
            self.included().next().is_some(),
            "the input has none of those ranks; its own are between {first} and {last}"
        );
        Ok(())
    }

    /// The first start and the last end, in nanoseconds.
    pub fn span(&self) -> Option<(i64, i64)> {
        self.included().filter_map(ProcessInfo::absolute_span).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    }

    /// The same of the wanted steps, where the input has rows of `steps`.
    pub fn wanted_steps_span(&self) -> Option<(i64, i64)> {
        self.wanted_steps_span
    }

    /// The earliest and the latest start of one of the wanted markers, which each process may have once.
    pub fn marker_starts(&self, name: &str) -> Result<(i64, i64)> {
        let mut starts = BTreeSet::new();
        for process in self.included() {
            let Some(&(start_ns, count)) = process.wanted_markers.get(name) else { continue };
            ensure!(
                count == 1,
                "one process has {count} markers called `{}`; cut by time or by steps",
                printable(name, 80)
            );
            starts.insert(start_ns.saturating_add(process.base_ns));
        }
        let bounds = starts.first().copied().zip(starts.last().copied());
        bounds.with_context(|| format!("the input has no marker called `{}`", printable(name, 80)))
    }

    /// The span of each process, by a name that is the same whenever that process is read.
    pub fn process_spans(&self) -> BTreeMap<String, (i64, i64)> {
        let named = |process: &ProcessInfo| {
            let span @ (start_ns, end_ns) = process.absolute_span()?;
            // Other profilers may record no host and no pid, so only the times tell their processes apart.
            let foreign = || format!("{}/{}/{start_ns}-{end_ns}", process.host, process.pid);
            let own = |origin: &Origin| format!("{}/{}/{}", origin.run, origin.host, origin.pid);
            Some((process.origin.as_ref().map_or_else(foreign, own), span))
        };
        self.included().filter_map(named).collect()
    }

    /// Adds a loss that concerns the input as a whole.
    pub fn add_loss(&mut self, loss: Loss) -> Result<()> {
        let first = self.processes.iter().position(|process| !process.is_excluded);
        let process = first.map_or_else(|| self.add_process(0), Ok)?;
        self.add(process, loss.into())
    }

    /// The first program's name.
    pub fn program(&self) -> Option<Text> {
        self.included().map(|process| process.program.clone()).find(|program| !program.is_empty())
    }

    /// The number of rows that were read.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// What was repaired, and the kinds of record that are not carried over, as sentences with no full stop.
    pub fn remarks(&self) -> Vec<String> {
        let repairs = self.repairs.iter().filter(|(_, count)| **count > 0);
        let repairs =
            repairs.map(|(repair, &count)| format!("{} {}", counted(count, "record", "records"), repair.in_words()));
        let skipped = self.skipped.iter().map(|(kind, &count)| format!("Not carried over: {} {kind}", grouped(count)));
        repairs.chain(skipped).collect()
    }
}
