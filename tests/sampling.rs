//! Tracing samples of the GPU's work, within a budget or at a rate.

use std::collections::{BTreeMap, BTreeSet};

use gputap_tables::{Collective, Kernel, KernelStat, Overhead, Step, Transfer};
use serde_json::{Value, json};

use crate::answers::{assert_has, each, report, said};
use crate::ranks::{Vendor, ranks, wait_for_hangs};
use crate::support::{Outcome, Running, Scratch, attribute, count, eventually, series, tally};

const BUDGET: &str = "--max-overhead 1%";
const VENDORS: [Vendor; 2] = [Vendor::Nvidia, Vendor::Amd];
const OFTEN: &str = "[capture]\nsample_every = '1s'\nsample_for = '100ms'\n";

#[test]
fn all_steps_and_collectives_are_there_and_the_work_of_some_whole_steps() {
    let scratch = Scratch::with_config(OFTEN);
    let step = "push=step repeat=4 { kernel=k sleep=2 } copy=8 all-reduce=8 pop";
    let script = format!("cuda join=7 repeat=400 {{ {step} }}");
    scratch.run("-c c.toml --preset light", &script).says("Kernels and copies are samples").says("Lost nothing");

    let (mut steps, kernels) = (scratch.rows::<Step>(), scratch.rows::<Kernel>());
    steps.sort_by_key(|it| it.step);
    assert!(steps.iter().map(|it| it.step).eq(0..400) && steps.iter().all(|it| it.duration_ns > Some(8_000_000)));
    let (sampled, others): (Vec<_>, Vec<_>) = steps.iter().partition(|it| it.sampled == Some(true));
    assert!(sampled.iter().all(|it| it.launches == Some(5)), "{sampled:?}");
    assert!(!others.is_empty() && others.iter().all(|it| (it.sampled, it.busy_ns) == (Some(false), None)));
    assert_eq!((kernels.len(), scratch.rows::<Transfer>().len()), (5 * sampled.len(), 2 * sampled.len()));
    assert!(tally(kernels.iter().map(|it| it.sample.unwrap())).len() > 1);
    assert!(scratch.rows::<KernelStat>().iter().all(|it| it.sampled == Some(true)));
    let timed = tally(scratch.rows::<Collective>().iter().map(|it| it.duration_ns.is_some()));
    assert_eq!(timed, [(false, others.len()), (true, sampled.len())]);

    let report = report(&scratch, "");
    assert_has(&report["caveats"].to_string(), "estimates for the whole run");
    assert!(report["ranks"][0]["idle_ns"].as_i64() > Some(400 * 7_000_000), "{}", report["ranks"]);
}

/// Steps of `us` microseconds on a simulated clock.
fn simulated(steps: u32, us: u32) -> String {
    format!("repeat={steps} {{ push=step duration=3000 kernel=big duration=1000 kernel=small work={us} pop }}")
}

/// The steps that each rank traced.
fn traced_steps(scratch: &Scratch) -> BTreeMap<i32, BTreeSet<i64>> {
    let mut traced = BTreeMap::<_, BTreeSet<_>>::new();
    for (origin, kernel) in scratch.rows_with_origin::<Kernel>() {
        traced.entry(origin.rank).or_default().extend(kernel.step);
    }
    traced
}

#[test]
fn sixty_four_ranks_choose_the_same_steps() {
    for vendor in VENDORS {
        let scratch = Scratch::new();
        let script = |rank| format!("seed={rank} tracing-costs=10000 {} real-clock", simulated(600, 100_000));
        Outcome::of(&mut ranks(&scratch, vendor, BUDGET, &Vec::from_iter((1..=64).map(script)))).says("Lost nothing");
        let traced = traced_steps(&scratch);
        assert_eq!((traced.len(), BTreeSet::from_iter(traced.values()).len()), (64, 1), "{traced:?}");
        assert!((20..60).contains(&traced[&0].len()), "{:?}", traced[&0]);
        assert_eq!(scratch.rows::<Step>().iter().filter(|it| it.duration_ns.is_some()).count(), 64 * 600);
    }
}

#[test]
fn it_settles_within_the_budget_when_the_speed_changes_tenfold() {
    for (vendor, (from_us, to_us)) in
        VENDORS.into_iter().flat_map(|it| [(it, (100_000, 10_000)), (it, (10_000, 100_000))])
    {
        let scratch = Scratch::new();
        let script = format!("tracing-costs=3000 {} {} real-clock", simulated(2000, from_us), simulated(6000, to_us));
        Outcome::of(&mut ranks(&scratch, vendor, BUDGET, &[script])).says("Lost nothing");
        let traced = &traced_steps(&scratch)[&0];
        let settled = 3000.0 * traced.range(2200..).count() as f64 / (5800.0 * f64::from(to_us));
        assert!((0.0025..0.01).contains(&settled), "{settled} at {to_us} us");

        let whole = 3000.0 * traced.len() as f64 / f64::from(2000 * from_us + 6000 * to_us);
        let reported = scratch.rows::<Overhead>().into_iter().max_by_key(|it| it.step).unwrap();
        assert!((reported.ratio - reported.unseen - whole).abs() < 0.001, "{reported:?}, not {whole}");
    }
}

const STEADY: &str = "repeat=500 { push=step duration=3000 kernel=big duration=1000 kernel=small sleep=5 pop }";

fn assert_is_near(value: &Value, expected: f64) {
    assert!((value.as_f64().unwrap() / expected - 1.0).abs() < 0.03, "{value}, not {expected}");
}

#[test]
fn totals_are_estimates_for_the_whole_run_and_the_steps_are_exact() {
    for vendor in VENDORS {
        let scratch = Scratch::new();
        let outcome = Outcome::of(&mut ranks(&scratch, vendor, "--max-overhead 3%", &[STEADY.to_owned()]));
        outcome.says("their totals are estimates").says("It cannot see");
        assert!(scratch.rows::<Kernel>().len() < 800);
        let report = report(&scratch, "");
        assert_eq!([&report["estimated"], &report["steps"]["count"]], [&json!(true), &json!(500)]);
        assert_eq!(each(&report["top_kernels"], "name"), json!(["big", "small"]));
        assert_is_near(&report["top_kernels"][0]["calls"], 500.0);
        assert_is_near(&report["top_kernels"][1]["total_ns"], 500_000.0);
        let overhead = ["low", "ratio", "high"].map(|key| report["overhead"][key].as_f64().unwrap());
        assert!(overhead.is_sorted() && report["overhead"]["budget"] == 0.03, "{}", report["overhead"]);
    }
}

#[test]
fn the_work_of_a_jobs_start_stands_for_itself_alone() {
    let scratch = Scratch::new();
    let script = format!("cuda tracing-costs=5000 duration=900000 kernel=load {} real-clock", simulated(200, 10_000));
    let outcome = scratch.run(BUDGET, &script);
    outcome.says("  1  load").says("200  big");
    assert!(scratch.rows::<Kernel>().len() < 50);
    assert_eq!(each(&report(&scratch, "")["top_kernels"], "calls"), json!([1, 200, 200]));
}

#[test]
fn slices_of_time_before_the_first_step_do_not_stand_for_steps() {
    let scratch = Scratch::with_config("[capture]\nsample_every = '400ms'\nsample_for = '100ms'\n");
    let script = "cuda repeat=300 { kernel=early sleep=5 } repeat=40 { push=step kernel=k sleep=1 pop }";
    let outcome = scratch.run("-c c.toml --preset light", script);
    let early = scratch.rows::<Kernel>().into_iter().filter(|it| it.name == "early");
    let estimate: i32 = early.map(|it| it.weight.unwrap_or(1)).sum();
    outcome.says(&format!(" {estimate}  early"));
    assert_eq!(report(&scratch, "")["top_kernels"][0]["calls"], estimate);
}

#[test]
fn diff_compares_a_sampled_run_with_a_whole_one() {
    let scratch = Scratch::new();
    scratch.run("-d whole", &format!("cuda {STEADY}")).success();
    scratch.run("-d sampled --max-overhead 3%", &format!("cuda {STEADY}")).success();
    let diff: Value = serde_json::from_str(&said(&scratch, "diff whole sampled -f json")).unwrap();
    assert_eq!([&diff["before"]["estimated"], &diff["after"]["estimated"]], [false, true]);
    assert_eq!([&diff["after"]["steps"], &diff["kernels"]], [&json!(500.0), &json!([])]);
    assert_is_near(&diff["after"]["busy_ns"], 4000.0);
}

#[test]
fn a_job_without_steps_is_traced_in_slices_of_time() {
    let scratch = Scratch::new();
    scratch.run("--max-overhead 5%", "cuda repeat=1400 { kernel=k sleep=5 }").says("Lost nothing");
    let kernels = scratch.rows::<Kernel>();
    assert!(kernels.len() < 1300 && tally(kernels.iter().map(|it| it.sample)).len() > 2, "{}", kernels.len());
    let report = report(&scratch, "");
    // The machine's load changes the pace from one slice to the next.
    let calls = 1000.max(kernels.len() as i64 + 100)..2100;
    assert!(calls.contains(&report["top_kernels"][0]["calls"].as_i64().unwrap()), "{}", report["top_kernels"]);
    assert_has(&said(&scratch, "report"), "The cost of tracing was not measured");
}

#[test]
fn a_budget_that_cannot_be_met_is_said_with_the_figure() {
    let scratch = Scratch::new();
    let script = format!("cuda tracing-costs=5000000 {} real-clock", simulated(400, 10_000_000));
    scratch.run(BUDGET, &script).says("The budget of 1.00% is not met");
    assert!(report(&scratch, "")["overhead"]["low"].as_f64() > Some(0.01));
}

#[test]
fn top_shows_the_overhead() {
    let scratch = Scratch::new();
    let script = format!("cuda tracing-costs=10000 {} real-clock listen", simulated(600, 100_000));
    let mut run = Running::start(&mut scratch.job("--max-overhead 1%", &script));
    // The captures of other tests are on the screen too.
    let heading = format!("Sinks of {}", run.pid());
    let own_part = |screen: String| Some(screen.split("\n\n").find(|part| part.contains(&heading))?.to_owned());
    let part = eventually(|| own_part(said(&scratch, "top")).filter(|part| part.contains("are estimates")));
    assert_has(&part, "of the time cost the job 0.");
    assert!(run.finish().0.success());
}

#[test]
#[ignore = "needs the OTLP protos in GPUTAP_PYTHON"]
fn otlp_has_the_overhead_and_marks_its_estimates() {
    let (scratch, receiver) = crate::otlp::beside_parquet("http", "", "");
    let script = format!("cuda tracing-costs=10000 {} real-clock", simulated(2000, 100_000));
    scratch.run(&format!("-c c.toml --job j {BUDGET}"), &script).says("Lost nothing");
    let all = series(&receiver.taken("metrics"));
    let of = |metric: &str, label: &str| &all[&(metric.into(), "j/0".into(), label.into())];
    assert!((0.0025..0.01).contains(&of("gputap.overhead", "estimate")["asDouble"].as_f64().unwrap()));
    let big = of("gputap.kernel.duration", "big");
    assert_eq!(attribute(big, "gputap.estimated"), "true");
    assert!((1870..=2000).contains(&count(&big["count"])), "{big}");
}

#[test]
fn without_step_ranges_the_step_across_a_gap_has_no_duration() {
    let scratch = Scratch::with_config(OFTEN);
    scratch.run("-c c.toml --preset light", "cuda repeat=400 { kernel=k sleep=8 kernel=multi_tensor_apply }");
    let samples = tally(scratch.rows::<Kernel>().iter().map(|it| it.sample)).len();
    let untimed = scratch.rows::<Step>().iter().filter(|it| it.duration_ns.is_none() && it.rule != "late").count();
    assert!((1..samples).contains(&untimed), "{untimed} steps, {samples} samples");
}

#[test]
fn between_samples_a_busy_job_is_no_hang_and_the_missing_rank_is_named() {
    let config = "capture = { preset = 'light', sample_every = '360d', sample_for = '10ms', hang_after = '2s' }";
    let steps = "join=7 repeat=18 { kernel=k all-reduce=8 sleep=200 }";
    let waits = format!("{steps} all-reduce=8 all-reduce=8 listen");
    let (scratch, absent) = (Scratch::with_config(config), format!("{steps} push=loading listen"));
    let _run = Running::start(&mut ranks(&scratch, Vendor::Nvidia, "-c c.toml", &[waits.clone(), absent, waits]));
    wait_for_hangs(&scratch, 3);
    let hangs = &report(&scratch, "")["hangs"];
    assert_eq!(
        each(hangs, "summary"),
        json!(["ranks 0 and 2 are in collective 18; rank 1 never entered it. Rank 1 is silent, inside loading."])
    );
}

#[test]
fn counters_and_a_sample_as_long_as_its_period_are_refused() {
    let scratch = Scratch::with_config("capture.sample_for = '1m'");
    Outcome::of(&mut scratch.job("--preset light --pmc a", "")).refused("excludes `light`");
    Outcome::of(&mut scratch.job("-c c.toml", "")).refused("shorter than `sample_every`");
}

#[test]
fn a_budget_is_a_percentage() {
    for budget in ["1", "0%", "200%", "NaN%"] {
        Outcome::of(&mut Scratch::new().job(&format!("--max-overhead {budget}"), "")).refused("is not a percentage");
    }
}
