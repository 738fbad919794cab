//! What tracing costs, from the times of traced steps against those of the untraced steps just before them.

use std::collections::VecDeque;

/// Until it is measured, tracing is taken to slow a step by this much.
const ASSUMED: f64 = 0.08;
/// The same where the vendor's library has to be started anew for each sample of a job that is bound by its launches.
const ASSUMED_WITH_RESTART: f64 = 0.25;
/// It is never planned with less, whatever noise says.
const LEAST: f64 = 0.02;
/// A larger change from one block of steps to the next is a checkpoint or the like.
const LARGEST_DRIFT: f64 = 0.5;
const KEPT_SAMPLES: usize = 64;
/// The standard error of a median over that of a mean.
const MEDIAN_ERROR: f64 = 1.25;
/// A standard deviation over the median absolute deviation.
const DEVIATIONS: f64 = 1.48;

/// 0 for none.
pub(super) fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).map_or(0.0, |upper| (upper + values[(values.len() - 1) / 2]) / 2.0)
}

/// The standard deviation, such that one checkpoint does not count.
fn spread(values: impl Iterator<Item = f64> + Clone) -> f64 {
    let middle = median(values.clone());
    DEVIATIONS * median(values.map(|value| (value - middle).abs()))
}

/// A share of the time, and its standard error.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Estimate {
    pub(super) share: f64,
    pub(super) error: f64,
}

/// By how much one block of untraced steps differs from the one before it. On a shared host the steps are slow for a
/// while and then fast, so those just before a sample can be much alike, and yet a poor measure for it.
#[derive(Default)]
struct Drift {
    block: Vec<f64>,
    last_mean: Option<f64>,
    changes: VecDeque<f64>,
}

impl Drift {
    fn add(&mut self, seconds: f64, block: u64) {
        self.block.push(seconds);
        if self.block.len() as u64 >= block {
            let steps = self.block.len() as f64;
            let mean = self.block.drain(..).sum::<f64>() / steps;
            self.changes.drain(..usize::from(self.changes.len() == KEPT_SAMPLES));
            self.changes.extend(self.last_mean.replace(mean).map(|last| mean / last - 1.0).filter(|it| it.is_finite()));
        }
    }

    fn deviation(&self) -> f64 {
        let squares = self.changes.iter().map(|change| change.abs().min(LARGEST_DRIFT).powi(2));
        (squares.sum::<f64>() / self.changes.len().max(1) as f64).sqrt()
    }
}

/// By how much tracing slows a traced step, with the switching on and off.
#[derive(Default)]
pub(super) struct Cost {
    /// From before the job's speed changed.
    earlier: Option<f64>,
    samples: VecDeque<Estimate>,
    drift: Drift,
}

impl Cost {
    /// `block` is the number of steps in a sample.
    pub(super) fn add_untraced(&mut self, seconds: f64, block: u64) {
        self.drift.add(seconds, block);
    }

    /// `measured` are the times of a sample's `traced` steps and of some after them, in which tracing is still being
    /// switched off. `before` are those of untraced steps.
    pub(super) fn add(&mut self, measured: &[f64], traced: u64, before: &[f64]) {
        let (count, known) = (measured.len() as f64, before.len() as f64);
        let usual = before.iter().sum::<f64>() / known;
        let noise = spread(before.iter().copied()) * (count + count * count / known).sqrt();
        let [share, error] =
            [measured.iter().sum::<f64>() - count * usual, noise].map(|it| it / (traced as f64 * usual));
        if share.is_finite() && error.is_finite() {
            self.samples.drain(..usize::from(self.samples.len() == KEPT_SAMPLES));
            self.samples.push_back(Estimate { share, error });
        }
    }

    pub(super) fn estimate(&self) -> Option<Estimate> {
        let shares = self.samples.iter().map(|sample| sample.share);
        let deviation = spread(shares.clone()).max(median(self.samples.iter().map(|sample| sample.error)));
        let error = MEDIAN_ERROR * deviation.max(self.drift.deviation()) / (self.samples.len() as f64).sqrt();
        (!self.samples.is_empty()).then(|| Estimate { share: median(shares), error })
    }

    /// What to plan with. A few samples may have met a checkpoint or a lull on the host, so they count for little.
    pub(super) fn for_planning(&self, restarts: bool) -> f64 {
        let assumed = self.earlier.unwrap_or(if restarts { ASSUMED_WITH_RESTART } else { ASSUMED });
        let Some(Estimate { share, error }) = self.estimate() else { return assumed };
        let doubt = [4.0, 8.0].get(self.samples.len() - 1).copied().unwrap_or(f64::INFINITY);
        let least = assumed / (1.0 + self.samples.len() as f64).sqrt();
        (share + error).clamp(least, assumed * doubt).max(LEAST)
    }

    /// Steps now take `factor` times as long. Tracing may cost the same time as before, or the same share.
    pub(super) fn start_over(&mut self, factor: f64, restarts: bool) {
        let planned = self.for_planning(restarts);
        self.earlier = Some((planned / factor).clamp(planned.min(ASSUMED), 2.0));
        self.samples.clear();
    }
}
