//! Traces as profilers really write them. Unless a test says otherwise, a trace has 2 steps with 2 kernels of 100 µs each.

use gputap_tables::{CallSite, Kernel, Step};
use serde_json::{Value, json};

use super::convert;
use crate::answers::{each, report};
use crate::support::{Scratch, tally};

fn case(name: &str) -> (Scratch, String, Value) {
    let (scratch, path) = (Scratch::new(), crate::support::repository().join("tests/cases").join(name));
    let said = convert(&scratch, &format!("-i {}", path.display())).success().stderr;
    let report = report(&scratch, "");
    (scratch, said, report)
}

fn count_and_time(scratch: &Scratch) -> (usize, i64) {
    let times = Vec::from_iter(scratch.rows::<Kernel>().iter().filter_map(|kernel| kernel.duration_ns));
    (times.len(), times.iter().sum())
}

fn steps(scratch: &Scratch) -> Vec<((i32, i64), usize)> {
    tally(scratch.rows_with_origin::<Step>().iter().map(|(origin, step)| (origin.rank, step.step)))
}

#[test]
fn steps_that_an_older_profiler_calls_operators_are_steps() {
    let (scratch, ..) = case("steps-as-operators.json");
    assert_eq!(tally(scratch.rows::<Kernel>().iter().map(|kernel| kernel.step)), [(Some(0), 2), (Some(1), 2)]);
}

#[test]
fn the_cycles_of_one_process_are_one_rank_whose_steps_go_on() {
    for name in ["two-cycles", "two-cycles-with-rank"] {
        let (scratch, _, report) = case(name);
        assert_eq!(steps(&scratch), [0, 1, 2, 3].map(|step| ((0, step), 1)), "{name}");
        assert_eq!(report["typical_step"]["compute_ns"], 200_000);
        assert!(report["goodput"]["wall_ns"].as_i64() < Some(10_000_000), "the time between cycles was not recorded");
    }
}

#[test]
fn work_from_before_the_only_step_is_no_second_step() {
    let typical = &case("one-step.json").2["typical_step"];
    assert_eq!([&typical["steps"], &typical["compute_ns"]], [1, 300_000]);
}

#[test]
fn ranks_that_were_merged_into_one_file_keep_their_own_launches() {
    let (scratch, ..) = case("merged-ranks.json");
    assert_eq!(steps(&scratch), [(0, 0), (0, 1), (1, 0), (1, 1)].map(|step| (step, 1)));
    let kernels = scratch.rows_with_origin::<Kernel>();
    let seen = kernels
        .iter()
        .map(|(origin, it)| (origin.pid, it.duration_ns, it.launch_ns.map(|launch_ns| it.start_ns - launch_ns)));
    assert_eq!(tally(seen), [((4100, Some(100_000), Some(10_000)), 4), ((4101, Some(200_000), Some(10_000)), 4)]);
}

#[test]
fn a_kernel_whose_times_are_zero_has_no_duration_and_stretches_nothing() {
    let (scratch, said, report) = case("zero-times.json");
    assert_eq!((scratch.rows::<Kernel>().len(), count_and_time(&scratch).0), (4, 3));
    assert!(report["extent"]["last_ns"].as_i64().unwrap() - report["extent"]["first_ns"].as_i64().unwrap() < 1_500_000);
    assert!(said.contains("1 record had no usable times"), "{said}");
    let (scratch, _, report) = case("zero-times_kernel_trace.csv");
    assert_eq!((count_and_time(&scratch).0, each(&report["ranks"], "idle_ns")), (3, json!([130_019])));
}

#[test]
fn a_name_that_was_not_escaped_costs_nothing() {
    for name in ["stray-quote-in-name.json", "control-bytes-in-name.json", "windows-paths.json"] {
        let (scratch, said, report) = case(name);
        assert_eq!((count_and_time(&scratch), &report["losses"]), ((4, 400_000), &json!([])), "{name}");
        assert!(said.contains("not valid JSON"), "{said}");
        assert!(scratch.rows::<CallSite>().iter().all(|site| site.stack.as_ref().is_none_or(|it| !it.contains('\t'))));
    }
}

#[test]
fn a_kernel_that_outlasts_later_ones_of_its_stream_ends_where_the_next_begins() {
    let (scratch, said, _) = case("overlong-kernel.json");
    assert_eq!(count_and_time(&scratch), (4, 967_000));
    assert!(said.contains("cut to the start of the next"), "{said}");
}

#[test]
fn the_csv_of_the_older_rocprof_is_read() {
    let (scratch, ..) = case("rocprof-v1-results.csv");
    assert_eq!(count_and_time(&scratch), (3, 6009));
    let (origin, kernel) = scratch.rows_with_origin::<Kernel>().remove(0);
    assert_eq!((origin.pid, kernel.device, kernel.grid_threads_x), (900, Some(2), Some(4096)));
}

#[test]
fn a_row_that_ends_before_it_starts_costs_that_row_alone() {
    let scratch = Scratch::new();
    let rows = "Kernel_Name,Start_Timestamp,End_Timestamp\na,1000,1100\nb,2000,1900\nc,3000,3100\n";
    std::fs::write(scratch.path("k.csv"), rows).unwrap();
    convert(&scratch, "-i k.csv").success().says("1 record had no usable times");
    assert_eq!(count_and_time(&scratch), (2, 200));
}

#[test]
fn ranks_that_were_merged_with_plain_pids_keep_their_own_launches_too() {
    let text = std::fs::read_to_string(crate::support::repository().join("tests/cases/merged-ranks.json")).unwrap();
    let plain = regex::Regex::new(r#""\[TP\d+\] (\d+)""#).unwrap().replace_all(&text, "$1");
    let mut trace: Value = serde_json::from_str(&plain).unwrap();
    for is_sorted in [false, true] {
        let scratch = Scratch::new();
        if is_sorted {
            trace["traceEvents"].as_array_mut().unwrap().sort_by_key(|event| event["ts"].as_f64().map(|ts| ts as i64));
        }
        std::fs::write(scratch.path("a.json"), trace.to_string()).unwrap();
        convert(&scratch, "-i a.json").success();
        let kernels = scratch.rows_with_origin::<Kernel>();
        let seen =
            kernels.iter().map(|(origin, it)| (origin.pid, it.duration_ns, it.launch_ns.map(|ns| it.start_ns - ns)));
        assert_eq!(tally(seen), [((4100, Some(100_000), Some(10_000)), 4), ((4101, Some(200_000), Some(10_000)), 4)]);
    }
}

#[test]
fn a_repair_is_said_by_convert_and_by_whatever_reads_its_output_later() {
    let (scratch, said, report) = case("zero-times.json");
    let queried = crate::support::Outcome::of(scratch.gputap("query gputap-out").arg("SELECT count(*) FROM kernels"));
    for text in [said, report["caveats"].to_string(), queried.success().stderr] {
        assert_eq!(text.matches("1 record had no usable times").count(), 1, "{text}");
    }
}

#[test]
fn a_csv_file_without_a_column_is_refused_by_that_columns_name() {
    let scratch = Scratch::new();
    let text =
        std::fs::read_to_string(crate::support::repository().join("tests/cases/zero-times_kernel_trace.csv")).unwrap();
    for column in ["Kernel_Name", "End_Timestamp"] {
        std::fs::write(scratch.path("a.csv"), text.replace(column, "Other")).unwrap();
        convert(&scratch, "-i a.csv").refused(column);
    }
}

#[test]
fn a_time_with_an_exponent_is_read_if_it_has_all_its_digits() {
    let (scratch, header) = (Scratch::new(), "Kernel_Name,Start_Timestamp,End_Timestamp");
    std::fs::write(scratch.path("a.csv"), format!("{header}\nk,8.1234567050130E+13,81234567050137\n")).unwrap();
    convert(&scratch, "-i a.csv").success();
    assert_eq!(count_and_time(&scratch), (1, 7));
    std::fs::write(scratch.path("a.csv"), format!("{header}\nk,8.12346E+13,81234567050137\n")).unwrap();
    convert(&scratch, "-i a.csv").refused("lost digits");
}
