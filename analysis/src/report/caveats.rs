//! What qualifies the rest of a report.

use gputap_tables::{Overhead, counted, describe_overhead};

use super::{Report, lacks_detail};
use crate::row::Row;

pub(crate) const ESTIMATED: &str = "Only samples were traced. The counts and times of kernels, lines and idle time are \
    estimates for the whole run. The steps and their times are exact.";

fn death(row: &Row) -> Option<String> {
    let how = match row.text("ended").as_str() {
        "signal" => format!("died of signal {}", row.text("signal")),
        "abrupt" => "ended abruptly".to_owned(),
        _ if row.number("exit_code") != 0.0 => format!("exited with status {}", row.text("exit_code")),
        _ => return None,
    };
    let processes = counted(row.number("processes") as u64, "process", "processes");
    Some(format!("{processes} of {} {how}, first on rank {}.", row.text("name"), row.text("first_rank")))
}

impl Report {
    /// What sampling cost, in sentences.
    pub(super) fn overhead_in_words(&self) -> Option<String> {
        let Some(row) = &self.overhead else {
            let why = "It takes steps, and a sample of them after the first eight.";
            return self.estimated.then(|| format!("The cost of tracing was not measured. {why}"));
        };
        let [ratio, low, high, unseen, traced] = ["ratio", "low", "high", "unseen", "traced"].map(|it| row.number(it));
        let (budget, between_samples) =
            (row.has("budget").then(|| row.number("budget")), row.text("between_samples").into());
        let overhead = Overhead { ratio, low, high, unseen, traced, budget, between_samples, ..Overhead::default() };
        Some(describe_overhead(&overhead).join(". ") + ".")
    }

    pub(super) fn caveats(&self) -> Vec<String> {
        let mut all = self.source.completeness.details();
        if self.pauses.number("count") > 0.0 {
            all.push(format!(
                "The capture was paused {}, for {} before it resumed. What was launched meanwhile is missing, and \
                 that time is left out of the GPU's.",
                counted(self.pauses.number("count") as u64, "time", "times"),
                self.pauses.time("paused_ns")
            ));
        }
        all.extend(self.source.freshness.iter().cloned());
        if !self.ranks_without_data.is_empty() {
            let ranks = super::ranks::named(&self.ranks_without_data);
            all.push(format!("There is no data for {ranks}. A late or missing rank may be among them."));
        }
        all.extend(self.processes.iter().filter_map(death));
        if self.extent.number("unfinished_kernels") > 0.0 {
            all.push(format!(
                "No figure below has the time of {} that had not finished at a hang or at exit.",
                counted(self.extent.number("unfinished_kernels") as u64, "kernel", "kernels")
            ));
        }
        if self.estimated {
            all.push(ESTIMATED.into());
        } else if self.extent.flag("is_sampled") {
            all.push(
                "Kernels and copies are samples. Their counts and times, and each rank's, cover the samples alone."
                    .into(),
            );
        }
        // Where rows are missing, that is the likely reason why there is no work or no step.
        let is_explained = self.source.completeness.may_lack_steps();
        if lacks_detail(&self.extent) {
            let is_whole = self.extent.number("kernels_in_gpu_time") > self.extent.number("kernels");
            let rest = match is_whole {
                true => "The figures below count all of them.",
                false => "Steps and top kernels count all of them; the rest covers what is stored.",
            };
            let (stored, counted) = (self.extent.count("kernels"), self.extent.count("kernels_in_stats"));
            all.push(format!("{stored} of {counted} kernels are stored in detail. {rest}"));
        } else if self.ranks.is_empty() && !is_explained {
            all.push(
                "No work on a GPU was recorded. `gputap doctor` says what a machine can capture, and --marker-trace \
                 alone leaves kernels out."
                    .into(),
            );
        }
        if self.steps.number("count") == 0.0 && !is_explained {
            all.push(
                "No steps were found. Open a range named `step` around each, or set `step_marker` or `step_kernel` in \
                 the config."
                    .into(),
            );
        }
        all
    }
}
