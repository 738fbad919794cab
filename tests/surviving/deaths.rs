//! The job dies, or gputap does.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use gputap_tables::{Kernel, Loss, Marker, Process, Table, unix_now_ns};
use rustix::process::{Signal, kill_process_group};

use super::numbers;
use crate::support::{Outcome, Running, Scratch, as_json, data_files, eventually, files, repository};

fn journals(scratch: &Scratch) -> Vec<PathBuf> {
    let mut all = files(&scratch.path("gputap-out/.gputap"));
    all.retain(|path| path.extension().is_some_and(|ending| ending == "journal"));
    all
}

fn journal_rows(path: &Path) -> u64 {
    let mut rows = 0;
    let count = |batch: gputap::Batch| Ok(batch.count()).map(|count| rows += count);
    gputap_storage::journal::read(std::fs::File::open(path).unwrap(), Table::Markers, count).unwrap();
    rows
}

/// A run that has this many batches of ten ranges in its journal.
fn journaled(scratch: &Scratch, batches: u64) -> Running {
    let mut run =
        Running::start(&mut scratch.job("", "until-interrupted { repeat=10 { push-numbered=m pop } listen }"));
    for batch in 1..=batches {
        eventually(|| journals(scratch).first().filter(|path| journal_rows(path) == 10 * batch).map(drop));
        (batch < batches).then(|| run.go_on());
    }
    run
}

fn kill(mut run: Running) {
    kill_process_group(run.pid(), Signal::KILL).unwrap();
    run.wait();
}

fn recover(scratch: &Scratch) -> Outcome {
    Outcome::of(&mut scratch.gputap("recover gputap-out"))
}

#[test]
fn a_kill_a_segfault_or_an_abort_of_the_job_loses_nothing_that_reached_the_ring() {
    for signal in [9, 11, 6] {
        let scratch = Scratch::new();
        let script = format!("cuda early=k repeat=5000 {{ push-numbered=m pop }} push=open raise={signal}");
        assert_eq!(Outcome::of(&mut scratch.job("", &script)).status.signal(), Some(signal));
        assert!(numbers(&scratch.path("gputap-out")).into_iter().eq(0..5000));
        assert_eq!((scratch.rows::<Marker>().len(), scratch.rows::<Kernel>().len()), (5001, 1));
        let process = scratch.rows::<Process>().remove(0);
        assert_eq!((process.ended.as_deref(), process.signal), (Some("signal"), Some(signal)));
    }
}

/// Returns how long before the kill the last kernel that is kept was launched.
fn kill_and_recover(seed: u64) -> Duration {
    let mut random = fastrand::Rng::with_seed(seed);
    let scratch = Scratch::with_config(&format!(
        "[[sink]]\ntype = 'parquet'\nroll_size = '{} KB'",
        [2, 20, 100_000][seed as usize % 3]
    ));
    // Every other job has no step ranges, so its rows wait to be numbered.
    let step = ["push=step", "push=other"][seed as usize % 2];
    let script = format!("cuda say=ready until-interrupted {{ {step} push-numbered=m kernel=k pop pop sleep=5 }}");
    let mut run = Running::start(&mut scratch.job("-c c.toml", &script));
    run.expect("ready");
    let start_ns = unix_now_ns();
    std::thread::sleep(Duration::from_millis(random.u64(..5000)));
    let end_ns = unix_now_ns();
    kill(run);
    // Two at once, of which one is killed too.
    let [killed, mut other] =
        [(); 2].map(|()| Running::start(scratch.gputap("recover gputap-out").stderr(std::process::Stdio::null())));
    std::thread::sleep(Duration::from_micros(random.u64(..80_000)));
    drop(killed);
    assert!(other.wait().success());
    recover(&scratch).success();

    let folder = scratch.path("gputap-out");
    assert!(
        data_files(&folder).iter().all(|path| path.extension().unwrap() == "parquet" && !as_json(path).is_empty()),
        "{seed}"
    );
    let (numbers, mut kernels) = (numbers(&folder), scratch.rows::<Kernel>());
    assert!(numbers.iter().copied().eq(0..numbers.len()), "{seed}");
    kernels.sort_by_key(|kernel| kernel.correlation_id);
    assert!(kernels.iter().map(|kernel| kernel.correlation_id.unwrap()).eq(1..=kernels.len() as i64), "{seed}");
    Duration::from_nanos((end_ns - kernels.last().map_or(start_ns, |kernel| kernel.start_ns)) as u64)
}

#[test]
fn after_a_kill_of_gputap_and_the_job_and_of_recover_no_row_is_there_twice_or_has_a_gap() {
    std::thread::scope(|scope| (0..6).for_each(|seed| _ = scope.spawn(move || kill_and_recover(seed))));
}

/// It prints how much went missing, which depends on the machine.
#[test]
#[ignore = "takes a minute"]
fn so_at_a_hundred_moments() {
    let part = |first: u64| (first..100).step_by(5).map(kill_and_recover).max();
    let most = std::thread::scope(|scope| {
        [0, 1, 2, 3, 4].map(|first| scope.spawn(move || part(first))).map(|it| it.join().unwrap())
    });
    println!("at most the last {:?} were missing", most.into_iter().max().flatten().unwrap());
}

#[test]
fn a_living_run_is_left_alone_and_the_next_run_finishes_a_dead_one() {
    let scratch = Scratch::new();
    let run = journaled(&scratch, 1);
    recover(&scratch).success().says("another gputap is at work on it");
    scratch.run("", "mark=second");
    assert_eq!((journals(&scratch).len(), scratch.rows::<Marker>().len()), (2, 1));
    kill(run);
    scratch.run("", "mark=third").says("finished 2 files of run");
    assert!(numbers(&scratch.path("gputap-out")).into_iter().eq(0..10) && !scratch.path("gputap-out/.gputap").exists());
    recover(&scratch).success().says("nothing to recover");
    Outcome::of(&mut scratch.gputap("recover nowhere")).refused("no folder");
}

#[test]
fn another_hosts_run_is_taken_for_dead_only_after_a_long_silence() {
    let scratch = Scratch::new();
    kill(journaled(&scratch, 1));
    let lock = journals(&scratch)[0].with_file_name("lock");
    std::fs::write(&lock, "another boot").unwrap();
    recover(&scratch).success().says("may be running on another host");
    assert!(scratch.rows::<Marker>().is_empty());
    std::fs::File::open(lock).unwrap().set_modified(SystemTime::now() - Duration::from_secs(301)).unwrap();
    recover(&scratch).success();
    assert_eq!(scratch.rows::<Marker>().len(), 10);
}

#[test]
fn a_suspended_run_on_another_host_is_left_by_other_jobs_and_loses_nothing_if_it_is_recovered_and_comes_back() {
    let scratch = Scratch::new();
    let mut run = journaled(&scratch, 1);
    kill_process_group(run.pid(), Signal::STOP).unwrap();
    // It looks as it would from a host that shares no locks with it, after ten minutes.
    let [lock, manifest] = ["lock", "manifest"].map(|name| journals(&scratch)[0].with_file_name(name));
    std::fs::remove_file(manifest).and(std::fs::remove_file(&lock)).and(std::fs::write(&lock, "another boot")).unwrap();
    std::fs::File::open(lock).unwrap().set_modified(SystemTime::now() - Duration::from_secs(600)).unwrap();
    let waiting = journals(&scratch);
    scratch.run("--job other", "cuda kernel=k");
    assert_eq!(journals(&scratch), waiting);
    recover(&scratch).success();
    assert_eq!((journals(&scratch).len(), scratch.rows::<Marker>().len()), (0, 10));

    kill_process_group(run.pid(), Signal::CONT).unwrap();
    run.go_on();
    eventually(|| journals(&scratch).first().filter(|path| journal_rows(path) == 20).map(drop));
    kill_process_group(run.pid(), Signal::INT).unwrap();
    assert!(run.wait().success());
    assert_eq!(numbers(&scratch.path("gputap-out")), Vec::from_iter(0..20));
}

#[test]
fn a_torn_or_damaged_journal_gives_what_is_whole_and_counts_the_rest() {
    let first = Scratch::new();
    kill(journaled(&first, 3));
    let (path, lock) = (journals(&first).remove(0), journals(&first)[0].with_file_name("lock"));
    let whole = std::fs::read(&path).unwrap();
    let starts: Vec<_> = (0..whole.len()).filter(|&at| whole[at..].starts_with(b"gputapj")).collect();
    let (second, last) = (starts[starts.len() - 2], starts[starts.len() - 1]);
    let flipped = |at: usize| [&whole[..at], &[!whole[at]], &whole[at + 1..]].concat();
    for (bytes, lost) in [
        (whole[..whole.len() - 1].to_vec(), None),
        (whole[..last + 9].to_vec(), Some(1)),
        (flipped(second + 9), None),
        (flipped(second + 100), None),
        ([&whole[..second + 50], &whole[last..]].concat(), None),
        ([&whole[..], &whole[second..last], &[0; 4096]].concat(), Some(1)),
        (vec![b'g'; 5000], Some(1)),
    ] {
        let scratch = Scratch::new();
        let inside = |path: &Path| scratch.path("").join(path.strip_prefix(first.path("")).unwrap());
        std::fs::create_dir_all(inside(&path).with_file_name("")).unwrap();
        std::fs::copy(&lock, inside(&lock)).and(std::fs::write(inside(&path), &bytes)).unwrap();
        recover(&scratch).success().says("journals lost");
        let mut kept = numbers(&scratch.path("gputap-out"));
        assert!(kept.is_sorted_by(|a, b| a < b) && (kept.len() >= 20 || bytes.len() == 5000));
        kept.dedup();
        assert_eq!(scratch.lost("markers"), lost.unwrap_or(30 - kept.len()));
    }
}

#[test]
fn the_state_of_version_1_is_recovered_and_a_later_one_is_kept() {
    let (scratch, sample) = (Scratch::new(), repository().join("tests/samples/state-v1"));
    for path in files(&sample) {
        let copy = scratch.path("gputap-out/.gputap").join(path.strip_prefix(&sample).unwrap());
        std::fs::create_dir_all(copy.with_file_name("")).and(std::fs::copy(path, &copy)).unwrap();
        std::fs::File::open(copy).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    }
    let journal = journals(&scratch).remove(0);
    let mut later = std::fs::read(&journal).unwrap();
    later[7] = 99;
    let checksum = crc32fast::hash(&later[..28]).to_le_bytes();
    later[28..32].copy_from_slice(&checksum);
    let kept = journal.with_file_name("markers.2027-01-01.000099.journal");
    std::fs::write(&kept, later).unwrap();

    assert_eq!(recover(&scratch).says("needs a newer gputap").status.code(), Some(1));
    assert_eq!((journals(&scratch), scratch.rows::<Loss>()), (vec![kept], Vec::new()));
    assert!(numbers(&scratch.path("gputap-out")).into_iter().eq(0..20));
    assert!(scratch.rows::<Kernel>().iter().map(|kernel| kernel.name.as_str()).eq(["fill(float*)"; 20]));
}
