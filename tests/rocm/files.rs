//! The fields of rocprofv3's files that its own readers depend on.

use std::collections::BTreeMap;

use gputap_tables::{Allocation, Kernel, Marker};
use serde_json::{Value, json};

use super::run;
use crate::answers::{assert_has, each, said};
use crate::support::{Outcome, Scratch, stored};

const SCRIPT: &str =
    "allocate=64 push=forward kernel=_Z4gemmPf copy=8 pop kernel=bare library=librocprofiler-sdk.so.1 call=other_calls";

pub(super) fn results(scratch: &Scratch, path: &str) -> Value {
    serde_json::from_slice::<Value>(&std::fs::read(scratch.path(path)).unwrap()).unwrap()["rocprofiler-sdk-tool"][0]
        .take()
}

/// The rows of a CSV file, by the names of its columns.
pub(super) fn sheet(scratch: &Scratch, path: &str) -> Vec<BTreeMap<String, String>> {
    csv::Reader::from_path(scratch.path(path)).unwrap().deserialize().map(Result::unwrap).collect()
}

fn column(scratch: &Scratch, path: &str, name: &str) -> Vec<String> {
    sheet(scratch, path).into_iter().map(|mut row| row.remove(name).unwrap()).collect()
}

pub(super) fn operations(results: &Value, array: &str) -> Vec<String> {
    let name = |record: &Value| {
        let [kind, operation] = ["kind", "operation"].map(|key| record[key].as_u64().unwrap() as usize);
        results["strings"]["buffer_records"][kind]["operations"][operation].as_str().unwrap().to_owned()
    };
    let mut names: Vec<_> = results["buffer_records"][array].as_array().unwrap().iter().map(name).collect();
    names.sort();
    names
}

#[test]
fn agents_count_from_0_have_their_properties_and_resolve_by_either_index() {
    let scratch = Scratch::new();
    run(&scratch, "-r -d . -o a -f csv json", SCRIPT);
    let agents = &results(&scratch, "a_results.json")["agents"];
    let keys = ["logical_node_id", "logical_node_type_id", "type", "simd_count", "max_waves_per_simd"];
    assert_eq!(
        keys.map(|key| each(agents, key)),
        [json!([0, 1]), json!([0, 0]), json!([2, 1]), json!([1216, 0]), json!([8, 0])]
    );
    assert!(agents[0]["cpu_cores_count"] == 0 && agents[1]["cpu_cores_count"].as_i64() > Some(0));
    assert_eq!(column(&scratch, "a_agent_info.csv", "Cpu_Cores_Count")[1], agents[1]["cpu_cores_count"].to_string());
    assert_eq!(column(&scratch, "a_agent_info.csv", "Simd_Count"), ["1216", "0"]);
    assert_eq!(column(&scratch, "a_memory_copy_trace.csv", "Source_Agent_Id"), ["Agent 1"]);

    run(&scratch, "-r -d . -o b -f csv -A type-relative", SCRIPT);
    let [copy] = &sheet(&scratch, "b_memory_copy_trace.csv")[..] else { panic!("there is one copy") };
    assert_eq!([&copy["Source_Agent_Id"], &copy["Destination_Agent_Id"]], ["CPU 0", "GPU 0"]);
    said(&scratch, "convert -i b_kernel_trace.csv");
    assert!(scratch.rows::<Kernel>().iter().map(|kernel| kernel.device).eq([Some(0); 2]));
}

#[test]
fn an_allocation_has_its_thread_and_rocprofv3s_number_and_a_free_has_no_agent() {
    let scratch = Scratch::new();
    run(&scratch, "--memory-allocation-trace -d . -o a -f csv json", SCRIPT);
    let results = results(&scratch, "a_results.json");
    let records = &results["buffer_records"]["memory_allocation"];
    assert_eq!(
        [each(records, "operation"), each(records, "agent_id")],
        [json!([1, 3]), json!([{"handle": 1}, {"handle": 0}])]
    );
    assert_eq!(records[0]["thread_id"], results["metadata"]["pid"]);
    assert_eq!(operations(&results, "scratch_memory"), ["SCRATCH_MEMORY_ALLOC"]);
    assert_eq!(column(&scratch, "a_memory_allocation_trace.csv", "Agent_Id"), ["Agent 0", ""]);
    assert_eq!(column(&scratch, "a_scratch_memory_trace.csv", "Allocation_Size"), ["128"]);
}

#[test]
fn every_call_of_roctx_is_a_record_and_a_renamed_kernel_keeps_its_symbol() {
    let scratch = Scratch::new();
    run(&scratch, "-r --kernel-rename -S -d . -o a -f json", SCRIPT);
    let results = results(&scratch, "a_results.json");
    assert_eq!(operations(&results, "marker_api"), ["roctxGetThreadId", "roctxNameHipDevice", "roctxThreadRangeA"]);
    let dispatches = results["buffer_records"]["kernel_dispatch"].as_array().unwrap();
    let renamed = dispatches.iter().find(|it| it["dispatch_info"]["dispatch_id"] == 1).unwrap();
    let symbol = &results["kernel_symbols"][renamed["dispatch_info"]["kernel_id"].as_u64().unwrap() as usize];
    assert_eq!([&symbol["formatted_kernel_name"], &symbol["truncated_kernel_name"]], ["gemm(float*)", "gemm"]);
    let external = json!([{"key": renamed["correlation_id"]["external"], "value": "forward"}]);
    assert_eq!(results["strings"]["correlation_id"]["external"], external);
    let kernels = results["summary"].as_array().unwrap().iter().find(|it| it["domain"] == "KERNEL_DISPATCH").unwrap();
    assert_eq!(
        [&kernels["stats"]["count"], &each(&kernels["stats"]["operations"], "key")],
        [&json!(2), &json!(["bare", "forward"])]
    );
    assert_eq!(results["metadata"]["config"]["summary"], true);

    said(&scratch, "convert -i a_results.json");
    let names: Vec<_> = scratch.rows::<Kernel>().into_iter().map(|it| (it.name, it.original_name.unwrap())).collect();
    assert!(names.contains(&("forward".into(), "gemm(float*)".into())), "{names:?}");
}

#[test]
fn a_converted_database_has_rocpds_files_too_and_they_are_not_read_twice() {
    let scratch = Scratch::new();
    run(&scratch, "-r --pmc SQ_WAVES -d . -o a -f rocpd json", SCRIPT);
    said(&scratch, "convert -i a_results.db -f csv -d csv");
    let results = results(&scratch, "a_results.json");
    let arrays = ["hip_api", "rocdecode_api", "rocjpeg_api", "marker_api"].map(|it| &results["buffer_records"][it]);
    let lasting = arrays
        .into_iter()
        .flat_map(|it| it.as_array().unwrap())
        .filter(|it| it["start_timestamp"] != it["end_timestamp"]);
    let mut ids: Vec<_> = lasting.map(|it| it["correlation_id"]["internal"].to_string()).collect();
    let mut regions = column(&scratch, "csv/out_regions_trace.csv", "Correlation_Id");
    ids.sort();
    regions.sort();
    assert_eq!(regions, ids);
    assert_eq!(column(&scratch, "csv/out_counter_collection_trace.csv", "Counter_Name"), ["SQ_WAVES"; 2]);
    said(&scratch, "convert -i csv");
    assert_eq!((scratch.rows::<Marker>().len(), scratch.rows::<Allocation>().len()), (3, 3));
}

#[test]
fn a_summary_goes_by_the_names_of_ranges_only_on_request() {
    let scratch = Scratch::new();
    run(&scratch, "-r --kernel-rename -d . -o a -f rocpd", "push=forward kernel=_Z4gemmPf pop");
    for (flag, name) in [
        ("", "gemm(float*)"),
        ("--truncate-kernels", "gemm"),
        ("--mangled-kernels", "_Z4gemmPf.kd"),
        ("--kernel-rename", "forward"),
    ] {
        said(&scratch, &format!("summary -i a_results.db -f csv -d sums {flag}"));
        assert_eq!(column(&scratch, "sums/out_kernels_summary.csv", "Name"), [name]);
    }
}

#[test]
fn databases_are_merged_summed_up_and_cut_between_markers() {
    let scratch = Scratch::new();
    for name in ["a", "b"] {
        let script = "kernel=early mark=begin duration=3000 kernel=_Z4gemmPf kernel==<b> synchronize sleep=1 mark=end sleep=1 kernel=late";
        run(&scratch, &format!("-r -d . -o {name} -f rocpd"), script);
    }
    said(&scratch, "merge -i a_results.db b_results.db");
    said(
        &scratch,
        "summary -i rocpd-output-data/merged.db -f csv html json -d sums -o s --truncate-kernels --summary-by-rank --domain-summary",
    );
    let kernels = sheet(&scratch, "sums/s_kernels_summary.csv");
    let gemm = kernels.iter().find(|row| row["Name"] == "gemm").unwrap();
    assert_eq!([&gemm["Calls"], &gemm["Duration (Nsec)"], &gemm["Percent (Inc)"]], ["2", "6000", "30.000000"]);
    assert!(kernels.iter().any(|row| row["Name"] == "'="));
    assert_eq!(sheet(&scratch, "sums/s_kernels_summary_by_rank.csv").len(), 8);
    assert!(column(&scratch, "sums/s_domain_summary.csv", "Name").contains(&"HIP".to_owned()));
    said(&scratch, "summary -i a_results.db -f html -d only --region-categories KERNEL");
    assert_eq!(crate::support::files(&scratch.path("only")), [scratch.path("only/out_kernels_summary.html")]);
    assert_has(&std::fs::read_to_string(scratch.path("only/out_kernels_summary.html")).unwrap(), "<td>=&lt;b&gt;</td>");
    assert_has(&said(&scratch, "summary -i a_results.db"), "| gemm(float*) |     1 |            3000 |");

    said(&scratch, "convert -i a_results.db --start-marker begin --end-marker end --inclusive false -d cut");
    assert_eq!(stored::<Kernel>(&scratch.path("cut")).len(), 2);
    Outcome::of(&mut scratch.gputap("convert -i a_results.db --end-marker never")).refused("no marker called `never`");
}
