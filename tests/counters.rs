//! Counters for each dispatch and on a timer, on the stand-in for CUPTI. Names are also held against the real one.

use std::collections::BTreeSet;

use gputap_tables::{Counter, Kernel, Loss, Metric};
use serde_json::Value;

use crate::support::{Outcome, Scratch, nvidia, tally};

/// Each of the dispatches from 1 to `count` has one `SQ_WAVES` above 0 on an agent that is listed, in the CSV and the JSON.
pub(crate) fn assert_each_dispatch_is_counted(scratch: &Scratch, stem: &str, count: u64) {
    let read = |ending: &str| std::fs::read_to_string(scratch.path(&format!("{stem}_{ending}"))).unwrap();
    let column = |text: &str, name: &str| -> Vec<String> {
        let place =
            text.lines().next().unwrap().split(',').position(|header| header.trim_matches('"') == name).unwrap();
        text.lines().skip(1).map(|line| line.split(',').nth(place).unwrap().trim_matches('"').to_owned()).collect()
    };
    let (csv, agents) = (read("counter_collection.csv"), column(&read("agent_info.csv"), "Logical_Node_Id"));
    let ids = tally(column(&csv, "Dispatch_Id").iter().map(|id| id.parse::<u64>().unwrap()));
    assert!(ids.into_iter().eq((1..=count).map(|id| (id, 1))));
    assert!(column(&csv, "Counter_Name").iter().all(|name| name == "SQ_WAVES"));
    assert!(column(&csv, "Counter_Value").iter().all(|value| value.parse::<f64>().unwrap() > 0.0));
    assert!(column(&csv, "Agent_Id").iter().all(|agent| agents.iter().any(|id| *agent == format!("Agent {id}"))));
    let kernels = read("kernel_trace.csv");
    let by_dispatch = |text: &str, name| tally(column(text, "Dispatch_Id").into_iter().zip(column(text, name)));
    for name in ["Queue_Id", "Thread_Id", "Kernel_Id", "VGPR_Count"] {
        assert_eq!(by_dispatch(&csv, name), by_dispatch(&kernels, name), "{name}");
    }
    assert!(
        ["Thread_Id", "Grid_Size", "Workgroup_Size"].iter().all(|name| !column(&csv, name).contains(&"0".to_owned()))
    );

    let json = serde_json::from_str::<Value>(&read("results.json")).unwrap()["rocprofiler-sdk-tool"][0].take();
    let dispatches = json["buffer_records"]["kernel_dispatch"].as_array().unwrap();
    let dispatches = BTreeSet::from_iter(dispatches.iter().map(|dispatch| dispatch["dispatch_info"].to_string()));
    let records = json["callback_records"]["counter_collection"].as_array().unwrap();
    let ids = tally(records.iter().map(|record| {
        let info = &record["dispatch_data"]["dispatch_info"];
        assert!(dispatches.contains(&info.to_string()) && record["thread_id"] != 0, "{record}");
        assert!(json["agents"].as_array().unwrap().iter().any(|agent| agent["id"] == info["agent_id"]));
        assert!(record["records"][0]["value"].as_f64().unwrap() > 0.0);
        info["dispatch_id"].as_u64().unwrap()
    }));
    assert!(ids.into_iter().eq((1..=count).map(|id| (id, 1))));
}

#[test]
fn a_rocprofv3_test_of_counters_under_queue_pressure_passes() {
    let scratch = Scratch::with_config("capture.drain_timeout = '5m'");
    let flags = "-c c.toml --pmc SQ_WAVES -d gputap-out -o queue_overflow --output-format csv json parquet";
    scratch.run(flags, "cuda repeat=100 { stream repeat=100 { kernel=k } }").says("Lost nothing");
    assert_each_dispatch_is_counted(&scratch, "gputap-out/queue_overflow", 10_000);
    assert_eq!(scratch.rows::<Kernel>().len(), 10_000);
}

#[test]
fn each_value_is_of_its_own_dispatch_among_threads_graphs_and_collectives() {
    let scratch = Scratch::new();
    std::fs::write(
        scratch.path("in.txt"),
        "\u{feff}# two passes\r\n\r\nPMC : FETCH_SIZE,SQ_WAVES # again\r\npmc: gpu__time_duration.sum",
    )
    .unwrap();
    let work = "repeat=300 { vary=6 kernel=k } graph=3 kernel=ncclDevKernel copy=8";
    scratch
        .run("--pmc SQ_WAVES -i in.txt", &format!("cuda push=step capture=5 threads=4 {{ {work} {work} }} pop"))
        .says("Lost nothing");
    let counters = scratch.rows::<Counter>();
    assert_eq!(tally(counters.iter().map(|row| (row.name.as_str(), row.step))), [(("k", Some(0)), 3 * 2400)]);
    for Counter { counter, value, duration_ns, .. } in &counters {
        let duration = duration_ns.unwrap() as f64;
        let expected =
            [("SQ_WAVES", 32.0), ("gpu__time_duration.sum", duration), ("FETCH_SIZE", 2.0 * (100.0 - duration))];
        assert!(expected.contains(&(counter, *value)), "{counter} {value}");
    }
    assert_eq!(tally(scratch.rows::<Kernel>().into_iter().map(|row| row.name.len())), [(1, 2400), (4, 24), (13, 8)]);
}

#[test]
fn patterns_iterations_and_pauses_choose_the_dispatches() {
    let scratch = Scratch::new();
    let flags = r"--pmc SQ_WAVES --kernel-include-regex \(float|^plain --kernel-exclude-regex skip --kernel-iteration-range [2-3] 5";
    let round = "push=step kernel=_Z4fillPf kernel=_Z4skipPf kernel=_Z4fillPi kernel=plain pop";
    scratch.run(flags, &format!("cuda profiler-stop kernel=plain profiler-start repeat=6 {{ {round} }}"));
    let found: BTreeSet<_> =
        scratch.rows::<Counter>().into_iter().map(|row| (row.name.to_string(), row.step.unwrap())).collect();
    assert!(
        found
            .into_iter()
            .eq(["fill(float*)", "plain"].into_iter().flat_map(|name| [1, 2, 4].map(|step| (name.to_owned(), step))))
    );
    assert_eq!((scratch.rows::<Counter>().len(), scratch.rows::<Kernel>().len()), (6, 24));
}

#[test]
fn a_wrong_name_is_refused_with_the_nearest_and_else_told_from_inside_the_job() {
    let scratch = Scratch::new();
    let run = |flags: &str| {
        Outcome::of(
            scratch.job(flags, "say=started").env("GPUTAP_CUPTI", crate::support::JOB.with_file_name("libcupti.so.13")),
        )
    };
    run("--pmc SQ_WAVE").refused("no counter `SQ_WAVE`. The nearest are `SQ_WAVES`,");
    run("--pmc dram__bytes_read").refused("The nearest are `dram__bytes_read.sum`,");
    run("--pmc a;b").refused("is no counter's name");
    run("--pmc SQ_WAVES --timer-counters").refused("excludes timer counters");
    run("--pmc SQ_WAVES --kernel-iteration-range 0-2").refused("ranges of launches from 1");
    std::fs::write(scratch.path("in.txt"), "\n{\"jobs\": []}").unwrap();
    run("-i in.txt").refused("in.txt: line 2: it is no line such as");
    assert!(run("-L").success().stdout.contains("sm__warps_launched.*"));

    scratch.run("--pmc nothing.sum", "cuda kernel=k").says("has no counter \"nothing.sum\"");
    assert_eq!(scratch.rows::<Kernel>().len(), 1);
}

#[test]
#[ignore = "needs NVIDIA's libraries in GPUTAP_NVIDIA"]
fn the_real_cupti_knows_every_counter_that_an_amd_name_stands_for() {
    let scratch = Scratch::new();
    for chip in ["GA100", "GH100", "GB100"] {
        let run = |flags: &str| {
            let cupti = nvidia("cupti13/13.0.85/nvidia/cu13/lib/libcupti.so.13");
            Outcome::of(
                scratch.gputap(&format!("run {flags} -- true")).env("GPUTAP_CUPTI", cupti).env("GPUTAP_CHIP", chip),
            )
        };
        let listed = run("-L").success().stdout;
        let theirs: Vec<_> = listed.lines().filter_map(|line| Some(line.split_once("AMD's name for ")?.1)).collect();
        assert!(theirs.len() >= 10 && listed.lines().count() > 1000);
        run(&format!("--pmc {}", theirs.join(" "))).success();
        run("--pmc sm__warps_lanched.sum").refused("The nearest are `sm__warps_launched.*`");
    }
}

#[test]
fn timer_counters_follow_the_load() {
    let scratch = Scratch::new();
    scratch.run("--timer-counters", "cuda kernel=copy sleep=1500 tensor=80 sleep=1500").says("Lost nothing");
    for (name, expected) in
        [("tensor_active_ratio", [0.0, 0.8]), ("memory_read_bytes_per_second", [204_800.0, 40_960.0])]
    {
        let mut values: Vec<_> =
            scratch.rows::<Metric>().into_iter().filter(|row| row.name == name).map(|row| row.value).collect();
        values.dedup();
        assert_eq!(values, expected);
    }
}

#[test]
fn where_counters_are_forbidden_or_held_tracing_goes_on_and_the_fix_is_given_and_recorded() {
    for flag in ["--pmc SQ_WAVES", "--timer-counters", "--pc-sampling"] {
        for (error, fix) in [("35", "NVreg_RestrictProfilingToAdminUsers=0"), ("26", "dcgmi profile --pause")] {
            let scratch = Scratch::new();
            Outcome::of(scratch.job(flag, "cuda repeat=5 { kernel=k } sleep=1000").env("STANDIN_COUNTERS", error))
                .success()
                .says(fix);
            assert_eq!(scratch.rows::<Kernel>().len(), 5);
            assert!(matches!(&scratch.rows::<Loss>()[..], [loss] if loss.reason.contains(fix)));
        }
    }
}
