//! What we write, we read back as the same tables.

use gputap_tables::{Kernel, KernelStat, Step};

use super::{BOTH_WAYS, assert_same, convert, corpus, record, tables};
use crate::support::{Outcome, Scratch, files, repository, stored};

/// `gputap-out` has the tables.
fn assert_round_trips(scratch: &Scratch) {
    let expected = tables(&scratch.path("gputap-out"));
    for (format, _) in BOTH_WAYS.into_iter().chain([("parquet", "")]) {
        convert(scratch, &format!("-i gputap-out -f {format} -d {format}")).success();
        convert(scratch, &format!("-i {format} -d {format}-back")).success();
        assert_same(&tables(&scratch.path(&format!("{format}-back"))), &expected, format);
    }
}

#[test]
fn a_run_survives_each_format() {
    let scratch = Scratch::new();
    record(&scratch, "");
    assert_round_trips(&scratch);
}

#[test]
fn collectives_and_allocations_keep_their_times_and_a_cut_by_share_is_the_same_in_each_format() {
    let scratch = Scratch::new();
    scratch.run("-r", "cuda join=7 repeat=20 { push=step kernel=k allocate=8 all-reduce=8 pop }");
    assert_round_trips(&scratch);
    convert(&scratch, "-i gputap-out --start 50% -d half").success();
    assert!((1..40).contains(&stored::<Kernel>(&scratch.path("half")).len()));
    for (format, _) in BOTH_WAYS {
        convert(&scratch, &format!("-i {format} --start 50% -d {format}-half")).success();
        assert_same(&tables(&scratch.path(&format!("{format}-half"))), &tables(&scratch.path("half")), format);
    }
}

#[test]
fn each_live_file_holds_what_the_runs_parquet_holds_and_a_folder_of_them_is_read_once() {
    let scratch = Scratch::new();
    record(&scratch, "--kernel-rename -f parquet rocpd json chrome jsonl csv -o out");
    let expected = tables(&scratch.path("gputap-out"));
    let sheets = files(&scratch.path("gputap-out")).into_iter().map(|path| path.display().to_string());
    let sheets =
        sheets.filter(|path| path.ends_with(".csv") || path.ends_with("_gputap.jsonl")).collect::<Vec<_>>().join(" ");
    for (format, file) in BOTH_WAYS.into_iter().chain([("all", ".")]) {
        let input = if format == "csv" { sheets.clone() } else { format!("gputap-out/{file}") };
        convert(&scratch, &format!("-i {input} -d {format}")).success();
        assert_same(&tables(&scratch.path(format)), &expected, format);
    }
}

#[test]
#[ignore = "needs GPUTAP_CORPUS"]
fn other_profilers_traces_survive_each_format() {
    let sets = [
        "rocpd",
        "rocprofv3-csv",
        "rocprofv3-json/pc-sample-mi300x",
        "kineto/two-of-128-ranks",
        "kineto/ddp-two-ranks/rank-1.json.gz",
    ];
    for set in sets {
        let scratch = Scratch::new();
        Outcome::of(scratch.gputap("convert -i").arg(corpus(set))).success();
        assert_round_trips(&scratch);
    }
}

#[test]
fn stored_aggregates_stand_until_a_stage_changes_the_rows() {
    let scratch = Scratch::with_config("stage = [{ type = 'aggregate' }, { type = 'filter', one_step_in = 5 }]");
    scratch.run("-c c.toml", "cuda repeat=10 { push=step kernel=k pop }");
    for (flags, name, calls, steps) in [("-d same", "k", 10, 10), ("-d renamed --kernel-rename", "step", 2, 2)] {
        convert(&scratch, &format!("-i gputap-out {flags}")).success();
        let folder = scratch.path(flags.split(' ').nth(1).unwrap());
        assert_eq!(
            stored::<KernelStat>(&folder).iter().filter(|row| row.1.name == name).map(|row| row.1.calls).sum::<i64>(),
            calls
        );
        assert_eq!((stored::<Kernel>(&folder).len(), stored::<Step>(&folder).len()), (2, steps));
    }
}

/// `samples/formats-v1` is frozen: one run, in each format that we read back.
#[test]
fn what_the_first_release_wrote_in_each_format_reads_whole() {
    let (scratch, sample) = (Scratch::new(), repository().join("tests/samples/formats-v1"));
    Outcome::of(scratch.gputap("convert -d expected -i").arg(sample.join("parquet"))).success();
    let expected = tables(&scratch.path("expected"));
    // The conversion adds the tables that the first release did not have.
    let is_added = |row: &&String| {
        ["gpu_time", "gaps", "range_stats", "idle_stats", "phases"]
            .iter()
            .any(|it| row.contains(&format!(r#""table":"{it}""#)))
    };
    assert_eq!(
        expected.iter().filter(|row| !is_added(row)).count(),
        files(&sample.join("parquet")).iter().flat_map(|path| crate::support::as_json(path)).count()
    );
    for (format, _) in BOTH_WAYS {
        Outcome::of(scratch.gputap(&format!("convert -d {format} -i")).arg(sample.join(format))).success();
        assert_same(&tables(&scratch.path(format)), &expected, format);
    }
}
