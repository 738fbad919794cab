//! How long a process's steps have lately taken, by which a slow one is told while the job runs.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::steps::serving::StepClass;

/// A step is slow from this many times the median of the steps of its class just before it.
const SLOW_STEP: f64 = 1.5;
const COMPARED_STEPS: usize = 21;
const MAX_CLASSES: usize = 1024;

#[derive(Default)]
pub(super) struct UsualSteps(HashMap<StepClass, VecDeque<i64>>);

impl UsualSteps {
    /// Takes a step, and returns by how much it is longer than usual if it is slow, and else 0.
    pub(super) fn excess_ns(&mut self, class: StepClass, step_ns: i64) -> i64 {
        if self.0.len() > MAX_CLASSES {
            self.0.clear();
        }
        let history = self.0.entry(class).or_default();
        let mut recent_ns = Vec::from_iter(history.iter().copied());
        history.pop_front_if(|_| recent_ns.len() == COMPARED_STEPS);
        history.push_back(step_ns);
        recent_ns.sort_unstable();
        let usual_ns = recent_ns.get(recent_ns.len().saturating_sub(1) / 2);
        usual_ns.filter(|&&ns| step_ns as f64 > SLOW_STEP * ns as f64).map_or(0, |&ns| step_ns.saturating_sub(ns))
    }
}
