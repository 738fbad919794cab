//! gputap is killed, or a process of the job escapes it.

use gputap_tables::Process;
use rustix::process::{Signal, kill_process_group};

use super::{Verdict, markers, ranges};
use crate::support::{JOB, Outcome, Running, Scratch, eventually, files};

#[test]
fn a_killed_run_says_when_it_ended_before_and_after_recover() {
    let scratch = Scratch::new();
    let mut run = Running::start(&mut scratch.job("", &format!("{} say=done listen", ranges(100))));
    run.expect("done");
    eventually(|| (markers(&scratch, "gputap-out") == 100).then_some(()));
    let top = || Outcome::of(&mut scratch.gputap("top --once")).success().stdout;
    eventually(|| top().contains("The data is complete so far.").then_some(()));
    kill_process_group(run.pid(), Signal::KILL).unwrap();
    run.wait();
    for _ in ["before recover", "after recover"] {
        Verdict::in_scratch(&scratch, "").is(Some(false)).says("ended early at 2").says("what came after is unknown");
        Outcome::of(scratch.gputap("query gputap-out").arg("SELECT 1 FROM markers")).says("ended early");
        Outcome::of(&mut scratch.gputap("recover gputap-out")).success();
    }
    assert_eq!(markers(&scratch, "gputap-out"), 100);
}

#[test]
fn a_hundred_processes_are_all_recorded_with_64_descriptors() {
    let scratch = Scratch::new();
    let job = r#"for i in $(seq 100); do "$0" push-numbered=m pop say=up listen <&3 & done 3<&0; wait"#;
    let mut command = scratch.command("sh");
    command.args(["-c", r#"ulimit -n 64; exec "$0" run -- sh -c "$1" "$2""#, env!("CARGO_BIN_EXE_gputap"), job]);
    let mut run = Running::start(command.arg(&*JOB));
    (0..100).for_each(|_| run.expect("up"));
    eventually(|| (markers(&scratch, "gputap-out") == 100).then_some(()));
    assert!(run.finish().0.success());
    Verdict::in_scratch(&scratch, "").is(Some(true));
    assert_eq!(scratch.rows::<Process>().len(), 100);
}

#[test]
fn a_daemon_that_outlives_the_capture_makes_it_incomplete() {
    let scratch = Scratch::new();
    let mut command = scratch.job("", "daemon { mark=early say=up listen mark=late } sleep=500");
    let mut run = Running::start(command.stderr(std::fs::File::create(scratch.path("said")).unwrap()));
    run.expect("up");
    assert!(run.wait_alone().success());
    run.go_on();
    let (said, words) = (std::fs::read_to_string(scratch.path("said")).unwrap(), "Lost some or all rows of 1 process");
    assert!(said.contains(words) && !said.contains("Lost nothing"), "{said}");
    Verdict::in_scratch(&scratch, "").is(Some(false)).says(words);
}

#[test]
fn the_report_says_how_a_launcher_failed() {
    let scratch = Scratch::new();
    Outcome::of(scratch.gputap("run -- sh -c").arg(r#""$0" mark=m; exit 9"#).arg(&*JOB));
    Verdict::in_scratch(&scratch, "").is(Some(true)).says("The command `sh` exited with status 9");
}

#[test]
fn where_the_reason_for_an_empty_capture_is_known_the_summary_gives_no_other() {
    let scratch = Scratch::new();
    // The process cannot make its ring under this limit on the size of files.
    let refused = Outcome::of(scratch.gputap("run -- sh -c").arg(r#"ulimit -f 1; "$0" mark=m"#).arg(&*JOB));
    Verdict::in_scratch(&scratch, "").is(Some(false)).says("Lost some or all rows of 1 process");
    let failed = Outcome::of(scratch.gputap("run -- sh -c").arg("exit 3"));
    for outcome in [refused.says("Lost some or all rows of 1 process"), failed.says("the command failed")] {
        assert!(!outcome.says("nothing was recorded").stderr.contains("srun"));
    }
}

#[test]
fn of_a_first_argument_that_holds_the_others_only_the_programs_name_is_stored() {
    let scratch = Scratch::new();
    for title in ["/usr/bin/python3 train.py --token=SECRET", "python3 --url https://host/SECRET", "python3=SECRET"] {
        let mut command = scratch.gputap("run -f parquet,jsonl -- bash -c");
        Outcome::of(command.args([r#"exec -a "$0" "$1" mark=m"#, title]).arg(&*JOB)).success();
    }
    assert!(scratch.rows::<Process>().iter().map(|process| process.name.as_str()).eq(["python3"; 3]));
    for path in files(&scratch.path("gputap-out")) {
        assert!(!String::from_utf8_lossy(&std::fs::read(path).unwrap()).contains("SECRET"));
    }
}
