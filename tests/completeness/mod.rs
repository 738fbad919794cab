//! gputap says that nothing was lost only when it knows so, and otherwise says what is missing.

mod conversions;
mod damage;
mod folders;
mod limits;
mod other_outputs;
mod processes;

use std::process::Command;

use serde_json::Value;

use crate::support::{Outcome, Scratch, python};

/// What `gputap report` says of a run's completeness.
struct Verdict(Value);

impl Verdict {
    #[track_caller]
    fn of(report: &mut Command) -> Self {
        Self(serde_json::from_str(&Outcome::of(report.args(["--format", "json"])).success().stdout).unwrap())
    }

    #[track_caller]
    fn in_scratch(scratch: &Scratch, input: &str) -> Self {
        Self::of(&mut scratch.gputap(&format!("report {input}")))
    }

    #[track_caller]
    fn is(self, complete: Option<bool>) -> Self {
        assert_eq!(self.0["complete"], Value::from(complete), "{}", self.0["caveats"]);
        self
    }

    #[track_caller]
    fn says(self, words: &str) -> Self {
        crate::answers::assert_has(&self.0["caveats"].to_string(), words);
        self
    }

    /// How many rows of a table it says are missing.
    fn lost(&self, table: &str) -> u64 {
        let losses = self.0["losses"].as_array().unwrap().iter().filter(|loss| loss["table_name"] == table);
        losses.map(|loss| loss["count"].as_u64().unwrap()).sum()
    }
}

/// The markers that `gputap query` finds, which must all have different names.
#[track_caller]
fn count_markers(query: &mut Command) -> u64 {
    let sql = "SELECT count(*) AS n, count(DISTINCT (pid, name)) AS names FROM markers";
    let rows: Value = serde_json::from_str(&Outcome::of(query.args(["-f", "json", sql])).success().stdout).unwrap();
    assert_eq!(rows[0]["n"], rows[0]["names"]);
    rows[0]["n"].as_u64().unwrap()
}

#[track_caller]
fn markers(scratch: &Scratch, input: &str) -> u64 {
    count_markers(&mut scratch.gputap(&format!("query {input}")))
}

/// The words that make the stand-in open and close this many ranges.
fn ranges(count: u64) -> String {
    format!("repeat={count} {{ push-numbered=m pop }}")
}

#[test]
#[ignore = "needs user namespaces and libotf2"]
fn under_random_faults_each_sink_has_all_rows_or_gputap_says_what_is_missing() {
    let mut trials = python("../../benches/faults.py");
    Outcome::of(trials.args(["--gputap", env!("CARGO_BIN_EXE_gputap"), "--runs", "27", "--at-once", "3"])).success();
}
