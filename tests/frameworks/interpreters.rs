//! Call sites on each release of CPython, whose frames all differ.

use std::collections::BTreeSet;

use gputap_tables::{CallSite, Kernel};

use super::call_sites::{assert_blames_the_wasteful_line, blamed, on_innermost};
use super::causes::assert_samples_have_their_lines;
use super::{NEWEST, OLDEST, Python};
use crate::support::{Outcome, ROCM_JOB, Scratch};

fn assert_each_kernel_has_its_line(scratch: &Scratch) {
    let blamed = blamed(scratch);
    assert_eq!(blamed.len(), scratch.rows::<Kernel>().len());
    for (kernel, site) in &blamed {
        let (function, line) = (site.function.as_deref().unwrap(), site.line.unwrap());
        assert_eq!(kernel.name, format!("{function}:{line}"), "{site:?}");
    }
    let functions: BTreeSet<_> = blamed.iter().map(|(_, site)| site.function.as_deref().unwrap()).collect();
    for function in ["generator", "coroutine", "recursive", "größe_測定", "in_a_thread", "made_299", "<module>"] {
        assert!(functions.contains(function), "{function}");
    }
    assert!(blamed.iter().all(|(_, site)| site.stack.as_ref().unwrap().len() <= 16 << 10));
}

fn reads_every_kind_of_frame(python: &Python) {
    let scratch = Scratch::new();
    Outcome::of(&mut python.command(&scratch, "gputap run --lossless -- python frames.py")).success();
    assert_each_kernel_has_its_line(&scratch);
    assert_samples_have_their_lines(python);
}

macro_rules! with_pytorch {
    ($($name:ident: $python:expr,)*) => {$(
        #[test]
        #[ignore = "needs that Python, with PyTorch"]
        fn $name() {
            let (python, scratch) = ($python, Scratch::new());
            reads_every_kind_of_frame(python);
            on_innermost(python, &scratch, "gputap run -- python language_model.py");
            assert_blames_the_wasteful_line(&scratch);
        }
    )*};
}

with_pytorch! {
    on_python_3_9: &OLDEST,
    on_python_3_10: &Python::in_folder("python-3.10"),
    on_python_3_11: &Python::in_folder("python-3.11"),
    on_python_3_12: &Python::in_folder("python-3.12"),
    on_python_3_13: &NEWEST,
    on_python_3_14: &Python::in_folder("python-3.14"),
}

#[test]
#[ignore = "needs Python 3.15, for which conda-forge has no PyTorch"]
fn on_python_3_15() {
    reads_every_kind_of_frame(&Python::in_folder("python-3.15"));
}

#[test]
#[ignore = "needs Python"]
fn on_amd() {
    let scratch = Scratch::new();
    let mut command = NEWEST.command(&scratch, "gputap run --lossless -- python frames.py");
    let folder = ROCM_JOB.parent().unwrap();
    command.env("STANDIN_CUPTI", folder.join("librocprofiler-sdk.so.1")).env("ROCM_PATH", folder.parent().unwrap());
    Outcome::of(&mut command).success();
    assert_each_kernel_has_its_line(&scratch);
}

#[test]
#[ignore = "needs a free-threaded Python"]
fn an_unknown_interpreter_gets_no_call_sites_and_one_message() {
    let scratch = Scratch::new();
    let mut command =
        Python::in_folder("python-free-threaded").command(&scratch, "gputap run --lossless -- python frames.py");
    command.env("PYTHON_GIL", "0");
    let outcome = Outcome::of(&mut command).success();
    assert_eq!(outcome.stderr.matches("so there are no call sites").count(), 1, "{}", outcome.stderr);
    assert!(scratch.rows::<CallSite>().is_empty() && scratch.rows::<Kernel>().len() > 6000);
}

#[test]
#[ignore = "needs Python"]
fn a_million_functions_take_no_more_memory_than_a_fifth_of_them() {
    let scratch = Scratch::new();
    let outcome =
        Outcome::of(&mut NEWEST.command(&scratch, "gputap run --lossless -- python many_functions.py")).success();
    let [early, late] = outcome.stdout.lines().map(|line| line.parse().unwrap()).collect::<Vec<i64>>()[..] else {
        panic!()
    };
    assert!(late - early < 8 << 20, "{early} and then {late}");
    let sql = "SELECT count(*) FROM kernels JOIN call_sites USING (call_site) WHERE line = correlation_id";
    let count = Outcome::of(scratch.gputap("query gputap-out -f csv").arg(sql)).success().stdout;
    assert_eq!(count.lines().last(), Some("1000000"));
}
