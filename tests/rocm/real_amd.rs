//! AMD's own SDK, emulator and decoder, with no GPU. No package has them, so `.ci/run` leaves these tests out.
//! `docs/amd.md` says what each variable names.

use std::path::PathBuf;
use std::process::Command;

use gputap_tables::{ApiCall, Device, Kernel, Marker, Thread, Transfer};

use super::thread_trace::{check_attaching, check_pausing};
use crate::support::{Outcome, Running, Scratch, corpus, files, python, repository, stored, tally};

fn variable(name: &str) -> PathBuf {
    std::env::var_os(name).expect(name).into()
}

fn gputap(scratch: &Scratch, arguments: &str) -> Command {
    let mut command = scratch.gputap(arguments);
    command.env("ROCM_PATH", variable("GPUTAP_ROCM"));
    command
}

fn compile_multistream(scratch: &Scratch) {
    let source = repository().join("workloads/multistream.hip");
    Outcome::of(scratch.command(variable("GPUTAP_HIPCC")).arg(source).arg(scratch.path("multistream"))).success();
}

#[test]
#[ignore = "needs rocprofiler-sdk in GPUTAP_ROCM"]
fn roctx_calls_arrive_exactly() {
    let (scratch, rocm) = (Scratch::new(), variable("GPUTAP_ROCM"));
    let mut cc = scratch.command("cc");
    cc.arg(repository().join("tests/programs/roctx_calls.c")).args(["-pthread", "-lrocprofiler-sdk-roctx"]);
    Outcome::of(
        cc.args(["-I{}/include", "-L{}/lib", "-Wl,-rpath,{}/lib"].map(|it| it.replace("{}", rocm.to_str().unwrap()))),
    )
    .success();
    Outcome::of(&mut gputap(&scratch, "run -- ./a.out")).success().says("Lost nothing");
    let markers = scratch.rows::<Marker>();
    assert!(markers.iter().all(|marker| marker.duration_ns.is_some() && marker.step == Some(0)));
    let expected = [
        (("from the helper", "mark", Some(0)), 1),
        (("inner", "range", Some(1)), 1000),
        (("roctxProfilerPause", "pause", Some(1)), 1),
        (("roctxProfilerResume", "resume", Some(1)), 1),
        (("span", "span", None), 1),
        (("step", "range", Some(0)), 1),
    ];
    assert_eq!(tally(markers.iter().map(|it| (it.name.as_str(), it.kind.as_str(), it.depth))), expected);
    assert!(matches!(&scratch.rows::<Thread>()[..], [thread] if thread.name == "helper"));
}

#[test]
#[ignore = "needs GPUTAP_ROCM, GPUTAP_HIPCC and GPUTAP_EMULATOR, and minutes"]
fn a_hundred_streams_on_the_emulator_give_exactly_ten_thousand_dispatches() {
    let scratch = Scratch::new();
    compile_multistream(&scratch);
    let mut run = gputap(&scratch, "run -r --");
    run.arg(variable("GPUTAP_EMULATOR")).args(["./multistream", "100", "100"]);
    Outcome::of(&mut run).success().says("Lost nothing").says("Left out 100 kernels");
    let mut kernels = scratch.rows::<Kernel>();
    kernels.retain(|kernel| !kernel.name.starts_with("__amd_rocclr_"));
    let kinds =
        tally(kernels.iter().map(|it| (it.name.as_str(), it.marker.as_deref(), it.device, it.duration_ns > Some(0))));
    assert_eq!(kinds, [(("bump(int*)", Some("step"), Some(0), true), 10_000)]);
    for counts in [tally(kernels.iter().map(|it| it.stream)), tally(kernels.iter().map(|it| it.step))] {
        assert!(counts.len() == 100 && counts.iter().all(|count| count.1 == 100));
    }
    let launches = scratch.rows::<ApiCall>().into_iter().filter(|call| call.name == "hipLaunchKernel");
    assert_eq!(tally(launches.map(|call| call.correlation_id)), tally(kernels.iter().map(|it| it.correlation_id)));
    assert_eq!(scratch.rows::<Marker>().iter().filter(|marker| marker.is_step).count(), 100);
    assert_eq!(
        (scratch.rows::<Transfer>().len(), scratch.rows::<Device>()[0].architecture.as_deref()),
        (2, Some("gfx942"))
    );
}

#[test]
#[ignore = "needs GPUTAP_ROCM, GPUTAP_HIPCC and GPUTAP_EMULATOR"]
fn a_job_on_the_emulator_is_attached_to_twice() {
    let scratch = Scratch::new();
    compile_multistream(&scratch);
    let mut emulator = scratch.command(variable("GPUTAP_EMULATOR"));
    let mut job = Running::start(emulator.env("ROCP_TOOL_ATTACH", "1").args(["./multistream", "1", "1500"]));
    job.expect("running");
    for folder in ["first", "second"] {
        let attach = format!("attach {} --duration 2s -d {folder}", job.pid());
        Outcome::of(&mut gputap(&scratch, &attach)).success().says("Lost nothing");
        assert!(
            stored::<Kernel>(&scratch.path(folder)).iter().any(|(_, it)| it.name == "bump(int*)" && it.tid.is_some())
        );
    }
    assert!(job.wait().success());
}

#[test]
#[ignore = "needs the decoder and comgr in GPUTAP_DECODER, and its test data in GPUTAP_TRACES"]
fn recorded_traces_give_amds_figures_in_a_folder_of_amds_shape() {
    let names = "mi300_pc2 mi300_sgemm navi2_fifo navi3_float navi4_float navi4_setpc strix_barrier";
    for name in names.split(' ') {
        let (scratch, traces) = (Scratch::new(), variable("GPUTAP_TRACES"));
        let mut convert = scratch.gputap("convert --att-library-path");
        convert.args(std::env::split_paths(&variable("GPUTAP_DECODER"))).arg("-i");
        // Their JSON is cut down to what AMD's test reads.
        convert.args(
            files(&traces.join("data").join(name)).into_iter().filter(|it| it.extension() == Some("att".as_ref())),
        );
        Outcome::of(&mut convert).success();
        let compare = |kind, theirs: PathBuf| {
            Outcome::of(python("thread_traces.py").arg(kind).arg(scratch.path("gputap-out")).arg(theirs))
                .success()
                .stdout
        };
        print!("{name}: {}", compare("figures", traces.join("control").join(name)));
        if name.starts_with("mi300") {
            compare("shape", corpus("thread-trace/mi355x"));
        }
    }
}

/// The stand-in for the SDK gives a stream that an MI300 has recorded, with its code.
#[test]
#[ignore = "needs the decoder and comgr in GPUTAP_DECODER, and its test data in GPUTAP_TRACES"]
fn a_live_thread_trace_is_decoded_after_an_attach_and_around_pauses() {
    let (scratch, data) = (Scratch::new(), variable("GPUTAP_TRACES").join("data/mi300_pc2"));
    let mut load = String::new();
    for id in 1..=4 {
        std::fs::copy(data.join(format!("out_gfx942_code_object_id_{id}.out")), scratch.path(&id.to_string())).unwrap();
        load += &format!(" module={id}");
    }
    let folders = variable("GPUTAP_DECODER").display().to_string().replace(':', " ");
    let (att, stream) = (format!("--att --att-library-path {folders}"), data.join("out_48116_shader_engine_0_1.att"));
    check_attaching(&scratch, &load, &att, &[("STANDIN_TRACE", &stream)]);
    check_pausing(&scratch, &load, &att, &[("STANDIN_TRACE", &stream)]);
}
