//! One step for each iteration of the job's own loop, with its number, and the job's result as without gputap.

use gputap_tables::{Kernel, Step};

use super::{NEWEST, OLDEST, Python, STEPS, all_steps, in_each, kernels_by_step, results, step_numbers};
use crate::support::{Outcome, Running, Scratch, tally};

/// Runs a loop of `loops.py`. Its result has the loss, the state of the random numbers and the compiled graphs.
fn run_loop(python: &Python, name: &str) -> Scratch {
    let scratch = Scratch::new();
    let outcome = python.run(&scratch, &format!("gputap run -- python loops.py {name}"));
    let without_gputap = python
        .loop_results
        .get_or_init(|| Outcome::of(&mut python.command(&scratch, "python each_loop.py")).success().stdout);
    let prefix = format!("result {name} ");
    let expected = results(without_gputap).into_iter().find(|line| line.starts_with(&prefix));
    assert_eq!(Some(outcome.stdout.trim()), expected);
    assert!(!outcome.stderr.contains("asking") && !outcome.stderr.contains("asked"), "{}", outcome.stderr);
    assert_eq!(step_numbers(&scratch, 0), all_steps());
    let steps = scratch.rows::<Step>();
    assert!(steps.iter().all(|step| step.rule == "optimizer"), "{steps:?}");
    scratch
}

/// From `first_whole_step` on, each step has the loop's own `forward_passes`.
fn check_loop(python: &Python, name: &str, forward_passes: usize, first_whole_step: i64) -> Scratch {
    let scratch = run_loop(python, name);
    let mut losses = kernels_by_step(&scratch, "mse_loss");
    losses.retain(|&(step, _)| first_whole_step == 0 || step >= Some(first_whole_step));
    assert_eq!(losses, in_each(first_whole_step..STEPS, forward_passes));
    scratch
}

/// Makes a test of each body for the oldest PyTorch and one for the newest.
macro_rules! on_both_releases {
    ($($name:ident: $body:expr;)*) => {$(
        mod $name {
            use super::*;

            const BODY: fn(&Python) = |python| _ = ($body)(python);

            #[test]
            #[ignore = "needs PyTorch"]
            fn on_the_oldest_pytorch() {
                BODY(&OLDEST);
            }

            #[test]
            #[ignore = "needs PyTorch"]
            fn on_the_newest_pytorch() {
                BODY(&NEWEST);
            }
        }
    )*};
}

on_both_releases! {
    clipping_is_no_step: |python| check_loop(python, "clipping", 1, 0);
    a_moving_average_is_no_step: |python| check_loop(python, "moving_average", 1, 0);
    two_optimizers_make_one_step: |python| check_loop(python, "two_optimizers", 1, 0);
    a_critic_and_a_generator_make_one_step: |python| check_loop(python, "adversarial", 2, 0);
    a_rare_generator_adds_no_step: |python| run_loop(python, "adversarial_with_a_rare_generator");
    a_closure_is_part_of_its_step: |python| assert_eq!(kernels_by_step(&run_loop(python, "closure"), "mse_loss")[0], (Some(0), 3));
    a_wrapped_optimizer_steps_once: |python| check_loop(python, "wrapped_optimizer", 2, 0);
    a_loop_in_another_thread_has_steps: |python| check_loop(python, "in_a_thread", 1, 0);
    a_plain_optimizer_has_steps: |python| check_loop(python, "plain_python", 1, 1);
    a_plain_optimizer_can_accumulate: |python| check_loop(python, "plain_python_with_accumulation", 3, 1);
    a_plain_optimizer_can_update_through_data: |python| run_loop(python, "plain_python_through_data");
    a_plain_optimizer_can_replace_the_parameters: |python| run_loop(python, "functional");
    a_plain_optimizer_can_take_over_late: |python| run_loop(python, "plain_python_at_last");
    a_compiled_optimizer_can_take_over_late: |python| run_loop(python, "compiled_optimizer_at_last");
    a_compiled_model_keeps_its_graphs: |python| check_loop(python, "reduce_overhead", 1, 1);
    a_compiled_optimizer_has_steps: |python| check_loop(python, "compiled_optimizer", 1, 5);
    a_compiled_iteration_has_steps: |python| check_loop(python, "compiled_iteration", 1, 3);
    validation_is_in_no_step: check_validation;
    an_attach_finds_whole_steps_and_their_lines: check_attach;
}

fn check_validation(python: &Python) {
    assert_validation_is_in_no_step(&check_loop(python, "validation", 1, 0), 3);
}

fn assert_validation_is_in_no_step(scratch: &Scratch, batches: usize) {
    assert_eq!(kernels_by_step(scratch, "l1_loss"), [(None, batches)]);
    let steps = scratch.rows::<Step>();
    assert!(scratch.rows::<Kernel>().iter().all(|kernel| kernel.step < Some(STEPS)), "work is in a phantom step");
    for kernel in scratch.rows::<Kernel>().into_iter().filter(|kernel| kernel.name == "l1_loss") {
        let launch_ns = kernel.launch_ns.unwrap();
        let holds_it = |step: &&Step| (step.start_ns..step.start_ns + step.duration_ns.unwrap()).contains(&launch_ns);
        assert_eq!(steps.iter().find(holds_it), None);
    }
}

fn check_attach(python: &Python) {
    let scratch = Scratch::new();
    let mut job = Running::start(&mut python.on_standin(&scratch, "python until_told.py"));
    job.expect("ready");
    for folder in ["first", "gputap-out"] {
        Outcome::of(&mut scratch.gputap(&format!("attach {} --duration 3s -d {folder}", job.pid().as_raw_pid())))
            .success();
    }
    assert!(job.wait().success());
    let steps = step_numbers(&scratch, 0);
    let count = steps.len() as i64;
    assert!(count > 2 && steps == (0..count).collect::<Vec<_>>(), "{steps:?}");
    let mut losses = kernels_by_step(&scratch, "mse_loss");
    losses.retain(|(step, _)| step.is_some_and(|step| step < count));
    assert_eq!(losses, in_each(0..count, 1));
    let blamed = super::call_sites::blamed(&scratch);
    let (_, last_loss) = blamed.iter().rfind(|(kernel, _)| kernel.name == "mse_loss").unwrap();
    assert_eq!(last_loss.function.as_deref(), Some("loss_of"));
}

/// The oldest release has no `GradScaler` for a CPU.
#[test]
#[ignore = "needs PyTorch"]
fn accumulated_passes_are_one_step_even_if_the_scaler_skips_it() {
    check_loop(&NEWEST, "accumulation_with_overflows", 3, 0);
}

/// Runs a job with gputap and without.
fn run_unchanged(job: &str) -> Scratch {
    let scratch = Scratch::new();
    let outcome = NEWEST.run(&scratch, &format!("gputap run -- python {job}"));
    let without_gputap = Outcome::of(&mut NEWEST.command(&scratch, &format!("python {job}"))).success();
    assert_eq!(results(&outcome.stdout).len(), 1);
    assert_eq!(results(&outcome.stdout), results(&without_gputap.stdout));
    assert_eq!(step_numbers(&scratch, 0), all_steps());
    scratch
}

#[test]
#[ignore = "needs PyTorch and Lightning"]
fn lightning_validates_outside_its_steps() {
    let scratch = run_unchanged("with_lightning.py");
    assert_eq!(kernels_by_step(&scratch, "mse_loss"), in_each(0..STEPS, 1));
    assert_validation_is_in_no_step(&scratch, 8);
}

#[test]
#[ignore = "needs PyTorch and Transformers"]
fn trainer_accumulates_within_its_steps_and_evaluates_outside_them() {
    let mut losses = kernels_by_step(&run_unchanged("with_trainer.py"), "cross_entropy_loss");
    assert_eq!(losses.remove(0), (None, 3));
    assert_eq!(losses, in_each(0..STEPS, 3));
}

#[test]
#[ignore = "needs PyTorch and Transformers"]
fn generate_has_a_step_for_each_token() {
    let scratch = run_unchanged("with_trainer.py generate");
    assert_eq!(kernels_by_step(&scratch, "multinomial"), in_each(0..STEPS, 1));
    assert!(scratch.rows::<Step>().iter().all(|step| step.name == "token"));
}

#[test]
#[ignore = "needs JAX and optax"]
fn jax_has_a_step_for_each_run_of_the_function_that_computes_gradients() {
    let kernels = run_unchanged("jax_with_ranges.py").rows::<Kernel>();
    let training = kernels.iter().filter(|kernel| kernel.marker.as_ref().unwrap().contains("train_step"));
    assert_eq!(tally(training.map(|kernel| kernel.step)), in_each(0..STEPS, 1));
}

#[test]
#[ignore = "needs PyTorch"]
fn the_jobs_own_step_ranges_take_precedence_from_step_0() {
    let scratch = Scratch::new();
    NEWEST.run(&scratch, "gputap run -- python own_ranges.py");
    assert_eq!(step_numbers(&scratch, 0), all_steps());
    assert!(scratch.rows::<Step>().iter().all(|step| step.rule == "marker"));
    assert_eq!(kernels_by_step(&scratch, "mse_loss"), in_each(0..STEPS, 2));
    assert_eq!(kernels_by_step(&scratch, "tanh")[0], (None, 2));
}

#[test]
#[ignore = "needs PyTorch"]
fn within_a_budget_the_optimizers_hooks_do_not_cut_a_step_range_short() {
    let scratch = Scratch::new();
    let mut command = NEWEST.on_standin(&scratch, "gputap run --max-overhead 20% -- python own_ranges.py");
    Outcome::of(command.env("STEPS", "1500")).success();
    assert!(scratch.rows::<Step>().iter().any(|step| step.step > 100 && step.sampled == Some(true)));
}

#[test]
#[ignore = "needs Python"]
fn within_a_budget_the_few_launches_of_a_slow_start_are_all_traced() {
    let scratch = Scratch::new();
    Outcome::of(&mut NEWEST.command(&scratch, "gputap run --max-overhead 1% -- python loads_slowly.py")).success();
    let early = scratch.rows::<Kernel>().into_iter().filter(|kernel| kernel.step.is_none());
    assert_eq!(tally(early.map(|kernel| kernel.weight)), [(None, 40)]);
}

#[test]
#[ignore = "needs PyTorch"]
fn a_step_kernel_that_the_user_has_set_takes_precedence() {
    let scratch = Scratch::with_config("capture.step_kernel = '^mse_loss_backward$'");
    NEWEST.run(&scratch, "gputap run -c c.toml -- python loops.py adversarial");
    assert_eq!(step_numbers(&scratch, 0), (0..2 * STEPS).collect::<Vec<_>>());
}

#[test]
#[ignore = "needs PyTorch"]
fn steps_keep_their_numbers_across_a_pause() {
    let scratch = Scratch::new();
    OLDEST.run(&scratch, "gputap run -- python pauses.py");
    assert_eq!(step_numbers(&scratch, 0), [3, 4, 5]);
    assert_eq!(kernels_by_step(&scratch, "mse_loss"), in_each(3..6, 1));
}

#[test]
#[ignore = "needs PyTorch"]
fn an_inference_server_has_a_step_of_its_kind_for_each_batch() {
    for (server, tokens) in [("vllm", [1000, 2, 54, 4]), ("sglang", [1000, 2, 1000, 2])] {
        let scratch = Scratch::new();
        NEWEST.run(&scratch, &format!("gputap run -- python serves.py {server}"));
        let mut steps = scratch.rows::<Step>();
        steps.sort_by_key(|step| step.step);
        let expected = ["prefill", "decode", "mixed", "decode"].map(Some).into_iter().zip(tokens.map(Some));
        assert_eq!(Vec::from_iter(steps.iter().map(|it| (it.kind.as_deref(), it.tokens))), Vec::from_iter(expected));
        assert_eq!(kernels_by_step(&scratch, "tanh"), in_each(0..4, 1));
        if server == "vllm" {
            assert_eq!(kernels_by_step(&scratch, "multinomial")[1..], in_each(1..4, 1));
        }
    }
}
