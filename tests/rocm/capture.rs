//! Tracing, pausing and attaching.

use gputap_tables::{Allocation, ApiCall, Counter, Device, Kernel, Loss, Marker, Process, Transfer};
use rustix::process::Signal;

use super::{gputap, job, looping, run};
use crate::own_profiler::{kernels, pauses};
use crate::support::{Outcome, ROCM_JOB, Running, Scratch, eventually, stored, tally};

#[test]
fn every_field_arrives() {
    let scratch = Scratch::new();
    let script = "push=step stream=3 kernel=_Z4fillPf copy=64 allocate=128 pop sleep=1200";
    run(&scratch, "-r", script).says("Lost nothing").says("no readings in /sys/class/drm/renderD999");
    let ([kernel], [copy], [gpu]) =
        (&scratch.rows::<Kernel>()[..], &scratch.rows::<Transfer>()[..], &scratch.rows::<Device>()[..])
    else {
        panic!()
    };
    let launch = scratch.rows::<ApiCall>().into_iter().find(|call| call.name == "hipLaunchKernel").unwrap();
    let expected = Kernel {
        name: "fill(float*)".into(),
        mangled_name: Some("_Z4fillPf".into()),
        duration_ns: Some(1000),
        dispatch_id: Some(1),
        correlation_id: launch.correlation_id,
        launch_ns: Some(launch.start_ns),
        tid: launch.tid,
        marker: Some("step".into()),
        step: Some(0),
        device: Some(0),
        stream: Some(3),
        queue: Some(2),
        grid_threads_x: Some(1024),
        block_x: Some(256),
        registers: Some(32),
        accum_registers: Some(4),
        scalar_registers: Some(16),
        shared_bytes: Some(1024),
        scratch_bytes: Some(16),
        ..kernel.clone()
    };
    assert_eq!((kernel, launch.domain.as_str()), (&expected, "hip_runtime"));
    assert!((-1_000_000..60_000_000_000).contains(&(kernel.start_ns - launch.start_ns)), "the clocks agree");
    assert_eq!(
        (copy.name.as_str(), copy.bytes, copy.stream, copy.step, copy.device),
        ("Memcpy HtoD", Some(64), Some(3), Some(0), Some(0))
    );
    let allocations = scratch.rows::<Allocation>();
    let allocations: Vec<_> =
        allocations.iter().map(|it| (it.name.as_str(), it.memory.as_deref(), it.bytes.unwrap())).collect();
    assert_eq!(allocations, [("allocate", Some("device"), 128), ("free", None, 0), ("allocate", Some("scratch"), 256)]);
    let names = [gpu.architecture.as_deref(), gpu.uuid.as_deref()].map(Option::unwrap);
    assert_eq!(
        (names, gpu.compute_units, gpu.memory_bytes),
        (["gfx942", "GPU-000000000000abcd"], Some(304), Some(192 << 30))
    );
}

#[test]
fn all_work_finds_its_launch_whichever_calls_are_traced() {
    let launches = [("hip_runtime", 4 * 2002), ("rccl", 4)];
    let all = [("hip_runtime", 4 * 2003), ("hsa_core", 4 * 2005), ("rccl", 4)];
    for (flags, calls) in [("", &launches[..]), ("--kernel-trace", &[]), ("-s", &all)] {
        let scratch = Scratch::new();
        let work = "repeat=2000 { stream kernel=k } graph=3 unannounced=hsa collective=ncclKernel synchronize";
        run(&scratch, &format!("--lossless {flags}"), &format!("threads=4 {{ push=own {work} pop }}"))
            .says("Lost nothing");
        let kernels = scratch.rows::<Kernel>();
        assert_eq!(tally(kernels.iter().map(|kernel| kernel.marker.as_deref())), [(Some("own"), 4 * 2005)]);
        assert!(
            tally(kernels.iter().map(|kernel| kernel.dispatch_id.unwrap()))
                .into_iter()
                .eq((1..=8020).map(|id| (id, 1)))
        );
        assert_eq!(tally(scratch.rows::<ApiCall>().iter().map(|call| call.domain.as_str())), calls, "{flags}");
    }
}

#[test]
fn roctx_pauses_all_threads_and_its_spans_end_anywhere() {
    let scratch = Scratch::new();
    let hidden = "threads=2 { kernel=X unannounced=X copy=8 mark=X push=X pop }";
    let script =
        format!("start=span kernel=a profiler-stop {hidden} profiler-start threads=1 {{ end mark=m }} kernel=b");
    run(&scratch, "", &script).says("Left out 4 kernels").says("Lost nothing");
    assert_eq!(tally(scratch.rows::<Kernel>().iter().map(|kernel| kernel.name.as_str())), [("a", 1), ("b", 1)]);
    let markers = scratch.rows::<Marker>();
    let markers = tally(markers.iter().map(|it| (it.name.as_str(), it.kind.as_str(), it.duration_ns.is_some())));
    let expected =
        [("m", "mark"), ("roctxProfilerPause", "pause"), ("roctxProfilerResume", "resume"), ("span", "span")];
    assert_eq!(markers, expected.map(|(name, kind)| ((name, kind, true), 1)));
}

#[test]
fn a_killed_job_leaves_what_the_timer_has_flushed_and_a_killed_gputap_leaves_the_job_running() {
    let scratch = Scratch::with_config("capture.flush_every = '20ms'");
    let mut running = Running::start(&mut job(&scratch, "-c c.toml -f jsonl -o out", "kernel=k listen raise=9"));
    let kernels = || {
        std::fs::read_to_string(scratch.path("gputap-out/out_results.jsonl")).ok().filter(|it| it.contains("kernels"))
    };
    eventually(kernels);
    running.go_on();
    assert!(!running.wait().success());

    let script = "kernel=k say=ready listen repeat=200 { kernel=k sleep=1 } fork { push=a pop } say=done";
    let mut running = Running::start(&mut job(&scratch, "-c c.toml --lossless --pmc SQ_WAVES", script));
    running.expect("ready");
    running.signal(Signal::KILL);
    running.wait_alone();
    running.go_on();
    running.expect("done");
}

#[test]
fn with_no_sdk_or_an_unknown_one_the_job_runs_and_the_message_says_what_is_missing() {
    let scratch = Scratch::new();
    let mut without = job(&scratch, "", "kernel=k");
    Outcome::of(without.env_remove("ROCM_PATH")).success().says("no rocprofiler-sdk was found");
    for (version, shown) in [("600", "0.6"), ("20100", "2.1")] {
        let outcome = Outcome::of(job(&scratch, "", "kernel=k").env("STANDIN_VERSION", version)).success();
        outcome.says(&format!("this is rocprofiler-sdk {shown}, and gputap knows 1.x")).says("0 kernels");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_prepared_job_is_attached_to_again_and_again() {
    let scratch = Scratch::new();
    let mut job = looping(&scratch, "kernel=k");
    for (round, flags) in ["", "", "-r"].into_iter().enumerate() {
        let mut attach = gputap(&scratch, &format!("attach {} --duration 500ms -d {round} {flags}", job.pid()));
        let said = Outcome::of(&mut attach).success().says("Lost nothing").stderr;
        assert_eq!(said.contains("keeps what the first attach asked for"), round == 2);
        let folder = scratch.path(&round.to_string());
        assert!(stored::<Kernel>(&folder).iter().filter(|(_, it)| it.name == "k" && it.tid.is_some()).count() > 1);
        assert_eq!(
            (stored::<Device>(&folder).len(), stored::<Process>(&folder)[0].1.ended.as_deref()),
            (1, Some("running"))
        );
    }
    job.signal(Signal::INT);
    assert!(job.wait().success());
}

#[test]
fn a_forked_child_records_its_own_kernels_and_exits_though_counters_are_read() {
    for flags in ["", "--pmc SQ_WAVES"] {
        let scratch = Scratch::new();
        run(&scratch, flags, "mark=parent fork { mark=idle } fork { kernel=child synchronize } kernel=parent");
        let kernels = scratch.rows_with_origin::<Kernel>();
        assert_eq!(tally(kernels.iter().map(|(_, it)| it.name.as_str())), [("child", 1), ("parent", 1)]);
        assert_ne!(kernels[0].0.pid, kernels[1].0.pid);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn code_that_is_loaded_between_two_attaches_has_its_names() {
    let scratch = Scratch::new();
    let script = "hip say=ready listen sleep=700 kernel=late say=loaded until-interrupted { kernel=late sleep=2 }";
    let mut job = Running::start(scratch.command(&*ROCM_JOB).env("ROCP_TOOL_ATTACH", "1").args(script.split(' ')));
    for said in ["ready", "loaded"] {
        job.expect(said);
        Outcome::of(&mut gputap(&scratch, &format!("attach {} --duration 300ms", job.pid()))).success();
        job.go_on();
    }
    assert!(matches!(tally(scratch.rows::<Kernel>().iter().map(|it| it.name.as_str()))[..], [("late", _)]));
}

#[test]
fn a_worker_that_ends_by_underscore_exit_has_its_kernels_as_rows_or_counted() {
    let scratch = Scratch::new();
    let work = "repeat=1000 { kernel=k } synchronize";
    run(&scratch, "", &format!("fork {{ {work} _exit=0 }} {work} stuck=never _exit=0")).says("ended by _exit");
    assert_eq!(kernels(&scratch), [("k".to_owned(), 2000)]);
    assert!(scratch.rows::<Loss>().iter().map(|loss| loss.count).eq([1]));
}

#[test]
fn the_jobs_own_profiler_has_the_kernels_of_its_window_and_gputap_the_rest() {
    let scratch = Scratch::new();
    let (ours, window) =
        ("push=step kernel=ours pop", "call=start push=step repeat=50 { kernel=theirs } pop call=stop");
    let mut command = job(&scratch, "", &format!("library=libtorchlike.so {ours} {window} {ours} {window} {ours}"));
    // PyTorch is linked with roctracer, which is therefore loaded before the SDK starts.
    let outcome = Outcome::of(command.env("ROCPROF_PRELOAD", ROCM_JOB.with_file_name("libtorchlike.so"))).success();
    assert_eq!(outcome.says("Paused 2 times for the job's own").says("Lost nothing").stdout, "50 kernels\n".repeat(2));
    let steps = tally(scratch.rows::<Kernel>().iter().map(|kernel| kernel.step.unwrap()));
    assert_eq!(steps, [(0, 1), (2, 1), (4, 1)]);
    assert_eq!(pauses(&scratch), ["pause", "resume", "pause", "resume"]);
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs unshare with user namespaces"]
fn counters_and_thread_traces_are_refused_before_a_busy_job_is_touched() {
    let scratch = Scratch::new();
    let script = r#"set -e; load=/sys/class/drm/renderD128/device
        mount -t tmpfs none /sys/class; mount -t tmpfs none /dev; mkdir -p $load /dev/dri; touch /dev/null /dev/dri/renderD128
        ROCP_TOOL_ATTACH=1 "$1" hip say=ready repeat=60000 { kernel=k sleep=2 } 3</dev/dri/renderD128 >ready & job=$!
        trap 'kill $job' EXIT
        until [ -s ready ]; do sleep 0.1; done
        echo 100 >$load/gpu_busy_percent
        for flags in --att '--pmc SQ_WAVES'; do "$0" attach $job --duration 100ms $flags || echo refused; done
        grep -c libgputap /proc/$job/maps || true
        echo 30 >$load/gpu_busy_percent
        "$0" attach $job --duration 500ms --pmc SQ_WAVES"#;
    let mut command = scratch.command("unshare");
    command.args(["-rm", "sh", "-c", script, env!("CARGO_BIN_EXE_gputap")]).arg(&*ROCM_JOB);
    let outcome = Outcome::of(command.env("ROCM_PATH", ROCM_JOB.ancestors().nth(2).unwrap())).success();
    assert_eq!(outcome.says("its GPU renderD128 is busy").stdout, "refused\nrefused\n0\n");
    assert!(!scratch.rows::<Counter>().is_empty());
}
