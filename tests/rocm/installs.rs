//! ROCm as people install it: in a folder, in wheels, or both.

use gputap_tables::{Kernel, Marker};

use super::{gputap, job};
use crate::support::{Outcome, ROCM_JOB, Running, Scratch, tally};

#[test]
fn a_job_gets_the_sdk_that_it_has_loaded_and_not_the_one_that_gputap_finds_or_is_given() {
    for flags in ["", "--rocm-root other"] {
        let scratch = Scratch::new();
        std::fs::create_dir_all(scratch.path("other/lib")).unwrap();
        std::fs::write(scratch.path("other/lib/librocprofiler-sdk.so.1"), "loading this would abort the job").unwrap();
        Outcome::of(job(&scratch, flags, "kernel=k").env("ROCM_PATH", scratch.path("other")))
            .success()
            .says("Lost nothing");
        assert_eq!(scratch.rows::<Kernel>().len(), 1);
    }
    Outcome::of(&mut job(&Scratch::new(), "--rocm-root .", "say=started")).refused("has no lib/librocprofiler-sdk.so");
}

#[test]
fn the_older_roctx_gives_its_ranges_and_still_answers_the_job() {
    let (scratch, library) = (Scratch::new(), ROCM_JOB.with_file_name("libranges.so"));
    let mut job =
        job(&scratch, &format!("--preload {} --marker-trace", library.display()), "library=libranges.so call=ranges");
    assert_eq!(Outcome::of(&mut job).success().stdout, "level 1\n");
    let markers = scratch.rows::<Marker>();
    assert!(markers.iter().all(|marker| marker.duration_ns.is_some()));
    let expected = [(("inner", "range"), 1), (("mark", "mark"), 1), (("outer", "range"), 1), (("span", "span"), 1)];
    assert_eq!(tally(markers.iter().map(|it| (it.name.as_str(), it.kind.as_str()))), expected);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_refused_attach_says_whether_the_job_was_not_prepared_or_has_the_sdk_already() {
    let scratch = Scratch::new();
    std::fs::copy(ROCM_JOB.with_file_name("libroctx64.so.4"), scratch.path("libhsa-runtime64.so.1")).unwrap();
    let programs =
        [("cat".as_ref(), "must have been started with"), (ROCM_JOB.as_path(), "has loaded rocprofiler-sdk itself")];
    for (program, cause) in programs {
        let mut command = scratch.command(program);
        command
            .env("LD_PRELOAD", "./libhsa-runtime64.so.1")
            .args(program.is_absolute().then_some(["say=", "listen"]).into_iter().flatten());
        let mut job = Running::start(&mut command);
        program.is_relative().then(|| job.go_on());
        job.expect("");
        Outcome::of(&mut gputap(&scratch, &format!("attach {}", job.pid()))).refused(cause);
    }
}
