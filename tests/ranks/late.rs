//! The late rank, in jobs that are made up or simulated.

use serde_json::{Value, json};

use crate::answers::{EPOCH_NS, MS, MadeUp, each, report};
use crate::support::{Outcome, Scratch, python, repository, tool};

/// Three ranks whose clocks are far apart. Rank 2 is 60 ms late at each step, in the way that `delay` has it.
fn late_by(delay: fn(&mut MadeUp)) -> Value {
    let mut job = MadeUp::default();
    for rank in 0..3 {
        (job.rank, job.now_ns) = (rank, i64::from(rank) * -900 * MS);
        for step in 0..21 {
            job.step = Some(step);
            job.kernel("gemm", 10 * MS);
            (rank == 2).then(|| delay(&mut job));
            let (start_ns, time_ns) = (job.now_ns, if rank == 2 { 2 * MS } else { 62 * MS });
            job.kernel("ncclDevKernel", time_ns);
            job.now_ns = start_ns;
            job.span(
                "collectives",
                "all_reduce",
                time_ns,
                json!({"communicator": "c", "sequence": step, "bytes": 3_000_000}),
            );
        }
    }
    job.report()
}

#[test]
fn the_waiting_is_charged_to_the_last_rank_with_its_cause() {
    let on_the_host = late_by(|job| job.now_ns += 60 * MS);
    let late = &on_the_host["late_ranks"];
    assert_eq!([each(late, "rank"), each(late, "wait_caused_ns")], [json!([2]), json!([2 * 20 * 60 * MS])]);
    assert_eq!(on_the_host["bandwidth"][0]["bus_bytes_per_second"].as_f64().map(f64::round), Some(2e9));
    let throttled = late_by(|job| {
        job.kernel("gemm", 60 * MS);
        job.row(
            "metrics",
            json!({"name": "throttle_reasons", "time_ns": EPOCH_NS, "value": 8.0, "detail": "hw_slowdown"}),
        );
    });
    let causes = [on_the_host, late_by(|job| job.kernel("gemm", 60 * MS)), throttled]
        .map(|it| it["late_ranks"][0]["cause"].clone());
    assert_eq!(causes, ["host", "kernels", "throttled"]);
}

fn simulate(scratch: &Scratch, options: &str) {
    let mut simulation = python("../../workloads/simulate_ranks.py");
    Outcome::of(simulation.arg(scratch.path("gputap-out")).args(options.split(' '))).success();
}

#[test]
#[ignore = "needs numpy and pyarrow"]
fn of_1024_ranks_none_is_named_where_none_is_slow() {
    let scratch = Scratch::new();
    simulate(&scratch, "--seed 1 --steps 15");
    assert_eq!(report(&scratch, "")["late_ranks"], json!([]));
}

#[test]
#[ignore = "needs Spark and Java"]
fn of_1024_ranks_the_slow_ones_are_named_and_spark_agrees() {
    let scratch = Scratch::new();
    simulate(&scratch, "--seed 2 --steps 15 --slow 90 517 --job a@1");
    // A run with no collectives leaves an empty file of each table.
    scratch.run("--job other", "cuda kernel=k");
    let ours = report(&scratch, "--job a@1");
    let mut named: Vec<i64> = serde_json::from_value(each(&ours["late_ranks"], "rank")).unwrap();
    named.sort_unstable();
    assert_eq!((named, each(&ours["late_ranks"], "cause")), (vec![90, 517], json!(["kernels", "kernels"])));
    assert!(ours["late_ranks"][0]["passed_on_ns"].as_i64() > Some(0));
    let log = assert_spark_agrees(&scratch, "a@1", &ours, "local-cluster[2,1,1024]");
    assert!(log.contains("executor 0") && log.contains("executor 1"));
}

#[test]
#[ignore = "needs Spark and Java"]
fn spark_gives_the_same_report_of_a_job_with_lines_and_causes() {
    let scratch = Scratch::new();
    Outcome::of(&mut scratch.gputap("demo --job shown")).success();
    let ours = report(&scratch, "");
    assert!(ours["top_lines"][0].is_object() && ours["top_operators"][1]["share_of_peak"].is_number());
    assert_spark_agrees(&scratch, "shown", &ours, "local[2]");
}

/// The places at which two reports differ. Sums of floats depend on their order.
fn differences(ours: &Value, theirs: &Value, place: &str) -> Vec<String> {
    match (ours, theirs) {
        (Value::Object(a), Value::Object(b)) if a.len() == b.len() => {
            a.iter().flat_map(|(key, own)| differences(own, &theirs[key], &format!("{place}.{key}"))).collect()
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            (0..a.len()).flat_map(|index| differences(&a[index], &b[index], &format!("{place}[{index}]"))).collect()
        }
        _ => {
            let floats = ours.as_f64().zip(theirs.as_f64()).filter(|_| ours.is_f64() || theirs.is_f64());
            let is_same = ours == theirs || floats.is_some_and(|(a, b)| (a - b).abs() <= 1e-8 * a.abs());
            Vec::from_iter((!is_same).then(|| format!("{place}: {ours} and {theirs}")))
        }
    }
}

/// Returns Spark's log.
fn assert_spark_agrees(scratch: &Scratch, job: &str, ours: &Value, master: &str) -> String {
    let mut spark = scratch.command(tool("spark-submit"));
    spark.env("PYSPARK_PYTHON", tool("python")).env("PYSPARK_DRIVER_PYTHON", tool("python"));
    spark.env("SPARK_LOCAL_IP", "127.0.0.1").env("SPARK_LOCAL_HOSTNAME", "localhost");
    spark.env("SPARK_SCALA_VERSION", "2.13").args(["--master", master]);
    let for_little_data = ["ui.enabled=false", "sql.shuffle.partitions=2", "sql.codegen.wholeStage=false"];
    let quick_start =
        ["driver", "executor"].map(|it| format!("{it}.extraJavaOptions=-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"));
    let cluster = ["scheduler.minRegisteredResourcesRatio=1", "cores.max=2"];
    for setting in for_little_data.into_iter().chain(cluster).chain(quick_start.iter().map(String::as_str)) {
        spark.arg("--conf").arg(format!("spark.{setting}"));
    }
    spark.arg(repository().join("analysis/spark.py")).args(["gputap-out", job, "answers.json"]);
    let outcome = Outcome::of(spark.args(["--gputap", env!("CARGO_BIN_EXE_gputap")])).success();
    let theirs: Value = serde_json::from_slice(&std::fs::read(scratch.path("answers.json")).unwrap()).unwrap();
    let found = differences(ours, &theirs, "");
    assert!(found.is_empty(), "{}", found[..found.len().min(20)].join("\n"));
    outcome.stderr
}
