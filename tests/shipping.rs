//! What the wheel and the tarball hold besides the binary.

use crate::support::{Outcome, Scratch, python, repository};

#[test]
#[ignore = "needs pyarrow"]
fn the_python_module_marks_a_profiled_job_does_nothing_in_another_and_loads_the_tables() {
    let (scratch, path) = (Scratch::new(), repository().join("python"));
    let mut bare = python("uses_the_module.py");
    Outcome::of(bare.env("PYTHONPATH", &path)).success();
    let mut run = scratch.gputap("run --job 007 --");
    Outcome::of(run.arg(bare.get_program()).args(bare.get_args()).env("PYTHONPATH", &path)).success();
    let old = scratch.path("gputap-out/kernels/job=0/date=2026-01-01");
    std::fs::create_dir_all(&old).unwrap();
    std::fs::copy(repository().join("tests/samples/v1/kernels.parquet"), old.join("old.parquet")).unwrap();
    Outcome::of(bare.arg(scratch.path("gputap-out"))).success();
}

#[test]
fn bash_completes_commands_and_flags() {
    let complete = r#"source <("$0" completions bash); COMP_WORDS=(gputap $1); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        _gputap gputap "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
    for (typed, offered) in [("rep", "report\n"), ("diff --fail", "--fail-if-slower\n")] {
        let mut bash = Scratch::new().command("bash");
        let outcome = Outcome::of(bash.current_dir("/").args(["-c", complete, env!("CARGO_BIN_EXE_gputap"), typed]));
        assert_eq!(outcome.success().stdout, offered);
    }
}
