//! Why the GPU waited, in made-up jobs and traces, and in jobs on the stand-ins that run no Python.

use gputap_tables::{Finding, HostSample};
use serde_json::{Value, json};

use super::{EPOCH_NS, ESCAPES, MS, MadeUp, US, assert_harmless, assert_has, each, report, said};
use crate::ranks::{Vendor, ranks};
use crate::support::{Outcome, Running, Scratch, attribute, eventually, series};

impl MadeUp {
    /// The host spends some time at a line of train.py, and launches nothing.
    fn host(&mut self, cause: &str, line: i64, duration_ns: i64) {
        self.row("call_sites", json!({"call_site": line, "file": "/src/train.py", "line": line, "function": ESCAPES}));
        let (start_ns, call_site) = (EPOCH_NS + self.now_ns, line);
        self.row(
            "host_samples",
            json!({"start_ns": start_ns, "duration_ns": duration_ns, "cause": cause, "call_site": call_site, "is_exact": true}),
        );
        self.now_ns += duration_ns;
    }
}

fn figures(findings: &Value) -> Vec<(&str, i64, i64)> {
    let of = |it: &'_ Value| (it["line"].as_i64().unwrap_or(0), it["cost_ns"].as_i64().unwrap() / US);
    findings.as_array().unwrap().iter().map(|it| (it["id"].as_str().unwrap(), of(it).0, of(it).1)).collect()
}

#[test]
fn findings_are_ordered_by_what_they_win_and_what_wins_next_to_nothing_is_none() {
    let job = MadeUp::steps(41, |job, step| {
        job.host("compile", 1, if step == 0 { 9000 * MS } else { 0 });
        job.host("data_loading", 2, 5 * MS);
        job.host("garbage_collection", 3, 200 * US);
        job.host("checkpoint", 4, if step % 20 == 5 { 400 * MS } else { 0 });
        job.kernel("gemm", 50 * MS);
    });
    let scratch = Scratch::new();
    job.save(&scratch, "job.jsonl");
    let report = report(&scratch, "job.jsonl");
    assert_eq!(figures(&report["findings"]), [("checkpoint_stall", 4, 20_000), ("data_loading", 2, 5000)]);
    assert_has(&report["findings"][0]["evidence"].to_string(), "about every 20 steps, for 400.0 ms each time");
    assert_eq!(report["slow_steps"][0]["different"][0], "a checkpoint at train.py:4 +400.0 ms");
    assert_eq!(report["idle_gaps"][0]["cause"], "checkpoint");
    assert_harmless(&said(&scratch, "report job.jsonl"));
}

#[test]
fn the_wait_of_every_step_is_not_named_after_one_checkpoint_and_time_between_steps_counts() {
    let mut job = MadeUp::default();
    for step in 0..101 {
        job.step = Some(step);
        job.range("step", |job| {
            job.range("data", |job| job.now_ns += 50 * MS);
            job.kernel("gemm", 40 * MS);
        });
        job.step = None;
        if step % 25 == 24 {
            job.range("evaluation", |job| job.kernel("gemm", 250 * MS));
        } else if step == 60 {
            job.range("checkpoint", |job| job.now_ns += 500 * MS);
        }
    }
    let scratch = Scratch::new();
    job.save(&scratch, "job.jsonl");
    let report = report(&scratch, "job.jsonl");
    assert_eq!(figures(&report["findings"]), [("waiting_on_host", 0, 50_000)]);
    assert_has(&report["findings"][0]["evidence"].to_string(), "in the range `data`");
    let parts = ["wall_ns", "steps_ns", "evaluation_ns", "checkpoint_ns"].map(|key| &report["goodput"][key]);
    assert_eq!(parts, [10_590 * MS, 9090 * MS, 1000 * MS, 500 * MS]);
    assert_has(&said(&scratch, "report job.jsonl"), "evaluation, every 25 steps: 9.4%");
}

#[test]
fn a_larger_batch_is_no_stall_and_a_last_checkpoint_no_finding() {
    let mut job = MadeUp::steps(20, |job, step| {
        job.now_ns += if step == 7 { 300 * MS } else { 0 };
        job.kernel("gemm", if step == 12 { 400 * MS } else { 100 * MS });
    });
    job.step = None;
    job.host("checkpoint", 4, 5000 * MS);
    job.kernel("last", MS);
    let report = job.report();
    assert_eq!([&report["goodput"]["steps_ns"], &report["goodput"]["stall_ns"]], [2300 * MS, 300 * MS]);
    assert_eq!(each(&report["findings"], "id"), json!(["slow_step"]));
}

#[test]
fn a_trace_of_torch_profilers_gives_its_causes() {
    let mut events = Vec::new();
    let mut event = |category: &str, name: &str, start: i64, length: i64, correlation: i64| {
        let args = json!({"correlation": correlation, "device": 0, "stream": 7});
        events.push(json!({"ph": "X", "cat": category, "name": name, "pid": 1, "tid": 1, "ts": start, "dur": length, "args": args}));
    };
    event("python_function", "train.py(3): main", 0, 1_000_000, 0);
    for (step, start) in (0..10).map(|step| (step, 100_000 * step)) {
        event("user_annotation", &format!("ProfilerStep#{step}"), start, 100_000, 0);
        event("user_annotation", "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__", start, 30_000, 0);
        event("python_function", "train.py(9): tokenize", start + 30_000, 20_000, 0);
        event("cuda_runtime", "cudaLaunchKernel", start + 50_000, 5, step + 1);
        event("kernel", "gemm", start + 50_000, 49_000, step + 1);
        event("cuda_runtime", "cudaStreamSynchronize", start + 50_010, 49_990, 0);
    }
    let scratch = Scratch::new();
    std::fs::write(scratch.path("trace.json"), json!({"traceEvents": events}).to_string()).unwrap();
    Outcome::of(&mut scratch.gputap("convert -i trace.json")).success();
    let report = report(&scratch, "");
    assert_eq!(figures(&report["findings"]), [("data_loading", 3, 30_000), ("waiting_on_host", 9, 20_000)]);
    assert_eq!(each(&report["idle_causes"], "cause"), json!(["data_loading", "python", "synchronize"]));
}

#[test]
fn a_call_that_waits_for_the_gpu_is_recorded_on_both_vendors() {
    for vendor in [Vendor::Nvidia, Vendor::Amd] {
        let scratch = Scratch::new();
        Outcome::of(&mut ranks(&scratch, vendor, "", &["repeat=3 { kernel=k synchronize }".to_owned()])).success();
        let waits = scratch.rows::<HostSample>();
        assert!(waits.len() == 3 && waits.iter().all(|row| row.cause == "synchronize" && row.is_exact), "{waits:?}");
    }
}

const WAITING: &str = "cuda repeat=30 { push=step push=load sleep=20 pop kernel=k pop } listen";

#[test]
fn a_finding_reaches_top_while_the_job_runs() {
    let scratch = Scratch::new();
    let mut run = Running::start(&mut scratch.job("", WAITING));
    let heading = format!("Sinks of {}", run.pid().as_raw_pid());
    let is_shown = |screen: &String| {
        screen
            .split_once(&heading)
            .is_some_and(|(above, _)| above.lines().rev().take(4).any(|it| it.contains("waiting_on_host")))
    };
    assert_harmless(&eventually(|| Some(said(&scratch, "top")).filter(is_shown)));
    assert!(run.finish().0.success());
    assert_has(&scratch.rows::<Finding>()[0].evidence, "in the range `load`");
}

#[test]
#[ignore = "needs the OTLP protos in GPUTAP_PYTHON"]
fn a_finding_reaches_otlp_as_an_event_and_a_gauge() {
    let (scratch, receiver) = crate::otlp::beside_parquet("http", "", "");
    scratch.run("-c c.toml --job j", WAITING).says("Lost nothing");
    let logs = receiver.taken("logs");
    let record = &logs[0]["body"]["resourceLogs"][0]["scopeLogs"][0]["logRecords"][0];
    assert_eq!([&record["eventName"], &record["severityText"]], ["gputap.finding", "WARN"]);
    assert_eq!(attribute(record, "gputap.finding.id"), "waiting_on_host");
    let gauge = &series(&receiver.taken("metrics"))[&("gputap.finding".into(), "j/0".into(), "waiting_on_host".into())];
    assert!(gauge["asDouble"].as_f64() > Some(0.5));
}
