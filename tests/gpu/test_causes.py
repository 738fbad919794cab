import os
import subprocess
import sys

import pytest
from conftest import WORKLOADS, Capture

JOB = WORKLOADS / "frameworks" / "planted.py"
FINDINGS = {
    "dataset": "data_loading",
    "workers": "data_loading",
    "item": "sync_in_step",
    "pageable": "pageable_copies",
    "garbage": "garbage_collection",
    "recompile": "recompiling",
    "lengths": "new_shapes",
    "checkpoint": "checkpoint_stall",
    "python": "waiting_on_host",
}
# Without their faults, the others are the same job as this one.
OWN_BASELINES = ["workers", "item", "pageable", "recompile", "lengths"]


def line_of(fault):
    return next(number for number, text in enumerate(JOB.read_text().splitlines(), 1) if text.endswith(f"# {fault}"))


def train(folder, *arguments, steps=100):
    capture = Capture(folder)
    environment = os.environ | {"STEPS": str(steps)}
    done = subprocess.run(
        capture.command(sys.executable, JOB, *arguments), env=environment, capture_output=True, text=True
    )
    return capture, done


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    results = {}

    def measure(*arguments):
        if arguments not in results:
            capture, done = train(tmp_path_factory.mktemp("_".join(arguments).replace("-", "")), *arguments)
            assert done.returncode == 0, done.stderr
            results[arguments] = (1e6 * float(done.stdout.split("mean_step_ms=")[1].split()[0]), capture.report())
        return results[arguments]

    return measure


@pytest.mark.parametrize("fault", FINDINGS)
def test_a_fault_is_the_first_finding_with_its_line_and_its_cost(measured, fault):
    healthy_ns, _ = measured(fault if fault in OWN_BASELINES else "garbage", "--without")
    step_ns, report = measured(fault)
    print(fault, healthy_ns, step_ns, [(it["id"], it["line"], it["cost_ns"]) for it in report["findings"]])
    first = report["findings"][0]
    assert (first["id"], first["file"], first["line"]) == (FINDINGS[fault], str(JOB), line_of(fault))
    assert first["cost_ns"] == pytest.approx(step_ns - healthy_ns, rel=0.25)


@pytest.mark.parametrize("fault", ["garbage", *OWN_BASELINES])
def test_a_healthy_job_has_no_such_finding_and_its_idle_time_is_explained(measured, fault):
    _, report = measured(fault, "--without")
    unknown = sum(it["share"] or 0 for it in report["idle_causes"] if it["cause"] == "unknown")
    print(fault, unknown, [it["id"] for it in report["findings"]])
    assert not {it["id"] for it in report["findings"]} & {*FINDINGS.values(), "throttled", "memory_growth"}
    assert unknown < 0.1


def test_a_leak_is_found_before_the_job_dies_and_its_death_is_explained(tmp_path):
    capture, done = train(tmp_path / "leak", "leak", steps=2000)
    assert "OutOfMemoryError" in done.stderr
    live, died = (
        capture.table("findings").set_index("finding"),
        capture.table("memory").dropna(subset="requested_bytes").iloc[-1],
    )
    failure, growth = capture.report()["findings"][:2]
    print(failure, growth, live.evidence.to_dict(), (died.start_ns - live.time_ns["memory_growth"]) / 1e9)
    assert live.time_ns["memory_growth"] < died.start_ns < live.time_ns["out_of_memory"]
    assert (failure["id"], failure["file"], growth["id"]) == ("out_of_memory", str(JOB), "memory_growth")
    assert f'planted.py", line {failure["line"]},' in done.stderr or "loss.backward()" in done.stderr
