"""What each profiler adds to a training step on an NVIDIA GPU, against processes that never loaded CUPTI.

Equal jobs run side by side in groups, each of which has one process of each contender. Those of a group take short
turns one after another, in shuffled order, so that they meet the same clocks and the same load on the host. Each group
gives its own figures, and an interval is Student's for their mean. Needs PyTorch for CUDA 13, g++ and the CUDA toolkit.
"""

import argparse
import contextlib
import itertools
import json
import math
import operator
import os
import random
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
BARE, BUDGET, FULL, FLOOR = "No profiler", "gputap --max-overhead 1%", "gputap", "CUPTI alone"
PEERS = ["Nsight Systems", "torch.profiler"]
TURN_STEPS = {"gpu": 5, "launch": 6, "graph": 30}
# The 97.5th percentile of Student's distribution, by the number of groups.
STUDENT = {2: 12.71, 3: 4.30, 4: 3.18, 5: 2.78, 6: 2.57, 7: 2.45, 8: 2.36}

# For each contender of a group, the mean step of each of its rounds.
Times = dict[str, list[float]]


@dataclass
class Contender:
    before: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    # It takes part in only so many of the groups, and in the first so many rounds.
    groups: int = sys.maxsize
    rounds: int = sys.maxsize


def floor(scratch: Path, toolkit: Path) -> Contender:
    """CUPTI alone, recording what gputap records by default and throwing it away."""
    wheel = Path(sysconfig.get_paths()["purelib"]) / "nvidia/cu13"
    cupti, library = wheel / "lib/libcupti.so.13", scratch / "floor.so"
    options = ["-O2", "-shared", "-fPIC", "-w", f"-I{wheel}/include", f"-I{toolkit}/include", f"-Wl,-rpath,{wheel}/lib"]
    subprocess.run(["g++", *options, "-o", library, HERE / "cupti_floor.cpp", cupti], check=True)
    injected = {"CUDA_INJECTION64_PATH": str(library), "NVTX_INJECTION64_PATH": str(cupti)}
    return Contender(environment={"PROBE": "kernel,launchapi,nvtx,timer", "MS": "500", **injected})


class Job(subprocess.Popen[str]):
    def __init__(self, contender: Contender, shape: str, output: Path) -> None:
        cores = map(str, sorted(os.sched_getaffinity(0))[-4:])
        job = [sys.executable, str(HERE.parent / "workloads/take_turns.py"), shape, "--cores", *cores, *contender.after]
        command = [word.format(output=output) for word in contender.before] + job
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        super().__init__(command, env=os.environ | contender.environment, text=True, **pipes)
        self.output, self.rounds = output, contender.rounds

    def wait_until_ready(self) -> None:
        assert self.stdout and "ready\n" in self.stdout, f"{self.args!r} did not start"

    def turn(self, steps: int) -> float:
        assert self.stdout
        print(steps, file=self.stdin, flush=True)
        return float(self.stdout.readline())


def take_turns(groups: list[dict[str, Job]], shape: str, rounds: int, seconds: float) -> list[Times]:
    times: list[Times] = [{name: [] for name in group} for group in groups]
    jobs = [job for group in groups for job in group.values()]
    for job in jobs:
        job.wait_until_ready()
    for name, job in (entry for group in groups for entry in group.items()):
        job.turn(1 if name == PEERS[1] else 2 * TURN_STEPS[shape])
    began = time.monotonic()
    for number in itertools.takewhile(lambda _: time.monotonic() - began < seconds, range(rounds)):
        for group, own_times in zip(groups, times, strict=True):
            for name, job in random.sample(list(group.items()), len(group)):
                if number < job.rounds:
                    own_times[name].append(job.turn(TURN_STEPS[shape]))
    return times


def added(times: Times, name: str) -> float:
    """What a contender adds to the bare step of the same rounds, in percent."""
    return 100 * (sum(times[name]) / sum(times[BARE][: len(times[name])]) - 1)


def interval(figures: list[float]) -> str:
    mean = statistics.fmean(figures)
    margin = STUDENT[len(figures)] * statistics.stdev(figures) / math.sqrt(len(figures))
    return f"{mean:+.2f} ({mean - margin:+.2f} to {mean + margin:+.2f})"


def print_costs(times: list[Times]) -> None:
    print(f"{BARE}: {1e3 * statistics.fmean(statistics.fmean(it[BARE]) for it in times):.2f} ms")
    for name in list(times[0])[1:]:
        print(f"{name}: {interval([added(it, name) for it in times if name in it])} %")
    if FULL in times[0]:
        print(f"{FULL} above {FLOOR}: {interval([added(it, FULL) - added(it, FLOOR) for it in times])} points")
    for peer in (peer for peer in PEERS if peer in times[0]):
        print(f"{FULL} over {peer}: {interval([added(it, FULL) / added(it, peer) for it in times if peer in it])}")


def largest_error(report: dict[str, Any], full: dict[str, Any], key: str, *names: str) -> str:
    """Of the top ten, and of those among them that have a thousandth of the first one's time or more."""
    name, top = operator.itemgetter(*names), full[key][:10]
    estimates = {name(row): row["total_ns"] for row in report[key]}
    errors = [abs(estimates.get(name(row), 0) / row["total_ns"] - 1) for row in top]
    weighty = sum(1000 * row["total_ns"] >= top[0]["total_ns"] for row in top)
    return f"{max(errors):.1%} ({max(errors[:weighty]):.1%} for the first {weighty})"


def print_own_figures(gputap: str, groups: list[dict[str, Job]]) -> None:
    """What gputap says that the budget cost, and how far its estimates are from a full trace, as a second one is."""
    full, *reports = (
        json.loads(subprocess.check_output([gputap, "report", job.output, "-f", "json"]))
        for job in [groups[0][FULL], groups[1][FULL], *(group[BUDGET] for group in groups)]
    )
    for report in reports:
        kernels = largest_error(report, full, "top_kernels", "name")
        lines = largest_error(report, full, "top_lines", "file", "line")
        steps = f"{report['steps']['count']} of {full['steps']['count']} steps, complete: {report['complete']}"
        print(
            f"  {steps}; top ten kernels within {kernels}, lines within {lines}; {report['overhead'] or 'a full trace'}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gputap", default="gputap")
    parser.add_argument("--nsys", help="the program; without it, the peers are left out")
    parser.add_argument("--budget-only", action="store_true", help="leave out all that trace every kernel")
    parser.add_argument("--toolkit", type=Path, default=Path("/usr/local/cuda"))
    parser.add_argument("--shape", choices=TURN_STEPS, required=True)
    parser.add_argument("--groups", type=int, choices=STUDENT, default=5)
    parser.add_argument("--rounds", type=int, default=60)
    parser.add_argument("--seconds", type=float, default=3600, help="begin no round after this long")
    parser.add_argument("--keep", type=Path, help="a folder for gputap's outputs and the times")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary:
        scratch = args.keep or Path(temporary)
        scratch.mkdir(parents=True, exist_ok=True)
        run = [args.gputap, "run", "-d", "{output}"]
        contenders = {BARE: Contender(), BUDGET: Contender([*run, "--max-overhead", "1%", "--"])}
        if not args.budget_only:
            contenders |= {FULL: Contender([*run, "--"]), FLOOR: floor(Path(temporary), args.toolkit)}
        if args.nsys:
            peer_groups = 4 if args.groups > 4 else 3
            nsys = [
                "profile",
                "-t",
                "cuda,nvtx",
                "-s",
                "none",
                "--cpuctxsw=none",
                "--python-sampling=true",
                "-o",
                "{output}",
            ]
            contenders[PEERS[0]] = Contender([args.nsys, *nsys], groups=peer_groups, rounds=args.rounds // 2)
            # It takes seconds to end a turn.
            contenders[PEERS[1]] = Contender(after=["--torch-profiler"], groups=peer_groups - 1, rounds=3)
        with contextlib.ExitStack() as running:
            groups: list[dict[str, Job]] = [{} for _ in range(args.groups)]
            for number, (name, contender) in enumerate(contenders.items()):
                for index, group in enumerate(groups[: contender.groups]):
                    group[name] = running.enter_context(Job(contender, args.shape, scratch / f"{number}-{index}"))
            times = take_turns(groups, args.shape, args.rounds, args.seconds)
            for job in (job for group in groups for job in group.values()):
                job.stdin.close()  # type: ignore[union-attr]
            (scratch / "times.json").write_text(json.dumps(times))
            print_costs(times)
        if not args.budget_only:
            print_own_figures(args.gputap, groups)


if __name__ == "__main__":
    main()
