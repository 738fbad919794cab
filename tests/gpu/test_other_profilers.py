"""`nsys` must be on the PATH. The one inside Nsight Compute makes its reports only where it finds libdw."""

import json
import sqlite3
import subprocess
import sys

import pytest
from conftest import GPUTAP, Capture


def converted(source, folder):
    subprocess.run([GPUTAP, "convert", "-i", source, "-d", folder], check=True)
    return Capture(folder)


def record(folder, *job, flags=()):
    """Gives the report of Nsight Systems, and the count and the time of the kernels and graphs in its export."""
    nsys = ["nsys", "profile", "--trace", "cuda,nvtx", "--sample", "none", "--export", "sqlite", *flags]
    subprocess.run([*nsys, "-o", folder / "job", *map(str, job)], check=True, timeout=240)
    export = sqlite3.connect(folder / "job.sqlite")
    tables = {name for (name,) in export.execute("SELECT name FROM sqlite_master")}
    tables &= {"CUPTI_ACTIVITY_KIND_KERNEL", "CUPTI_ACTIVITY_KIND_GRAPH_TRACE"}
    rows = " UNION ALL ".join(f"SELECT end - start AS ns FROM {table}" for table in tables)
    return folder / "job.nsys-rep", export.execute(f"SELECT count(*), sum(ns) FROM ({rows})").fetchone()


def test_a_recording_of_nsight_systems_has_its_own_totals_and_is_compared_with_gputaps(capture, tmp_path, workloads):
    job = [sys.executable, workloads / "train_gpt.py", "--steps", 40, "--shape", "gpu"]
    report, totals = record(tmp_path, *job)
    kernels = converted(report, tmp_path / "theirs").table("kernels")
    assert (len(kernels), kernels.duration_ns.sum()) == totals

    capture.run(*job)
    diff = json.loads(subprocess.check_output([GPUTAP, "diff", report, capture.folder, "--format", "json"]))
    print(totals, diff["before"], diff["after"], diff["change"], diff["noise"])
    assert diff["before"]["steps"] == diff["after"]["steps"] and abs(diff["change"]) < 0.1
    assert [
        it["name"] for it in diff["kernels"] if it["before_calls"] != pytest.approx(it["after_calls"], abs=0.1)
    ] == []


@pytest.mark.parametrize("unit", ["graph", "node"])
def test_a_recording_of_graphs_has_its_own_totals(tmp_path, workloads, unit):
    report, totals = record(
        tmp_path, sys.executable, workloads / "switching.py", "graph", 1, flags=["--cuda-graph-trace", unit]
    )
    kernels = converted(report, tmp_path / "out").table("kernels")
    assert (len(kernels), kernels.duration_ns.sum()) == totals and kernels.graph_id.notna().any()


JAX_JOB = """
import sys, jax, jax.numpy as jnp
update, weights = jax.jit(jax.grad(lambda weights: jnp.sin(weights @ weights).sum())), jnp.ones((512, 512))
update(weights).block_until_ready()
with jax.profiler.trace(sys.argv[1]):
    for number in range(5):
        with jax.profiler.StepTraceAnnotation("train", step_num=number):
            update(weights).block_until_ready()
"""


def test_a_trace_of_jax_has_its_own_totals_with_steps_and_lines(tmp_path):
    from jax.profiler import ProfileData

    (tmp_path / "job.py").write_text(JAX_JOB)
    subprocess.run([sys.executable, tmp_path / "job.py", tmp_path / "traces"], check=True)
    (path,) = (tmp_path / "traces").rglob("*.xplane.pb")
    lines = [line for plane in ProfileData.from_file(str(path)).planes for line in plane.lines]
    events = [event for line in lines if line.name.startswith("Stream") for event in line.events]
    theirs = [event.duration_ns for event in events if "kernel_details" in dict(event.stats)]
    ours = converted(path, tmp_path / "out")
    kernels = ours.table("kernels")
    assert (len(kernels), kernels.duration_ns.sum()) == (len(theirs), sum(theirs))
    assert sorted(set(kernels.step)) == list(range(5)) and set(ours.table("call_sites").line.dropna()) == {3}
