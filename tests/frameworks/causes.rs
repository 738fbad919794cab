//! Why the GPU waited, goodput, memory and the stacks of a hang, in Python jobs.

use std::time::Instant;

use gputap_tables::{Finding, HostSample, MemoryReading};
use serde_json::{Value, json};

use super::{NEWEST, OLDEST, Python};
use crate::answers::{assert_has, each, report, said};
use crate::ranks::wait_for_hangs;
use crate::support::{Outcome, Running, Scratch, eventually, repository};

const FAULTS: &str = "workloads/frameworks/planted.py";

/// The lines of a file that end in this comment.
fn lines_of(file: &str, comment: &str) -> Vec<usize> {
    let text = std::fs::read_to_string(repository().join(file)).unwrap();
    text.lines().zip(1..).filter(|(line, _)| line.ends_with(&format!("# {comment}"))).map(|it| it.1).collect()
}

/// The kernels are so long that the host runs well ahead of them, even on a busy machine.
fn report_with(python: &Python, fault: &str) -> Value {
    report_under(python, "", fault)
}

fn report_under(python: &Python, flags: &str, fault: &str) -> Value {
    let scratch = Scratch::new();
    let mut command = python.on_standin(&scratch, &format!("gputap run {flags} -- python planted.py {fault}"));
    command.envs([("STANDIN_INNERMOST", "1"), ("STANDIN_KERNEL_NS", "200000"), ("STEPS", "52")]);
    Outcome::of(&mut command).success();
    report(&scratch, "")
}

fn assert_is_found(python: &Python, fault: &str, id: &str) {
    let findings = &report_with(python, fault)["findings"];
    assert_eq!(
        [&findings[0]["id"], &findings[0]["line"]],
        [&json!(id), &json!(lines_of(FAULTS, fault)[0])],
        "{findings:#}"
    );
}

macro_rules! faults {
    ($($name:ident: $python:ident, $fault:literal is $id:literal,)*) => {$(
        #[test]
        #[ignore = "needs PyTorch"]
        fn $name() {
            assert_is_found(&$python, $fault, $id);
        }
    )*};
}

faults! {
    a_slow_dataset_is_found_at_its_own_line: OLDEST, "dataset" is "data_loading",
    slow_workers_are_found_at_the_loop: NEWEST, "workers" is "data_loading",
    an_item_in_each_layer_is_found: NEWEST, "item" is "sync_in_step",
    a_full_collection_is_found: NEWEST, "garbage" is "garbage_collection",
    a_recompile_is_found: NEWEST, "recompile" is "recompiling",
    attention_on_new_lengths_is_found: NEWEST, "lengths" is "new_shapes",
    a_blocking_checkpoint_is_found: OLDEST, "checkpoint" is "checkpoint_stall",
    a_slow_function_is_found: NEWEST, "python" is "waiting_on_host",
}

#[test]
#[ignore = "needs PyTorch"]
fn within_a_budget_a_checkpoint_between_samples_and_a_slow_dataset_are_found() {
    for (fault, id) in [("checkpoint", "checkpoint_stall"), ("dataset", "data_loading")] {
        let report = report_under(&NEWEST, "--max-overhead 0.1%", fault);
        let first = &report["findings"][0];
        assert_eq!([&first["id"], &first["line"]], [&json!(id), &json!(lines_of(FAULTS, fault)[0])], "{first}");
        assert_eq!([&report["estimated"], &report["steps"]["count"]], [&json!(true), &json!(52)]);
    }
}

/// Time in which a busy machine runs neither the job nor the sampler has no cause, so how little is unknown is tested on a GPU.
#[test]
#[ignore = "needs PyTorch"]
fn a_healthy_job_has_no_such_finding_and_its_causes_add_up_to_its_idle_time() {
    let report = report_with(&NEWEST, "recompile --without");
    let found = each(&report["findings"], "id").to_string();
    for id in ["data_loading", "garbage_collection", "recompiling", "new_shapes", "checkpoint_stall", "memory_growth"] {
        assert!(!found.contains(id), "{:#}", report["findings"]);
    }
    let sum = |rows: &Value, keys: &[&str], cause: Option<&str>| -> i64 {
        let chosen = rows.as_array().unwrap().iter().filter(|row| cause.is_none_or(|cause| row["cause"] == cause));
        chosen.flat_map(|row| keys.iter().map(|key| row[key].as_i64().unwrap())).sum()
    };
    let (causes, both) = (&report["idle_causes"], ["idle_ns", "startup_idle_ns"]);
    assert_eq!(sum(causes, &both, None), sum(&report["ranks"], &["idle_ns"], None));
    for cause in ["python", "compile", "synchronize"] {
        assert!(sum(causes, &both, Some(cause)) > 0, "{cause}: {causes:#}");
    }
}

/// A job that only opens ranges has its lines sampled, and its slow step explained.
pub(super) fn assert_samples_have_their_lines(python: &Python) {
    let scratch = Scratch::new();
    Outcome::of(&mut python.command(&scratch, "gputap run -- python sleeps.py")).success();
    let step = &report(&scratch, "")["slow_steps"][0];
    let place =
        |cause: &Value| (cause["line"].as_u64().unwrap() as usize, cause["function"].as_str().unwrap().to_owned());
    let mut places: Vec<_> = step["causes"].as_array().unwrap().iter().map(place).collect();
    places.sort();
    let lines = lines_of("tests/frameworks/jobs/sleeps.py", "sleeps");
    let expected = [(lines[0], "größe_測定".into()), (lines[1], "jumps_back".into()), (702, "far".into())];
    assert_eq!((&step["step"], &places[..]), (&json!(6), &expected[..]));
    assert!(scratch.rows::<HostSample>().iter().any(|row| row.step == Some(6) && row.cause == "python"));
}

#[test]
#[ignore = "needs Python"]
fn where_the_jobs_memory_cannot_be_read_that_is_said_once_and_the_rest_is_there() {
    let (scratch, is_root) = (Scratch::new(), rustix::process::geteuid().is_root());
    let unprivileged = if is_root { "setpriv --bounding-set -sys_ptrace" } else { "" };
    let mut command = NEWEST.command(&scratch, &format!("{unprivileged} gputap run -- sh -c"));
    let job = repository().join("tests/frameworks/jobs/sleeps.py");
    let outcome = Outcome::of(command.arg(r#"python "$0" hidden; python "$0" hidden"#).arg(job)).success();
    assert_eq!(outcome.says("Lost nothing").stderr.matches("cannot read the job's memory").count(), 1);
    assert!(scratch.rows::<HostSample>().iter().all(|row| row.is_exact));
    assert_eq!(report(&scratch, "")["steps"]["count"], 16);
}

#[test]
#[ignore = "needs PyTorch"]
fn a_leak_is_found_while_the_job_runs_and_its_death_has_a_line() {
    let (scratch, receiver) = crate::otlp::beside_parquet("http", "", "");
    let mut run = Running::start(&mut NEWEST.on_standin(&scratch, "gputap run -c c.toml -- python with_allocator.py"));
    eventually(|| said(&scratch, "top").contains("GPU memory grows by 1.0 GB a step").then_some(()));
    run.go_on();
    assert_eq!(run.finish().0.code(), Some(1));
    let findings = &report(&scratch, "")["findings"];
    assert_eq!([&findings[0]["id"], &findings[1]["id"]], ["out_of_memory", "memory_growth"]);
    assert_eq!(findings[0]["line"], lines_of("tests/frameworks/jobs/with_allocator.py", "fails")[0]);
    assert_has(&findings[0]["evidence"].to_string(), "It asked for 3.0 GB. Tensors took 40.0 GB");
    assert_has(&findings[1]["evidence"].to_string(), "runs out near step 37,");
    let steps = scratch.rows::<MemoryReading>().into_iter().filter_map(|row| Some((row.step?, row.allocated_bytes)));
    assert!(steps.eq((0..38).map(|step| (step, (2 + step) * 1_000_000_000))));
    let sent = crate::support::series(&receiver.taken("metrics"));
    let bytes = |name| sent.iter().find(|(key, _)| key.0 == name).unwrap().1["asDouble"].as_f64().unwrap();
    assert_eq!(bytes("gputap.allocator.reserved") - bytes("gputap.allocator.allocated"), 1e9);
    assert!(scratch.rows::<Finding>().iter().any(|row| row.finding == "out_of_memory" && row.line.is_some()));
}

#[test]
#[ignore = "needs Python"]
fn the_rank_that_sleeps_for_ever_stands_out_with_its_line() {
    let scratch = Scratch::with_config("capture = { hang_after = '2s', flush_every = '100ms' }");
    let mut command = NEWEST.command(&scratch, "gputap run -c c.toml -- sh -c");
    command.arg(r#"for rank in 0 1 2; do RANK=$rank WORLD_SIZE=3 python "$0" & done; wait"#);
    let _run = Running::start(command.arg(repository().join("tests/frameworks/jobs/hangs.py")));
    wait_for_hangs(&scratch, 3);
    let (report, line) = (report(&scratch, ""), lines_of("tests/frameworks/jobs/hangs.py", "sleeps")[0]);
    let finding = &report["findings"][0];
    assert_eq!(
        [&finding["rank"], &finding["function"], &finding["line"]],
        [&json!(1), &json!("load_for_ever"), &json!(line)]
    );
    assert_has(&finding["evidence"].to_string(), &format!("in `load_for_ever` at hangs.py:{line}."));
    assert_eq!(each(&report["hangs"][0]["stacks"], "ranks"), json!([[1], [0, 2]]));
}

#[test]
#[ignore = "needs PyTorch"]
fn the_goodput_of_a_job_that_is_killed_and_restarted_twice_is_that_by_its_own_clock() {
    let scratch = Scratch::new();
    let mut command = OLDEST.on_standin(&scratch, "gputap run --job restarted -- python killed.py");
    let (start, mut own) = (Instant::now(), [0.0; 2]);
    let mut wall = 0.0;
    for attempt in 0..3 {
        let mut run = Running::start(&mut command);
        own.iter_mut().zip(run.line().split(' ')).for_each(|(sum, seconds)| *sum += seconds.parse::<f64>().unwrap());
        wall = start.elapsed().as_secs_f64();
        run.finish();
        std::thread::sleep(std::time::Duration::from_secs((attempt < 2).into()));
    }
    let goodput = &report(&scratch, "")["goodput"];
    let shares = [goodput["ratio"].as_f64().unwrap(), goodput["recurring"][0]["share"].as_f64().unwrap()];
    assert!(
        shares.iter().zip(own).all(|(share, seconds)| (share - seconds / wall).abs() < 0.02),
        "{own:?} {wall} {goodput:#}"
    );
    assert!(goodput["restarts"] == 2 && goodput["downtime_ns"].as_i64() > Some(2_000_000_000));
    assert_has(&said(&scratch, "report"), "evaluation, every 10 steps: ");
}

#[test]
#[ignore = "needs PyTorch"]
fn one_key_turns_host_samples_off() {
    let scratch = Scratch::with_config("capture.host_samples = false");
    OLDEST.run(&scratch, "gputap run -c c.toml -- python planted.py checkpoint");
    assert_eq!(scratch.rows::<HostSample>(), []);
}
