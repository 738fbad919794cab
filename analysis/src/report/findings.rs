//! The rules that turn a report's figures into advice. `docs/report.md` lists their thresholds.

use gputap_core::findings::{Place, rule_of};
use gputap_tables::{Cause, human_time};
use serde::Serialize;

use super::{Report, idle, ranks};
use crate::row::{Row, median, percent};

const SHORT_GAPS: f64 = 0.25;
const EXPOSED_COMMUNICATION: f64 = 0.25;
pub(super) const THROTTLED: f64 = 0.10;
const IDLE_GPU: f64 = 0.10;
const BUSY_GPU: f64 = 0.40;
const SLOWING: f64 = 0.10;
/// Fewer say nothing of a trend, or of the rate of launches.
const ENOUGH: f64 = 40.0;

/// What would win back less of the time is no finding. A slow step is rare by nature, and needs less.
const LEAST_SHARE: f64 = 0.01;
const LEAST_SHARE_OF_SLOW_STEPS: f64 = 0.001;

#[derive(Default, Serialize)]
pub(super) struct Finding {
    pub(super) id: String,
    pub(super) title: String,
    pub(super) evidence: String,
    pub(super) advice: String,
    pub(super) file: Option<String>,
    pub(super) line: Option<i32>,
    pub(super) function: Option<String>,
    pub(super) rank: Option<i64>,
    /// The share of the time that a change would win back. `None` for what ends a job.
    pub(super) share: Option<f64>,
    /// The same, for each step.
    pub(super) cost_ns: Option<i64>,
}

impl Finding {
    pub(super) fn new(id: &str, title: impl Into<String>, evidence: String, advice: &str) -> Self {
        Self { id: id.into(), title: title.into(), evidence, advice: advice.into(), ..Self::default() }
    }

    /// `rank` is `None` in a job that has only one.
    pub(super) fn of_rank(found: gputap_tables::Finding, rank: Option<i64>) -> Self {
        let gputap_tables::Finding { finding, title, evidence, advice, file, line, function, share, cost_ns, .. } =
            found;
        let on_rank = rank.map(|rank| format!("On rank {rank}: ")).unwrap_or_default();
        let plain = Self::new(&finding, title.as_str(), format!("{on_rank}{evidence}"), &advice);
        Self { rank, share, cost_ns, ..plain.at(Place { file, line, function }) }
    }

    pub(super) fn at(self, Place { file, line, function }: Place) -> Self {
        Self { file: file.map(|it| it.to_string()), line, function: function.map(|it| it.to_string()), ..self }
    }

    pub(super) fn winning(self, share: f64) -> Self {
        Self { share: Some(if share.is_finite() { share.clamp(0.0, 1.0) } else { 0.0 }), ..self }
    }

    fn win(&self) -> f64 {
        self.share.unwrap_or(f64::MAX)
    }
}

/// Moves the finding `first` to just before the first of `others`, which tell of the same time, unless it is there.
fn put_before(findings: &mut [Finding], first: &str, others: &[&str]) {
    let position = |ids: &[&str]| findings.iter().position(|finding| ids.contains(&finding.id.as_str()));
    if let Some((from, to)) = position(&[first]).zip(position(others)).filter(|(from, to)| from > to) {
        findings[to..=from].rotate_right(1);
    }
}

fn total(row: &Row, columns: &[&str]) -> f64 {
    columns.iter().map(|column| row.number(column)).sum()
}

impl Report {
    /// Those that end a job come first, and then the others by what they would win back.
    pub(super) fn findings(&self) -> Vec<Finding> {
        let has_ranks = self.ranks.len() > 1;
        let mut host = idle::findings(&self.dearest_causes, has_ranks);
        let launches = host.extract_if(.., |finding| finding.id == "launch_bound").last();
        let launch_share = launches.as_ref().and_then(|finding| finding.share).unwrap_or(0.0);
        let late_rank = self.has_a_late_rank();
        let others = [
            self.has_an_idle_gpu(),
            self.small_kernels(launch_share),
            launches.and_then(|finding| self.bound_by_launches(finding)),
            self.bound_by_communication(),
            self.throttled(),
            self.getting_slower(),
        ];
        let mut all = Vec::from_iter(self.hangs().into_iter().chain(self.memory.findings(has_ranks)).chain(late_rank));
        let wins_something = |finding: &Finding| finding.win() >= LEAST_SHARE;
        all.extend(
            host.into_iter().chain(others.into_iter().flatten()).chain(self.slow_matmuls()).filter(wins_something),
        );
        all.extend(self.has_slow_steps(&all));
        all.sort_by(|a, b| b.win().total_cmp(&a.win()));

        // Of two findings about the same time, the one that says more comes first.
        let late_cause = self.late_ranks.first().map(|late| Cause::named(&late.text("host_cause")));
        put_before(&mut all, "late_rank", &[late_cause.map_or(&[][..], rule_of), &["exposed_communication"]].concat());
        put_before(&mut all, "small_kernels", &["launch_bound"]);
        let step_ns = self.steps.number("mean_ns");
        for finding in all.iter_mut().filter(|finding| finding.cost_ns.is_none() && step_ns > 0.0) {
            finding.cost_ns = finding.share.map(|share| (share * step_ns) as i64);
        }
        all
    }

    /// The time from the second step to the last, or the whole run's.
    fn steady_ns(&self) -> f64 {
        self.steady_gpu_time.iter().map(|gpu| total(gpu, &super::PARTS)).fold(1.0, f64::max)
    }

    /// The share of that time in which the GPUs computed.
    pub(super) fn compute_share(&self) -> f64 {
        let sum = |columns| self.steady_gpu_time.iter().map(|gpu| total(gpu, columns)).sum::<f64>();
        sum(&["compute_ns"]) / sum(&super::PARTS).max(1.0)
    }

    fn hangs(&self) -> Option<Finding> {
        let hang = self.hangs.first()?;
        let title = if hang.resumed { "The job stood still, and went on" } else { "The job hangs" };
        let advice = "Look at the rank that is missing or stuck, not at those that wait: its stack, its log and its host. \
                      If such a pause is normal here, raise `hang_after`.";
        let finding = Finding::new("hang", title, hang.summary.clone(), advice);
        let Some(odd) = hang.stacks.first() else { return Some(finding) };
        let (file, function, rank) = (odd.file.clone(), odd.function.clone(), odd.ranks.first().copied());
        Some(Finding { file, line: odd.line, function, rank, ..finding })
    }

    fn has_a_late_rank(&self) -> Option<Finding> {
        let late = self.late_ranks.first()?;
        let evidence = format!(
            "It came last {} times, and the others together waited {} for it. {}",
            late.count("times_last"),
            late.time("wait_caused_ns"),
            ranks::why(late)
        );
        let advice = match late.text("cause").as_str() {
            "host" => "Look at its input, at other work on its host, and at what only this rank does, such as logging.",
            "throttled" => "Have that GPU's cooling and power checked, or move the rank to another.",
            _ => "See whether it has more to do, such as longer sequences. If not, move it to another GPU.",
        };
        let traced_ns = self.steady_ns() * self.overhead.as_ref().map_or(1.0, |overhead| overhead.number("traced"));
        let title = format!("Rank {} keeps the others waiting", late.text("rank"));
        let finding = Finding::new("late_rank", title, evidence, advice).at(late.place());
        Some(Finding { rank: Some(late.whole("rank")), ..finding }.winning(late.number("late_ns") / traced_ns))
    }

    fn has_an_idle_gpu(&self) -> Option<Finding> {
        let busy_share = |gpu: &&Row| 1.0 - gpu.number("idle_ns") / total(gpu, &super::PARTS).max(1.0);
        let is_shared = |gpu: &Row| {
            let is_it = |it: &&Row| ["rank", "device"].iter().all(|column| it.text(column) == gpu.text(column));
            self.gpu_time.iter().find(is_it).is_some_and(|it| it.flag("is_shared"))
        };
        self.steady_gpu_time.chunk_by(|a, b| a.whole("rank") == b.whole("rank")).find_map(|gpus| {
            let busiest = gpus.iter().max_by(|a, b| busy_share(a).total_cmp(&busy_share(b)))?;
            let is_idle =
                |gpu: &&Row| busy_share(&busiest) >= BUSY_GPU && busy_share(gpu) < IDLE_GPU && !is_shared(gpu);
            let idle: Vec<_> = gpus.iter().filter(is_idle).collect();
            let evidence = format!(
                "GPU {} is busy {} of the time, and GPU {} only {}.",
                busiest.text("device"),
                percent(busy_share(&busiest)),
                idle.first()?.text("device"),
                percent(busy_share(idle.first()?))
            );
            let title = format!("Rank {} leaves {} of its {} GPUs idle", busiest.text("rank"), idle.len(), gpus.len());
            let advice = "Spread the work over the GPUs, for example with one process for each, or ask for fewer.";
            let share = busy_share(&busiest) * idle.len() as f64 / gpus.len() as f64;
            Some(Finding::new("idle_gpu", title, evidence, advice).winning(share))
        })
    }

    /// A part of the median step and its share in words, if the share is at least `least`.
    fn part_of_a_step(&self, column: &str, least: f64) -> Option<String> {
        let whole_ns = total(&self.typical_step, &["busy_ns", "short_gaps_ns", "long_gaps_ns"]);
        let whole = if self.steps.number("count") > 0.0 { "the median step's" } else { "the run's" };
        let (share, part) = (self.typical_step.number(column) / whole_ns, self.typical_step.time(column));
        (share >= least).then(|| format!("{part} of {whole} {} ({})", human_time(whole_ns), percent(share)))
    }

    /// `found` says that the short gaps are not a synchronization's or the job's own Python.
    fn bound_by_launches(&self, found: Finding) -> Option<Finding> {
        let (step, pieces) = (&self.typical_step, self.typical_step.number("pieces"));
        let idle =
            self.part_of_a_step("short_gaps_ns", SHORT_GAPS).filter(|_| pieces * step.number("steps") >= ENOUGH)?;
        let evidence = format!(
            "The GPU is idle in gaps under a millisecond for {idle}. Its {} kernels and copies take {} each.",
            step.count("pieces"),
            human_time(step.number("busy_ns") / pieces)
        );
        Some(Finding { evidence, ..found })
    }

    fn bound_by_communication(&self) -> Option<Finding> {
        let exposed = self.part_of_a_step("exposed_comm_ns", EXPOSED_COMMUNICATION)?;
        let evidence = format!("Collectives alone are running for {exposed}. That includes waiting for other ranks.");
        let advice = "Rule out a late rank first. Then overlap more, with smaller buckets or prefetching, or communicate \
                      less often, by accumulating gradients.";
        let share = self.typical_step.number("exposed_comm_ns") / total(&self.typical_step, &super::PARTS);
        let title = "Communication is not hidden behind compute";
        Some(Finding::new("exposed_communication", title, evidence, advice).winning(share))
    }

    fn throttled(&self) -> Option<Finding> {
        let gpu = self.throttling.first().filter(|gpu| gpu.number("share") >= THROTTLED)?;
        let evidence = format!(
            "GPU {} of rank {} was held back in {} of its readings ({}). Its clock was {:.0} MHz on average, and {:.0} MHz \
             at most.",
            gpu.text("device"),
            gpu.text("rank"),
            percent(gpu.number("share")),
            gpu.text("reasons"),
            gpu.number("mean_hertz") / 1e6,
            gpu.number("max_hertz") / 1e6
        );
        let advice = "For heat, have the cooling checked. For power, see the limit in `nvidia-smi -q -d POWER`: a busy GPU \
                      at its default limit is normal.";
        // A GPU that was held back all the time never showed its full clock.
        let slowed =
            if gpu.number("share") < 1.0 { 1.0 - gpu.number("mean_hertz") / gpu.number("max_hertz") } else { f64::NAN };
        let share = if slowed.is_nan() { THROTTLED } else { slowed } * self.compute_share();
        Some(Finding::new("throttled", "A GPU is throttled", evidence, advice).winning(share))
    }

    fn getting_slower(&self) -> Option<Finding> {
        let quarter = self.step_times.len() / 4;
        let [first, last] = [&self.step_times[..quarter], &self.step_times[self.step_times.len() - quarter..]];
        let [first_ns, last_ns] = [first, last].map(|rows| median(rows.iter().map(|row| row.number("mean_ns"))));
        // Nearly all late steps must be slower than the early ones, or it is noise.
        let slower = last.iter().filter(|row| row.number("mean_ns") > first_ns).count();
        let is_clear = self.step_times.len() as f64 >= ENOUGH / 2.0 && slower as f64 >= 0.9 * quarter as f64;
        (is_clear && last_ns > (1.0 + SLOWING) * first_ns).then(|| {
            let evidence = format!(
                "They took {} in the first quarter of the run and {} in the last, which is {} more.",
                human_time(first_ns),
                human_time(last_ns),
                percent(last_ns / first_ns - 1.0)
            );
            let advice = "Look for something that grows: a list that keeps tensors, longer sequences, fragmented memory, or \
                          a GPU that heats up. Compare `launches` and `busy_ns` of early and late rows of `steps`.";
            let share = (last_ns - first_ns) / (last_ns + first_ns);
            Finding::new("steps_slowing", "Steps are getting slower", evidence, advice).winning(share)
        })
    }

    /// The slowest step whose cause is in none of the findings so far.
    fn has_slow_steps(&self, found: &[Finding]) -> Option<Finding> {
        let cause = |step: &Row| serde_json::from_value::<Row>(step.0["causes"][0].clone()).ok().filter(idle::is_known);
        let is_found =
            |cause: Row| found.iter().any(|it| rule_of(Cause::named(&cause.text("cause"))).contains(&&*it.id));
        let is_notable = |step: &&Row| {
            step.number("duration_ns") >= 2.0 * step.number("median_ns") && !cause(step).is_some_and(is_found)
        };
        let steps: Vec<_> = self.slow_steps.iter().filter(is_notable).collect();
        let extra_ns: f64 = steps.iter().map(|step| step.number("duration_ns") - step.number("median_ns")).sum();
        let share =
            extra_ns / (self.steps.number("mean_ns") * self.steps.number("count") / self.ranks.len().max(1) as f64);
        let step = steps.first().filter(|_| share >= LEAST_SHARE_OF_SLOW_STEPS)?;
        let why = cause(step).map(|it| format!(" {} went to {}.", it.time("extra_ns"), idle::cause_in_words(&it)));
        let evidence = format!(
            "It took {} on rank {}, where the median is {}.{}",
            step.time("duration_ns"),
            step.text("rank"),
            step.time("median_ns"),
            why.unwrap_or_default()
        );
        let advice = "See what was different in it, under Slow steps.";
        let finding = Finding::new("slow_step", format!("Step {} was slow", step.text("step")), evidence, advice);
        Some(finding.at(cause(step).map(|it| it.place()).unwrap_or_default()).winning(share))
    }
}
