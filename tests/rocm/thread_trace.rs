//! Thread traces, with a stand-in for AMD's decoder too, and AMD's own decoded folder.

use std::path::Path;

use gputap_tables::{Instruction, Kernel, Loss, ThreadTrace, Wave};
use rustix::process::Signal;
use serde_json::Value;

use super::files::operations;
use super::{gputap, job, looping_with, run};
use crate::pc_sampling::compile;
use crate::support::{DECODER, Outcome, Scratch, corpus, files, python, stored, tally};

fn json(path: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// The words that load real code, and the flags that trace it.
fn traced(scratch: &Scratch) -> (String, String) {
    let entry = compile(scratch, "amd", &["-g"]).into_iter().find(|instruction| instruction.0 == "hot").unwrap().1;
    (format!("module=code entry={entry}"), format!("--att --att-library-path {}", DECODER.display()))
}

/// Holds a run's folder to what rocprofv3's tests ask of it, and returns its JSON.
fn checked(folder: &Path) -> Value {
    let results = json(&folder.join("out_results.json"))["rocprofiler-sdk-tool"][0].take();
    let names = results["strings"]["att_filenames"].as_array().unwrap();
    assert!(!names.is_empty() && names.iter().all(|name| folder.join(name.as_str().unwrap()).is_file()));
    let lists: Vec<_> = files(folder).into_iter().filter(|path| path.ends_with("filenames.json")).collect();
    assert!(!lists.is_empty());
    for list in lists {
        let mut waves = vec![json(&list)["wave_filenames"].take()];
        // They are listed by shader engine, SIMD, slot and wave.
        for _ in 0..4 {
            waves = waves.iter().flat_map(|level| level.as_object().unwrap().values().cloned()).collect();
        }
        assert!(!waves.is_empty());
        for listed in waves {
            let wave = json(&list.with_file_name(listed[0].as_str().unwrap()))["wave"].take();
            assert!(wave["instructions"][0].is_array() && wave["begin"] == listed[1] && wave["end"] == listed[2]);
        }
    }
    results
}

/// Attaches twice to a job that `load` has given its code, with `att` among the flags.
pub(super) fn check_attaching(scratch: &Scratch, load: &str, att: &str, variables: &[(&str, &Path)]) {
    let mut job = looping_with(scratch, load, variables);
    for folder in ["first", "second"] {
        let flags =
            format!("--attach {} --attach-duration-msec 2000 --attach-sync-output {att} --sys-trace", job.pid());
        let mut attach = gputap(scratch, &format!("run {flags} -d {folder} -o out --output-format json"));
        Outcome::of(&mut attach).success().says("Lost nothing");
        let results = checked(&scratch.path(folder));
        assert!(results["agents"][1].is_object());
        assert!(
            ["kernel_dispatch", "memory_copy", "hsa_api"]
                .iter()
                .all(|kind| results["buffer_records"][kind][1].is_object())
        );
    }
    job.signal(Signal::INT);
    assert!(job.wait().success());
}

/// Runs a job that launches `a` and `b` in each of four resumed stretches, and `X` only while it is paused.
pub(super) fn check_pausing(scratch: &Scratch, load: &str, att: &str, variables: &[(&str, &Path)]) {
    let stretch = "kernel=X kernel=b mark=X profiler-start kernel=a kernel=b profiler-stop";
    let nested = "profiler-start profiler-start profiler-stop kernel=X profiler-stop";
    let script = format!("{load} call=get_thread_id profiler-stop repeat=4 {{ {stretch} }} {nested}");
    let mut job = job(scratch, &format!("{att} --marker-trace -d DIR -o out --output-format json"), &script);
    Outcome::of(job.envs(variables.iter().copied())).success().says("Lost nothing");
    let results = checked(&scratch.path("DIR"));
    let names = results["strings"]["att_filenames"].as_array().unwrap().iter();
    let endings = tally(names.map(|name| name.as_str().unwrap().split_once('_').unwrap().1));
    assert_eq!(endings, [("4001_shader_engine_0_3.att", 1), ("4001_shader_engine_0_4.att", 1)]);
    let calls = [("roctxGetThreadId", 1), ("roctxProfilerPause", 7), ("roctxProfilerResume", 6)];
    assert_eq!(tally(operations(&results, "marker_api").iter().map(String::as_str)), calls);
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs clang-22, lld-22 and llvm-22"]
fn a_rocprofv3_test_of_attaching_with_thread_trace_passes_twice() {
    let scratch = Scratch::new();
    let (load, att) = traced(&scratch);
    check_attaching(&scratch, &load, &att, &[]);
}

#[test]
#[ignore = "needs clang-22, lld-22 and llvm-22"]
fn a_rocprofv3_test_of_pausing_with_thread_trace_passes_on_old_and_new_releases() {
    for version in [&[][..], &[("STANDIN_VERSION", Path::new("10000"))]] {
        let scratch = Scratch::new();
        let (load, att) = traced(&scratch);
        check_pausing(&scratch, &load, &att, version);
    }
}

#[test]
#[ignore = "needs clang-22, lld-22 and llvm-22"]
fn the_rows_are_the_same_live_from_raw_streams_and_from_folders_and_never_come_twice() {
    let scratch = Scratch::new();
    let (load, att) = traced(&scratch);
    run(
        &scratch,
        &format!("{att} --att-shader-engine-mask 0x5 --att-buffer-size 0x6000000"),
        &format!("{load} kernel=hot"),
    );
    let (instructions, waves) = (scratch.rows::<Instruction>(), scratch.rows::<Wave>());
    let hit = instructions.iter().filter(|it| it.hits > 0 && it.file.is_some());
    let sums = tally(hit.map(|it| (it.kernel.as_deref(), it.dispatch_id, [it.hits, it.latency, it.stall, it.idle])));
    assert_eq!(sums, [((Some("hot"), Some(1), [2, 8, 2, 4]), 5)]);
    let wave = |it: &Wave| (it.shader_engine, it.compute_unit, it.end_cycle, [it.hits, it.latency, it.stall, it.idle]);
    assert!(waves.iter().map(wave).eq([0, 2].map(|engine| (engine, 1, 130, [5, 20, 5, 10]))));

    std::fs::create_dir(scratch.path("raw")).unwrap();
    for path in files(&scratch.path("gputap-out"))
        .iter()
        .filter(|it| it.extension().is_some_and(|it| it == "att" || it == "out"))
    {
        std::fs::copy(path, scratch.path("raw").join(path.file_name().unwrap())).unwrap();
    }
    for (index, input) in ["raw", "gputap-out/ui_output_agent_4001_dispatch_1", "gputap-out"].into_iter().enumerate() {
        let mut convert = scratch.gputap(&format!("convert -i {input} -d {index} --att-library-path"));
        let said = Outcome::of(convert.arg(&*DECODER)).success().stderr;
        assert!(!said.contains("warning"), "{said}");
        let folder = scratch.path(&index.to_string());
        assert!(stored::<Instruction>(&folder).into_iter().map(|row| row.1).eq(instructions.clone()), "{input}");
        assert!(stored::<Wave>(&folder).into_iter().map(|row| row.1).eq(waves.clone()), "{input}");
    }
    Outcome::of(&mut scratch.gputap("convert -i raw -d none")).refused("give its folder to --att-library-path");
}

#[test]
#[ignore = "needs clang-22, lld-22 and llvm-22"]
fn a_decoder_that_crashes_or_is_missing_loses_no_raw_data_and_no_other_table() {
    for (is_there, said) in [(true, "decoder crashed"), (false, "librocprof-trace-decoder.so was not found")] {
        let scratch = Scratch::new();
        let (load, att) = traced(&scratch);
        let mut job = job(&scratch, if is_there { &att } else { "--att" }, &format!("{load} kernel=a kernel=b"));
        Outcome::of(job.env("STANDIN_CRASH", "1")).success().says(said);
        let (traces, folder) = (scratch.rows::<ThreadTrace>(), scratch.path("gputap-out"));
        assert!(traces.iter().all(|it| it.folder.is_none() && folder.join(&*it.name).metadata().unwrap().len() == 16));
        assert_eq!(
            [
                traces.len(),
                scratch.rows::<Kernel>().len(),
                scratch.rows::<Loss>().iter().map(|it| it.count as usize).sum()
            ],
            [2; 3]
        );
        assert!(files(&folder).iter().all(|path| !path.to_string_lossy().contains("decoding")));
    }
}

#[test]
fn on_nvidia_it_says_what_to_use_instead_and_tracing_goes_on() {
    let scratch = Scratch::new();
    scratch.run("--att", "cuda kernel=k").says("On NVIDIA, use --pc-sampling");
    assert_eq!(scratch.rows::<Kernel>().len(), 1);
    Outcome::of(&mut scratch.job("--att --att-buffer-size 12", "say=ran")).refused("under 2 GiB");
    Outcome::of(&mut scratch.job("--att --att-activity 33", "say=ran")).refused("from 1 to 32");
}

#[test]
#[ignore = "needs the corpus, and pyarrow"]
fn amds_decoded_folder_gives_its_statistics_and_a_damaged_one_is_refused() {
    let (scratch, theirs) = (Scratch::new(), corpus("thread-trace/mi355x"));
    Outcome::of(scratch.gputap("convert -i").arg(&theirs)).success().says("4 traced waves");
    Outcome::of(python("thread_traces.py").arg("figures").arg(scratch.path("gputap-out")).arg(&theirs)).success();

    std::fs::create_dir(scratch.path("cut")).unwrap();
    for path in files(&theirs.join("ui_output_agent_26423_dispatch_6")) {
        let (name, bytes) = (path.file_name().unwrap(), std::fs::read(&path).unwrap());
        std::fs::write(scratch.path("cut").join(name), &bytes[..if name == "code.json" { 5000 } else { bytes.len() }])
            .unwrap();
    }
    Outcome::of(&mut scratch.gputap("convert -i cut -d none")).refused("code.json");
}

#[test]
#[ignore = "needs clang-22, lld-22 and llvm-22"]
fn a_trace_takes_the_dispatches_that_follow_and_its_counters_reach_the_viewers_folder() {
    let scratch = Scratch::new();
    let (load, att) = traced(&scratch);
    let counters = "--att-perfcounters sq_insts:0x3,SQ_WAVES --att-perfcounter-ctrl 4 --att-perfcounter-target-only";
    let flags = format!(
        "{att} {counters} --att-serialize-all --att-gpu-index 0 --kernel-include-regex hot --att-consecutive-kernels 2"
    );
    let mut traced = job(&scratch, &flags, &format!("{load} kernel=before kernel=hot kernel=next kernel=after"));
    let said = Outcome::of(traced.env("STANDIN_COUNTS", "1")).success().stdout;
    assert_eq!(said, "parameter 6 1 0\nparameter 4 4 0\nparameter 7 65533 0\nparameter 5 3 3\nparameter 5 1 15\n");
    let traces = scratch.rows::<ThreadTrace>();
    assert_eq!(tally(traces.iter().map(|trace| trace.dispatch_id)), [(2, 1), (3, 1)]);
    let folder = scratch.path("gputap-out").join(traces[0].folder.as_deref().unwrap());
    assert_eq!(json(&folder.join("filenames.json"))["counter_names"], serde_json::json!(["SQ_INSTS", "SQ_WAVES"]));
    assert_eq!(json(&folder.join("se0_perfcounter.json")), serde_json::json!({"data": [[110, 5, 6, 0, 0, 1, 0]]}));
    run(&scratch, &format!("{att} --att-gpu-index 1,2"), "kernel=k").says("none of the GPUs of --att-gpu-index");
}
