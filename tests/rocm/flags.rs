//! rocprofv3's flags and input files, where they reach AMD's SDK.

use gputap_tables::{Allocation, ApiCall, Counter, Kernel, Marker};

use super::files::{results, sheet};
use super::{job, run};
use crate::support::{Outcome, Scratch, tally};

const CALLS: &str = "allocate=8 kernel=k library=librocprofiler-sdk.so.1 call=other_calls";

#[test]
fn each_trace_flag_records_its_own_calls_and_one_that_is_false_is_left_out_of_its_group() {
    for (flags, expected) in [
        ("--hsa-core-trace", "hsa_core"),
        ("--hsa-amd-trace --rocjpeg-trace", "hsa_amd_ext rocjpeg"),
        ("--hip-compiler-trace --rocdecode-trace", "hip_compiler rocdecode"),
        ("--hip-trace", "hip_compiler hip_runtime"),
        ("--sys-trace --hsa-trace=False --rocjpeg-trace no", "hip_compiler hip_runtime rocdecode"),
        ("--sys-trace no --hsa-trace=0 --hsa-core-trace=1 --hip-runtime-trace", "hip_runtime hsa_core"),
    ] {
        let scratch = Scratch::new();
        run(&scratch, flags, CALLS);
        let domains = tally(scratch.rows::<ApiCall>().into_iter().map(|call| call.domain.to_string()));
        assert_eq!(Vec::from_iter(domains.into_iter().map(|it| it.0)).join(" "), expected, "{flags}");
    }
    let scratch = Scratch::new();
    run(&scratch, "-r --scratch-memory-trace=False", CALLS);
    assert_eq!(scratch.rows::<Allocation>().len(), 2);
}

#[test]
fn a_kokkos_kernel_is_named_after_its_label_and_is_not_fenced() {
    let scratch = Scratch::new();
    assert_eq!(run(&scratch, "--kokkos-trace", "library=libkokkos.so call=parallel_for").stdout, "fences 0\n");
    assert_eq!(scratch.rows::<Kernel>()[0].name, "axpy");
    assert_eq!(
        tally(scratch.rows::<Marker>().into_iter().map(|it| it.name)),
        [("axpy".into(), 1), ("solve".into(), 1)]
    );
}

#[test]
fn extra_counters_are_defined_before_they_are_read() {
    let scratch = Scratch::new();
    std::fs::write(scratch.path("extra.yaml"), "MINE").unwrap();
    run(&scratch, "-E extra.yaml --pmc MINE", "kernel=k").says("Lost nothing");
    assert_eq!(scratch.rows::<Counter>()[0].counter, "MINE");
    Outcome::of(&mut job(&scratch, "-E absent.yaml --pmc MINE", "say=started")).refused("absent.yaml");
}

#[test]
fn each_job_of_an_input_file_is_a_run_and_the_command_line_comes_first() {
    let scratch = Scratch::new();
    let yaml = "\u{feff}jobs:\r\n  - pmc: [SQ_WAVES]\r\n    kernel_iteration_range: ['[1-2]', '[4]']\r\n    output_format: csv\r\n    \
        output_file: theirs\r\n  - {pmc: [GRBM_COUNT], kernel_exclude_regex: '', output_format: [csv], stats: False}\r\n";
    std::fs::write(scratch.path("in.yml"), yaml).unwrap();
    assert_eq!(run(&scratch, "-i in.yml -d out -o ours", "say=ran repeat=5 { kernel=k }").stdout, "ran\nran\n");
    let counters = |pass| sheet(&scratch, &format!("out/pass_{pass}/ours_counter_collection.csv"));
    let counted = |pass| tally(counters(pass).into_iter().map(|row| row["Counter_Name"].clone()));
    assert_eq!([counted(1), counted(2)], [[("SQ_WAVES".into(), 3)], [("GRBM_COUNT".into(), 5)]]);

    let json = r#"{"jobs": [{"sys_trace": true, "hsa_trace": false, "output_directory": "%argt%", "output_file": "o", "output_format": ["json"]}]}"#;
    std::fs::write(scratch.path("in.json"), json).unwrap();
    run(&scratch, "-i in.json", "kernel=k");
    let records = &results(&scratch, "job_hip_kernel=k/o_results.json")["buffer_records"];
    assert!(records["hip_api"][0].is_object() && records["hsa_api"][0].is_null());

    for (text, cause) in [
        (r#"{"jobs": [{}, {"kernel_trase": true}]}"#, "in.json: job 2: unexpected argument '--kernel-trase'"),
        (r#"{"jobs": [{"kfd_trace": true}]}"#, "does not have rocprofv3's `--kfd-trace`"),
        (r#"{"jobs": [{"": "sh"}]}"#, "is no key of a job"),
        (r#"{"job": []}"#, "missing field `jobs`"),
    ] {
        std::fs::write(scratch.path("in.json"), text).unwrap();
        Outcome::of(&mut job(&scratch, "-i in.json", "say=started")).refused(cause);
    }
}
