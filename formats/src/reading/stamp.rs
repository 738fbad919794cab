//! Gives another profiler's rows what the interceptor would have stamped on them: the launch, the range and the step.

use foldhash::HashMap;
use gputap_core::internal::{AnyRow, ApiCall, Collective, Generations, Kernel, Marker, Text, operation_named};

use super::About;

/// Of launches that wait for their work, and of kernels that wait for their samples.
const GENERATION_BYTES: usize = 2 << 20;
/// Ranges that never close must not pile up.
const MAX_DEPTH: usize = 1024;

/// Whether a call of this name can give the GPU work. Where HSA is traced, a kernel is of the store to its doorbell.
pub(crate) fn launches(function: &str) -> bool {
    ["Launch", "Memcpy", "Memset", "_copy", "_fill", "hsa_signal_store"].iter().any(|word| function.contains(word))
        && !function.contains("::")
}

#[derive(Clone)]
struct Launch {
    tid: Option<i64>,
    marker: Option<Text>,
    step: Option<i64>,
    start_ns: i64,
    grid_is_in_threads: bool,
}

/// What a kernel's counters and samples take from it: its name, device, step and launch time.
type Dispatch = (Text, Option<i32>, Option<i64>, Option<i64>);

/// A communicator, and for a send or a receive its peer and which it is.
type Channel = (Text, Option<(i32, Text)>);

pub(super) struct Stamper<'a> {
    step_marker: &'a regex::Regex,
    has_raw_grids: bool,
    /// The end and the name of each thread's open ranges.
    ranges: HashMap<i64, Vec<(i64, Text)>>,
    /// The latest step, and its end.
    step: Option<(i64, i64)>,
    launches: Generations<i64, Launch>,
    dispatches: Generations<i64, Dispatch>,
    sequences: HashMap<Channel, i64>,
}

impl<'a> Stamper<'a> {
    pub(super) fn new(step_marker: &'a regex::Regex, about: &About) -> Self {
        let (launches, dispatches) = (Generations::new(GENERATION_BYTES), Generations::new(GENERATION_BYTES));
        Self {
            step_marker,
            has_raw_grids: about.has_raw_grids,
            ranges: HashMap::default(),
            step: None,
            launches,
            dispatches,
            sequences: HashMap::default(),
        }
    }

    fn step_at(&self, time_ns: i64) -> Option<i64> {
        self.step.filter(|step| time_ns < step.1).map(|step| step.0)
    }

    fn open_at(&mut self, tid: Option<i64>, time_ns: i64) -> Option<&mut Vec<(i64, Text)>> {
        let open = self.ranges.get_mut(&tid?)?;
        open.retain(|range| time_ns < range.0);
        Some(open)
    }

    fn marker(&mut self, row: &mut Marker) {
        let end_ns = row.duration_ns.map_or(i64::MAX, |duration_ns| row.start_ns.saturating_add(duration_ns));
        row.is_step = ["range", "span"].contains(&row.kind.as_str())
            && self.step_at(row.start_ns).is_none()
            && self.step_marker.is_match(&row.name);
        if row.is_step {
            self.step = Some((self.step.map_or(0, |step| step.0 + 1), end_ns));
        }
        row.step = if row.is_step { self.step.map(|step| step.0) } else { self.step_at(row.start_ns) };
        row.depth =
            (row.kind != "span").then(|| self.open_at(row.tid, row.start_ns).map_or(0, |open| open.len() as i32));
        if let Some(tid) = row.tid.filter(|_| row.kind == "range" && row.depth < Some(MAX_DEPTH as i32)) {
            self.ranges.entry(tid).or_default().push((end_ns, row.name.clone()));
        }
    }

    fn call(&mut self, row: &mut ApiCall) {
        row.marker = self.open_at(row.tid, row.start_ns).and_then(|open| Some(open.last()?.1.clone()));
        row.step = self.step_at(row.start_ns);
        if let Some(id) = row.correlation_id.filter(|id| launches(&row.name) && self.launches.get(id).is_none()) {
            let grid_is_in_threads = self.has_raw_grids
                && ["hipExtModuleLaunchKernel", "hipHccModuleLaunchKernel"].contains(&row.name.as_str());
            let launch = Launch {
                tid: row.tid,
                marker: row.marker.clone(),
                step: row.step,
                start_ns: row.start_ns,
                grid_is_in_threads,
            };
            self.launches.keep(id, launch, 0);
        }
    }

    fn collective(&mut self, row: &mut Collective) {
        let launch = row.correlation_id.and_then(|id| self.launches.get(&id).cloned());
        if row.name.is_empty() {
            let range = launch.as_ref().and_then(|launch| launch.marker.as_ref()?.strip_prefix("nccl:"));
            row.name = operation_named(range.unwrap_or_default());
        }
        (row.tid, row.step, row.launch_ns) =
            launch.map_or((None, None, None), |it| (it.tid, it.step, Some(it.start_ns)));
        let is_of_two = ["send", "recv"].contains(&row.name.as_str());
        if let Some(communicator) = row.communicator.clone().filter(|_| !is_of_two || row.peer.is_some()) {
            let count =
                self.sequences.entry((communicator, row.peer.map(|peer| (peer, row.name.clone())))).or_default();
            row.sequence = Some(std::mem::replace(count, *count + 1));
        }
    }

    pub(super) fn stamp(&mut self, row: &mut AnyRow) {
        macro_rules! join {
            ($row:ident) => {{
                let launch = $row.correlation_id.and_then(|id| self.launches.get(&id).cloned());
                if let Some(launch) = &launch {
                    ($row.tid, $row.marker) = ($row.tid.or(launch.tid), launch.marker.clone().or($row.marker.take()));
                    ($row.step, $row.launch_ns) = (launch.step, Some(launch.start_ns));
                }
                launch
            }};
        }
        match row {
            AnyRow::Marker(row) => self.marker(row),
            AnyRow::ApiCall(row) => self.call(row),
            AnyRow::Collective(row) => self.collective(row),
            AnyRow::Transfer(row) => _ = join!(row),
            AnyRow::Kernel(row) => {
                if join!(row).is_some_and(|launch| launch.grid_is_in_threads) {
                    let Kernel { grid_threads_x: x, grid_threads_y: y, grid_threads_z: z, .. } = row;
                    for (grid, block) in [(x, row.block_x), (y, row.block_y), (z, row.block_z)] {
                        *grid = grid.zip(block).and_then(|(grid, block)| grid.checked_div(block.into()));
                    }
                }
                row.dispatch_id.into_iter().for_each(|id| {
                    self.dispatches.keep(id, (row.name.clone(), row.device, row.step, row.launch_ns), 0)
                });
            }
            AnyRow::Counter(row) => {
                (row.step, row.launch_ns) =
                    self.dispatches.get(&row.dispatch_id).map_or((None, None), |kernel| (kernel.2, kernel.3));
            }
            AnyRow::PcSample(row) => {
                if let Some((name, device, step, launch_ns)) =
                    row.dispatch_id.and_then(|id| self.dispatches.get(&id).cloned())
                {
                    (row.kernel, row.device, row.step, row.launch_ns) = (Some(name), device, step, launch_ns);
                }
            }
            _ => {}
        }
    }
}
