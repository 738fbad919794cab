//! `report`, `diff`, `query` and `top`. The jobs are made up row by row, or run on the stand-in, or are real traces.

mod breakdown;
mod causes;
mod code;
mod diff;
mod filtered;
mod findings;
mod html;
mod query;
mod top;

use std::fmt::Write;

use serde_json::{Value, json};

use crate::support::{Outcome, Scratch};

pub(crate) const US: i64 = 1000;
pub(crate) const MS: i64 = 1000 * US;
pub(crate) const EPOCH_NS: i64 = 1_790_000_000_000_000_000;
pub(crate) const MARKUP: &str = "</script><img src=//example.invalid/x onerror=alert(1)>";
const ESCAPES: &str = "\x1b]0;title\x07\x1b[2J\u{9b}31m";

/// A job's rows, as the `jsonl` format has them.
#[derive(Default)]
pub(crate) struct MadeUp {
    lines: String,
    pub(crate) rank: i32,
    pub(crate) now_ns: i64,
    pub(crate) step: Option<i64>,
}

impl MadeUp {
    pub(crate) fn row(&mut self, table: &str, columns: Value) {
        let (rank, columns) = (self.rank, columns.to_string());
        let origin = format!(r#""job":"made-up","run":"r","host":"h","pid":{},"rank":{rank}"#, 100 + rank);
        writeln!(self.lines, r#"{{"table":"{table}",{origin},{}"#, &columns[1..]).unwrap();
    }

    /// A row that starts now, and lets its time pass.
    pub(crate) fn span(&mut self, table: &str, name: &str, duration_ns: i64, mut columns: Value) {
        let own =
            json!({"name": name, "start_ns": EPOCH_NS + self.now_ns, "duration_ns": duration_ns, "step": self.step});
        columns.as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
        self.row(table, columns);
        self.now_ns += duration_ns;
    }

    pub(crate) fn kernel(&mut self, name: &str, duration_ns: i64) {
        self.span("kernels", name, duration_ns, json!({"device": 0}));
    }

    /// A range around what `body` does.
    pub(crate) fn range(&mut self, name: &str, body: impl FnOnce(&mut Self)) {
        let (start_ns, is_step) = (self.now_ns, name == "step");
        body(self);
        let duration_ns = std::mem::replace(&mut self.now_ns, start_ns) - start_ns;
        self.span(
            "markers",
            name,
            duration_ns,
            json!({"kind": "range", "is_step": is_step, "depth": i32::from(!is_step)}),
        );
    }

    pub(crate) fn steps(count: i64, mut body: impl FnMut(&mut Self, i64)) -> Self {
        let mut job = Self::default();
        for step in 0..count {
            job.step = Some(step);
            job.range("step", |job| body(job, step));
        }
        job
    }

    pub(crate) fn save(&self, scratch: &Scratch, name: &str) {
        std::fs::write(scratch.path(name), &self.lines).unwrap();
    }

    pub(crate) fn report(&self) -> Value {
        let scratch = Scratch::new();
        self.save(&scratch, "job.jsonl");
        report(&scratch, "job.jsonl")
    }
}

#[track_caller]
pub(crate) fn said(scratch: &Scratch, arguments: &str) -> String {
    Outcome::of(&mut scratch.gputap(arguments)).success().stdout
}

#[track_caller]
pub(crate) fn report(scratch: &Scratch, arguments: &str) -> Value {
    serde_json::from_str(&said(scratch, &format!("report {arguments} --format json"))).unwrap()
}

/// One key of each object in a list.
pub(crate) fn each(list: &Value, key: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[key].clone()).collect()
}

#[track_caller]
pub(crate) fn assert_has(text: &str, words: &str) {
    assert!(text.contains(words), "`{words}` is not in:\n{text}");
}

#[track_caller]
fn assert_harmless(text: &str) {
    assert!(text.chars().all(|character| !character.is_control() || character == '\n'), "{text:?}");
}
