//! The pages in Chromium. Each script of `tests/python/ui` also fails on any console error and any outside request.

use serde_json::json;

use super::Viewer;
use crate::answers::{MARKUP, MS, MadeUp, said};
use crate::support::{Outcome, Running, Scratch, corpus, python, repository};

fn visit(script: &str, scratch: &Scratch, arguments: &[&str]) {
    let mut command = python(&format!("ui/{script}.py"));
    command.current_dir(scratch.path("")).env("PYTHONPATH", repository().join("tests/python"));
    Outcome::of(command.args(arguments)).success();
}

#[test]
#[ignore = "needs Chromium"]
fn every_view_of_the_demo_works_by_mouse_and_keys_and_shows_the_reports_figures() {
    let scratch = Scratch::new();
    Outcome::of(&mut scratch.gputap("demo")).success().says("gputap ui gputap-out");
    visit("demo", &scratch, &[&Viewer::start(&scratch, "").url, &said(&scratch, "report")]);
}

/// Four ranks, of which rank 2 computes for longer. Step 7 is slow, and all that has a name is named with markup.
fn marked_up(extra_ns: i64) -> MadeUp {
    let mut job = MadeUp::default();
    for rank in 0..4 {
        (job.rank, job.now_ns) = (rank, 0);
        let site = json!({"call_site": 1, "file": format!("{MARKUP}.py"), "line": 1, "stack": format!("{MARKUP} (a.py:1)"),
            "function": MARKUP, "module": MARKUP, "operator": MARKUP});
        job.row("call_sites", site);
        for step in 0..30 {
            let (late_ns, slow_ns) = (if rank == 2 { 2 * MS } else { 0 }, if step == 7 { 80 * MS } else { 0 });
            job.step = Some(step);
            job.range("step", |job| {
                let columns = json!({"call_site": 1, "device": 0, "dispatch_id": step + 1});
                job.range(MARKUP, |job| job.span("kernels", MARKUP, 10 * MS + extra_ns + late_ns + slow_ns, columns));
                job.kernel("ncclDevKernel", 3 * MS - late_ns);
            });
        }
        job.row("counters", json!({"name": MARKUP, "dispatch_id": 8, "counter": MARKUP, "value": 4711.0}));
        job.row(
            "pc_samples",
            json!({"kernel": MARKUP, "offset": 16, "instruction": MARKUP, "stall_reason": "waitcnt", "count": 5}),
        );
        let cycles = json!({"kernel": MARKUP, "code_object_id": 1, "offset": 32, "instruction": MARKUP, "hits": 1, "latency": 9, "stall": 8, "idle": 0});
        job.row("instructions", cycles);
    }
    job
}

#[test]
#[ignore = "needs Chromium"]
fn a_straggler_and_a_slow_step_lead_to_their_places_and_markup_stays_text() {
    let scratch = Scratch::new();
    marked_up(0).save(&scratch, "<b>before.jsonl");
    marked_up(MS).save(&scratch, "<b>after.jsonl");
    visit("faults", &scratch, &[&Viewer::start(&scratch, "<b>after.jsonl --compare <b>before.jsonl").url, MARKUP]);
}

#[test]
#[ignore = "needs Chromium and the corpus"]
fn each_kind_of_file_opens_in_every_view() {
    let scratch = Scratch::new();
    let mut job = MadeUp::default();
    (0..5).for_each(|number| job.kernel(&format!("no step {number}"), MS));
    job.save(&scratch, "no-steps.jsonl");
    let inputs = [
        "armnn/chain_file_2008.bin",
        "kineto/alexnet",
        "kineto/ddp-two-ranks",
        "rocpd/kernels-gfx1250",
        "rocprofv3-csv/full-trace",
        "rocprofv3-csv/pc-samples-mi300",
        "rocprofv3-json/pc-sample-mi300x",
        "thread-trace/mi355x",
    ];
    let inputs = inputs.map(|input| corpus(input).display().to_string());
    let viewers = Vec::from_iter(
        inputs.iter().map(String::as_str).chain(["no-steps.jsonl"]).map(|it| Viewer::start(&scratch, it)),
    );
    visit("any_job", &scratch, &Vec::from_iter(viewers.iter().map(|viewer| viewer.url.as_str())));
}

#[test]
#[ignore = "needs Chromium"]
fn an_empty_folder_turns_into_a_running_job_and_then_a_finished_one() {
    let scratch = Scratch::new();
    std::fs::create_dir(scratch.path("out")).unwrap();
    let viewer = Viewer::start(&scratch, "out");
    let mut browser = Running::start(python("ui/running.py").arg(&viewer.url));
    browser.expect("empty");
    let steps = "repeat=5 { push=step kernel=gemm sleep=20 pop }";
    let mut job = Running::start(&mut scratch.job("-d out", &format!("cuda {steps} listen {steps} listen")));
    browser.expect("running with 5 steps");
    job.go_on();
    browser.expect("running with 10 steps");
    job.go_on();
    assert!(job.wait().success());
    browser.expect("finished");
    drop(viewer);
    browser.expect("not connected");
    assert!(browser.wait().success());
}
