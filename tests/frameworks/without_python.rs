//! Steps and ranks of jobs that have no framework to ask.

use gputap_tables::{Kernel, Marker, Step};
use rustix::process::Signal;

use super::{in_each, kernels_by_step, step_numbers};
use crate::support::{JOB, Outcome, Running, Scratch, tally};

#[test]
fn step_ranges_that_overlap_on_two_threads_are_two_steps_with_their_own_kernels() {
    let scratch = Scratch::new();
    scratch.run("", "cuda repeat=2 { threads=2 { push=step kernel=first sleep=100 kernel=last pop } }");
    assert_eq!(step_numbers(&scratch, 0), [0, 1, 2, 3]);
    assert_eq!(kernels_by_step(&scratch, "first"), in_each(0..4, 1));
    assert_eq!(kernels_by_step(&scratch, "last"), in_each(0..4, 1));
}

#[test]
fn a_span_that_begins_before_the_last_has_ended_is_the_next_step() {
    let scratch = Scratch::new();
    scratch.run("", "cuda start=ProfilerStep#1 kernel=k start=ProfilerStep#2 kernel=k end kernel=after");
    assert_eq!(kernels_by_step(&scratch, "k"), in_each(0..2, 1));
    assert_eq!(kernels_by_step(&scratch, "after"), [(Some(0), 1)]);
}

#[test]
fn another_range_within_a_step_is_no_step_on_any_thread() {
    let scratch = Scratch::new();
    let inner = "threads=1 { push=step.backward kernel=k pop } push=step kernel=k pop";
    scratch.run("", &format!("cuda repeat=2 {{ start=step {inner} end }}"));
    assert_eq!(step_numbers(&scratch, 0), [0, 1]);
    assert_eq!(kernels_by_step(&scratch, "k"), in_each(0..2, 2));
}

const WHOLE_STEP: &str = "push=step push=forward kernel=k pop pop";
const STEP_THAT_LACKS_A_POP: &str = "push=step push=forward push=leaked kernel=k pop pop";
const WARNING: &str = "a range in it lacks its pop";

#[test]
fn a_range_that_is_never_popped_costs_no_step_and_is_warned_of() {
    for leak in [0, 3, 17, 18] {
        let scratch = Scratch::new();
        let whole = |count| format!("repeat={count} {{ {WHOLE_STEP} }}");
        let outcome = scratch.run("", &format!("cuda {} {STEP_THAT_LACKS_A_POP} {}", whole(leak), whole(19 - leak)));
        assert_eq!(outcome.stderr.matches(WARNING).count(), 1, "{}", outcome.stderr);
        assert_eq!(step_numbers(&scratch, 0), (0..20).collect::<Vec<_>>(), "step {leak}");
        assert_eq!(scratch.rows::<Step>().len(), 20);
        assert_eq!(scratch.rows::<Marker>().len(), 41);
        // In step 0, nothing shows yet that the job does not nest its step ranges.
        let first_exact = if leak == 0 { 3 } else { 0 };
        assert!(kernels_by_step(&scratch, "k").ends_with(&in_each(first_exact..20, 1)), "step {leak}");
    }
}

#[test]
fn steps_that_all_lack_a_pop_are_all_steps() {
    let scratch = Scratch::new();
    scratch.run("", &format!("cuda repeat=500 {{ {STEP_THAT_LACKS_A_POP} }}")).says(WARNING);
    assert_eq!(
        tally(scratch.rows::<Step>().iter().map(|step| step.step)),
        (0..500).map(|step| (step, 1)).collect::<Vec<_>>()
    );
}

#[test]
fn a_range_that_a_job_nests_in_a_step_of_the_same_name_is_no_step() {
    let nesting = "push=step kernel=k push=step kernel=inner pop pop";
    for (script, steps) in [
        (format!("repeat=6 {{ {nesting} }}"), 6),
        (format!("repeat=3 {{ repeat=3 {{ {WHOLE_STEP} }} {nesting} }}"), 12),
    ] {
        let scratch = Scratch::new();
        assert!(!scratch.run("", &format!("cuda {script}")).stderr.contains(WARNING));
        assert_eq!(step_numbers(&scratch, 0), (0..steps).collect::<Vec<_>>());
        assert_eq!(kernels_by_step(&scratch, "k"), in_each(0..steps, 1));
    }
}

fn kernels_by_rank(scratch: &Scratch) -> Vec<(i32, usize)> {
    tally(scratch.rows_with_origin::<Kernel>().into_iter().map(|(origin, _)| origin.rank))
}

#[test]
fn processes_that_run_together_share_no_rank_even_in_a_batch_script() {
    let scratch = Scratch::new();
    let mut command = scratch.gputap("run -- sh -c");
    // Each waits for the end of its input, so all three are running when the last one connects.
    command.arg(r#""$0" cuda kernel=k sleep=2000 | "$0" cuda kernel=k listen sleep=100 | "$0" cuda kernel=k listen"#);
    Outcome::of(command.arg(&*JOB).envs([("SLURM_JOB_ID", "7"), ("SLURM_PROCID", "0")])).success();
    assert_eq!(kernels_by_rank(&scratch), [(0, 1), (1, 1), (2, 1)]);
}

#[test]
fn workers_of_a_jobs_only_rank_do_not_share_it() {
    let scratch = Scratch::new();
    let mut command = scratch.job("", "mark=m fork { cuda kernel=k }");
    Outcome::of(command.envs([("RANK", "0"), ("WORLD_SIZE", "1")])).success();
    assert_eq!(kernels_by_rank(&scratch), [(1, 1)]);
}

#[test]
fn a_worker_has_its_own_rank_although_it_and_its_parent_have_ended_before_gputap_sees_them() {
    let scratch = Scratch::new();
    let mut command = scratch.gputap("run -- sh -c");
    command.arg(r#"echo ready; read _; "$0" mark=m fork { cuda kernel=k }; echo ended"#);
    let mut run = Running::start(command.arg(&*JOB));
    run.expect("ready");
    run.signal(Signal::STOP);
    run.go_on();
    run.expect("ended");
    run.signal(Signal::CONT);
    assert!(run.finish().0.success());
    assert_eq!(kernels_by_rank(&scratch), [(1, 1)]);
}

#[test]
fn processes_that_follow_each_other_are_one_rank() {
    let scratch = Scratch::new();
    let mut command = scratch.gputap("run -- sh -c");
    Outcome::of(command.arg(r#"for turn in 1 2 3; do "$0" cuda kernel=k; done"#).arg(&*JOB)).success();
    assert_eq!(kernels_by_rank(&scratch), [(0, 3)]);
}

/// No Kubernetes runs here. These are the variables that its documentation gives each pod of an indexed Job.
#[test]
fn the_pods_of_an_indexed_job_are_its_ranks() {
    let scratch = Scratch::new();
    for index in ["0", "1"] {
        let variables = [("JOB_COMPLETION_INDEX", index.to_owned()), ("HOSTNAME", format!("train-llm-{index}"))];
        Outcome::of(scratch.job("", "cuda kernel=k").envs(variables)).success();
    }
    assert_eq!(kernels_by_rank(&scratch), [(0, 1), (1, 1)]);
    assert!(scratch.rows_with_origin::<Kernel>().iter().all(|(origin, _)| origin.job == "train-llm"));
}
