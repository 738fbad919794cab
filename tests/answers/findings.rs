//! What a report says of jobs with a known fault, and of those with none.

use serde_json::{Value, json};

use super::{EPOCH_NS, ESCAPES, MS, MadeUp, US, assert_harmless, assert_has, each, report, said};
use crate::support::{Outcome, Scratch, files};

fn found(report: &Value) -> Value {
    each(&report["findings"], "id")
}

fn busy(job: &mut MadeUp) {
    (0..10).for_each(|_| job.kernel("gemm", 2 * MS));
}

#[test]
fn a_real_recording_of_a_job_that_keeps_its_gpu_busy_has_no_finding() {
    let scratch = Scratch::new();
    Outcome::of(&mut scratch.gputap("demo")).success().says("wrote the report to gputap-out/report.html");
    assert_has(&std::fs::read_to_string(scratch.path("gputap-out/report.html")).unwrap(), "Top kernels");
    let report = report(&scratch, "");
    assert_eq!((found(&report), &report["steps"]["count"], &report["caveats"]), (json!([]), &json!(20), &json!([])));
}

#[test]
fn short_gaps_are_launches_and_long_ones_the_host() {
    let launching = MadeUp::steps(5, |job, _| {
        for _ in 0..100 {
            job.kernel("tiny", 5 * US);
            job.now_ns += 20 * US;
        }
    });
    assert_eq!(found(&launching.report()), json!(["launch_bound"]));

    let waiting = MadeUp::steps(5, |job, _| {
        job.range("load", |job| job.now_ns += 15 * MS);
        busy(job);
    });
    let report = waiting.report();
    assert_eq!(found(&report), json!(["waiting_on_host"]));
    assert_has(&report["findings"][0]["evidence"].to_string(), "in the range `load`");
    assert_eq!(each(&report["idle_gaps"], "idle_ns"), json!(vec![15 * MS; 4]));
}

#[test]
fn pageable_copies_a_throttle_and_slowing_steps_are_each_found() {
    let copying = |memory| {
        MadeUp::steps(5, |job, _| {
            job.span("copies", "Memcpy HtoD", 5 * MS, json!({"source_memory": memory, "bytes": 50_000_000}));
            busy(job);
        })
    };
    assert_eq!(found(&copying("pageable").report()), json!(["pageable_copies"]));
    for (reason, expected) in
        [("applications_clocks_setting", json!([])), ("sw_thermal_slowdown", json!(["throttled"]))]
    {
        let mut job = copying("pinned");
        job.row("metrics", json!({"name": "throttle_reasons", "time_ns": EPOCH_NS, "value": 2.0, "detail": reason}));
        assert_eq!(found(&job.report()), expected);
    }
    assert_eq!(
        found(&MadeUp::steps(60, |job, step| job.kernel("k", (100 + step) * MS)).report()),
        json!(["steps_slowing"])
    );
    let mut random = fastrand::Rng::with_seed(1);
    assert_eq!(found(&MadeUp::steps(60, |job, _| job.kernel("k", random.i64(80..120) * MS)).report()), json!([]));
}

#[test]
fn a_power_cap_is_a_throttle_only_where_it_lowers_the_clock() {
    for (capped_hertz, expected) in [(1969e6, json!([])), (1400e6, json!(["throttled"]))] {
        let mut job = MadeUp::steps(5, |job, _| busy(job));
        for (time_ns, hertz, reason) in [(EPOCH_NS, 1980e6, ""), (EPOCH_NS + MS, capped_hertz, "sw_power_cap")] {
            job.row("metrics", json!({"name": "compute_clock_hertz", "time_ns": time_ns, "value": hertz}));
            job.row("metrics", json!({"name": "throttle_reasons", "time_ns": time_ns, "value": 4.0, "detail": reason}));
        }
        assert_eq!(found(&job.report()), expected);
    }
}

#[test]
fn a_slow_step_is_named_with_its_cause_and_a_command_that_cuts_it_out() {
    let job = MadeUp::steps(40, |job, step| {
        job.range("forward", |job| job.range("save", |job| job.now_ns += if step == 17 { 300 * MS } else { US }));
        busy(job);
        (0..if step == 30 { 4 } else { 0 }).for_each(|_| job.kernel("evaluate", 10 * MS));
    });
    let scratch = Scratch::new();
    job.save(&scratch, "job.jsonl");
    Outcome::of(scratch.gputap("convert -i job.jsonl -d").arg("it's $(here)")).success();
    let report = Outcome::of(scratch.gputap("report -f json").arg("it's $(here)")).success().stdout;
    let report: Value = serde_json::from_str(&report).unwrap();
    assert_eq!((found(&report), each(&report["slow_steps"], "step")), (json!(["slow_step"]), json!([17, 30])));
    let causes =
        json!([["GPU idle +300.0 ms", "range forward +300.0 ms"], ["kernel evaluate +40.0 ms", "+4 launches"]]);
    assert_eq!(each(&report["slow_steps"], "different"), causes);
    assert_eq!([&report["steps"]["p50_ns"], &report["steps"]["max_ns"]], [20 * MS + US, 320 * MS]);

    let command =
        report["slow_steps"][1]["command"].as_str().unwrap().replacen("gputap", env!("CARGO_BIN_EXE_gputap"), 1);
    Outcome::of(scratch.command("sh").args(["-c", &command])).success();
    let trace = files(&scratch.path("")).into_iter().find(|path| path.ends_with("step-30_results.pftrace")).unwrap();
    assert_has(&String::from_utf8_lossy(&std::fs::read(trace).unwrap()), "evaluate");
}

#[test]
fn counters_samples_and_stalls_are_shown_and_no_name_reaches_the_terminal_raw() {
    let (name, scratch) = (format!("k{ESCAPES}"), Scratch::new());
    let mut job =
        MadeUp::steps(12, |job, step| job.range(&name, |job| job.kernel(&name, if step == 5 { 9 * MS } else { MS })));
    job.span("counters", &name, MS, json!({"dispatch_id": 1, "counter": "SQ_WAVES", "value": 32.0}));
    for (line, reason, count) in [(7, "waitcnt", 60), (7, "barrier", 15), (9, "alu", 25)] {
        job.row(
            "pc_samples",
            json!({"kernel": name, "file": "a.cu", "line": line, "stall_reason": reason, "count": count}),
        );
    }
    let cycles = json!({"kernel": name, "code_object_id": 1, "offset": 8, "instruction": "s_waitcnt", "hits": 3,
        "latency": 1300, "stall": 1234, "idle": 0});
    job.row("instructions", cycles);
    job.save(&scratch, "job.jsonl");
    let text = said(&scratch, "report job.jsonl");
    for words in ["SQ_WAVES  32.00", "75  75.0%    waitcnt  a.cu:7 in k?]0;title", "1,234     3  s_waitcnt"] {
        assert_has(&text, words);
    }
    assert_harmless(&text);
    assert_harmless(&said(&scratch, "report job.jsonl -f json"));
    assert_harmless(&said(&scratch, "report job.jsonl -f html"));
    assert_eq!(report(&scratch, "job.jsonl")["top_kernels"][0]["name"], name);
}

#[test]
fn losses_and_pauses_come_first() {
    let scratch = Scratch::new();
    scratch.run("", "cuda push=step kernel=a pop drop=3 profiler-stop kernel=b profiler-start kernel=a");
    let text = said(&scratch, "report");
    let lines: Vec<_> = text.lines().skip(3).take(4).collect();
    assert_eq!(lines[..2], ["What was recorded", "  ! The data is incomplete."]);
    assert_eq!(lines[2], "  ! Lost 3 records in the job: the vendor's library dropped them.");
    assert_has(lines[3], "paused 1 time");
}

#[test]
fn what_is_missing_is_said_with_what_to_do() {
    let scratch = Scratch::with_config("[[stage]]\ntype = 'aggregate'\nkeep_raw = false");
    std::fs::create_dir(scratch.path("empty")).unwrap();
    Outcome::of(&mut scratch.gputap("report empty")).refused("empty is empty. `gputap run");
    Outcome::of(&mut scratch.gputap("report nowhere")).refused("nowhere");
    Outcome::of(&mut scratch.gputap("report c.toml")).refused("gputap reads");

    scratch.run("--job ranges@1", "push=step pop");
    assert_has(&said(&scratch, "report"), "No work on a GPU was recorded");
    scratch.run("--job kernels", "cuda kernel=a");
    assert_has(&said(&scratch, "report"), "No steps were found. Open a range named `step`");
    scratch.run("--job totals -c c.toml", "cuda repeat=3 { push=step kernel=b pop }");
    let latest = report(&scratch, "");
    assert_has(&latest["caveats"].to_string(), "0 of 3 kernels are stored in detail");
    assert_eq!((each(&latest["top_kernels"], "calls"), &latest["other_jobs"]), (json!([3]), &json!(2)));
    assert_eq!(report(&scratch, "--job ranges@1")["steps"]["count"], 1);
    Outcome::of(&mut scratch.gputap("report --job x")).refused("no job `x`; the latest are totals, kernels, ranges@1");
}

#[test]
fn the_backward_passs_own_thread_has_its_kernels_in_the_range_around_it() {
    let scratch = Scratch::new();
    let step = "push=step push=forward kernel=k pop push=backward threads=1 { repeat=3 { kernel=k } } pop pop";
    scratch.run("", &format!("cuda repeat=5 {{ {step} }} push=step push=late pop threads=1 {{ kernel=k }} pop"));
    let ranges = report(&scratch, "")["top_ranges"].as_array().unwrap().clone();
    let kernel_ns = |name| ranges.iter().find(|it| it["name"] == name).unwrap()["kernel_ns"].as_i64().unwrap();
    assert_eq!(["forward", "backward", "late"].map(kernel_ns), [5000, 15_000, 0]);
}

#[test]
fn it_picks_a_job_among_files_and_neither_overwrites_its_input_nor_shows_a_password() {
    let scratch = Scratch::new();
    scratch.run("--job a -f jsonl -d . -o a.jsonl", "cuda kernel=k");
    scratch.run("--job b -f jsonl -d . -o b.jsonl", "cuda kernel=k kernel=k");
    let outcome = |words| Outcome::of(&mut scratch.gputap(words));
    assert_has(&outcome("report a.jsonl b.jsonl --job a -f json").success().stdout, "\"kernels\": 1,");
    outcome("report a.jsonl -o ./a.jsonl").refused("would be overwritten");
    assert!(!outcome("report s3://user:SECRET@b/p").refused("credentials").stderr.contains("SECRET"));
}
