//! `gputap compact`: killed, beside writers, readers and other compactions, and on damaged files.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use gputap_tables::Kernel;
use rustix::process::Signal;

use super::{logged, numbers};
use crate::answers::{report, said};
use crate::support::{Outcome, Running, Scratch, eventually, files, python, repository, stored};

const RANGES: usize = 60;
/// A merged file then takes few of them, so that a compaction has many steps.
const SMALL_FILES: &str = "[[sink]]\ntype = 'parquet'\nroll_size = '12 KB'";

/// A job of several runs, whose ranges are numbered without a gap.
fn job_of_runs(runs: usize) -> Scratch {
    let scratch = Scratch::with_config(SMALL_FILES);
    for run in 0..runs {
        let numbers = run * RANGES / runs..(run + 1) * RANGES / runs;
        let script: String = numbers.map(|number| format!(" push=step push=m{number} kernel=k pop pop")).collect();
        scratch.run("--job j", &format!("cuda drop=1{script}"));
    }
    scratch
}

fn merged_files(folder: &Path) -> Vec<PathBuf> {
    files(folder)
        .into_iter()
        .filter(|path| path.file_name().unwrap().to_str().unwrap().starts_with("merged-"))
        .collect()
}

/// How many of the numbered ranges gputap's own reader sees, and how many different ones, with what it says of them.
fn counted(scratch: &Scratch, folder: &str) -> (String, String) {
    let mut query = scratch.gputap(&format!("query -f csv {folder}"));
    let outcome =
        Outcome::of(query.arg("SELECT count(*), count(DISTINCT name) FROM markers WHERE name LIKE 'm%'")).success();
    (outcome.stdout.lines().last().unwrap().to_owned(), outcome.stderr)
}

fn copy(scratch: &Scratch, name: &str) -> PathBuf {
    let _ = std::fs::remove_dir_all(scratch.path(name));
    Outcome::of(scratch.command("cp").args(["-r", "gputap-out", name])).success();
    scratch.path(name)
}

#[test]
fn a_compacted_job_has_fewer_files_and_the_same_report_and_conversion() {
    let scratch = job_of_runs(4);
    let (before, file_count) = (report(&scratch, ""), files(&scratch.path("gputap-out")).len());
    Outcome::of(&mut scratch.gputap("compact gputap-out")).success().says("gputap: merged");
    assert!(files(&scratch.path("gputap-out")).len() < file_count / 2);
    assert_eq!(files(&scratch.path("gputap-out/kernels")).len(), 1);
    assert_eq!((report(&scratch, ""), &before["complete"]), (before.clone(), &false.into()));
    said(&scratch, "convert -i gputap-out -d again");
    assert_eq!(numbers(&scratch.path("again")), Vec::from_iter(0..RANGES));
    Outcome::of(&mut scratch.gputap("compact gputap-out")).success().says("merged 0 files");
    Outcome::of(&mut scratch.gputap("compact gputap-out --job other")).refused("no manifest of that job");
}

#[test]
#[ignore = "needs Python"]
fn files_that_a_merged_one_stands_for_are_read_once_and_serve_again_if_it_is_damaged() {
    let scratch = job_of_runs(3);
    let compacted = copy(&scratch, "compacted");
    said(&scratch, "compact compacted");
    // As if it had died before its first deletion.
    Outcome::of(scratch.command("cp").args(["-rT", "compacted", "gputap-out"])).success();
    assert_eq!(counted(&scratch, "gputap-out"), counted(&scratch, "compacted"));
    let mut module = scratch.command(python("").get_program());
    module.args(["-c", "import gputap; print(gputap.load('gputap-out')['kernels'].num_rows)"]);
    assert_eq!(
        Outcome::of(module.env("PYTHONPATH", repository().join("python"))).success().stdout,
        format!("{RANGES}\n")
    );

    for folder in [&compacted, &scratch.path("gputap-out")] {
        let merged = merged_files(&folder.join("markers")).remove(0);
        let mut bytes = std::fs::read(&merged).unwrap();
        bytes[20] ^= 1;
        std::fs::write(merged, bytes).unwrap();
    }
    Outcome::of(&mut scratch.gputap("compact gputap-out")).success().says("a merged file beside them is damaged");
    assert_eq!(counted(&scratch, "gputap-out").0, "60,60");
    assert_eq!(stored::<Kernel>(&scratch.path("gputap-out")).len(), RANGES);
    let (count, told) = counted(&scratch, "compacted");
    assert!(count == "0,0" && told.contains("Lost 120 rows of markers"), "{told}");
}

#[test]
fn killed_at_a_hundred_moments_it_loses_no_row_and_leaves_none_twice() {
    let (scratch, mut random) = (job_of_runs(12), fastrand::Rng::with_seed(1));
    let (expected, start) = (counted(&scratch, "gputap-out"), (copy(&scratch, "timed"), Instant::now()).1);
    said(&scratch, "compact timed -c c.toml");
    let whole = start.elapsed();
    // Each copy meets several deaths in a row.
    for _ in 0..20 {
        let folder = copy(&scratch, "killed");
        for _ in 0..5 {
            let mut compaction = Running::start(logged(&scratch, &mut scratch.gputap("compact killed -c c.toml")));
            std::thread::sleep(whole.mul_f64(0.5 * random.f64()));
            compaction.signal(Signal::KILL);
            compaction.wait();
            assert_eq!(counted(&scratch, "killed"), expected);
        }
        said(&scratch, "compact killed -c c.toml");
        assert_eq!(numbers(&folder), Vec::from_iter(0..RANGES));
        assert_eq!(stored::<Kernel>(&folder).len(), RANGES);
    }
}

#[test]
fn two_compactions_go_on_beside_a_writer_and_a_reader() {
    let scratch = Scratch::with_config("[[sink]]\ntype = 'parquet'\nroll_size = '1 KB'");
    let mut job = scratch.job("-c c.toml --lossless", "until-interrupted { push-numbered=m pop say=one sleep=30 }");
    let (mut job, is_over) = (Running::start(logged(&scratch, &mut job)), AtomicBool::new(false));
    eventually(|| scratch.path("gputap-out/_manifests").read_dir().ok()?.next().map(drop));
    let merges = || merged_files(&scratch.path("gputap-out/markers")).len();
    std::thread::scope(|scope| {
        let compactions = [(); 2].map(|()| {
            scope.spawn(|| {
                let start = Instant::now();
                while !is_over.load(Relaxed) && start.elapsed().as_secs() < 120 {
                    said(&scratch, "compact gputap-out");
                }
            })
        });
        let mut seen = 0;
        while merges() < 2 && !compactions.iter().any(|it| it.is_finished()) {
            let (counts, told) = counted(&scratch, "gputap-out");
            let [all, different] = [0, 1].map(|index| counts.split(',').nth(index).unwrap().parse::<usize>().unwrap());
            is_over.store(all != different || all < seen || told.contains("missing"), Relaxed);
            assert!(!is_over.load(Relaxed), "{counts} after {seen}: {told}");
            seen = all;
        }
        is_over.store(true, Relaxed);
    });
    job.signal(Signal::INT);
    let ranges = job.finish().1.lines().count();
    assert!(merges() >= 2 && std::fs::read_to_string(scratch.path("said")).unwrap().contains("Lost nothing"));
    assert_eq!(numbers(&scratch.path("gputap-out")), Vec::from_iter(0..ranges));
}

#[test]
fn the_detail_of_a_run_with_retention_stays_apart_and_a_merged_conversion_is_not_added_again() {
    let scratch = Scratch::with_config("[[sink]]\ntype = 'parquet'\nkeep_for = '1h'");
    for name in ["a", "b"] {
        scratch.run(&format!("--job j -c c.toml -f parquet json -o {name}"), "cuda push=step kernel=k pop");
        said(&scratch, &format!("convert -i gputap-out/{name}_results.json --job j -d converted"));
    }
    Outcome::of(&mut scratch.gputap("compact gputap-out")).success().says("delete old detail themselves");
    assert_eq!(
        [
            merged_files(&scratch.path("gputap-out/kernels")).len(),
            merged_files(&scratch.path("gputap-out/steps")).len()
        ],
        [0, 1]
    );
    said(&scratch, "compact converted");
    Outcome::of(&mut scratch.gputap("convert -i gputap-out/a_results.json --job j -d converted"))
        .refused("there twice");
}
