//! The findings that say why the GPU waited for the host.

use std::collections::BTreeMap;

use gputap_tables::{Cause, Finding, IdleStat, Text, human_bytes, human_time, printable};

use super::Place;

/// Idle time from this length, in one step, counts as one stall.
const STALL_NS: i64 = 1_000_000;
/// A line whose copies are smaller on average costs what any synchronization does, wherever its memory is.
const LARGE_COPY_BYTES: f64 = 64e3;
/// What a copy from pinned memory reaches over PCIe 5.0, in bytes a nanosecond.
const PINNED_SPEED: f64 = 50.0;
/// Plain Python counts at the lines where it has stalled this often. A busy host can hold up any line once.
const RECURRING: f64 = 3.0;

/// The rows of `idle_stats` of one cause at one line, added up.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the declarations of `idle_stats` and `call_sites` describe them")]
pub struct CauseTotal {
    pub cause: Cause,
    pub place: Place,
    pub operator: Option<Text>,
    pub host_range: Option<Text>,
    /// The part of `idle_ns` that lies outside steps, in a job that has steps.
    pub between_steps_ns: f64,
    pub idle_ns: f64,
    pub new_shapes_ns: f64,
    pub pageable_ns: f64,
    pub pageable_bytes: f64,
    pub calls: f64,
    pub host_ns: f64,
    /// In how many steps or seconds it has cost a millisecond or more.
    pub stalls: f64,
}

impl CauseTotal {
    /// One row of `idle_stats`.
    pub(super) fn of(row: &IdleStat, place: Place, operator: Option<Text>, has_steps: bool) -> Self {
        let weight = f64::from(row.weight.unwrap_or(1));
        let idle_ns = weight * row.idle_ns as f64;
        Self {
            cause: Cause::named(&row.cause),
            place,
            operator,
            host_range: row.host_range.clone(),
            between_steps_ns: if has_steps && row.step.is_none() { idle_ns } else { 0.0 },
            idle_ns,
            new_shapes_ns: weight * row.new_shapes_ns as f64,
            pageable_ns: weight * row.pageable_ns as f64,
            pageable_bytes: weight * row.pageable_bytes as f64,
            calls: weight * row.calls as f64,
            host_ns: weight * row.host_ns as f64,
            stalls: weight * f64::from(row.idle_ns.saturating_add(row.pageable_ns) >= STALL_NS),
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.between_steps_ns += other.between_steps_ns;
        self.idle_ns += other.idle_ns;
        self.new_shapes_ns += other.new_shapes_ns;
        self.pageable_ns += other.pageable_ns;
        self.pageable_bytes += other.pageable_bytes;
        self.calls += other.calls;
        self.host_ns += other.host_ns;
        self.stalls += other.stalls;
    }

    fn lost_ns(&self) -> f64 {
        self.idle_ns + self.pageable_ns
    }
}

/// The time of a process that some totals are of.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    /// Its length.
    pub wall_ns: f64,
    /// The steps in it, or 0 in a job that has none.
    pub steps: f64,
    /// Whether the process has given a GPU any work.
    pub has_work: bool,
}

struct Rule {
    id: &'static str,
    /// The share of the time from which it is a finding.
    least_share: f64,
    title: &'static str,
    advice: &'static str,
}

const DATA_LOADING: Rule = Rule {
    id: "data_loading",
    least_share: 0.05,
    title: "The GPU waits for data",
    advice: "Load ahead of the step: raise the DataLoader's `num_workers`, and set `persistent_workers` and `pin_memory`. \
             If the workers are all busy, decode and tokenize beforehand, or read from a faster disk.",
};
const SYNC: Rule = Rule {
    id: "sync_in_step",
    least_share: 0.02,
    title: "The host waits for the GPU in each step",
    advice: "`.item()`, `.cpu()`, `print`, `if tensor:`, a boolean mask and a copy without `non_blocking=True` all empty \
             the GPU's queue. Keep the value on the GPU, and read it once in many steps.",
};
/// Nearly every loop reads its loss, or copies a batch, once in a step. A line that does so makes up to this many calls.
const USUAL_CALLS: f64 = 3.0;
const USUAL_SYNC: Rule = Rule { least_share: 0.10, ..SYNC };
const PAGEABLE: Rule = Rule {
    id: "pageable_copies",
    least_share: 0.05,
    title: "Copies use pageable memory",
    advice: "Pin the host's buffers (`pin_memory=True`) and copy with `non_blocking=True`, so that copies are faster and \
             overlap with compute.",
};
const GARBAGE: Rule = Rule {
    id: "garbage_collection",
    least_share: 0.02,
    title: "Garbage collection stops the job",
    advice: "Call `gc.freeze()` once the model and the data are loaded, so that collections skip them. Call `gc.collect()` \
             less often, or collect only the young objects with `gc.collect(1)`.",
};
const RECOMPILING: Rule = Rule {
    id: "recompiling",
    least_share: 0.02,
    title: "The job compiles again after its first step",
    advice: "Pad inputs to a few fixed shapes, or mark the sizes that vary with `torch._dynamo.mark_dynamic`. \
             `TORCH_LOGS=recompiles` names the guard that failed, and `JAX_EXPLAIN_CACHE_MISSES=1` does so in JAX.",
};
const NEW_SHAPES: Rule = Rule {
    id: "new_shapes",
    least_share: 0.02,
    title: "An operator is slow at each new shape",
    advice: "Pad inputs to a few fixed shapes, such as multiples of 128. cuDNN plans anew for each shape: for attention, \
             call `torch.backends.cuda.enable_cudnn_sdp(False)`, and for convolutions turn `cudnn.benchmark` off.",
};
const CHECKPOINT: Rule = Rule {
    id: "checkpoint_stall",
    least_share: 0.02,
    title: "Checkpoints stop the job",
    advice: "Save in the background, as `torch.distributed.checkpoint.async_save` does, or to a faster disk, or less often.",
};
const HOST: Rule = Rule {
    id: "waiting_on_host",
    least_share: 0.10,
    title: "The GPU is waiting on the host",
    advice: "Make that code faster, run it less often, or move it out of the loop, into a DataLoader's workers or another \
             process. Where no line is named, a range around each part of the loop shows which it is.",
};
const LAUNCHES: Rule = Rule {
    id: "launch_bound",
    least_share: 0.25,
    title: "The job is bound by launches",
    advice: "Launch less, or give each launch more to do: CUDA graphs, torch.compile, fused optimizers, a larger batch. \
             Tracing itself adds a few microseconds to each launch.",
};

/// The ids of the findings that a cause can lead to.
pub fn rule_of(cause: Cause) -> &'static [&'static str] {
    match cause {
        Cause::DataLoading => &[DATA_LOADING.id],
        Cause::Synchronize => &[SYNC.id, PAGEABLE.id],
        Cause::GarbageCollection => &[GARBAGE.id],
        Cause::Compile => &[RECOMPILING.id],
        Cause::Checkpoint => &[CHECKPOINT.id],
        Cause::LaunchOverhead => &[LAUNCHES.id],
        Cause::Operator => &[NEW_SHAPES.id, HOST.id],
        Cause::Python | Cause::Unknown | Cause::Evaluation => &[HOST.id],
    }
}

/// One total for each line of these causes, the dearest first. Each keeps the operator and the range of its largest part.
fn by_line(totals: &[CauseTotal], causes: &[Cause]) -> Vec<CauseTotal> {
    let mut parts: Vec<_> = totals.iter().filter(|total| causes.contains(&total.cause)).collect();
    parts.sort_by(|a, b| b.lost_ns().total_cmp(&a.lost_ns()));
    let mut lines = BTreeMap::<_, CauseTotal>::new();
    for part in parts {
        let key = (part.cause, &part.place, part.host_range.as_ref().filter(|_| part.place.file.is_none()));
        lines.entry(key).and_modify(|line| line.add(part)).or_insert_with(|| part.clone());
    }
    let mut lines = Vec::from_iter(lines.into_values());
    lines.sort_by(|a, b| b.lost_ns().total_cmp(&a.lost_ns()));
    lines
}

fn sum(lines: &[CauseTotal], part: impl Fn(&CauseTotal) -> f64) -> f64 {
    lines.iter().map(part).sum()
}

impl Extent {
    /// Such as `3.0 ms a step`.
    fn rate(&self, time_ns: f64) -> String {
        if self.steps > 0.0 { format!("{} a step", human_time(time_ns / self.steps)) } else { human_time(time_ns) }
    }

    /// How often and for how long something stops the job.
    fn stalls(&self, lines: &[CauseTotal]) -> String {
        // Each collection is at one line, while one checkpoint can be at several.
        let is_counted = |(index, line): &(usize, &CauseTotal)| *index == 0 || line.cause == Cause::GarbageCollection;
        let stalls = lines.iter().enumerate().filter(is_counted).map(|(_, line)| line.stalls).sum::<f64>().max(1.0);
        let each = human_time(sum(lines, CauseTotal::lost_ns) / stalls);
        match self.steps / stalls {
            _ if stalls == 1.0 => format!("It happened once, for {each}."),
            0.0 => String::new(),
            ..1.5 => "It happens in nearly every step.".to_owned(),
            every => format!("It happens about every {every:.0} steps, for {each} each time."),
        }
    }

    /// `lines` has the dearest first, and `cost_ns` is what a change would win back.
    fn finding(&self, rule: &Rule, lines: &[CauseTotal], cost_ns: f64, detail: &str) -> Option<Finding> {
        let share = (cost_ns / self.wall_ns).min(1.0);
        let first = lines.first().filter(|_| self.wall_ns > 0.0 && share >= rule.least_share)?;
        let all_ns = sum(lines, CauseTotal::lost_ns);
        // A short garbage collection has no line, and nor has the compiling of a backward pass.
        let is_notable = |line: &&CauseTotal| line.place.file.is_some() && line.lost_ns() >= 0.1 * all_ns;
        let mut notable = lines.iter().filter(is_notable).map(|line| &line.place);
        let place = notable.next().unwrap_or(&first.place);
        let others: Vec<_> = notable.filter_map(Place::short).take(3).collect();
        let others = if others.is_empty() { String::new() } else { format!("It is also at {}.", others.join(", ")) };
        let function =
            place.function.as_ref().map(|name| format!(", in `{}`", printable(name, 80))).unwrap_or_default();
        let cost = format!("It costs {}, which is {:.1}% of the time.", self.rate(cost_ns), 100.0 * share);
        let evidence = [&cost, detail, &others].into_iter().filter(|it| !it.is_empty()).collect::<Vec<_>>().join(" ");
        let finding = place.finding(rule.id, format!("{}{}{function}", rule.title, place.at()), evidence, rule.advice);
        Some(Finding {
            share: Some(share),
            cost_ns: (self.steps > 0.0).then(|| (cost_ns / self.steps) as i64),
            ..finding
        })
    }

    fn stall_finding(&self, rule: &Rule, lines: &[CauseTotal]) -> Option<Finding> {
        self.finding(rule, lines, sum(lines, CauseTotal::lost_ns), &self.stalls(lines))
    }

    fn data_loading(&self, lines: &[CauseTotal]) -> Option<Finding> {
        let wait = lines.iter().max_by(|a, b| a.host_ns.total_cmp(&b.host_ns)).filter(|wait| wait.host_ns > 0.0);
        let wait =
            wait.map(|it| format!("The loop waits for its DataLoader for {}{}.", self.rate(it.host_ns), it.place.at()));
        self.finding(&DATA_LOADING, lines, sum(lines, CauseTotal::lost_ns), &wait.unwrap_or_default())
    }

    fn synchronizations(&self, lines: Vec<CauseTotal>) -> [Option<Finding>; 2] {
        let has_large_copies = |line: &CauseTotal| line.pageable_bytes >= LARGE_COPY_BYTES * line.calls.max(1.0);
        let (copies, mut waits): (Vec<_>, Vec<_>) = lines.into_iter().partition(has_large_copies);
        let (bytes, copy_ns) = (sum(&copies, |line| line.pageable_bytes), sum(&copies, |line| line.pageable_ns));
        let copied = format!("Copying {} took {}, while no kernel ran.", human_bytes(bytes), human_time(copy_ns));
        let copies_cost_ns = sum(&copies, CauseTotal::lost_ns) - (bytes / PINNED_SPEED).min(copy_ns / 2.0);

        // An evaluation reads its results, and is no step.
        waits.iter_mut().for_each(|line| line.idle_ns -= line.between_steps_ns);
        waits.sort_by(|a, b| b.lost_ns().total_cmp(&a.lost_ns()));
        let found = |rule, lines: &[CauseTotal]| {
            let blocked = self.rate(lines.first()?.host_ns);
            let blocked = format!("The host is blocked there for {blocked}, and the GPU then runs dry.");
            self.finding(rule, lines, sum(lines, CauseTotal::lost_ns), &blocked)
        };
        let frequent = Vec::from_iter(waits.iter().filter(|line| line.calls > USUAL_CALLS * self.steps).cloned());
        let waits = found(&SYNC, &frequent).or_else(|| found(&USUAL_SYNC, &waits));
        [self.finding(&PAGEABLE, &copies, copies_cost_ns, &copied), waits]
    }

    fn other_host_work(&self, lines: Vec<CauseTotal>) -> [Option<Finding>; 2] {
        let (shapes, mut rest): (Vec<_>, Vec<_>) =
            lines.into_iter().partition(|it| it.new_shapes_ns > 0.4 * it.idle_ns);
        let operator = |line: &CauseTotal| line.operator.as_ref().map(|name| format!("`{}`", printable(name, 80)));
        let slow = shapes.first().and_then(operator).unwrap_or("The operator".to_owned());
        let slow = format!("{slow} holds up the host whenever it gets a shape that it has not seen.");

        rest.retain(|line| self.has_work && line.stalls >= RECURRING.min(self.steps / 2.0));
        let inside = rest.first().map(|first| match (first.cause, &first.host_range) {
            (Cause::Operator, _) => format!("The host is inside {}.", operator(first).unwrap_or("an operator".into())),
            (_, Some(range)) => format!("The host is in the range `{}`.", printable(range, 80)),
            (Cause::Python, None) => "The host runs Python, and launches nothing.".to_owned(),
            _ => "The GPU is idle in gaps of a millisecond or more, and nothing recorded says why.".to_owned(),
        });
        [
            self.finding(&NEW_SHAPES, &shapes, sum(&shapes, CauseTotal::lost_ns), &slow),
            self.finding(&HOST, &rest, sum(&rest, CauseTotal::lost_ns), &inside.unwrap_or_default()),
        ]
    }
}

/// The findings of one process, in no order. `totals` and `extent` leave out its start-up.
pub fn host_findings(totals: &[CauseTotal], extent: Extent) -> Vec<Finding> {
    let lines = |cause| by_line(totals, &[cause]);
    // Python collects everything once soon after a job's start, and then seldom.
    let garbage = Some(lines(Cause::GarbageCollection)).filter(|lines| sum(lines, |line| line.stalls) != 1.0);
    let launches = lines(Cause::LaunchOverhead);
    let single = [
        extent.data_loading(&lines(Cause::DataLoading)),
        garbage.and_then(|lines| extent.stall_finding(&GARBAGE, &lines)),
        extent.stall_finding(&RECOMPILING, &lines(Cause::Compile)),
        extent.stall_finding(&CHECKPOINT, &lines(Cause::Checkpoint)),
        extent.finding(&LAUNCHES, &launches, sum(&launches, CauseTotal::lost_ns), ""),
    ];
    let synchronizations = extent.synchronizations(lines(Cause::Synchronize));
    let others = extent.other_host_work(by_line(totals, &[Cause::Operator, Cause::Python, Cause::Unknown]));
    single.into_iter().chain(synchronizations).chain(others).flatten().collect()
}
