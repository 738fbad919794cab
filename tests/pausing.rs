//! Pausing the capture. What counts is when a kernel was launched, and the stand-in delivers it much later.

use gputap_tables::{Allocation, ApiCall, Device, Kernel, Marker, Process};

use crate::support::{Outcome, Running, Scratch};

fn kernels(scratch: &Scratch) -> String {
    let mut names: Vec<_> = scratch.rows::<Kernel>().into_iter().map(|kernel| kernel.name.to_string()).collect();
    names.sort();
    names.concat()
}

#[test]
fn the_job_pauses_all_its_threads_and_only_the_calls_themselves_are_marked() {
    let scratch = Scratch::new();
    let hidden = "threads=2 { kernel=X stream=3 unannounced=X copy=8 allocate=8 mark=X push=X pop start=X end }";
    let script = format!(
        "cuda push=around kernel=a sleep=5 profiler-stop sleep=5 {hidden} sleep=5 profiler-start sleep=5 kernel=b pop"
    );
    scratch.run("-r", &script).says("Left out 4 kernels").says("Lost nothing");
    assert_eq!((kernels(&scratch).as_str(), scratch.rows::<Allocation>().len()), ("ab", 0));
    assert_eq!(scratch.rows::<ApiCall>().iter().filter(|call| !call.name.contains("Profiler")).count(), 2);
    let markers = scratch.rows::<Marker>();
    let markers: Vec<_> = markers.iter().map(|marker| (marker.name.as_str(), marker.kind.as_str())).collect();
    assert_eq!(markers, [("cudaProfilerStop", "pause"), ("cudaProfilerStart", "resume"), ("around", "range")]);
}

#[test]
fn selected_regions_start_paused_and_calls_can_nest_or_be_ignored() {
    let script =
        "cuda kernel=a profiler-start kernel=b profiler-start kernel=c profiler-stop kernel=d profiler-stop kernel=e";
    for (flags, expected) in [
        ("", "abc"),
        ("--selected-regions", "bc"),
        ("--selected-regions --selected-regions-ref-count", "bcd"),
        ("-c c.toml", "abcde"),
        ("-P 0:1:1 --collection-period-unit hour", "abcde"),
        ("-P 1h:1h:0", ""),
    ] {
        let scratch = Scratch::with_config("capture.pause_calls = 'ignore'");
        scratch.run(flags, script);
        assert_eq!(kernels(&scratch), expected, "{flags}");
    }
}

#[test]
fn a_collection_period_keeps_the_launches_in_its_windows() {
    let scratch = Scratch::new();
    scratch.run("-P 300:100:0 --collection-period-unit msec", "cuda repeat=1000 { kernel=k sleep=2 }").says("Left out");
    let launches: Vec<_> = scratch.rows::<Kernel>().iter().map(|kernel| kernel.launch_ns.unwrap()).collect();
    // Folded by the period, all lie in one stretch of its duration.
    let within = |from: &i64| launches.iter().all(|launch| (launch - from).rem_euclid(400_000_000) < 100_000_000);
    assert!(launches.len() > 20 && launches.iter().any(within));
    assert!(launches.iter().max().unwrap() - scratch.rows::<Process>()[0].start_ns > 1_000_000_000);
}

#[test]
fn another_terminal_pauses_and_resumes_one_capture_and_not_its_neighbour() {
    let script = "cuda kernel=a say=a listen kernel=b say=b listen kernel=c say=c listen kernel=d";
    let (scratch, neighbour, job) = (Scratch::new(), Scratch::new(), format!("steered-{}", std::process::id()));
    let mut runs = [(&scratch, format!("--selected-regions --job {job}")), (&neighbour, String::new())]
        .map(|(scratch, flags)| Running::start(&mut scratch.job(&flags, script)));
    let pid = runs[0].pid();
    for (said, order) in
        [("a", format!("resume {pid}")), ("b", format!("pause --job {job}")), ("c", format!("resume {pid}"))]
    {
        runs.iter_mut().for_each(|run| run.expect(said));
        Outcome::of(&mut scratch.gputap(&order)).success().says("d run 2");
        Outcome::of(&mut scratch.gputap("pause")).refused("several jobs are running");
        Outcome::of(&mut scratch.gputap("pause --job nobody")).refused("no such capture");
        runs.iter_mut().for_each(Running::go_on);
    }
    assert!(runs.iter_mut().all(|run| run.wait().success()));
    assert_eq!([kernels(&scratch), kernels(&neighbour)], ["bd", "abcd"]);
    assert!(scratch.rows::<Marker>().iter().map(|marker| marker.kind.as_str()).eq(["resume", "pause", "resume"]));
}

#[test]
fn another_profiler_is_refused_until_cupti_is_lent_and_gputap_then_takes_it_back() {
    let scratch = Scratch::new();
    let script = "cuda another-tool repeat=20 { kernel=a } say=a listen another-tool kernel=X say=lent listen \
        another-tool=0 say=free listen kernel=b say=b listen another-tool say=kept listen kernel=X";
    let said = std::fs::File::create(scratch.path("said")).unwrap();
    let mut run = Running::start(scratch.job("", script).stderr(said));
    run.expect("refused");
    for (said, order) in
        [("a", "pause --release"), ("lent", "pause"), ("free", "resume"), ("b", "pause --release"), ("kept", "resume")]
    {
        run.expect(said);
        Outcome::of(&mut scratch.gputap(&format!("{order} {}", run.pid()))).success();
        run.go_on();
    }
    assert!(run.wait().success());
    assert_eq!(kernels(&scratch), "a".repeat(20) + "b");
    assert_eq!(scratch.rows::<Kernel>().iter().filter_map(|kernel| kernel.dispatch_id).max(), Some(21));
    assert_eq!(scratch.rows::<Device>().len(), 1);
    let said = std::fs::read_to_string(scratch.path("said")).unwrap();
    assert!(said.contains("TEARDOWN_CUPTI=1"), "{said}");
}

#[test]
fn releasing_cupti_again_and_again_leaves_no_memory_thread_or_descriptor_behind() {
    let scratch = Scratch::new();
    let script = "cuda say=ready until-interrupted { repeat=5 { kernel=k } sleep=10 }";
    let mut run = Running::start(&mut scratch.job("--pc-sampling -f jsonl", script));
    run.expect("ready");
    let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", run.pid())).unwrap();
    let job = format!("/proc/{}", children.split_whitespace().last().unwrap());
    let gputap = run.pid();
    let after_rounds = |rounds: usize| {
        for order in ["resume", "pause --release"].repeat(rounds) {
            Outcome::of(&mut scratch.gputap(&format!("{order} {gputap}"))).success();
        }
        let status = std::fs::read_to_string(format!("{job}/status")).unwrap();
        let number = |name| status.split(name).nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap();
        // The lowest of several counts, since the interceptor opens a socket for a moment now and then.
        let descriptors = (0..3).map(|_| std::fs::read_dir(format!("{job}/fd")).unwrap().count() as i64).min();
        [number("RssAnon:"), number("Threads:"), descriptors.unwrap()]
    };
    let ([early_kib, early @ ..], [late_kib, late @ ..]) = (after_rounds(5), after_rounds(30));
    // The allocator may or may not have given back one round's buffers. Thirty rounds' would be 240 MiB.
    assert!(late == early && late_kib < early_kib + 12_000, "{early_kib} KiB and {early:?}, {late_kib} and {late:?}");
    run.signal(rustix::process::Signal::INT);
    assert!(run.wait().success());
}
