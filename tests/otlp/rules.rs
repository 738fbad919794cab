//! What the specification and the usual back ends ask of an exporter.

use std::collections::BTreeMap;

use gputap_tables::{Kernel, Step};
use serde_json::Value;

use super::{STEP, beside_parquet};
use crate::answers::MadeUp;
use crate::support::{Outcome, Receiver, Running, Scratch, attribute, count, eventually, items};

/// Runs five steps in each of three rounds, with exports between them.
fn run_in_rounds(scratch: &Scratch, receiver: &Receiver, variables: &[(&str, &str)]) {
    let mut job = scratch.job("-c c.toml", &format!("cuda repeat=3 {{ repeat=5 {{ {STEP} }} listen }}"));
    let mut run = Running::start(job.envs(variables.iter().copied()));
    for round in 1..=3 {
        eventually(|| (receiver.requests("metrics").len() > round).then_some(()));
        if round < 3 {
            run.go_on();
        }
    }
    assert!(run.finish().0.success());
}

/// The points of each series that the receiver took, in order, by the metric's name, its data's kind and its attributes.
fn points(receiver: &Receiver) -> BTreeMap<(String, String), Vec<Value>> {
    let (requests, mut all) = (receiver.taken("metrics"), BTreeMap::<_, Vec<_>>::new());
    for rank in items(requests.iter().map(|request| &request["body"]), &["resourceMetrics"]) {
        for metric in items([rank], &["scopeMetrics", "metrics"]) {
            for data in ["gauge", "sum", "exponentialHistogram"].map(|kind| &metric[kind]) {
                for mut point in items([data], &["dataPoints"]).into_iter().cloned() {
                    point["temporality"] = data["aggregationTemporality"].clone();
                    let series = attribute(&rank["resource"], "service.instance.id") + &point["attributes"].to_string();
                    all.entry((metric["name"].as_str().unwrap().to_owned(), series)).or_default().push(point);
                }
            }
        }
    }
    all
}

#[test]
#[ignore = "needs the OTLP protos in GPUTAP_PYTHON"]
fn deltas_add_up_to_the_tables_although_an_export_fails_and_no_sample_comes_twice_or_out_of_order() {
    let (scratch, receiver) = beside_parquet("http", "--answers ok 400 ok", "interval = '1s'\ntraces = false");
    let config = std::fs::read_to_string(scratch.path("c.toml")).unwrap();
    std::fs::write(scratch.path("c.toml"), format!("capture.health_every = '2500ms'\n{config}")).unwrap();
    run_in_rounds(&scratch, &receiver, &[("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "Delta")]);
    let all = points(&receiver);
    assert!(all.keys().any(|key| key.0 == "gputap.memory.usage"));
    for (series, points) in &all {
        assert!(points.is_sorted_by(|a, b| count(&a["timeUnixNano"]) < count(&b["timeUnixNano"])), "{series:?}");
    }
    let of = |name: &'static str| all.iter().filter(move |(key, _)| key.0 == name).flat_map(|(_, points)| points);
    for (series, points) in all.iter().filter(|(key, _)| key.0.ends_with(".duration") || key.0 == "gputap.losses") {
        assert!(points.iter().all(|point| point["temporality"] == "AGGREGATION_TEMPORALITY_DELTA"), "{series:?}");
        assert!(points.is_sorted_by(|a, b| a["timeUnixNano"] == b["startTimeUnixNano"]), "{series:?}");
    }
    let (kernels, steps) = (scratch.rows::<Kernel>(), scratch.rows::<Step>());
    let calls = || of("gputap.kernel.duration");
    let in_buckets = items(calls().map(|point| &point["positive"]), &["bucketCounts"]).into_iter().map(count);
    assert_eq!([calls().map(|point| count(&point["count"])).sum(), in_buckets.sum(), kernels.len()], [30_usize; 3]);
    let total_ns = |name, key| (of(name).filter_map(|point| point[key].as_f64()).sum::<f64>() * 1e9).round() as i64;
    assert_eq!(total_ns("gputap.kernel.duration", "sum"), kernels.iter().filter_map(|it| it.duration_ns).sum::<i64>());
    assert_eq!(total_ns("gputap.gpu.busy.time", "asDouble"), steps.iter().filter_map(|it| it.busy_ns).sum::<i64>());
}

#[test]
#[ignore = "needs the OTLP protos in GPUTAP_PYTHON"]
fn a_request_whose_connection_drops_is_sent_again() {
    let (scratch, receiver) = beside_parquet("http", "--answers drop ok", "");
    scratch.run("-c c.toml", &format!("cuda {STEP}")).says("Lost nothing");
    assert_eq!((receiver.spans().len(), receiver.kernel_calls()["a"]), (3, 1));
}

#[test]
#[ignore = "needs the OTLP protos in GPUTAP_PYTHON"]
fn a_variable_with_a_bad_value_is_ignored_with_one_warning() {
    let scratch = Scratch::with_config("[[sink]]\ntype = 'otlp'");
    let receiver = Receiver::start(&scratch, "http", "");
    let bad = [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "zstd"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "10s"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "Bearer hunter2"),
        ("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "sideways"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "-1"),
        ("OTEL_RESOURCE_ATTRIBUTES", "team"),
    ];
    let mut job = scratch.job("-c c.toml", "cuda kernel=k");
    job.envs(bad).env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://127.0.0.1:{}", receiver.port));
    let said = Outcome::of(&mut job).success().stderr;
    assert!(bad.iter().all(|(name, _)| said.matches(name).count() == 1) && !said.contains("hunter2"), "{said}");
    assert_eq!(receiver.kernel_calls()["k"], 1);
}

#[test]
#[ignore = "needs the OTLP protos in GPUTAP_PYTHON"]
fn the_rows_of_ranks_past_the_limit_count_as_lost_and_the_others_arrive() {
    let (scratch, receiver) = beside_parquet("http", "", "traces = false");
    let mut job = MadeUp::default();
    for rank in 0..1026 {
        job.rank = rank;
        job.kernel("k", 1000);
    }
    job.save(&scratch, "job.jsonl");
    let said = Outcome::of(&mut scratch.gputap("convert -i job.jsonl -c c.toml")).says("up to 1,024 ranks");
    said.says("Lost 2 rows of kernel_stats in the otlp sink");
    assert_eq!((receiver.kernel_calls()["k"], scratch.rows::<Kernel>().len()), (1024, 1026));
}
