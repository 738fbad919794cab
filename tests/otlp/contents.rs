//! What is sent, and how it is configured.

use std::collections::BTreeSet;

use gputap_tables::{Kernel, Step};
use serde_json::Value;

use super::{PROTOCOLS, STEP, beside_parquet, configure};
use crate::bad_input::odd_words;
use crate::support::{
    JOB, NVML, Outcome, Receiver, Running, Scratch, attribute, count, eventually, repository, series, tally,
};

#[test]
#[ignore = "needs the OTLP protos in GPUTAP_PYTHON"]
fn metrics_decode_to_the_counts_that_parquet_has() {
    for protocol in PROTOCOLS {
        let (scratch, receiver) = beside_parquet(protocol, "", "compression = 'gzip'\ninterval = '1h'");
        let mut job = scratch.gputap("run -c c.toml --job j -- sh -c");
        let script = "cuda drop=4 repeat=30 { push=step duration=1000000 kernel=big vary=9 kernel-numbered=k pop }";
        Outcome::of(job.arg(format!(r#"RANK=1 "$0" {script}; RANK=2 "$0" {script}"#)).arg(&*JOB))
            .success()
            .says("Sent OTLP");

        let (all, kernels) = (series(&receiver.taken("metrics")), scratch.rows_with_origin::<Kernel>());
        for rank in [1, 2] {
            let of = |metric: &str, label: &str| &all[&(metric.to_owned(), format!("j/{rank}"), label.to_owned())];
            let named: Vec<_> = all
                .keys()
                .filter(|key| key.0 == "gputap.kernel.duration" && key.1 == format!("j/{rank}"))
                .map(|key| key.2.as_str())
                .collect();
            assert_eq!(named.len(), 21);
            for name in &named {
                let is_in = |kernel: &Kernel| {
                    kernel.name == *name || (*name == "other" && !named.contains(&kernel.name.as_str()))
                };
                let durations: Vec<_> = kernels
                    .iter()
                    .filter(|row| row.0.rank == rank && is_in(&row.1))
                    .map(|row| row.1.duration_ns.unwrap())
                    .collect();
                let point = of("gputap.kernel.duration", name);
                assert_eq!(
                    (count(&point["count"]), (point["sum"].as_f64().unwrap() * 1e9).round() as i64),
                    (durations.len(), durations.iter().sum())
                );
            }
            let big = of("gputap.kernel.duration", "big");
            let bound = |step: f64| {
                ((big["positive"]["offset"].as_f64().unwrap() + step) / big["scale"].as_f64().unwrap().exp2()).exp2()
            };
            assert!(bound(0.0) < 1e-3 && 1e-3 <= bound(1.0));
            assert_eq!(
                (count(&of("gputap.step.duration", "")["count"]), count(&of("gputap.losses", "job")["asInt"])),
                (30, 4)
            );
            let steps = scratch.rows_with_origin::<Step>();
            let busy_ns: i64 = steps.iter().filter(|row| row.0.rank == rank).filter_map(|row| row.1.busy_ns).sum();
            assert_eq!(of("gputap.gpu.busy.time", "")["asDouble"], busy_ns as f64 / 1e9);
        }
        assert_eq!(receiver.kernel_calls().values().sum::<usize>(), kernels.len());
    }
}

#[test]
#[ignore = "needs the OTLP protos in GPUTAP_PYTHON"]
fn a_step_is_a_span_with_its_ranges_and_kernels_that_links_to_the_traceparent() {
    let parent = "00-00000000000000000000000000000001-0000000000000002-01";
    for (protocol, traceparent) in [("http", parent), ("grpc", "")] {
        let (scratch, receiver) = beside_parquet(protocol, "", "kernel_spans = true");
        let mut job = scratch.job("-c c.toml", &format!("cuda push=outside kernel=outside pop repeat=5 {{ {STEP} }}"));
        Outcome::of(job.env("TRACEPARENT", traceparent)).success().says("Lost nothing");
        let spans = receiver.spans();
        let above = |span: &Value| {
            spans.iter().find(|other| other["spanId"] == span["parentSpanId"] && other["traceId"] == span["traceId"])
        };
        let edges = spans.iter().map(|span| {
            (span["name"].as_str().unwrap(), above(span).map_or("", |above| above["name"].as_str().unwrap()))
        });
        assert_eq!(
            tally(edges),
            [("a", "layer"), ("b", "step"), ("forward", "step"), ("layer", "forward"), ("step", "")]
                .map(|edge| (edge, 5))
        );
        assert_eq!(tally(spans.iter().map(|span| span["traceId"].to_string())).len(), 5);
        let step = spans.iter().find(|span| span["name"] == "step").unwrap();
        // The ids are in base64.
        assert_eq!(step["links"][0]["spanId"].as_str(), (traceparent == parent).then_some("AAAAAAAAAAI="));
        assert!(step["parentSpanId"].is_null());
        assert_eq!(attribute(step, "gputap.launches"), "2");
    }
}

#[test]
#[ignore = "needs the OTLP protos in GPUTAP_PYTHON"]
fn metrics_follow_the_sinks_own_stages_and_need_no_raw_rows() {
    for (stage, expected) in [
        ("type = 'filter', exclude = '^a'", vec![("b", 5)]),
        ("type = 'aggregate', keep_raw = false", vec![("a", 5), ("b", 5)]),
    ] {
        let (scratch, receiver) = beside_parquet("http", "", &format!("stage = [{{ {stage} }}]"));
        scratch.run("-c c.toml", &format!("cuda repeat=5 {{ {STEP} }}"));
        assert!(
            receiver
                .kernel_calls()
                .iter()
                .map(|(name, &calls)| (name.as_str(), calls))
                .eq(expected.into_iter().chain([("other", 0)]))
        );
        assert_eq!(scratch.rows::<Kernel>().len(), 10);
    }
}

#[test]
#[ignore = "needs the OTLP protos in GPUTAP_PYTHON"]
fn the_standard_variables_are_followed_and_a_restart_keeps_the_instance() {
    let scratch = Scratch::with_config("[[sink]]\ntype = 'otlp'");
    let receiver = Receiver::start(&scratch, "http", "");
    let url = format!("http://127.0.0.1:{}", receiver.port);
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", format!("{url}/base/")),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", format!("{url}/own/traces")),
        ("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20abc, x-team = a=b".into()),
        ("OTEL_EXPORTER_OTLP_METRICS_COMPRESSION", "gzip".into()),
        ("OTEL_SERVICE_NAME", "trainer".into()),
        ("OTEL_RESOURCE_ATTRIBUTES", "team=a%2Cb".into()),
    ];
    for flags in ["-c c.toml".to_owned(), format!("--otlp {url}/base")] {
        Outcome::of(scratch.job(&flags, "cuda push=step").args(odd_words()).envs(variables.clone())).success();
    }
    assert!(!scratch.path("gputap-out").exists());
    let [metrics, traces] = ["metrics", "traces"].map(|signal| receiver.taken(signal));
    let headers = |request: &Value| {
        ["path", "authorization", "x-team", "content-encoding"]
            .map(|key| request["headers"][key].as_str().unwrap_or("").to_owned())
    };
    assert!(metrics.iter().all(|request| headers(request) == ["/base/v1/metrics", "Bearer abc", "a=b", "gzip"]));
    assert_eq!(headers(&traces[0]), ["/own/traces", "Bearer abc", "a=b", ""]);
    let resource = |request: &Value| {
        ["service.name", "team", "service.instance.id"]
            .map(|key| attribute(&request["body"]["resourceMetrics"][0]["resource"], key))
    };
    assert!(metrics.len() >= 2 && metrics.iter().all(|request| resource(request) == resource(&metrics[0])));
    assert_eq!(resource(&metrics[0])[..2], ["trainer", "a,b"]);
    assert!(receiver.kernel_calls().keys().all(|name| name.len() <= 1000));
    assert_eq!(receiver.kernel_calls()["two\r\nlines\t"], 1);
}

#[test]
#[ignore = "needs openssl, and the OTLP protos in GPUTAP_PYTHON"]
fn tls_works_both_ways_and_an_unknown_server_gets_nothing() {
    for protocol in PROTOCOLS {
        let scratch = Scratch::new();
        let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        let leaf = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
        let script = format!(
            "{new} -subj /CN=ca -keyout ca.key -out ca.pem && {new} -subj /CN=leaf {leaf} -keyout leaf.key -out \
             leaf.pem"
        );
        Outcome::of(scratch.command("sh").args(["-c", &script])).success();
        let receiver = Receiver::start(&scratch, protocol, "--tls leaf.pem leaf.key ca.pem");
        let sink = receiver.sink(protocol).replace("http://", "https://")
            + "client_certificate = 'leaf.pem'\nclient_key = 'leaf.key'\n";
        configure(&scratch, &format!("{sink}exit_timeout = '2s'"));
        scratch.run("-c c.toml", "cuda kernel=k").says("UnknownIssuer");
        assert!(receiver.requests("metrics").is_empty());
        configure(&scratch, &format!("{sink}certificate = 'ca.pem'"));
        scratch.run("-c c.toml", "cuda kernel=k").says("Sent OTLP to https://");
        assert_eq!(receiver.kernel_calls()["k"], 1);
    }
}

#[test]
#[ignore = "needs the OTLP protos in GPUTAP_PYTHON"]
fn a_million_names_leave_the_series_and_the_memory_bounded() {
    let scratch = Scratch::new();
    let receiver = Receiver::start(&scratch, "http", "");
    std::fs::write(
        scratch.path("c.toml"),
        format!("capture = {{ trace = ['kernel'], lossless = true }}\n{}", receiver.sink("http")),
    )
    .unwrap();
    // The names alone are 300 MB.
    let half = format!(
        "repeat=500 {{ push=step repeat=1000 {{ vary=20 kernel-numbered={} }} pop }} say=half listen",
        "n".repeat(300)
    );
    let mut run = Running::start(&mut scratch.job("-c c.toml", &format!("cuda repeat=2 {{ {half} }}")));
    let peaks = [(); 2].map(|()| {
        run.expect("half");
        let status = std::fs::read_to_string(format!("/proc/{}/status", run.pid())).unwrap();
        run.go_on();
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse::<u64>().unwrap() / 1024
    });
    assert!(run.wait().success());
    assert!(peaks[1] < 250, "{peaks:?} MiB");
    assert_eq!(receiver.kernel_calls().values().sum::<usize>(), 1_000_000);
    assert!(series(&receiver.taken("metrics")).len() <= 100);
}

/// By OpenTelemetry's rules for Prometheus.
fn in_prometheus(name: &str, point: &Value) -> String {
    let units =
        [("s", "_seconds"), ("By", "_bytes"), ("W", "_watts"), ("Cel", "_celsius"), ("Hz", "_hertz"), ("1", "_ratio")];
    let unit = units.iter().find(|unit| point["unit"] == unit.0).map_or("", |unit| unit.1);
    format!("{}{unit}{}", name.replace('.', "_"), if point["kind"] == "counter" { "_total" } else { "" })
}

#[test]
#[ignore = "needs the OTLP protos in GPUTAP_PYTHON"]
fn the_dashboard_and_the_manual_name_only_what_is_sent_while_the_job_runs() {
    let (scratch, receiver) = beside_parquet("http", "", "interval = '1s'");
    let config = std::fs::read_to_string(scratch.path("c.toml")).unwrap();
    std::fs::write(scratch.path("c.toml"), format!("capture.health_every = '200ms'\n{config}")).unwrap();
    let _run = Running::start(scratch.job("-c c.toml", &format!("cuda {STEP} listen")).env("LD_LIBRARY_PATH", &*NVML));
    let has = |all: &std::collections::BTreeMap<(String, _, _), _>, name| all.keys().any(|key| key.0 == name);
    let all = eventually(|| {
        Some(series(&receiver.taken("metrics")))
            .filter(|all| ["gputap.step.duration", "hw.power", "gputap.lag"].into_iter().all(|name| has(all, name)))
    });
    let labels = all
        .values()
        .flat_map(|point| point["attributes"].as_array())
        .flatten()
        .map(|label| label["key"].as_str().unwrap().replace('.', "_"));
    let sent: BTreeSet<_> = all.iter().map(|(key, point)| in_prometheus(&key.0, point)).chain(labels).collect();

    let dashboard: Value =
        serde_json::from_slice(&std::fs::read(repository().join("examples/grafana-dashboard.json")).unwrap()).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let variables =
        dashboard["templating"]["list"].as_array().unwrap().iter().filter(|variable| variable["type"] == "query");
    let queries: Vec<_> =
        targets.map(|target| &target["expr"]).chain(variables.map(|variable| &variable["query"])).collect();
    let own = [
        "histogram_quantile",
        "histogram_sum",
        "histogram_avg",
        "rate",
        "increase",
        "sum",
        "topk",
        "by",
        "label_values",
        "instance",
        "__rate_interval",
    ];
    // Prometheus adds the unit to a name, and Mimir does not.
    let by_name = regex::Regex::new(r#"__name__=~"(\w+)\((\w+)\)\?""#).unwrap();
    let queries = Vec::from_iter(queries.iter().map(|query| query.as_str().unwrap()));
    for query in &queries {
        let names = Vec::from_iter(by_name.captures_iter(query).map(|it| it[1].to_owned()));
        let is_sent = |name: &String| all.keys().any(|key| key.0.replace('.', "_") == *name);
        assert!(!names.is_empty() && names.iter().all(is_sent), "{query}");
    }
    let queries = Vec::from_iter(queries.iter().map(|query| by_name.replace_all(query, "$1$2")));
    let words = queries.iter().flat_map(|query| query.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'));
    let asked: Vec<_> =
        words.filter(|word| word.starts_with(|c: char| !c.is_ascii_digit()) && !own.contains(word)).collect();
    assert!(asked.len() > 10);
    asked.iter().for_each(|word| assert!(sent.contains(*word), "{word} is not among {sent:?}"));

    let manual = std::fs::read_to_string(repository().join("docs/otlp.md")).unwrap();
    let table = manual.split_once("## Metrics").unwrap().1.split_once("\n## ").unwrap().0;
    let listed: BTreeSet<_> =
        table.lines().filter_map(|line| Some(line.strip_prefix("| `")?.split_once('`')?.0)).collect();
    // This job has no finding, no allocator and no budget. The tests of those look for their metrics.
    let of_other_jobs = ["gputap.finding", "gputap.allocator.allocated", "gputap.overhead"];
    assert_eq!(listed, all.keys().map(|key| key.0.as_str()).chain(of_other_jobs).collect());
}
