//! rocprofv3's flags that have no page of their own.

use gputap_tables::Allocation;

use crate::support::{Outcome, Scratch};

#[test]
fn variables_are_filled_into_folders_and_names() {
    let scratch = Scratch::new();
    let mut job =
        scratch.job("-d %env{PLACE}%/out -o %q{NAME}-$env{NAME}%env{UNSET}% -f parquet json", "cuda kernel=k");
    Outcome::of(job.env("PLACE", "a/b").env("NAME", "n")).success();
    assert!(scratch.path("a/b/out/kernels").is_dir() && scratch.path("a/b/out/n-n_results.json").is_file());
}

#[test]
fn the_summary_is_for_each_domain_in_the_unit_that_was_asked_for() {
    let [in_ns, in_us] =
        ["-S", "-D -u usec"].map(|flags| Scratch::new().run(flags, "cuda repeat=3 { kernel=k }").stderr);
    let total = |said: &str| -> f64 {
        said.lines().find(|line| line.ends_with("  k")).unwrap().split_whitespace().nth(1).unwrap().parse().unwrap()
    };
    assert!(
        in_us.contains("TotalDurationUs") && total(&in_ns) > 0.0 && total(&in_us) == total(&in_ns) / 1e3,
        "{in_us}"
    );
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
