import json
import os
import signal
import subprocess
from subprocess import PIPE

import pytest
from conftest import GPUTAP, Capture, OnRequest


def attach(job, folder, duration="2s"):
    done = subprocess.run(
        [GPUTAP, "attach", str(job.pid), "--duration", duration, "-d", folder],
        capture_output=True,
        text=True,
        timeout=60,
    )
    print(done.stderr[-700:])
    return done


def test_a_rocprofv3_command_line_attaches_and_leaves(compiled, tmp_path):
    with subprocess.Popen([compiled("copy_loop")], stdout=PIPE) as job:
        try:
            job.stdout.readline()
            flags = ["--attach-duration-msec", "2000", "--runtime-trace", "-o", "out", "--output-format", "json"]
            subprocess.run([GPUTAP, "run", "--attach", str(job.pid), "-d", tmp_path, *flags], check=True, timeout=60)
        finally:
            job.send_signal(signal.SIGINT)
    results = json.loads((tmp_path / "out_results.json").read_text())["rocprofiler-sdk-tool"][0]
    kernels, copies, calls = (
        len(results["buffer_records"][kind]) for kind in ("kernel_dispatch", "memory_copy", "hip_api")
    )
    print(kernels, copies, calls)
    assert job.returncode == 0 and any(agent["type"] == 2 for agent in results["agents"])
    assert kernels > 500 and abs(copies - 2 * kernels) <= 4 and calls >= 3 * kernels - 4


def test_a_training_job_is_attached_three_times_and_ends_as_it_would_have(tmp_path):
    with OnRequest() as job:
        job.ask("train 5")
        for turn in range(3):
            job.tell("train 25")
            assert attach(job, tmp_path / str(turn), "1s").returncode == 0
            job.answer()
        after = job.ask("train 5")
    with OnRequest() as bare:
        usual = bare.ask("train 85")
    assert job.returncode == 0 and after["loss"] == usual["loss"]
    for capture in (Capture(tmp_path / str(turn)) for turn in range(3)):
        kernels = capture.table("kernels")
        assert len(kernels) > 1000 and kernels.launch_ns.notna().mean() > 0.9
        assert (capture.table("copies").direction == "host_to_device").sum() > 2


def test_torch_profiler_after_gputap_gets_nothing_and_takes_nothing(capture):
    with OnRequest(capture.command(), stderr=PIPE) as job:
        answers = [job.ask(line) for line in ("train 3", "profile 3", "train 3")]
        said = job.communicate()[1]
    assert answers[1]["gpu_events"] == 0
    kernels = capture.table("kernels").groupby("step").size()
    assert said.count("CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED") == 1
    assert job.returncode == 0 and len(kernels) == 9 and kernels[1:].nunique() == 1


def test_torch_profiler_before_gputap_keeps_cupti_and_the_user_is_told(tmp_path):
    with OnRequest() as job:
        events = job.ask("profile 3")["gpu_events"]
        assert attach(job, tmp_path, "100ms").stderr.count("another profiler in the job holds CUPTI") == 1
        assert job.ask("profile 3")["gpu_events"] > 0 < events
    assert job.returncode == 0


@pytest.mark.parametrize("flags", [[], ["--pc-sampling"]])
def test_cupti_is_lent_to_torch_profiler_and_taken_back(capture, flags):
    with OnRequest(capture.command(flags=flags), env=os.environ | {"TEARDOWN_CUPTI": "1"}) as job:
        for _ in range(2):
            job.ask("train 3")
            subprocess.run([GPUTAP, "pause", "--release", str(job.pid)], check=True)
            assert job.ask("profile 3")["gpu_events"] > 3000
            job.ask("train 3")
            subprocess.run([GPUTAP, "resume", str(job.pid)], check=True)
        job.ask("train 3")
    kernels = capture.table("kernels")
    counts = kernels.groupby("step").size()
    assert job.returncode == 0 and capture.table("losses").empty and kernels.dispatch_id.is_unique
    assert list(counts.index) == [0, 1, 2, 9, 10, 11, 18, 19, 20] and counts[1:].nunique() == 1


def test_a_graph_that_was_captured_before_the_attach_is_recorded(capture):
    with OnRequest() as job:
        job.ask("replay 1")
        job.tell("replay 4")
        assert attach(job, capture.folder, "1s").returncode == 0
        job.answer()
    kernels = capture.table("kernels")
    assert (
        job.returncode == 0 and len(kernels) > 1000 and kernels.graph_id.notna().all() and kernels.name.nunique() == 2
    )
