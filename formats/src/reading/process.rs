//! The processes of a recording, their ranks, and which of them were read twice.

use std::path::PathBuf;
use std::sync::LazyLock;

use foldhash::HashMap;
use gputap_tables::{AnyRow, Origin, Text};
use regex::Regex;

/// The first start and the last end of some rows, in nanoseconds.
pub(super) type TimeSpan = (i64, i64);

pub(super) static SERVING_STEP: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(gputap_config::SERVING_STEP_MARKER).expect("the pattern is valid"));

/// What is known of one process of the input.
#[derive(Default)]
pub(crate) struct ProcessInfo {
    /// Set if gputap recorded the process.
    pub(crate) origin: Option<Origin>,
    /// Whether the rows already have their ranges and steps, as the rows that gputap wrote do.
    pub(crate) is_correlated: bool,
    pub(crate) pid: i64,
    pub(crate) rank: Option<i32>,
    pub(crate) host: Text,
    pub(crate) program: Text,
    /// Those of its host, or 0.
    pub(crate) cpu_cores: i32,
    /// Added to all times of the process when it is replayed.
    pub(crate) base_ns: i64,
    pub(crate) has_unix_clock: bool,
    /// Whether the reader took every grid size as a count of blocks, though some launch functions count threads.
    pub(crate) has_raw_grids: bool,
    /// Whether the process has counters or PC samples, which must be joined to their kernels.
    pub(super) has_dispatch_data: bool,
    /// Without `base_ns`.
    pub(super) span: Option<TimeSpan>,
    /// The input in which the process was found.
    pub(crate) path: PathBuf,
    pub(super) is_excluded: bool,
    /// The start of the row that was read last, and the work that has no start and waits for one.
    pub(super) last_start_ns: i64,
    pub(super) untimed: Vec<AnyRow>,
    /// The first start and the count of each marker that a cut goes by.
    pub(super) wanted_markers: HashMap<Text, (i64, u64)>,
    /// How many of its ranges are named like steps.
    pub(super) steps: i64,
    /// The same of an inference server's names, which count where there are no others.
    pub(super) serving_steps: i64,
    /// Whether its profiler writes a file for each cycle of a schedule.
    pub(crate) may_have_cycles: bool,
    pub(super) cycle: Option<LaterCycle>,
}

/// What a process's later file takes over from its earlier ones.
#[derive(Clone, Copy)]
pub(super) struct LaterCycle {
    /// The index of the process of the first file.
    first: usize,
    pub(super) first_step: i64,
    /// When the previous cycle ended.
    pub(super) after_ns: i64,
}

impl ProcessInfo {
    fn rank_in_name(&self) -> Option<i32> {
        static PATTERN: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?i)rank[-_]?(\d+)").expect("the pattern is valid"));
        PATTERN.captures_iter(&self.path.file_name()?.to_string_lossy()).last()?[1].parse().ok()
    }

    pub(super) fn absolute_span(&self) -> Option<TimeSpan> {
        self.span.map(|(start_ns, end_ns)| (start_ns.saturating_add(self.base_ns), end_ns.saturating_add(self.base_ns)))
    }
}

fn covers(outer: Option<TimeSpan>, inner: Option<TimeSpan>) -> bool {
    inner.is_none_or(|inner| outer.is_some_and(|outer| outer.0 <= inner.0 && inner.1 <= outer.1))
}

/// Excludes each process that an earlier input holds too. Another part of the same process, such as a later cut of it,
/// has times of its own and stays.
pub(super) fn exclude_duplicates(processes: &mut [ProcessInfo]) {
    let mut seen = HashMap::<Origin, Vec<(Option<TimeSpan>, PathBuf)>>::default();
    for process in processes {
        let Some(origin) = &process.origin else { continue };
        let (parts, span) = (seen.entry(origin.clone()).or_default(), process.absolute_span());
        if let Some((_, first)) = parts.iter().find(|(earlier, _)| covers(*earlier, span)) {
            let (path, first) = (process.path.display(), first.display());
            tracing::info!("{path} holds a process of {first} again, which is read once");
            process.is_excluded = true;
        }
        parts.push((span, process.path.clone()));
    }
}

/// Files in one folder that name the same process and follow each other in time are its cycles.
pub(super) fn join_cycles(processes: &mut [ProcessInfo]) {
    let mut order = Vec::from_iter((0..processes.len()).filter(|&index| processes[index].may_have_cycles));
    order.sort_by_key(|&index| processes[index].absolute_span());
    let mut latest = HashMap::<_, LaterCycle>::default();
    for index in order {
        let process = &mut processes[index];
        let Some((start_ns, end_ns)) = process.absolute_span().filter(|_| process.pid != 0) else { continue };
        let key = (
            process.path.with_file_name(""),
            process.host.clone(),
            process.pid,
            process.rank.or(process.rank_in_name()),
        );
        process.cycle = latest.get(&key).copied().filter(|earlier| earlier.after_ns <= start_ns);
        let (first, first_step) = process.cycle.map_or((index, 0), |cycle| (cycle.first, cycle.first_step));
        let steps = if process.steps > 0 { process.steps } else { process.serving_steps };
        latest.insert(key, LaterCycle { first, first_step: first_step + steps, after_ns: end_ns });
    }
}

/// A process's rank is the recorded one, else the one in its file's name, else its position among the processes.
pub(super) fn assign_ranks(processes: &mut [ProcessInfo]) {
    let mut position = 0;
    for process in processes.iter_mut().filter(|process| process.cycle.is_none()) {
        let recorded = process.origin.as_ref().map(|origin| origin.rank).or(process.rank);
        process.rank = Some(recorded.or_else(|| process.rank_in_name()).unwrap_or(position));
        position += i32::from(process.span.is_some());
    }
    for index in 0..processes.len() {
        processes[index].rank = processes[processes[index].cycle.map_or(index, |cycle| cycle.first)].rank;
    }
}
