import os
import subprocess
import sys

import pytest
from conftest import Capture

SECONDS = int(os.environ.get("SWITCHING_SECONDS", "90"))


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
    capture.run(sys.executable, workloads / "switching.py", "graph", 7, flags=often)
    kernels = capture.table("kernels")
    assert kernels[kernels.graph_id.notna()]["sample"].nunique() > 1
    replayed = kernels[kernels.graph_id.notna()].duration_ns
    assert replayed.notna().all() and replayed.quantile(0.9999) < 100 * replayed.median()


def test_a_thousand_switches_harm_no_job(tmp_path, workloads):
    (tmp_path / "c.toml").write_text("capture = { preset = 'light', sample_every = '100ms', sample_for = '10ms' }")
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--standalone", "--local-addr", "127.0.0.1"]
    captures, runs = {manner: Capture(tmp_path / manner) for manner in ["plain", "graph", "late-graph", "nccl"]}, {}
    for manner, capture in captures.items():
        job = [sys.executable, *(torchrun if manner == "nccl" else []), workloads / "switching.py", manner, SECONDS]
        command = capture.command(*job, flags=["-c", tmp_path / "c.toml"])
        runs[manner] = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    results = {}
    for manner, run in runs.items():
        output = run.communicate(timeout=SECONDS + 60)[0]
        sizes = [line.split()[1:] for line in output.splitlines() if line.startswith("resident_mb")]
        samples = captures[manner].table("kernels").groupby("rank")["sample"].nunique().min()
        rests = captures[manner].table("overhead").between_samples.value_counts().to_dict()
        results[manner] = (run.returncode, 2 * samples, [float(late) - float(early) for early, late in sizes], rests)
    print(results)
    for manner, (status, switches, growth_mb, rests) in results.items():
        # A graph takes memory of its own.
        assert status == 0 and switches >= 1000 and (manner == "late-graph" or max(growth_mb) < 10)
        assert ("off" in rests) == (manner in ["plain", "late-graph"])
