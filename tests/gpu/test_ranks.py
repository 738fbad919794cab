import math
import os
import signal
import subprocess
import sys
import time

import pytest
from conftest import GPUTAP

STEPS, GRADIENT_BYTES = 30, 1_052_672


def three_ranks(workloads, *flags):
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        3,
        "--standalone",
        "--local-addr",
        "127.0.0.1",
    ]
    return [*torchrun, workloads / "train_ddp.py", "--steps", STEPS, *flags]


@pytest.fixture
def soon(tmp_path):
    (tmp_path / "c.toml").write_text('capture.hang_after = "5s"')
    return ["-c", tmp_path / "c.toml"]


@pytest.mark.parametrize(
    ("parallel", "operation", "size"),
    [("ddp", "all_reduce", GRADIENT_BYTES), ("fsdp", "reduce_scatter", None), ("ring", "send", 64 * 256 * 4)],
)
def test_every_rank_has_each_steps_operation_once(capture, workloads, parallel, operation, size):
    capture.run(*three_ranks(workloads, "--parallel", parallel))
    rows = capture.table("collectives").sort_values(["rank", "launch_ns"])
    print(rows.groupby(["name", "bytes", "communicator"]).size(), capture.table("communicators"))
    own = rows[rows.name == operation]
    # The ring's first send comes before the first forward pass, and so before step 0.
    expected = [-1 if parallel == "ring" else 0, *range(1, STEPS)]
    assert list(own.fillna({"step": -1}).groupby("rank").step.apply(list)) == [expected] * 3
    assert own.duration_ns.notna().all() and own.bytes.nunique() == 1 and size in (None, own.bytes.iloc[0])
    numbered = own.groupby("rank").apply(lambda it: list(zip(it.communicator, it.sequence, strict=True)))
    assert numbered[0] == numbered[1] == numbered[2]
    assert parallel != "ring" or sorted(rows[rows.name == "recv"].sequence) == sorted(own.sequence)


def test_the_late_rank_is_named_and_its_time_went_on_the_host(capture, workloads):
    capture.run(*three_ranks(workloads, "--late", 2, 60))
    late = capture.report()["late_ranks"]
    print(late)
    assert [(it["rank"], it["cause"], it["host_cause"]) for it in late] == [(2, "host", "python")]


@pytest.mark.parametrize("killed", [False, True])
def test_the_absent_rank_is_named(capture, workloads, soon, killed):
    command = capture.command(*three_ranks(workloads, "--absent", 1, 20), flags=soon)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        silent = 0
        for line in run.stderr:
            print(line, end="")
            silent += "has finished no work" in line and "all_reduce" in line
            if killed and silent == 2:
                time.sleep(2.5)
                for pid in [run.pid, *descendants(run.pid)]:
                    os.kill(pid, signal.SIGKILL)
                break
    subprocess.run([GPUTAP, "recover", capture.folder], check=True)
    hang = next(it for it in capture.report()["hangs"] if it["collective"] == "all_reduce")
    print(hang)
    assert (hang["missing_ranks"], hang["waiting_ranks"], hang["resumed"]) == ([1], [0, 2], not killed)
    odd, *others = hang["stacks"]
    sleep = (workloads / "train_ddp.py").read_text().splitlines().index("            time.sleep(args.absent[1])") + 1
    assert (odd["ranks"], odd["function"], odd["line"]) == ([1], "main", sleep) and len(others) == 1
    if not killed:
        waiting, absent = (
            capture.table("steps").query(f"rank < 2 and step == {STEPS // 2}").sort_values("rank").duration_ns
        )
        assert math.isnan(waiting) and absent > 19e9


def descendants(pid):
    for task in os.listdir(f"/proc/{pid}/task"):
        with open(f"/proc/{pid}/task/{task}/children") as children:
            for child in map(int, children.read().split()):
                yield from [child, *descendants(child)]


def test_a_stuck_kernel_is_named_and_kept_once(capture, compiled, soon):
    capture.run(compiled("stall"), 9, flags=soon)
    kernels = capture.table("kernels")
    assert "wait_for_peer" in capture.table("hangs").name.iloc[0]
    assert (len(kernels), kernels.duration_ns.isna().sum(), kernels.unfinished.count()) == (101, 1, 1)
