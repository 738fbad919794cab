"""What each profiler adds to a training step and to the job's memory, on an NVIDIA GPU.

Runs workloads/train_gpt.py bare and under each contender, in turn, for several rounds. Each round starts one
contender later, so that none always follows the same one. Needs PyTorch for CUDA 13, g++ and the CUDA toolkit.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import sysconfig
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
SHAPES = ("gpu", "launch")
PEERS = ("Nsight Systems", "torch.profiler")

Figures = dict[str, float]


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


def measure(contender: Contender, steps: int, shapes: tuple[str, ...] = SHAPES) -> dict[str, Figures]:
    job = [sys.executable, str(HERE.parent / "workloads/train_gpt.py"), "--steps", str(steps), "--shape", *shapes]
    command = [*contender.before, *job, *contender.after]
    done = subprocess.run(command, env=os.environ | contender.environment, capture_output=True, text=True)
    lines = dict(re.findall(r"^(gpu|launch): (.*)$", done.stdout, re.MULTILINE))
    if len(lines) != len(shapes) or (command[1] == "run" and "Lost nothing" not in done.stderr):
        sys.exit(f"{' '.join(command)} failed or lost records:\n{done.stdout}{done.stderr}")
    return {shape: {k: float(v) for k, v in re.findall(r"(\w+)=(\S+)", line)} for shape, line in lines.items()}


def report(runs: dict[str, list[dict[str, Figures]]]) -> None:
    def added(name: str, shape: str, key: str) -> list[float]:
        base = statistics.mean(run[shape][key] for run in runs["No profiler"])
        return [run[shape][key] - base for run in runs[name]]

    bare = {shape: statistics.mean(run[shape]["mean_ms"] for run in runs["No profiler"]) for shape in SHAPES}
    print("| | GPU-bound step | Launch-bound step | Job's extra memory |\n|---|---|---|---|")
    for name in runs:
        cells = []
        for shape in SHAPES:
            shares = [100 * ms / bare[shape] for ms in added(name, shape, "mean_ms")]
            mean = f"{bare[shape]:.1f} ms" if name == "No profiler" else f"{statistics.mean(shares):+.1f}%"
            cells.append(f"{mean} ({min(shares):+.1f} to {max(shares):+.1f})")
        memory = max(statistics.mean(added(name, shape, key)) for shape in SHAPES for key in ("rss_mb", "peak_rss_mb"))
        print(f"| {name} | {' | '.join(cells)} | {memory:.0f} MB |")
    for shape in SHAPES:
        cost = {name: statistics.mean(added(name, shape, "mean_ms")) for name in runs}
        peer = min(PEERS, key=lambda name: cost[name])
        print(f"{shape}: gputap adds {cost['gputap'] / cost[peer]:.2f} of what {peer} adds")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gputap", default="gputap")
    parser.add_argument("--nsys", default="nsys")
    parser.add_argument("--toolkit", type=Path, default=Path("/usr/local/cuda"))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=100)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        nsys = ["profile", "-t", "cuda,nvtx", "-s", "none", "--cpuctxsw=none", "-f", "true", "-o", f"{scratch}/nsys"]
        contenders = {
            "No profiler": Contender(),
            "CUPTI alone": floor(Path(scratch), args.toolkit),
            "gputap": Contender(before=[args.gputap, "run", "-d", f"{scratch}/gputap", "--"]),
            "Nsight Systems": Contender(before=[args.nsys, *nsys]),
            "torch.profiler": Contender(after=["--torch-profiler", "cuda"]),
        }
        names, runs = list(contenders), defaultdict(list)
        for turn in range(args.rounds):
            for name in names[turn % len(names) :] + names[: turn % len(names)]:
                runs[name].append(measure(contenders[name], args.steps))
                print(name, runs[name][-1], file=sys.stderr, flush=True)
        report(runs)


if __name__ == "__main__":
    main()
