//! rocprofv3's flags that have no page of their own.

use gputap_tables::{Allocation, Kernel};

use crate::support::{JOB, Outcome, Running, Scratch, files, tally};

#[test]
fn variables_are_filled_into_folders_and_names() {
    let scratch = Scratch::new();
    let mut job =
        scratch.job("-d %env{PLACE}%/out -o %q{NAME}-$env{NAME}%env{UNSET}% -f parquet json", "cuda kernel=k");
    Outcome::of(job.env("PLACE", "a/b").env("NAME", "n")).success();
    assert!(scratch.path("a/b/out/kernels").is_dir() && scratch.path("a/b/out/n-n_results.json").is_file());
}

#[test]
fn short_placeholders_are_spelt_out_and_a_list_of_formats_may_have_commas() {
    let scratch = Scratch::new();
    let mut job = scratch.job("--job j -o %r_%j.%size%%rank%rest -f csv, json", "cuda kernel=k");
    Outcome::of(job.envs([("RANK", "3"), ("WORLD_SIZE", "4")])).success();
    assert!(scratch.path("gputap-out/3_j.43rest_results.json").is_file());
}

#[test]
fn summaries_are_of_all_domains_of_each_and_of_groups_in_the_unit_and_the_place_that_were_asked_for() {
    let (scratch, script) = (Scratch::new(), "cuda repeat=3 { kernel=k } copy=8");
    let titles =
        |text: &str| Vec::from_iter(text.lines().filter_map(|it| it.strip_prefix("ROCPROFV3 ")).map(str::to_owned));
    let cells = |text: &str| {
        let line = text.lines().find(|line| line.starts_with("| k ")).unwrap();
        Vec::from_iter(line.split('|').map(str::trim)).join(" ")
    };
    let said = scratch.run("--kernel-trace -S", script).stderr;
    assert_eq!(titles(&said), ["SUMMARY:"]);
    assert_eq!(cells(&said), " k KERNEL_DISPATCH 3 3000 1000.000 100.000000 1000 1000 0.000 ");

    let flags = "--kernel-trace --memory-copy-trace -D --summary-groups KERNEL.*|MEMORY_COPY KERNEL -u usec -o a";
    let outcome =
        scratch.run(&format!("{flags} --summary-output-file sums"), script).says("Wrote gputap-out/a_sums.txt");
    let text = std::fs::read_to_string(scratch.path("gputap-out/a_sums.txt")).unwrap();
    assert_eq!(
        titles(&text),
        ["KERNEL_DISPATCH SUMMARY:", "MEMORY_COPY SUMMARY:", "KERNEL_DISPATCH + MEMORY_COPY SUMMARY:"]
    );
    assert!(cells(&text).starts_with(" k KERNEL_DISPATCH 3 3.000000 1.000000 ") && text.contains("DURATION (usec)"));
    assert!(titles(&outcome.says("no domain that has records matches `KERNEL`").stderr).is_empty());
    assert_eq!(scratch.run(&format!("{flags} --summary-output-file stdout"), script).stdout.trim(), text.trim());
}

#[test]
fn an_output_below_the_minimum_is_not_kept() {
    let scratch = Scratch::new();
    let flags = "--kernel-trace --minimum-output-data 1 -f csv json";
    scratch.run(&format!("{flags} -d few -o a"), "cuda repeat=7 { kernel=k }").says("is not kept");
    scratch.run(&format!("{flags} -d enough -o a"), "cuda repeat=8 { kernel=k }");
    assert!(files(&scratch.path("few")).is_empty() && scratch.path("enough/a_results.json").is_file());
}

#[test]
fn a_rank_that_is_not_chosen_runs_without_gputap() {
    for (rank, is_recorded) in [("1", false), ("3", true)] {
        let scratch = Scratch::new();
        let mut job = scratch.job("--profile-mpi-ranks 0,2-3 --mpi-world-rank-variable MINE", "cuda kernel=k say=ran");
        assert_eq!(Outcome::of(job.env("MINE", rank)).success().stdout, "ran\n");
        assert_eq!(scratch.path("gputap-out").exists(), is_recorded);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn attaching_to_a_launcher_reaches_the_children_that_use_a_gpu() {
    let scratch = Scratch::new();
    let worker = r#""$0" cuda say=ready until-interrupted { kernel=k sleep=5 }"#;
    let mut launcher =
        Running::start(scratch.command("sh").args(["-c", &format!("{worker} & {worker}; wait")]).arg(&*JOB));
    (0..2).for_each(|_| launcher.expect("ready"));
    let attach = format!("run --attach {} --attach-children --attach-duration-msec 3000", launcher.pid());
    Outcome::of(&mut scratch.gputap(&attach)).success();
    assert_eq!(tally(scratch.rows_with_origin::<Kernel>().into_iter().map(|(origin, _)| origin.pid)).len(), 2);
}

#[test]
fn a_flag_for_rocprofv3s_internals_gets_a_note_and_one_that_would_change_the_result_is_refused() {
    let scratch = Scratch::new();
    let flags =
        "--perfetto-backend inprocess --perfetto-buffer-size 1024 --disable-signal-handlers --scratch-memory-trace";
    scratch.run(flags, "cuda allocate=64").says("--perfetto-* flags have no effect").says("installs none");
    assert!(!scratch.rows::<Allocation>().is_empty());
    Outcome::of(&mut scratch.job("--perfetto-backend system", "say=started")).refused("--perfetto-backend");
}
