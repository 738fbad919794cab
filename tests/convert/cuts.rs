//! Merging ranks, cutting a part out, and rocprofv3's command line.

use gputap_tables::{Kernel, Marker, Metric, Step};

use super::convert;
use crate::support::{JOB, NVML, Outcome, Scratch, files, stored, tally};

/// Ten steps of a millisecond from the time 1,000,000 µs, each with one launch whose kernel runs in the next.
pub(super) fn trace(rank: Option<i32>) -> String {
    let step = |index: i64| {
        let (start, on_host) = (1_000_000 + 1000 * index, r#""ph": "X", "pid": 9, "tid": 9"#);
        format!(
            r#"{{"ph": "X", "cat": "kernel", "name": "k{index}", "pid": 0, "tid": 7, "ts": {}.001, "dur": 100.5, "args": {{"correlation": {index}}}}},
               {{{on_host}, "cat": "cuda_runtime", "name": "cudaLaunchKernel", "ts": {start}, "dur": 5,
                   "args": {{"correlation": {index}}}}},
               {{{on_host}, "cat": "user_annotation", "name": "ProfilerStep#{index}", "ts": {start}, "dur": 1000}}"#,
            start + 1200
        )
    };
    let rank = rank.map_or(String::new(), |rank| format!(r#", "distributedInfo": {{"rank": {rank}}}"#));
    format!(
        r#"{{"traceEvents": [{}], "baseTimeNanoseconds": 5{rank}}}"#,
        (0..10).rev().map(step).collect::<Vec<_>>().join(",\n")
    )
}

#[test]
fn a_kernel_gets_the_range_and_step_of_its_launch_and_exact_times() {
    let scratch = Scratch::new();
    std::fs::write(scratch.path("any name"), trace(None)).unwrap();
    convert(&scratch, "-i .").success().says("10 steps");
    let kernel = &scratch.rows::<Kernel>()[3];
    assert_eq!(
        (kernel.start_ns, kernel.duration_ns, kernel.launch_ns),
        (1_004_200_006, Some(100_500), Some(1_003_000_005))
    );
    assert_eq!(
        (kernel.marker.as_deref(), kernel.step, kernel.tid, kernel.stream),
        (Some("ProfilerStep#3"), Some(3), Some(9), Some(7))
    );
}

#[test]
fn ranks_are_merged_and_a_span_steps_or_ranks_are_cut_out() {
    let scratch = Scratch::new();
    std::fs::create_dir(scratch.path("in")).unwrap();
    for (name, rank) in [("a.json", Some(7)), ("rank-2.json", None), ("b.json", None)] {
        std::fs::write(scratch.path("in").join(name), trace(rank)).unwrap();
    }
    let all = "0123456789";
    for (index, (flags, ranks, kernels)) in [
        ("", "127", all),
        ("--ranks 2-3,7", "27", all),
        ("--steps 3-4", "127", "34"),
        ("--steps 8- --ranks 1", "1", "89"),
        ("--start 1003250000 --end 4.3ms", "127", "23"),
        ("--start 1003250000 --end 4.4ms --inclusive False", "127", "3"),
        ("--start 90%", "127", "89"),
    ]
    .into_iter()
    .enumerate()
    {
        convert(&scratch, &format!("-i in -d {index} {flags}")).success();
        let found = tally(
            stored::<Kernel>(&scratch.path(&index.to_string()))
                .iter()
                .map(|(origin, kernel)| format!("{}{}", origin.rank, kernel.name)),
        );
        let expected =
            ranks.chars().flat_map(|rank| kernels.chars().map(move |kernel| (format!("{rank}k{kernel}"), 1)));
        assert_eq!(found, expected.collect::<Vec<_>>(), "{flags}");
    }
    assert_eq!(stored::<Step>(&scratch.path("2")).len(), 6);
    convert(&scratch, "-i in --ranks 5").refused("none of those ranks");
    convert(&scratch, "-i in --start 1h").refused("leave nothing of the input");
    convert(&scratch, "-i in --steps 4-3").refused("rising range");
}

#[test]
fn pieces_of_a_process_are_all_read_and_no_row_is_ever_doubled() {
    let scratch = Scratch::new();
    std::fs::write(scratch.path("trace"), trace(None).replace(r#""args": {"#, r#""args": {"GB/s": inf, "#)).unwrap();
    for flags in [
        "-i trace",
        "-i gputap-out --steps 0-3 -f rocpd -o a -d pieces",
        "-i gputap-out --steps 4- -f json -o b -d pieces",
    ] {
        convert(&scratch, flags).success();
    }
    Outcome::of(scratch.command("cp").args(["-r", "gputap-out", "copy"])).success();
    convert(&scratch, "-i pieces -d joined").success().says("10 kernels");
    convert(&scratch, "-i pieces gputap-out copy -d all").success().says("10 kernels");
    convert(&scratch, "-i gputap-out --steps 3").refused("would then be there twice");
    let nothing = convert(&scratch, "-i gputap-out --steps 99 -f rocpd -o a -d pieces").says("the cut leaves nothing");
    assert_eq!(nothing.status.code(), Some(1));
    convert(&scratch, "-i pieces/a_results.db -d kept").success().says("4 kernels");
}

#[test]
fn one_job_of_a_folder_can_be_chosen() {
    let scratch = Scratch::new();
    ["a", "b"].into_iter().for_each(|job| _ = scratch.run(&format!("--job {job}"), &format!("mark={job}")));
    convert(&scratch, "-i gputap-out -d both").success().says("2 jobs become one");
    convert(&scratch, "-i gputap-out -d one --job b").success();
    assert_eq!(stored::<Marker>(&scratch.path("both")).len(), 2);
    assert!(
        stored::<Marker>(&scratch.path("one"))
            .iter()
            .map(|(origin, mark)| (origin.job.as_str(), mark.name.as_str()))
            .eq([("b", "b")])
    );
}

#[test]
fn rocprofv3s_flags_give_its_files_under_its_names() {
    let scratch = Scratch::new();
    let flags =
        "--sys-trace --stats true --summary=1 -T false --output-config --log-level warning -d out/%tag% -f CSV pftrace";
    scratch.run(flags, "cuda push=r kernel=_Z4fillPf copy=8 pop").says("DURATION (nsec)").says("1000.000");
    let files = files(&scratch.path("out/job"));
    let names: Vec<_> =
        files.iter().map(|path| path.file_name().unwrap().to_str().unwrap().split_once('_').unwrap()).collect();
    assert!(
        names.iter().all(|name| name.0.parse::<u32>().is_ok()) && files[0].parent().unwrap() != scratch.path("out/job")
    );
    let expected = "agent_info.csv config.json domain_stats.csv gputap.jsonl hip_api_stats.csv hip_api_trace.csv \
        kernel_stats.csv kernel_trace.csv marker_api_stats.csv marker_api_trace.csv memory_copy_stats.csv \
        memory_copy_trace.csv results.pftrace";
    assert!(names.iter().map(|name| name.1).eq(expected.split(' ')), "{names:?}");
    assert!(
        std::fs::read_to_string(&files[6])
            .unwrap()
            .contains("\"fill(float*)\",1,1000,1000.000000,100.00,1000,1000,0.00000000e+00")
    );
}

#[test]
fn a_flag_of_rocprofv3s_that_we_lack_is_refused_by_name() {
    for flags in ["--kfd-trace", "--ompt-trace=1", "--spm x", "--sdk-version 1.2.3"] {
        let name = flags.split([' ', '=']).next().unwrap();
        Outcome::of(&mut Scratch::new().job(flags, "say=started"))
            .refused(&format!("gputap does not have rocprofv3's `{name}`"));
    }
}

#[test]
fn libraries_are_preloaded_into_the_job_alone() {
    let (scratch, library) = (Scratch::new(), JOB.with_file_name("libcupti.so.13").display().to_string());
    let mut job = scratch.gputap(&format!("run --preload {library} -- sh -c"));
    job.arg("echo $LD_PRELOAD; grep -q libcupti /proc/$$/maps && ! grep -q libcupti /proc/$PPID/maps")
        .env("ROCPROF_PRELOAD", "libm.so.6");
    assert_eq!(Outcome::of(&mut job).success().stdout, format!("libm.so.6:{library}\n"));
}

#[test]
fn processes_of_one_json_whose_markers_share_ids_keep_their_own_messages() {
    let process = |(pid, message)| {
        serde_json::json!({
            "metadata": {"pid": pid},
            "strings": {
                "buffer_records": [{"kind": "MARKER_CORE_API", "operations": ["roctxRangePushA"]}],
                "marker_api": [{"key": 1, "value": message}],
            },
            "buffer_records": {
                "marker_api": [{"correlation_id": {"internal": 1}, "start_timestamp": pid, "end_timestamp": 99}],
            },
        })
    };
    let (scratch, expected) = (Scratch::new(), [(7, "first"), (8, "second")]);
    let all = serde_json::json!({"rocprofiler-sdk-tool": expected.map(process)});
    std::fs::write(scratch.path("in.json"), all.to_string()).unwrap();
    convert(&scratch, "-i in.json").success();
    let mut markers = scratch.rows::<Marker>();
    markers.sort_by_key(|row| -row.duration_ns.unwrap());
    assert_eq!(markers.iter().map(|row| &*row.name).collect::<Vec<_>>(), expected.map(|it| it.1));
}

#[test]
fn a_cut_by_steps_holds_only_their_readings_and_announces_only_their_rows() {
    let scratch = Scratch::new();
    let mut job = scratch.job("", "cuda repeat=3 { push=step kernel=k kernel=k sleep=1500 pop }");
    Outcome::of(job.env("LD_LIBRARY_PATH", &*NVML)).success();
    convert(&scratch, "-i gputap-out --steps 1 -d cut").success().says("gputap: 2 kernels, ");
    let step = scratch.rows::<Step>().into_iter().find(|step| step.step == 1).unwrap();
    let during = step.start_ns..=step.start_ns + step.duration_ns.unwrap();
    let all: Vec<_> = scratch.rows::<Metric>().iter().map(|reading| reading.time_ns).collect();
    let kept: Vec<_> = stored::<Metric>(&scratch.path("cut")).iter().map(|it| it.1.time_ns).collect();
    assert!(!kept.is_empty() && kept.len() < all.len());
    assert_eq!(tally(kept), tally(all.into_iter().filter(|time_ns| during.contains(time_ns))));
}
