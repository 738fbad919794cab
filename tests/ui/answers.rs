//! What the server says of jobs whose answers are known.

use serde_json::{Value, json};

use super::Viewer;
use crate::answers::{EPOCH_NS, MS, MadeUp, US, each, report, said};
use crate::support::{Scratch, files, repository};

fn window(viewer: &Viewer, (from_ns, to_ns): (i64, i64), columns: usize) -> Value {
    viewer.get(&format!("timeline?from={from_ns}&to={to_ns}&columns={columns}&ranks=0&open=0"))
}

fn boxes<'a>(window: &'a Value, table: &'a str) -> impl Iterator<Item = &'a Value> {
    let lanes = window["ranks"][0]["lanes"].as_array().unwrap().iter().filter(move |lane| lane["table"] == table);
    lanes.flat_map(|lane| lane["boxes"].as_array().unwrap())
}

#[test]
fn its_figures_equal_those_of_report_and_query() {
    let scratch = Scratch::new();
    said(&scratch, "demo");
    let (viewer, report) = (Viewer::start(&scratch, ""), report(&scratch, ""));
    let (overview, code) = (viewer.get("report"), viewer.get("code"));
    for key in ["steps", "goodput", "findings", "idle_causes", "memory", "complete"] {
        assert_eq!(overview[key], report[key], "{key}");
    }
    for key in ["top_lines", "top_modules", "top_operators", "top_kernels"] {
        let [own, reported] = [&code, &report].map(|it| each(&it[key], "total_ns").as_array().unwrap().clone());
        assert!(!reported.is_empty() && own.starts_with(&reported), "{key}");
    }

    let (from_ns, to_ns) = (viewer.extent().1 - 333 * MS, viewer.extent().1 - 100 * MS);
    let sql = format!(
        "SELECT count(*) AS calls, sum(duration_ns) AS ns FROM kernels WHERE start_ns >= {from_ns} AND start_ns < {to_ns}"
    );
    let queried = scratch.gputap("query gputap-out -f json").arg(sql).output().unwrap().stdout;
    let queried = &serde_json::from_slice::<Value>(&queried).unwrap()[0];
    let totals = viewer.get(&format!("totals?from={from_ns}&to={to_ns}"));
    let kernels = totals["rows"].as_array().unwrap().iter().find(|row| row["kind"] == "kernel").unwrap();
    assert_eq!((&kernels["all_calls"], &kernels["all_ns"]), (&queried["calls"], &queried["ns"]));
    let selected = each(&viewer.get(&format!("code?from={from_ns}&to={to_ns}"))["top_kernels"], "total_ns");
    assert_eq!(selected.as_array().unwrap().iter().filter_map(Value::as_i64).sum::<i64>(), queried["ns"]);
}

#[test]
fn a_picture_has_every_kernel_and_a_size_that_follows_the_screen() {
    let scratch = Scratch::new();
    MadeUp::steps(40, |job, _| (0..500).for_each(|_| job.kernel("gemm", 10 * US))).save(&scratch, "job.jsonl");
    let viewer = Viewer::start(&scratch, "job.jsonl");
    for columns in [50, 500] {
        let whole = window(&viewer, viewer.extent(), columns);
        assert_eq!(boxes(&whole, "kernels").map(|it| it[3].as_i64().unwrap()).sum::<i64>(), 20_000);
        assert!(boxes(&whole, "kernels").count() <= columns && whole.to_string().len() < 150 * columns);
    }
    let close = window(&viewer, (EPOCH_NS + 15 * US, EPOCH_NS + 29 * US), 100);
    let times = Vec::from_iter(boxes(&close, "kernels").map(|it| json!([it[0], it[1], it[3]])));
    assert_eq!(times, [json!([-5 * US, 10 * US, 1]), json!([5 * US, 10 * US, 1])]);
}

#[test]
fn a_search_goes_from_match_to_match_in_both_directions() {
    let scratch = Scratch::new();
    let mut job = MadeUp::steps(9, |job, step| {
        job.span("kernels", "gemm", MS, json!({"call_site": 1 + i64::from(step % 4 == 2)}))
    });
    for (site, line) in [(1, 36), (2, 3)] {
        job.row(
            "call_sites",
            json!({"call_site": site, "file": "train.py", "line": line, "module": format!("blocks.{line}.mlp")}),
        );
    }
    job.save(&scratch, "job.jsonl");
    let viewer = Viewer::start(&scratch, "job.jsonl");
    let find = |search: &str, from_ms: i64, backwards: bool| {
        let found =
            viewer.get(&format!("find?search={search}&rank=0&from={}&backwards={backwards}", EPOCH_NS + from_ms * MS));
        found["start_ns"].as_str().map(|time| (time.parse::<i64>().unwrap() - EPOCH_NS) / MS)
    };
    assert_eq!([0, 2, 6].map(|from| find("train.py:3", from, false)), [Some(2), Some(6), None]);
    assert_eq!(
        [find("blocks.3.mlp", 6, true), find("GEMM", 4, false), find("absent", 0, false)],
        [Some(2), Some(5), None]
    );
}

#[test]
fn steps_that_were_not_sampled_are_not_idle_at_any_scale() {
    let scratch = Scratch::new();
    let mut job = MadeUp::default();
    for step in 0..40 {
        let is_sampled = !(10..30).contains(&step);
        job.step = Some(step);
        if is_sampled {
            job.span("kernels", "gemm", 1000 * MS, json!({"device": 0, "sample": 1 + step / 30}));
            job.now_ns -= 1000 * MS;
        }
        job.span("steps", "step", 1000 * MS, json!({"rule": "marker", "sampled": is_sampled}));
    }
    job.save(&scratch, "job.jsonl");
    let viewer = Viewer::start(&scratch, "job.jsonl");
    let shares = |seconds: [i64; 2], columns| {
        let [from_ns, to_ns] = seconds.map(|second| EPOCH_NS + second * 1000 * MS);
        window(&viewer, (from_ns, to_ns), columns)["ranks"][0]["gpus"][0]["shares"].clone()
    };
    let (busy, untraced) = (json!([100, 0, 0, 100]), json!([0, 0, 0, 0]));
    assert_eq!(shares([0, 40], 4), json!([busy, untraced, untraced, busy]));
    assert_eq!(shares([0, 40], 1), json!([[100, 0, 0, 50]]), "it is busy for all of the half that was traced");
    assert_eq!(shares([9, 11], 4), json!([busy, busy, untraced, untraced]));
}

#[test]
fn a_step_whose_kernels_a_filter_left_out_is_not_idle() {
    let scratch = Scratch::with_config("[[stage]]\ntype = 'aggregate'\n[[stage]]\ntype = 'filter'\none_step_in = 10");
    MadeUp::steps(20, |job, _| job.kernel("gemm", 100 * MS)).save(&scratch, "job.jsonl");
    said(&scratch, "convert -i job.jsonl -c c.toml");
    let whole = window(&Viewer::start(&scratch, ""), (EPOCH_NS, EPOCH_NS + 2000 * MS), 40);
    assert_eq!(boxes(&whole, "kernels").count(), 2);
    assert!(whole["ranks"][0]["gpus"][0]["shares"].as_array().unwrap().iter().all(|column| column[0] == 100));
}

#[test]
fn pauses_and_losses_are_drawn_as_such() {
    let scratch = Scratch::new();
    let mut job = MadeUp::default();
    for (kind, time_ns) in [("pause", 3000 * MS), ("resume", 0)] {
        job.kernel("gemm", 1000 * MS);
        job.now_ns -= if kind == "resume" { 1000 * MS } else { 0 };
        job.span("markers", kind, 0, json!({"kind": kind, "is_step": false}));
        job.now_ns += time_ns;
    }
    job.save(&scratch, "job.jsonl");
    let rank = &window(&Viewer::start(&scratch, "job.jsonl"), (EPOCH_NS, EPOCH_NS + 5000 * MS), 5)["ranks"][0];
    assert_eq!(each(&rank["stretches"], "kind"), json!(["pause"]));
    assert_eq!(["start", "end"].map(|key| &rank["stretches"][0][key]), [1000 * MS, 4000 * MS]);
    assert_eq!(rank["gpus"][0]["shares"][2], json!([0, 0, 0, 0]));

    let scratch = Scratch::with_config("capture.ring_size = '1 KiB'");
    scratch.run("-c c.toml", "repeat=100000 { mark=m } sleep=300 mark=m");
    let viewer = Viewer::start(&scratch, "");
    assert_eq!(window(&viewer, viewer.extent(), 5)["ranks"][0]["stretches"][0]["kind"], "loss");
}

#[test]
fn the_files_of_the_first_release_open_and_a_damaged_file_costs_only_itself() {
    let scratch = Scratch::new();
    let old = Viewer::start(&scratch, &repository().join("tests/samples/formats-v1/parquet").display().to_string());
    assert!(boxes(&window(&old, old.extent(), 100), "kernels").count() > 0);

    said(&scratch, "demo");
    std::fs::write(&files(&scratch.path("gputap-out/copies"))[0], "cut off").unwrap();
    let viewer = Viewer::start(&scratch, "");
    assert!(boxes(&window(&viewer, viewer.extent(), 100), "kernels").count() > 0);
    assert_eq!(viewer.get("report")["complete"], false);
}
