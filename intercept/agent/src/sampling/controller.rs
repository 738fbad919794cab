//! Decides at each step whether it is traced, so that tracing keeps within its budget. It looks only at the steps'
//! numbers and times, which the ranks of a job share.

use std::collections::VecDeque;

use super::cost::{Cost, Estimate, median};
use super::plan::{Plan, nearest_power};

/// The steps up to this one are all traced, and the first plan is made from their times.
const FIRST_STEPS: u64 = 8;
/// A shorter sample would cost more to switch on than to take.
const SAMPLE_SECONDS: f64 = 0.15;
const SHORTEST_BLOCK: u64 = 2;
/// A period has room for a sample, and for untraced steps to compare it with.
const BLOCKS_IN_A_PERIOD: u64 = 4;
const LONGEST_PERIOD_SECONDS: f64 = 600.0;
/// Where each sample leaves some memory behind, the period grows with the job's age: to this part of it, up to an hour.
const PERIODS_IN_THE_AGE: f64 = 16.0;
const LEAKING_PERIOD_SECONDS: f64 = 3600.0;
/// The planned samples get this much of the budget. The rest is for unplanned ones, and for all that is always on.
const PLANNED_SHARE: f64 = 0.7;
/// What the vendor's library costs between samples comes out of the budget, but leaves at least this much of it.
const LEAST_LEFT: f64 = 0.25;
/// There is at most one unplanned sample in so many periods.
const PERIODS_FOR_AN_EXTRA: u64 = 4;
/// The host runs ahead of the GPU, and the vendor's library is let go only once it has delivered.
const SETTLING_SECONDS: f64 = 0.15;
const LEAST_SETTLING_STEPS: f64 = 2.0;
const COMPARED_STEPS: usize = 64;
/// The present speed is the median of so many steps.
const LATEST_STEPS: usize = 7;
/// What was spent so far is an ever smaller share of the job. It is said again whenever the job is this much older.
const REPORT_AGAIN_AT: f64 = 1.1;
const SLOW_STEP: f64 = 1.5;
/// A change in step time by the first factor is traced. From the second, the cost is measured anew.
const CHANGE: [f64; 2] = [1.25, 2.0];

/// How much to trace.
#[derive(Clone, Copy)]
pub(super) enum Goal {
    /// As much as costs this share of the time.
    Budget(f64),
    /// For about the first time in each of the second, in seconds.
    Rate(f64, f64),
}

/// What the work of a traced step counts for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Weight {
    /// Itself alone, since it is a part of the job's start.
    Startup,
    /// So many steps. A sample's first step has 0: work that was not traced may still run in it.
    Steps(u32),
}

/// What sampling has cost so far, as shares of the time.
#[derive(Clone, Copy, Debug)]
pub(super) struct Overhead {
    pub(super) whole: Estimate,
    pub(super) of_a_traced_step: f64,
    pub(super) traced: f64,
}

/// A sample that is being taken or measured.
struct Sample {
    /// The step that leads it in.
    first_step: u64,
    last_step: u64,
    measured_until: u64,
    weight: u32,
    seconds: Vec<f64>,
    before: Vec<f64>,
}

pub(super) struct Controller {
    goal: Goal,
    is_of_slices: bool,
    /// Whether the vendor's library is started anew for each sample. That takes time, and leaves some memory behind.
    pub(super) restarts: bool,
    /// The share of the time that the vendor's library is estimated to cost between samples.
    pub(super) unseen: f64,
    plan: Option<Plan>,
    /// The median of the first steps, until they have been compared with the untraced ones after them.
    first_seconds: Option<f64>,
    /// The step time that the cost is known for, and that at the last sample.
    reference_seconds: [f64; 2],
    cost: Cost,
    step: u64,
    sample: Option<Sample>,
    untraced_seconds: VecDeque<f64>,
    /// The steps that no sample stands for yet.
    unrepresented: u64,
    wants_extra: bool,
    last_extra: Option<u64>,
    all_seconds: f64,
    /// `all_seconds` when the overhead was last said.
    reported_seconds: f64,
    /// The untraced time of the steps that were traced, since the cost was last measured anew and in all.
    traced_seconds: [f64; 2],
    /// What tracing had cost until then.
    earlier_seconds: Estimate,
}

impl Controller {
    pub(super) fn new(goal: Goal) -> Self {
        let (reference_seconds, cost, untraced_seconds, traced_seconds, earlier_seconds) = Default::default();
        Self {
            goal,
            is_of_slices: false,
            restarts: false,
            unseen: 0.0,
            plan: None,
            first_seconds: None,
            reference_seconds,
            cost,
            step: 0,
            sample: None,
            untraced_seconds,
            unrepresented: 0,
            wants_extra: false,
            last_extra: None,
            all_seconds: 0.0,
            reported_seconds: 0.0,
            traced_seconds,
            earlier_seconds,
        }
    }

    /// A controller for slices of time, whose cost cannot be measured. [`Self::end_step`] is not called on it.
    pub(super) fn of_slices(goal: Goal, seconds: f64) -> Self {
        let mut controller = Self { is_of_slices: true, ..Self::new(goal) };
        controller.make_plan(seconds);
        controller
    }

    fn make_plan(&mut self, seconds: f64) {
        let block_for = |sample_seconds: f64| {
            let is_near = |plan: &Plan| (0.5..2.0).contains(&(plan.block as f64 * seconds / sample_seconds));
            self.plan.filter(is_near).map_or(nearest_power(sample_seconds / seconds).max(SHORTEST_BLOCK), |it| it.block)
        };
        self.plan = Some(match self.goal {
            Goal::Rate(sample_seconds, every_seconds) => {
                let block = block_for(sample_seconds);
                Plan { block, period: nearest_power(every_seconds / seconds).max(2 * block), blocks: 1 }
            }
            Goal::Budget(budget) => {
                let budget = (budget - self.unseen).max(LEAST_LEFT * budget);
                let (block, share) =
                    (block_for(SAMPLE_SECONDS), PLANNED_SHARE * budget / self.cost.for_planning(self.restarts));
                let needed = ((block + 1) as f64 / share).min(LONGEST_PERIOD_SECONDS / seconds).min(1e12);
                let aged = (self.all_seconds / PERIODS_IN_THE_AGE).min(LEAKING_PERIOD_SECONDS) / seconds;
                let needed = if self.restarts { needed.max(aged) } else { needed };
                // A period shrinks only for a clear reason, so that noise does not part the ranks.
                let kept = self.plan.map(|it| it.period).filter(|&it| (needed..2.5 * needed).contains(&(it as f64)));
                let period = kept.unwrap_or((needed.ceil() as u64).next_power_of_two()).max(BLOCKS_IN_A_PERIOD * block);
                let blocks = ((share * period as f64 - 1.0) / block as f64) as u64;
                Plan { block, period, blocks: blocks.clamp(1, BLOCKS_IN_A_PERIOD - 1) }
            }
        });
    }

    fn latest_seconds(&self) -> f64 {
        median(self.untraced_seconds.iter().rev().take(LATEST_STEPS).copied())
    }

    /// Returns the step's weight if it is to be traced, and whether it begins a sample.
    pub(super) fn begin_step(&mut self, step: u64) -> Option<(Weight, bool)> {
        self.step = step;
        if self.plan.is_none() {
            if step <= FIRST_STEPS {
                return Some((if step == 0 { Weight::Startup } else { Weight::Steps(1) }, false));
            }
            self.reference_seconds = [self.latest_seconds().max(1e-6); 2];
            self.make_plan(self.reference_seconds[0]);
            self.traced_seconds = [FIRST_STEPS as f64 * self.reference_seconds[0]; 2];
            self.untraced_seconds.clear();
            self.first_seconds = Some(self.reference_seconds[0]);
        }
        let plan = self.plan?;
        if let Some(sample) = self.sample.as_ref().filter(|sample| step <= sample.last_step) {
            return Some((Weight::Steps(sample.weight), false));
        }
        self.unrepresented += 1;
        let is_extra = std::mem::take(&mut self.wants_extra)
            && self.last_extra.is_none_or(|last| step - last >= PERIODS_FOR_AN_EXTRA * plan.period);
        // The first steps are the sample of the first period.
        let is_paid_for = matches!(self.goal, Goal::Rate(..)) || (self.first_seconds.is_none() && step >= plan.period);
        // Totals tell slices from the first steps by their weights, so no slice has the weight 1.
        let is_too_soon = self.is_of_slices && self.unrepresented < plan.length();
        if is_too_soon || !(is_extra || (is_paid_for && plan.begins_at(step + 1))) {
            return None;
        }
        self.last_extra = if is_extra { Some(step) } else { self.last_extra };
        let length = plan.length();
        let has_untraced = self.untraced_seconds.len() >= LATEST_STEPS;
        let seconds = if has_untraced { self.latest_seconds().max(1e-6) } else { self.reference_seconds[1] };
        let weight = 1 + self.unrepresented / length;
        self.unrepresented %= length;
        let settling = (SETTLING_SECONDS / seconds).max(LEAST_SETTLING_STEPS).min(plan.block.max(2) as f64) as u64;
        let compared = self.untraced_seconds.len().min(2 * (length + settling) as usize);
        self.sample = Some(Sample {
            first_step: step,
            last_step: step + length,
            measured_until: step + length + settling,
            weight: weight.min(u32::MAX.into()) as u32,
            seconds: Vec::new(),
            // The steps before an unplanned sample were unusual.
            before: self.untraced_seconds.iter().rev().take(if is_extra { 0 } else { compared }).copied().collect(),
        });
        self.traced_seconds.iter_mut().for_each(|traced| *traced += (length + 1) as f64 * seconds);
        Some((Weight::Steps(0), true))
    }

    /// Returns the overhead, whenever a sample has been measured and now and then between.
    pub(super) fn end_step(&mut self, seconds: f64) -> Option<Overhead> {
        self.all_seconds += if self.step > 0 { seconds } else { 0.0 };
        let Some(sample) = &mut self.sample else {
            self.add_untraced(seconds);
            let is_due = self.all_seconds > REPORT_AGAIN_AT * self.reported_seconds;
            return self.measure_first_steps().or_else(|| is_due.then(|| self.overhead()).flatten());
        };
        sample.seconds.push(seconds);
        let sample = self.sample.take_if(|sample| self.step >= sample.measured_until)?;
        let traced = sample.last_step + 1 - sample.first_step;
        if sample.before.len() >= 2 {
            self.cost.add(&sample.seconds, traced, &sample.before);
            self.make_plan(median(self.untraced_seconds.iter().copied()));
        }
        self.overhead()
    }

    /// Whether the step that is ending can lead to a new plan.
    pub(super) fn may_plan_anew(&self) -> bool {
        self.first_seconds.is_some() || self.sample.as_ref().is_some_and(|sample| self.step >= sample.measured_until)
    }

    /// The first steps may still be warming up, so this errs on the dear side.
    fn measure_first_steps(&mut self) -> Option<Overhead> {
        let has_settled = self.untraced_seconds.len() >= LATEST_STEPS + LEAST_SETTLING_STEPS as usize;
        let traced_seconds = self.first_seconds.take_if(|_| has_settled)?;
        let after: Vec<_> = self.untraced_seconds.iter().rev().take(LATEST_STEPS).copied().collect();
        let usual = self.latest_seconds().max(1e-6);
        // A job that has only now got up to speed says nothing of what tracing costs.
        if traced_seconds < CHANGE[1] * usual {
            self.cost.add(&[traced_seconds; FIRST_STEPS as usize], FIRST_STEPS, &after);
        }
        self.reference_seconds = [usual; 2];
        self.make_plan(usual);
        self.overhead()
    }

    fn overhead(&mut self) -> Option<Overhead> {
        self.reported_seconds = self.all_seconds;
        let (cost, [lately, ever]) = (self.cost.estimate()?, self.traced_seconds);
        let whole = Estimate {
            share: (self.earlier_seconds.share + cost.share * lately) / self.all_seconds,
            error: (self.earlier_seconds.error + cost.error * lately) / self.all_seconds,
        };
        Some(Overhead { whole, of_a_traced_step: cost.share, traced: (ever / self.all_seconds).min(1.0) })
    }

    fn add_untraced(&mut self, seconds: f64) {
        self.untraced_seconds.drain(..usize::from(self.untraced_seconds.len() == COMPARED_STEPS));
        self.untraced_seconds.push_back(seconds);
        let Some(plan) = self.plan else { return };
        self.cost.add_untraced(seconds, plan.length());
        self.wants_extra |= seconds > SLOW_STEP * self.reference_seconds[1];
        let latest = self.latest_seconds().max(1e-6);
        let has_changed = |from: f64, factor: f64| (latest / from).max(from / latest) > factor;
        let is_known = self.untraced_seconds.len() >= LATEST_STEPS && self.first_seconds.is_none();
        if !is_known || !has_changed(self.reference_seconds[1], CHANGE[0]) {
            return;
        }
        (self.reference_seconds[1], self.wants_extra) = (latest, true);
        if has_changed(self.reference_seconds[0], CHANGE[1]) {
            let Estimate { share, error } =
                self.cost.estimate().unwrap_or(Estimate { share: self.cost.for_planning(self.restarts), error: 0.0 });
            let lately = std::mem::take(&mut self.traced_seconds[0]);
            self.earlier_seconds.share += share * lately;
            self.earlier_seconds.error += error * lately;
            let factor = latest / std::mem::replace(&mut self.reference_seconds[0], latest);
            self.cost.start_over(factor, self.restarts);
            self.untraced_seconds = [latest].into();
            self.make_plan(latest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A job whose traced steps take `cost` seconds more, and a sample's first step 4 ms more again.
    struct Job {
        controller: Controller,
        step: u64,
        noise: u64,
        weights: Vec<Option<Weight>>,
        reported: Option<Overhead>,
    }

    impl Job {
        fn new(budget: f64, seed: u64) -> Self {
            Self {
                controller: Controller::new(Goal::Budget(budget)),
                step: 0,
                noise: seed,
                weights: Vec::new(),
                reported: None,
            }
        }

        /// From 0 to 1.
        fn random(&mut self) -> f64 {
            self.noise = self.noise.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (self.noise >> 40) as f64 / f64::from(1 << 24)
        }

        /// Returns the overhead of these steps. Their times vary by up to `jitter` of themselves.
        fn run(&mut self, steps: u64, seconds: f64, cost: f64, jitter: f64) -> f64 {
            let mut added = 0.0;
            for _ in 0..steps {
                let traced = self.controller.begin_step(self.step);
                let extra = traced.map_or(0.0, |(_, is_first)| cost + 0.004 * f64::from(is_first));
                let factor = 1.0 + jitter * (2.0 * self.random() - 1.0);
                self.reported = self.controller.end_step(seconds * factor + extra).or(self.reported);
                self.weights.push(traced.map(|it| it.0));
                (self.step, added) = (self.step + 1, added + extra);
            }
            added / (steps as f64 * seconds)
        }
    }

    #[test]
    fn it_uses_much_of_the_budget_and_no_more_and_knows_what_it_has_used() {
        for (budget, seconds, cost) in
            [(0.01, 0.048, 0.0013), (0.01, 0.014, 0.0015), (0.02, 0.004, 0.002), (0.01, 3.0, 0.1)]
        {
            let mut job = Job::new(budget, 1);
            let overhead = job.run(50_000, seconds, cost, 0.03);
            let Estimate { share, error } = job.reported.unwrap().whole;
            assert!((0.25 * budget..budget).contains(&overhead), "{overhead} at {seconds}");
            assert!(
                (share - overhead).abs() < 3.0 * error && error < 0.2 * budget,
                "{share} ± {error}, not {overhead}"
            );
        }
    }

    #[test]
    fn a_short_job_whose_tracing_is_dear_keeps_the_budget_and_knows_the_cost() {
        let mut job = Job::new(0.01, 7);
        job.run(20, 0.016, 0.005, 0.03);
        assert!((0.25..0.4).contains(&job.reported.unwrap().of_a_traced_step));
        assert_eq!(job.run(300, 0.016, 0.005, 0.03), 0.0);
        assert!((0.006..0.01).contains(&job.reported.unwrap().whole.share));
    }

    #[test]
    fn on_a_host_that_is_slow_for_a_while_and_then_fast_it_keeps_the_budget_and_its_interval_holds() {
        let runs = (0..100).map(|seed| {
            let mut job = Job::new(0.01, seed);
            job.controller.restarts = true;
            let (mut spent, mut all) = (0.0, 0.0);
            while job.step < 1000 {
                let (steps, seconds) = (2 + (job.random() * 12.0) as u64, if job.random() < 0.4 { 0.03 } else { 0.02 });
                spent += job.run(steps, seconds, 0.25 * seconds, 0.02) * steps as f64 * seconds;
                all += steps as f64 * seconds;
            }
            let Estimate { share, error } = job.reported.unwrap().whole;
            (spent / all, (share - spent / all).abs() < 2.0 * error)
        });
        let (overheads, are_within): (Vec<_>, Vec<_>) = runs.unzip();
        let (mean, within) = (overheads.iter().sum::<f64>() / 100.0, are_within.iter().filter(|&&it| it).count());
        assert!(mean < 0.01 && within >= 85, "{mean}, and {within} within their intervals");
    }

    #[test]
    fn what_is_paid_between_samples_comes_out_of_the_budget() {
        let mut job = Job::new(0.01, 8);
        job.controller.unseen = 0.015;
        assert!((0.0005..0.0025).contains(&job.run(100_000, 0.004, 0.0003, 0.01)));
    }

    #[test]
    fn it_settles_within_the_budget_when_the_speed_changes_tenfold() {
        for (from, to) in [(0.1, 0.01), (0.01, 0.1)] {
            let mut job = Job::new(0.01, 2);
            job.run(5000, from, 0.002, 0.03);
            let (soon, later) = (job.run(3000, to, 0.002, 0.03), job.run(20_000, to, 0.002, 0.03));
            assert!(soon < 0.01 && (0.0025..0.01).contains(&later), "{soon} and {later}, from {from}");
        }
    }

    #[test]
    fn the_weights_add_up_to_the_steps_until_the_last_sample() {
        let mut job = Job::new(0.01, 3);
        job.run(4000, 0.02, 0.002, 0.3);
        job.run(4000, 0.2, 0.002, 0.3);
        let last = job.weights.iter().rposition(Option::is_some).unwrap() as u32;
        let weight = |it: &Option<Weight>| if let Some(Weight::Steps(weight)) = it { *weight } else { 0 };
        assert!(job.weights.iter().map(weight).sum::<u32>().abs_diff(last) < 8);
    }

    #[test]
    fn a_slow_step_has_the_next_ones_traced_but_not_again_and_again() {
        let mut job = Job::new(0.001, 4);
        job.run(100, 0.05, 0.002, 0.0);
        for is_traced in [true, false] {
            job.run(1, 2.0, 0.002, 0.0);
            job.run(30, 0.05, 0.002, 0.0);
            assert_eq!(job.weights[job.weights.len() - 30..][..3].iter().all(Option::is_some), is_traced);
        }
    }

    #[test]
    fn where_each_sample_restarts_the_library_a_week_has_a_few_hundred_samples() {
        let mut job = Job::new(0.01, 6);
        job.controller.restarts = true;
        job.run(7 * 86_400, 1.0, 0.1, 0.03);
        let samples = job.weights.iter().filter(|&&it| it == Some(Weight::Steps(0))).count();
        assert!((150..350).contains(&samples), "{samples}");
    }

    #[test]
    fn a_large_budget_traces_most_steps() {
        let mut job = Job::new(0.5, 5);
        job.run(5000, 0.05, 0.001, 0.01);
        assert!(job.weights.iter().flatten().count() > 2500);
    }
}
