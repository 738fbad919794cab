import sys

import pytest


@pytest.fixture
def often(tmp_path):
    (tmp_path / "c.toml").write_text("capture = { preset = 'light', sample_every = '2s', sample_for = '300ms' }")
    return ["-c", tmp_path / "c.toml"]


def test_each_sampled_step_has_all_its_kernels(capture, workloads, often):
    capture.run(sys.executable, workloads / "train_gpt.py", "--shape", "gpu", "--steps", 200, flags=often)
    steps, kernels = capture.table("steps").sort_values("step"), capture.table("kernels")
    sampled = steps[steps.sampled & (steps.step > 0)]
    print(f"{len(sampled)} of {len(steps)} steps are in {kernels['sample'].nunique()} samples")
    assert list(steps.step) == list(range(210)) and steps.duration_ns.notna().all()
    assert 10 < len(sampled) < 100 and sampled.launches.nunique() == 1
    assert kernels["sample"].nunique() > 3 and kernels.duration_ns.notna().all()


def test_a_job_that_replays_a_graph_outlives_the_switching(capture, workloads, often):
    job = 'printf "replay 7\\n" | "$0" "$1"'
    capture.run("sh", "-c", job, sys.executable, workloads / "on_request.py", flags=often)
    kernels = capture.table("kernels")
    assert kernels[kernels.graph_id.notna()]["sample"].nunique() > 1
