//! A profiler of the job's own gets all the work of its window, and gputap all the rest.

use gputap_tables::{Kernel, Marker, unix_now_ns};

use crate::support::{JOB, JOB_12, Outcome, Running, Scratch, tally};

const WINDOW: &str = "call=start repeat=500 { stream kernel=theirs } call=stop";

pub(crate) fn kernels(scratch: &Scratch) -> Vec<(String, usize)> {
    tally(scratch.rows::<Kernel>().into_iter().map(|kernel| kernel.name.to_string()))
}

pub(crate) fn pauses(scratch: &Scratch) -> Vec<String> {
    let mut marks = scratch.rows::<Marker>();
    marks.retain(|marker| marker.name == "the job's own profiler");
    marks.sort_by_key(|marker| marker.start_ns);
    marks.into_iter().map(|marker| marker.kind.to_string()).collect()
}

/// A library that is loaded before CUDA starts has its calls bound already, and a later one looks them up.
#[test]
fn each_window_has_its_kernels_and_gputap_those_around_it() {
    for (job, start) in [
        (&*JOB, "library=libtorchlike.so cuda"),
        (&*JOB, "cuda library=libtorchlike.so"),
        (&*JOB, "cuda library=libunsubscribed.so"),
        (&*JOB_12, "library=libtorchlike.so cuda"),
    ] {
        let (scratch, ours) = (Scratch::new(), "repeat=100 { push=step kernel=ours pop }");
        let script = format!("{start} {ours} {WINDOW} {ours} {WINDOW} {ours}");
        let bare = Outcome::of(scratch.command(job).args(script.split(' '))).success();
        let outcome = Outcome::of(scratch.gputap("run --").arg(job).args(script.split(' ')));
        let outcome = outcome.success().says("Paused 2 times for the job's own profiler").says("Lost nothing");
        assert_eq!([bare.stdout, outcome.stdout], ["500 kernels\n500 kernels\n"; 2], "{start}");
        assert_eq!(kernels(&scratch), [("ours".to_owned(), 300)]);
        assert!(scratch.rows::<Kernel>().iter().all(|kernel| kernel.step.is_some()));
        assert_eq!(pauses(&scratch), ["pause", "resume", "pause", "resume"]);
    }
}

#[test]
fn a_launch_is_kept_while_gputaps_own_thread_is_turning_tracing_on_again() {
    for window in [WINDOW.to_owned(), format!("call=subscribe_v2 {WINDOW} call=unsubscribe")] {
        let scratch = Scratch::new();
        let script = format!("cuda library=libtorchlike.so {window} await-tool threads=2 {{ kernel=ours }}");
        Outcome::of(scratch.job("", &script).env("STANDIN_SLOW_START", "1")).success().says("Paused 1 time for");
        assert_eq!(kernels(&scratch), [("ours".to_owned(), 2)]);
    }
}

#[test]
fn kernels_keep_unix_time_after_the_profiler_has_given_cupti_its_own_clock() {
    let (scratch, before) = (Scratch::new(), unix_now_ns());
    scratch.run("", &format!("cuda library=libtorchlike.so {WINDOW} stream=200 duration=3000000 kernel=k sleep=300"));
    let [kernel] = &scratch.rows::<Kernel>()[..] else { panic!() };
    assert!((before..unix_now_ns()).contains(&kernel.start_ns), "{kernel:?}");
    assert!(kernel.duration_ns.unwrap().abs_diff(1_000_000) < 10_000, "the clock has three ticks to the nanosecond");
}

#[test]
fn a_profiler_that_tears_cupti_down_does_not_end_the_capture() {
    let scratch = Scratch::new();
    let round = format!("{WINDOW} call=tear_down synchronize graph=2");
    let outcome = scratch.run("", &format!("cuda library=libtorchlike.so graph=2 {round} {round}"));
    assert_eq!(outcome.says("Lost nothing").stdout, "500 kernels\nfinalized\n".repeat(2));
    assert_eq!(kernels(&scratch), [("node".to_owned(), 6)]);
}

#[test]
fn a_profiler_on_cuptis_second_api_has_cupti_until_it_unsubscribes() {
    let scratch = Scratch::new();
    let script = format!(
        "cuda library=libtorchlike.so kernel=ours call=subscribe_v2 {WINDOW} call=unsubscribe await-tool kernel=ours"
    );
    assert_eq!(scratch.run("", &script).says("Paused 1 time for").stdout, "500 kernels\n");
    assert_eq!(kernels(&scratch), [("ours".to_owned(), 2)]);
}

#[test]
fn a_window_that_never_closes_is_in_the_summary() {
    let scratch = Scratch::new();
    scratch.run("", "cuda library=libtorchlike.so kernel=ours call=start kernel=theirs").says("Paused 1 time for");
    assert_eq!((kernels(&scratch), pauses(&scratch)), (vec![("ours".to_owned(), 1)], vec!["pause".to_owned()]));
}

#[test]
fn a_pause_of_the_jobs_outlasts_a_window_inside_it() {
    let scratch = Scratch::new();
    scratch
        .run("", &format!("cuda library=libtorchlike.so profiler-stop {WINDOW} kernel=X profiler-start kernel=ours"));
    assert_eq!(kernels(&scratch), [("ours".to_owned(), 1)]);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn an_attach_leaves_cupti_to_a_tool_that_has_its_buffers() {
    for (library, cause) in
        [("libunsubscribed.so", "may hold CUPTI's activity buffers"), ("libtorchlike.so", "holds CUPTI")]
    {
        let scratch = Scratch::new();
        let script = format!("library={library} call=start kernel=k say=ready listen kernel=k call=stop");
        let mut job = Running::start(scratch.command(&*JOB).args(script.split(' ')));
        job.expect("ready");
        let outcome = Outcome::of(&mut scratch.gputap(&format!("attach {} --duration 100ms", job.pid()))).says(cause);
        assert!(!outcome.stderr.contains("Lost nothing"));
        assert_eq!(job.finish().1, "2 kernels\n");
    }
}
