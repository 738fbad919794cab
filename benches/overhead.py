"""What each profiler adds to a training step on an NVIDIA GPU, against processes that never loaded CUPTI.

Equal jobs run side by side and take short turns in shuffled order, so that all meet the same clocks and the same load
on the host. Two processes differ by themselves, so each contender has several. An interval resamples both the processes
and the rounds. Needs PyTorch for CUDA 13, g++ and the CUDA toolkit.
"""

import argparse
import contextlib
import itertools
import json
import operator
import os
import random
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
BARE, BUDGET, FULL, FLOOR = "No profiler", "gputap --max-overhead 1%", "gputap", "CUPTI alone"
PEERS = ["Nsight Systems", "torch.profiler"]
TURN_STEPS = {"gpu": 5, "launch": 10, "graph": 30}
# torch.profiler takes seconds to end a turn.
PEER_ROUNDS = 4

# For each process, the mean step of each round.
Times = list[list[float]]


@dataclass
class Contender:
    before: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)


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
        self.output = output

    def wait_until_ready(self) -> None:
        assert self.stdout and "ready\n" in self.stdout, f"{self.args!r} did not start"

    def turn(self, steps: int) -> float:
        assert self.stdout
        print(steps, file=self.stdin, flush=True)
        return float(self.stdout.readline())


def take_turns(jobs: dict[str, list[Job]], shape: str, rounds: int, seconds: float) -> dict[str, Times]:
    times: dict[str, Times] = {name: [[] for _ in processes] for name, processes in jobs.items()}
    order = [(name, index) for name, processes in jobs.items() for index in range(len(processes))]
    for name, index in order:
        jobs[name][index].wait_until_ready()
    for name, index in order:
        jobs[name][index].turn(2 if name in PEERS else 2 * TURN_STEPS[shape])
    began = time.monotonic()
    for number in itertools.takewhile(lambda _: time.monotonic() - began < seconds, range(rounds)):
        for name, index in random.sample(order, len(order)):
            if name not in PEERS or number < PEER_ROUNDS:
                times[name][index].append(jobs[name][index].turn(TURN_STEPS[shape]))
    return times


def estimate(times: dict[str, Times], names: list[str], figure: Callable[[list[float]], float]) -> str:
    """`figure` gets what each of `names` adds, in percent. The result has its 95% interval."""

    def once(choose: Callable[[list[Any]], list[Any]]) -> float:
        rounds = choose(list(range(min(len(times[name][0]) for name in names))))
        bare, *others = [
            statistics.fmean(it[at] for it in choose(times[name]) for at in rounds) for name in [BARE, *names]
        ]
        return figure([100 * (other / bare - 1) for other in others])

    low, *_, high = statistics.quantiles([once(lambda all: random.choices(all, k=len(all))) for _ in range(2000)], n=40)
    return f"{once(list):+.2f} ({low:+.2f} to {high:+.2f})"


def print_costs(times: dict[str, Times]) -> None:
    print(f"{BARE}: {1e3 * statistics.fmean(map(statistics.fmean, times[BARE])):.2f} ms")
    for name in list(times)[1:]:
        print(f"{name}: {estimate(times, [name], lambda added: added[0])} %")
    print(f"{FULL} above {FLOOR}: {estimate(times, [FULL, FLOOR], lambda added: added[0] - added[1])} points")
    if PEERS[0] in times:
        print(
            f"{FULL} over the cheaper peer: {estimate(times, [FULL, *PEERS], lambda added: added[0] / min(added[1:]))}"
        )


def largest_error(report: dict[str, Any], full: dict[str, Any], key: str, *names: str) -> float:
    name = operator.itemgetter(*names)
    estimates = {name(row): row["total_ns"] for row in report[key]}
    return max(abs(estimates.get(name(row), 0) / row["total_ns"] - 1) for row in full[key][:10])


def print_own_figures(gputap: str, sampled: list[Job], whole: Job) -> None:
    """What gputap says that the budget cost, and how far its estimates are from a full trace."""
    full, *reports = (
        json.loads(subprocess.check_output([gputap, "report", it.output, "-f", "json"])) for it in [whole, *sampled]
    )
    for report in reports:
        kernels = largest_error(report, full, "top_kernels", "name")
        lines = largest_error(report, full, "top_lines", "file", "line")
        steps = f"{report['steps']['count']} of {full['steps']['count']} steps, complete: {report['complete']}"
        print(f"  {steps}; top ten kernels within {kernels:.1%}, lines within {lines:.1%}; {report['overhead']}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gputap", default="gputap")
    parser.add_argument("--nsys", help="the program; without it, the peers are left out")
    parser.add_argument("--toolkit", type=Path, default=Path("/usr/local/cuda"))
    parser.add_argument("--shape", choices=TURN_STEPS, required=True)
    parser.add_argument("--processes", type=int, default=4, help="of each contender but the peers")
    parser.add_argument("--rounds", type=int, default=60)
    parser.add_argument("--seconds", type=float, default=3600, help="begin no round after this long")
    parser.add_argument("--keep", type=Path, help="a folder for gputap's outputs and the times")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary:
        scratch = args.keep or Path(temporary)
        scratch.mkdir(parents=True, exist_ok=True)
        run = [args.gputap, "run", "-d", "{output}"]
        contenders = {
            BARE: Contender(),
            BUDGET: Contender([*run, "--max-overhead", "1%", "--"]),
            FULL: Contender([*run, "--"]),
            FLOOR: floor(Path(temporary), args.toolkit),
        }
        if args.nsys:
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
            contenders |= {PEERS[0]: Contender([args.nsys, *nsys]), PEERS[1]: Contender(after=["--torch-profiler"])}
        with contextlib.ExitStack() as running:
            jobs = {}
            for number, (name, contender) in enumerate(contenders.items()):
                outputs = [scratch / f"{number}-{index}" for index in range(1 if name in PEERS else args.processes)]
                jobs[name] = [running.enter_context(Job(contender, args.shape, output)) for output in outputs]
            times = take_turns(jobs, args.shape, args.rounds, args.seconds)
            for job in (job for processes in jobs.values() for job in processes if job.stdin):
                job.stdin.close()  # type: ignore[union-attr]
            (scratch / "times.json").write_text(json.dumps(times))
            print_costs(times)
        print_own_figures(args.gputap, jobs[BUDGET], jobs[FULL][0])


if __name__ == "__main__":
    main()
