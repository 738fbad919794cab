//! `demo`, `check`, `doctor`, and what `run` says.

use gputap_tables::{Device, Kernel};

use crate::support::{DRIVER, JOB, Outcome, Scratch, files, tally};

#[test]
fn the_demo_writes_the_recording_as_a_run_of_its_own() {
    let scratch = Scratch::new();
    Outcome::of(&mut scratch.gputap("demo --job shown"))
        .success()
        .says("GPU time")
        .says("train_gpt.py:36")
        .says("Lost nothing")
        .says("read_parquet('gputap-out/kernels/");
    let kernels = scratch.rows_with_origin::<Kernel>();
    assert!(kernels.iter().all(|(origin, _)| origin.job == "shown"));
    assert_eq!(tally(kernels.iter().filter_map(|(_, kernel)| kernel.step)).len(), 20);
    assert!(scratch.rows::<Device>()[0].name.contains("H200"));
}

#[test]
fn check_says_what_would_run_and_touches_nothing() {
    let scratch = Scratch::with_config("[[sink]]\ntype = 'parquet'\n[[sink]]\ntype = 'file'\nformat = 'jsonl'");
    assert!(Outcome::of(&mut scratch.gputap("check c.toml")).success().stdout.ends_with("-> parquet, file\n"));
    assert_eq!(files(&scratch.path("")), [scratch.path("c.toml")]);
}

#[test]
fn doctor_finds_cupti_in_a_python_environment_and_else_says_what_is_wrong() {
    let scratch = Scratch::new();
    let wheel = scratch.path("venv/lib/python3.12/site-packages/nvidia/cu13/lib");
    std::fs::create_dir_all(&wheel).unwrap();
    std::fs::create_dir(scratch.path("venv/bin")).unwrap();
    std::fs::write(scratch.path("venv/bin/python3"), "").unwrap();
    std::fs::copy(JOB.with_file_name("libcupti.so.13"), wheel.join("libcupti.so.13")).unwrap();

    let report = Outcome::of(scratch.gputap("doctor").env("PATH", scratch.path("venv/bin"))).success().stdout;
    assert!(report.contains("ok      Interceptor") && report.contains("ok      CUPTI"), "{report}");
    let report = Outcome::of(scratch.gputap("doctor").env("GPUTAP_CUPTI", "libm.so.6")).success().stdout;
    assert!(report.contains("missing CUPTI          libm.so.6 lacks \"cuptiGetResultString\""), "{report}");
}

#[test]
fn doctor_does_not_ask_a_machine_with_nvidias_driver_for_amds_sdk() {
    let report = Outcome::of(Scratch::new().gputap("doctor").env("LD_LIBRARY_PATH", &*DRIVER)).success().stdout;
    assert!(report.contains("ok      NVIDIA driver") && !report.contains("missing AMD"), "{report}");
}

#[test]
fn when_no_process_connects_the_run_says_so_and_why_that_may_be() {
    let scratch = Scratch::new();
    Outcome::of(scratch.gputap("run -- env -i").arg(&*JOB).arg("mark=m"))
        .success()
        .says("no process connected")
        .says("srun")
        .says("container");
}

#[test]
fn nothing_of_the_jobs_environment_or_arguments_is_stored() {
    let scratch = Scratch::new();
    Outcome::of(scratch.job("-f jsonl -o all", "cuda kernel=k say=hunter2").env("API_KEY", "hunter2")).success();
    let stored = std::fs::read_to_string(scratch.path("gputap-out/all_results.jsonl")).unwrap();
    assert!(stored.contains(r#""table":"processes""#) && !stored.contains("hunter2"));
}
