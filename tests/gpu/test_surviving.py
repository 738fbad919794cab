import os
import signal
import subprocess
import time
from pathlib import Path

import pyarrow.parquet
import pytest
from conftest import GPUTAP, Capture, OnRequest

EVERYTHING_AND_A_RECORDER = """
[[sink]]
type = "parquet"
url = "everything"

[[sink]]
type = "parquet"
url = "recorded"
stage = [{ type = "flight_recorder", keep = "5s", slow_step = 10 }]
"""


@pytest.mark.parametrize("death", [signal.SIGKILL, signal.SIGSEGV, signal.SIGABRT])
def test_the_last_kernel_of_a_job_that_dies_is_recent(capture, compiled, death):
    command = capture.command("sh", "-c", 'echo $$; exec "$0"', compiled("copy_loop"))
    with subprocess.Popen(command, stdout=subprocess.PIPE) as run:
        pid = int(run.stdout.readline())
        run.stdout.readline()
        time.sleep(2 + death / 7)
        os.kill(pid, death)
        died_ns = time.time_ns()
    age = (died_ns - capture.table("kernels").start_ns.max()) / 1e9
    print(f"the last kernel is {age:.2f} s old")
    assert run.returncode == -death and age < 2
    assert list(capture.table("processes")[["ended", "signal"]].itertuples(index=False)) == [("signal", death)]


def kernels_of_each_step(folder):
    return pyarrow.parquet.read_table(folder / "kernels", columns=["step"]).to_pandas().step.value_counts().sort_index()


@pytest.mark.parametrize("seconds", [24, 480])
def test_launch_bound_training_loses_nothing_and_a_slow_step_is_written_out(tmp_path, seconds):
    (tmp_path / "c.toml").write_text(EVERYTHING_AND_A_RECORDER)
    with OnRequest([GPUTAP, "run", "-c", "c.toml", "--"], cwd=tmp_path) as job:
        parts = []
        for part in range(8):
            if part == 6:
                slow = sum(it["steps"] for it in parts)
                job.ask("stall 2")
            parts.append(job.ask(f"launch {seconds // 8}"))
            status = Path(f"/proc/{job.pid}/status").read_text().splitlines()
            print(parts[-1], "gputap:", *(line for line in status if line.startswith("VmHWM")), flush=True)
    everything, recorded = (kernels_of_each_step(tmp_path / name) for name in ("everything", "recorded"))
    print(f"step {slow} is slow; kept {len(recorded)} steps, {recorded.index.min()} to {recorded.index.max()}")
    assert job.returncode == 0 and Capture(tmp_path / "everything").table("losses").empty
    assert list(everything.index) == list(range(sum(it["steps"] for it in parts) + 1))
    assert everything.iloc[1:].nunique() == 1 and 0 not in recorded
    assert all(recorded[step] == everything[step] for step in range(slow - 30, slow + 1))
    assert len(Capture(tmp_path / "recorded").table("steps")) == len(everything)
    assert parts[-1]["rss_mb"] - parts[0]["rss_mb"] < 20
