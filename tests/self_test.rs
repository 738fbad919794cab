//! `doctor --self-test`, on stand-ins that play only a part of a GPU. `tests/gpu` has it pass on a real one.

use crate::support::{DRIVER, Outcome, Scratch};

#[test]
fn it_fails_where_a_record_is_withheld_or_wrong_and_cannot_run_without_a_gpu() {
    let scratch = Scratch::with_config("[[stage]]\ntype = 'filter'\napplies_to = ['kernels']\nto_step = 1");
    for (flags, kernels) in [("", "ok kernels 30 of 30"), ("-c c.toml", "FAILED kernels 20 of 30")] {
        let mut doctor = scratch.gputap(&format!("doctor --self-test {flags}"));
        let outcome = Outcome::of(doctor.env("LD_LIBRARY_PATH", &*DRIVER));
        let said = outcome.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
        for line in
            [kernels, "ok steps 3 of 3", "ok pause and resume 2 of 2", "FAILED bytes from it 0 of", "bug report"]
        {
            assert!(said.contains(line), "{line} is not in {said}");
        }
        assert_eq!(outcome.status.code(), Some(1));
    }
    let outcome =
        Outcome::of(&mut scratch.gputap("doctor --self-test")).says("cannot run: neither CUDA nor HIP finds a GPU");
    assert_eq!(outcome.status.code(), Some(2));
}
