//! The watchdog, and the report's view of all ranks.

use gputap_tables::{Hang, Kernel, Step};
use rustix::process::Signal;
use serde_json::json;

use super::{Vendor, ranks, wait_for_hangs};
use crate::answers::{assert_has, each, report};
use crate::support::{Outcome, Receiver, Running, Scratch, attribute, eventually, files, tally};

const SOON: &str = "capture = { hang_after = '2s', flush_every = '100ms' }\n";

#[test]
fn a_stuck_kernel_is_named_and_kept_once_and_the_recorder_is_written_out() {
    let scratch = Scratch::with_config(SOON);
    let script =
        "cuda repeat=100 { kernel=quick } push=outer push=inner stuck=wait_for_peer listen kernel=again listen";
    let mut run = Running::start(&mut scratch.job("-c c.toml --flight-recorder", script));
    eventually(|| files(&scratch.path("gputap-out/hangs")).pop().and(files(&scratch.path("gputap-out/kernels")).pop()));
    let kernels =
        tally(scratch.rows::<Kernel>().into_iter().map(|it| (it.name.to_string(), it.duration_ns, it.unfinished)));
    assert_eq!(kernels, [(("quick".into(), Some(1000), None), 100), (("wait_for_peer".into(), None, Some(true)), 1)]);
    assert_has(&report(&scratch, "")["hangs"].to_string(), "rank 0 is stuck in wait_for_peer, inside outer, inner.");
    run.go_on();
    eventually(|| (report(&scratch, "")["hangs"].as_array()?.iter().any(|hang| hang["resumed"] == true)).then_some(()));
    assert!(run.finish().0.success());
    let hangs = scratch.rows::<Hang>();
    assert_eq!([&hangs[0].state, &hangs[1].state], ["silent", "resumed"]);
    assert!(hangs[0].is_stuck && hangs[0].duration_ns >= Some(2_000_000_000) && hangs[0].start_ns == hangs[1].start_ns);
    assert_eq!(scratch.rows::<Kernel>().iter().filter(|it| it.name == "wait_for_peer").count(), 1);
}

#[test]
fn steps_that_were_queued_behind_a_hang_have_no_time_and_the_report_says_why() {
    let steps = |count, verb| format!("repeat={count} {{ {verb}=gemm {verb}=multi_tensor_apply_kernel }}");
    let script = format!("cuda {} {} listen {}", steps(3, "kernel"), steps(2, "stuck"), steps(2, "kernel"));
    let scratch = Scratch::with_config(SOON);
    let mut run = Running::start(&mut scratch.job("-c c.toml", &script));
    wait_for_hangs(&scratch, 1);
    run.go_on();
    assert!(run.finish().0.success());
    let timed = Vec::from_iter(scratch.rows::<Step>().iter().map(|it| (it.step, it.duration_ns.is_some())));
    assert_eq!(timed, [(0, true), (1, true), (2, true), (3, false), (4, false), (5, false), (6, true)]);
    assert_has(&report(&scratch, "")["caveats"].to_string(), "of 4 kernels that had not finished");
}

#[test]
fn the_rank_that_never_entered_is_named_after_all_were_killed() {
    for vendor in [Vendor::Nvidia, Vendor::Amd] {
        // On NVIDIA the last work is held back with the stuck kernel, so the first silence turns out too short.
        let steps = "join=7 repeat=18 { kernel=k all-reduce=8 } sleep=600 duration=900000000 kernel=k";
        // The host runs ahead of the GPU, and calls the next one too.
        let waits = format!("{steps} stick all-reduce=8 stuck=optimizer stick all-reduce=8 listen");
        let (scratch, absent) = (Scratch::with_config(SOON), format!("{steps} push=loading listen"));
        let run = Running::start(&mut ranks(&scratch, vendor, "-c c.toml", &[waits.clone(), absent, waits]));
        wait_for_hangs(&scratch, 3);
        rustix::process::kill_process_group(run.pid(), Signal::KILL).unwrap();
        drop(run);
        eventually(|| {
            Outcome::of(&mut scratch.gputap("recover gputap-out")).success();
            (!scratch.path("gputap-out/.gputap").exists()).then_some(())
        });
        let hangs = &report(&scratch, "")["hangs"];
        assert_eq!(
            (each(hangs, "missing_ranks"), each(hangs, "waiting_ranks")),
            (json!([[1]]), json!([[0, 2]])),
            "{hangs}"
        );
        let summary = hangs[0]["summary"].as_str().unwrap();
        assert_has(summary, "ranks 0 and 2 are in all-reduce 18; rank 1 never entered it. Rank 1 is silent after k");
        assert!(summary.ends_with("inside loading.") && hangs[0]["resumed"] == false, "{summary}");
    }
}

#[test]
fn waiting_is_followed_to_the_rank_that_is_busy_elsewhere() {
    // Rank 0 waits for a message from 1, which waits in an all-reduce for 2, which is still at work.
    let scripts = [
        "join=7 all-reduce=8 split=0 join=7 stick recv=1 listen",
        "join=7 all-reduce=8 split=1 all-reduce=8 stick all-reduce=8 listen",
        "join=7 all-reduce=8 split=1 all-reduce=8 until-interrupted { kernel=evaluate sleep=50 }",
    ];
    let scratch = Scratch::with_config(SOON);
    let _run = Running::start(&mut ranks(&scratch, Vendor::Nvidia, "-c c.toml", &scripts.map(str::to_owned)));
    wait_for_hangs(&scratch, 2);
    let hangs = &report(&scratch, "")["hangs"];
    assert_eq!(
        (each(hangs, "missing_ranks"), each(hangs, "waiting_ranks")),
        (json!([[2], [1]]), json!([[1], [0]])),
        "{hangs}"
    );
}

#[test]
fn a_rank_that_is_through_is_not_missing_and_an_exit_is_no_recovery() {
    let scripts =
        ["join=7 all-reduce=8 stuck=later listen", "join=7 stick all-reduce=8 listen", "join=7 kernel=k listen"];
    let scratch = Scratch::with_config(SOON);
    let mut run = Running::start(&mut ranks(&scratch, Vendor::Nvidia, "-c c.toml", &scripts.map(str::to_owned)));
    wait_for_hangs(&scratch, 3);
    assert!(run.finish().0.success());
    let hang = &report(&scratch, "")["hangs"][0];
    assert_eq!(
        [&hang["missing_ranks"], &hang["waiting_ranks"], &hang["resumed"]],
        [&json!([2]), &json!([1]), &json!(false)]
    );
}

#[test]
fn a_paused_capture_and_a_process_that_has_launched_nothing_are_no_hang() {
    let scripts = ["kernel=k profiler-stop sleep=4000 profiler-start sleep=100 kernel=k", "push=r sleep=4000"];
    let scratch = Scratch::with_config(SOON);
    Outcome::of(&mut ranks(&scratch, Vendor::Nvidia, "-c c.toml", &scripts.map(str::to_owned))).success();
    assert_eq!((scratch.rows::<Hang>().len(), scratch.rows::<Kernel>().len()), (0, 2));
}

#[test]
fn a_rest_raises_no_alarm_unless_that_is_asked_for() {
    let scripts =
        ["kernel=k push=checkpoint sleep=4000 pop kernel=k", "join=7 all-reduce=8 sleep=4000"].map(str::to_owned);
    for vendor in [Vendor::Nvidia, Vendor::Amd] {
        let scratch = Scratch::with_config(SOON);
        let outcome = Outcome::of(&mut ranks(&scratch, vendor, "-c c.toml", &scripts)).success();
        assert!(!outcome.stderr.contains("no work") && !outcome.stderr.contains("silence"), "{}", outcome.stderr);
        assert_eq!(Vec::from_iter(scratch.rows::<Hang>().iter().map(|it| it.state.to_string())), ["idle", "exited"]);
        assert_eq!(report(&scratch, "")["hangs"], json!([]));
    }
    let scratch = Scratch::with_config("capture = { hang_after = '2s', flush_every = '100ms', idle_is_hang = true }");
    Outcome::of(&mut ranks(&scratch, Vendor::Nvidia, "-c c.toml", &scripts[..1])).success();
    assert_has(&report(&scratch, "")["hangs"].to_string(), "rank 0 is silent after k, inside checkpoint. It ended");
}

#[test]
fn ranks_wait_longer_for_one_that_works_on_the_cpu() {
    let scripts = ["join=7 kernel=k stick all-reduce=8 sleep=4500", "join=7 kernel=k spin=3800"].map(str::to_owned);
    let scratch = Scratch::with_config(SOON);
    Outcome::of(&mut ranks(&scratch, Vendor::Nvidia, "-c c.toml", &scripts)).success();
    assert_eq!(scratch.rows::<Hang>(), []);
}

#[test]
fn they_also_wait_for_one_that_has_to_share_its_processor() {
    let scripts = [
        "join=7 kernel=k stick all-reduce=8 sleep=4500",
        "join=7 kernel=k one-core daemon { spin=3800 _exit=0 } nice=12 spin=3800",
    ];
    let scratch = Scratch::with_config(SOON);
    Outcome::of(&mut ranks(&scratch, Vendor::Nvidia, "-c c.toml", &scripts.map(str::to_owned))).success();
    assert_eq!(scratch.rows::<Hang>(), []);
}

#[test]
fn a_kernel_that_never_ends_is_a_hang_on_amd_too() {
    let scratch = Scratch::with_config(SOON);
    let _run = Running::start(&mut ranks(&scratch, Vendor::Amd, "-c c.toml", &["kernel=k stuck=spin listen".into()]));
    wait_for_hangs(&scratch, 1);
    assert_has(&report(&scratch, "")["hangs"].to_string(), "rank 0 is silent after k");
}

#[test]
fn a_rank_that_had_launched_all_its_work_and_goes_on_has_resumed() {
    let scratch = Scratch::with_config(SOON);
    let mut run = Running::start(&mut scratch.job("-c c.toml", "cuda kernel=k push=wait stuck=last listen pop"));
    wait_for_hangs(&scratch, 1);
    assert!(run.finish().0.success());
    assert_eq!(Vec::from_iter(scratch.rows::<Hang>().iter().map(|it| it.state.to_string())), ["silent", "resumed"]);
}

#[test]
#[ignore = "needs the OTLP receiver's Python packages"]
fn a_hang_is_printed_and_sent_as_a_log_record_while_it_lasts() {
    for protocol in ["http", "grpc"] {
        let scratch = Scratch::new();
        let receiver = Receiver::start(&scratch, protocol, "");
        let sink = receiver.sink(protocol);
        std::fs::write(scratch.path("c.toml"), SOON.to_owned() + &sink).unwrap();
        let mut job = scratch.job("-c c.toml", "cuda join=7 stick all-reduce=8 listen");
        let mut run = Running::start(job.stderr(std::fs::File::create(scratch.path("said")).unwrap()));
        let request = eventually(|| receiver.requests("logs").pop());
        let record = &request["body"]["resourceLogs"][0]["scopeLogs"][0]["logRecords"][0];
        assert_eq!(
            (&record["severityText"], attribute(record, "gputap.collective.name")),
            (&json!("ERROR"), "all_reduce".into())
        );
        assert!(run.finish().0.success());
        let said = std::fs::read_to_string(scratch.path("said")).unwrap();
        for words in
            [record["body"]["stringValue"].as_str().unwrap(), "it waits in all_reduce 0 of", "rank 0 has exited"]
        {
            assert_has(&said, words);
        }
    }
}
