//! Which steps are traced. The choice follows from the steps' numbers alone, so ranks agree with no coordinator.

/// One block of steps in each period is traced. Both are powers of two.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Plan {
    pub(super) block: u64,
    pub(super) period: u64,
    /// How many blocks a sample lasts. It is more than one only with a large budget.
    pub(super) blocks: u64,
}

/// SplitMix64's finalizer. It must give the same on every host, which a hash table's function does not promise.
fn scramble(mut number: u64) -> u64 {
    number = (number ^ number >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    number = (number ^ number >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    number ^ number >> 31
}

impl Plan {
    /// The period is halved again and again, and a coin chooses one half each time. So the block falls in time with no
    /// cycle of the job's, and a rank with a longer period traces only steps that the others trace too.
    pub(super) fn begins_at(self, step: u64) -> bool {
        let is_chosen = |half: u32| step >> half & 1 == scramble((step >> (half + 1)) << 6 | u64::from(half)) >> 63;
        step.is_multiple_of(self.block) && (self.block.ilog2()..self.period.ilog2()).all(is_chosen)
    }

    pub(super) fn length(self) -> u64 {
        self.block * self.blocks
    }
}

/// The power of two that is nearest to a number, and at least 1.
pub(super) fn nearest_power(number: f64) -> u64 {
    1 << number.log2().round().clamp(0.0, 40.0) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    fn starts(block: u64, period: u64) -> Vec<u64> {
        (0..1 << 18).filter(|&step| Plan { block, period, blocks: 1 }.begins_at(step)).collect()
    }

    #[test]
    fn each_period_has_one_block_and_a_longer_period_has_some_of_the_same() {
        let (often, seldom) = (starts(4, 64), starts(4, 256));
        assert!(often.iter().map(|step| step / 64).eq(0..1 << 12));
        assert!(seldom.len() == 1 << 10 && seldom.iter().all(|step| often.binary_search(step).is_ok()));
    }

    #[test]
    fn no_cycle_of_the_job_is_met_more_or_less_often_than_by_chance() {
        let traced: Vec<_> = starts(2, 32).into_iter().flat_map(|step| [step, step + 1]).collect();
        for cycle in [2, 3, 4, 8, 10, 16, 32, 64, 100] {
            for place in 0..cycle {
                let met = traced.iter().filter(|&&step| step % cycle == place).count() as f64;
                assert!((met * cycle as f64 / traced.len() as f64 - 1.0).abs() < 0.3, "{place} of {cycle}");
            }
        }
    }
}
