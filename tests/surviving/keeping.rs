//! What is kept: the flight recorder, retention, and gputap's own health.

use std::time::{Duration, SystemTime};

use gputap_tables::{Kernel, KernelStat, Metric, Step};

use super::{logged, numbers, wait_until_said};
use crate::support::{Outcome, Running, Scratch, eventually, files, tally};

fn recording(keys: &str) -> Scratch {
    Scratch::with_config(&format!("capture.flush_every = '20ms'\n[[stage]]\ntype = 'flight_recorder'\n{keys}"))
}

fn calls(scratch: &Scratch) -> i64 {
    scratch.rows::<KernelStat>().iter().map(|stat| stat.calls).sum()
}

#[test]
fn a_slow_step_writes_out_the_steps_before_it_and_no_older_or_later_ones() {
    let scratch = recording("keep = '500ms'\nslow_step = 20");
    let steps = |name| format!("repeat=100 {{ push=step kernel={name} sleep=30 pop }}");
    let script = format!(
        "cuda {} {} push=step kernel=slow sleep=900 pop sleep=3000 {}",
        steps("old"),
        steps("recent"),
        steps("later")
    );
    scratch.run("-c c.toml", &script).says("step 200 of rank 0 took").says("Lost nothing");
    let kernels = scratch.rows::<Kernel>();
    assert!(matches!(tally(kernels.iter().map(|it| it.name.as_str()))[..], [("recent", 1..100), ("slow", 1)]));
    assert!(kernels.iter().any(|kernel| kernel.step == Some(199)));
    assert_eq!((calls(&scratch), scratch.rows::<Step>().len()), (301, 301));
}

#[test]
fn a_crash_or_a_failure_writes_it_out_and_a_good_end_does_not() {
    for (end, kept) in [("raise=11", 100), ("exit=1", 100), ("exit=0", 0)] {
        let scratch = Scratch::new();
        Outcome::of(&mut scratch.job("--flight-recorder", &format!("repeat=100 {{ push-numbered=m pop }} {end}")));
        assert_eq!(numbers(&scratch.path("gputap-out")).len(), kept, "{end}");
    }
    let scratch = recording("size = '2 MB'");
    Outcome::of(&mut scratch.job("-c c.toml --lossless", "repeat=100000 { push-numbered=m pop } exit=1"));
    let kept = numbers(&scratch.path("gputap-out"));
    assert!(kept.last() == Some(&99_999) && kept.len() < 100_000 && kept[0] + kept.len() == 100_000);
    let mut wrong = Scratch::with_config("stage = [{ type = 'flight_recorder' }, { type = 'aggregate' }]");
    Outcome::of(&mut wrong.gputap("check c.toml")).refused("must come after");
    wrong = recording("slow_step = 0.5");
    Outcome::of(&mut wrong.gputap("check c.toml")).refused("above 1");
}

#[test]
fn dump_writes_it_out_and_closes_the_files_while_the_job_runs() {
    let scratch = recording("keep = '1h'");
    let mut run = Running::start(logged(
        &scratch,
        &mut scratch.job("-c c.toml", "cuda repeat=100 { kernel=k } say=ready listen"),
    ));
    run.expect("ready");
    eventually(|| {
        Outcome::of(&mut scratch.gputap(&format!("dump {}", run.pid()))).success();
        (scratch.rows::<Kernel>().len() == 100).then_some(())
    });
    wait_until_said(&scratch, "a dump was asked for");
    assert!(run.finish().0.success());
}

#[test]
fn retention_deletes_this_hosts_oldest_detail_of_this_job_and_nothing_else() {
    let scratch = Scratch::new();
    let script = "cuda repeat=100 { push=step kernel=k pop }";
    for job in ["ours", "ours", "other"] {
        scratch.run(&format!("--job {job}"), script);
    }
    // Another host's file, and one that is not gputap's.
    let first = files(&scratch.path("gputap-out/kernels/job=ours")).remove(0);
    let (bytes, host) = (std::fs::read(&first).unwrap(), scratch.rows_with_origin::<Kernel>().remove(0).0.host);
    let key = (0..bytes.len()).rfind(|&at| bytes[at..].starts_with(b"gputap.host")).unwrap();
    let at = (key + 11..bytes.len()).find(|&at| bytes[at..].starts_with(host.as_bytes())).unwrap();
    std::fs::write(first.with_file_name("elsewhere-000001.parquet"), [&bytes[..at], b"~", &bytes[at + 1..]].concat())
        .unwrap();
    std::fs::write(first.with_file_name("notes-1.parquet"), "not Parquet at all").unwrap();
    let before = files(&scratch.path("gputap-out"));
    let age =
        |path| std::fs::File::open(path).unwrap().set_modified(SystemTime::now() - Duration::from_secs(7200)).unwrap();
    before.iter().for_each(age);

    std::fs::write(scratch.path("c.toml"), "[[sink]]\ntype = 'parquet'\nkeep_for = '1h'").unwrap();
    scratch.run("--job ours -c c.toml", script);
    let table = |path: &std::path::Path| path.ancestors().nth(3).unwrap().file_name().unwrap().to_owned();
    let gone: Vec<_> = before.iter().filter(|path| !path.exists()).collect();
    assert!(gone.iter().all(|path| path.to_str().unwrap().contains("job=ours")));
    let gone = tally(gone.iter().map(|path| table(path)));
    assert!(["api_calls", "kernels", "markers"].iter().all(|name| gone.contains(&(name.into(), 2))), "{gone:?}");
    assert!(gone.iter().all(|(name, _)| gputap_tables::Table::named(name.to_str().unwrap()).unwrap().is_detail()));
    assert_eq!(calls(&scratch), 400);

    let scratch = Scratch::with_config("[[sink]]\ntype = 'parquet'\nroll_size = '1 KB'\nkeep_size = '100 KB'");
    scratch.run("-c c.toml --lossless", "repeat=100000 { push-numbered=m pop }");
    let (kept, folder) = (numbers(&scratch.path("gputap-out")), scratch.path("gputap-out/markers"));
    assert!(kept[0] > 0 && kept[0] + kept.len() == 100_000);
    assert!(files(&folder).iter().map(|path| path.metadata().unwrap().len()).sum::<u64>() <= 100_000);
}

#[test]
fn retention_keeps_to_its_size_in_a_job_that_is_too_large_to_list_again() {
    let scratch =
        Scratch::with_config("[[sink]]\ntype = 'parquet'\nroll_size = '1 KB'\nroll_every = '2s'\nkeep_size = '100 KB'");
    let others = scratch.path("gputap-out/kernels/job=j/date=2026-01-01");
    std::fs::create_dir_all(&others).unwrap();
    (0..5000).for_each(|number| std::fs::write(others.join(format!("other-{number}.parquet")), "").unwrap());
    // Only another listing would find that this old file of the same host is to go.
    scratch.run("--job j -d earlier", "push=m0 pop");
    let earlier = files(&scratch.path("earlier/markers")).remove(0);
    let script = "push=first pop sleep=3000 say=listed listen repeat=100000 { push-numbered=n pop }";
    let mut job = Running::start(&mut scratch.job("--job j -c c.toml --lossless", script));
    job.expect("listed");
    let late = others.join(earlier.file_name().unwrap());
    std::fs::rename(earlier, &late).unwrap();
    job.go_on();
    assert!(job.wait().success() && late.exists());
    let kept = files(&scratch.path("gputap-out/markers"));
    assert!((1..=100_000).contains(&kept.iter().map(|path| path.metadata().unwrap().len()).sum::<u64>()));
}

#[test]
fn gputaps_own_health_is_among_the_metrics() {
    let scratch = Scratch::with_config("capture.health_every = '100ms'");
    scratch.run("-c c.toml", "cuda repeat=15 { repeat=1000 { kernel=k } sleep=100 }");
    let metrics = scratch.rows::<Metric>();
    let most = |name: &str| metrics.iter().filter(|it| it.name == name).map(|it| it.value).reduce(f64::max).unwrap();
    assert!(most("gputap_ring_fill_ratio") > 0.0 && most("gputap_ring_fill_ratio") <= 1.0);
    assert!(most("gputap_lag_seconds") > 0.1 && most("gputap_memory_bytes") > 5e6);
    assert!(most("gputap_queue_bytes") >= 0.0 && most("gputap_spool_bytes") == 0.0);
}
