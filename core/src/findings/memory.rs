//! The findings about the allocator's memory.

use gputap_tables::{Finding, MemoryReading, grouped, human_bytes, human_time};

use super::Place;

/// Memory grows if its least value rises in each of this many parts of the time. By chance that happens once in 40,320.
const PARTS: usize = 8;
/// Growth that would take longer to fill the GPU harms no job.
const LONGEST_RUN_NS: f64 = 30.0 * 86_400e9;

/// Some readings of `memory` that follow each other.
#[derive(Clone, Copy, Debug, Default)]
pub struct MemoryBin {
    /// The first one's step.
    pub step: f64,
    /// The last one's step.
    pub last_step: f64,
    /// The first one's time.
    pub start_ns: f64,
    /// The least of `allocated_bytes`, which a batch's varying size changes least.
    pub allocated_bytes: f64,
    /// The most of `peak_bytes`.
    pub peak_bytes: f64,
    /// The most of `limit_bytes`.
    pub limit_bytes: f64,
}

impl MemoryBin {
    pub(super) fn merged(self, later: Self) -> Self {
        Self {
            allocated_bytes: self.allocated_bytes.min(later.allocated_bytes),
            peak_bytes: self.peak_bytes.max(later.peak_bytes),
            limit_bytes: self.limit_bytes.max(later.limit_bytes),
            last_step: later.last_step,
            ..self
        }
    }
}

fn growth(bins: &[MemoryBin]) -> Option<Finding> {
    let part = |index: usize| bins[index * bins.len() / PARTS..(index + 1) * bins.len() / PARTS].iter().copied();
    let parts: Vec<_> = (0..PARTS).map(|index| part(index).reduce(MemoryBin::merged)).collect::<Option<_>>()?;
    let (first, last, now) = (parts[0], parts[PARTS - 1], bins.last()?);
    let grown_bytes = last.allocated_bytes - first.allocated_bytes;
    let left = (now.limit_bytes - now.peak_bytes).max(0.0) / grown_bytes;
    let (steps, left_ns) = (last.step - first.step, left * (last.start_ns - first.start_ns));
    if !parts.is_sorted_by(|a, b| a.allocated_bytes < b.allocated_bytes) || left_ns > LONGEST_RUN_NS || steps <= 0.0 {
        return None;
    }
    let evidence = format!(
        "Tensors take {} now, and {} at their peak, of {}. At this rate it runs out near step {}, in {}.",
        human_bytes(now.allocated_bytes),
        human_bytes(now.peak_bytes),
        human_bytes(now.limit_bytes),
        grouped((now.last_step + left * steps) as u64),
        human_time(left_ns)
    );
    let advice = "Something keeps a tensor from each step, often a list of losses or outputs with their graphs. Store \
                  `.item()` or `.detach().cpu()`. `torch.cuda.memory._record_memory_history` shows where they were made.";
    let title = format!("GPU memory grows by {} a step", human_bytes(grown_bytes / steps));
    Some(Place::default().finding("memory_growth", title, evidence, advice))
}

/// `bins` are one process's after its first step, in order. Growth counts if it has lasted all that time, or its later half.
pub fn memory_growth(bins: &[MemoryBin]) -> Option<Finding> {
    growth(bins).or_else(|| growth(&bins[bins.len() / 2..]))
}

/// `state` is the reading at a request that failed, and `place` is where that was made.
pub fn out_of_memory(state: &MemoryReading, place: &Place) -> Finding {
    let bytes = |bytes: i64| human_bytes(bytes as f64);
    let (requested, unused) =
        (state.requested_bytes.unwrap_or(0), state.reserved_bytes.saturating_sub(state.allocated_bytes));
    let evidence = format!(
        "It asked for {}{}. Tensors took {}, and the allocator had reserved {} of {}.",
        bytes(requested),
        state.step.map(|step| format!(" in step {step}")).unwrap_or_default(),
        bytes(state.allocated_bytes),
        bytes(state.reserved_bytes),
        bytes(state.limit_bytes)
    );
    let advice = if unused > requested.max(state.reserved_bytes / 10) {
        "Enough memory is free, but in pieces. Set `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`."
    } else {
        "If memory grew from step to step, find what keeps tensors. Else use a smaller batch with gradient accumulation, \
         checkpoint activations, or shard the model. See too whether another process uses the GPU."
    };
    place.finding("out_of_memory", format!("GPU {} ran out of memory{}", state.device, place.at()), evidence, advice)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(allocated_bytes: impl Fn(f64) -> f64) -> Option<Finding> {
        let bin = |step: f64| {
            let allocated_bytes = allocated_bytes(step);
            MemoryBin {
                step,
                last_step: step,
                start_ns: step * 1e9,
                allocated_bytes,
                peak_bytes: allocated_bytes + 1e9,
                limit_bytes: 80e9,
            }
        };
        memory_growth(&(1..=32).map(|step| bin(step.into())).collect::<Vec<_>>())
    }

    #[test]
    fn steady_growth_is_found_with_the_step_at_which_memory_ends() {
        let finding = found(|step| 9e9 + step * 1e8).unwrap();
        assert_eq!(finding.title, "GPU memory grows by 100.0 MB a step");
        assert!(finding.evidence.contains("near step 700,"), "{}", finding.evidence);
        assert!(found(|step| 9e9 + (step - 16.0).max(0.0) * 1e8).is_some(), "it may begin late");
    }

    #[test]
    fn a_plateau_a_varying_batch_and_a_trickle_are_no_growth() {
        assert_eq!(found(|step| 9e9 + step.min(20.0) * 1e8), None);
        assert_eq!(found(|step| 9e9 + (step * 7.0 % 5.0) * 1e8), None);
        assert_eq!(found(|step| 9e9 + step * 512.0), None);
    }
}
