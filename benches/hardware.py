"""What counters, PC sampling and attach cost on an NVIDIA GPU. Needs PyTorch, nvcc and ncu."""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from subprocess import PIPE

WORKLOADS = Path(__file__).resolve().parents[1] / "workloads"
COUNTER = "sm__warps_launched.sum"


def counters(run: list[str], scratch: Path, dispatches: int) -> None:
    program = scratch / "multistream"
    subprocess.run(["nvcc", "-O2", "-arch=native", "-o", program, WORKLOADS / "multistream.cu"], check=True)
    ncu = ["ncu", "--clock-control", "none", "--cache-control", "none", "--metrics", COUNTER]

    def seconds(profiler: list[str], launches: int) -> float:
        done = subprocess.run([*profiler, str(program), "1", str(launches)], check=True, capture_output=True, text=True)
        return float(re.findall(r"us_per_launch=(\S+)", done.stdout)[0]) * launches / 1e6

    # The difference leaves out what each pays once.
    ours, theirs = (
        (seconds(profiler, dispatches + 10) - seconds(profiler, 10)) / dispatches
        for profiler in ([*run, "--pmc", COUNTER, "--"], ncu)
    )
    print(f"A dispatch with a counter: {ours * 1e3:.2f} ms, ncu {theirs * 1e3:.2f} ms, ratio {ours / theirs:.2f}")


def measure(before: list[str], steps: int) -> dict[str, float]:
    """The figures that the GPU-bound job prints."""
    job = [sys.executable, str(WORKLOADS / "train_gpt.py"), "--steps", str(steps), "--shape", "gpu"]
    done = subprocess.run([*before, *job], check=True, capture_output=True, text=True)
    if before and "Lost nothing" not in done.stderr:
        sys.exit(f"{' '.join(before)} lost records:\n{done.stderr}")
    return {key: float(value) for key, value in re.findall(r"(\w+)=(\S+)", done.stdout)}


def sampling(run: list[str], rounds: int, steps: int) -> None:
    contenders = {"No profiler": [], "Tracing alone": [*run, "--"]}
    contenders |= {flag: [*run, flag, "--"] for flag in ("--pc-sampling", "--timer-counters")}
    runs = [{name: measure(it, steps) for name, it in contenders.items()} for _ in range(rounds)]
    for name in list(contenders)[1:]:
        shares = [100 * (turn[name]["mean_ms"] / turn["No profiler"]["mean_ms"] - 1) for turn in runs]
        memory = max(turn[name][key] - turn["No profiler"][key] for turn in runs for key in ("rss_mb", "peak_rss_mb"))
        print(f"{name}: {statistics.mean(shares):+.1f}% ({min(shares):+.1f} to {max(shares):+.1f}), {memory:.0f} MB")


def attach(gputap: str, scratch: Path, steps: int) -> None:
    """Two equal jobs take turns, so that both meet the same temperature and clocks. One is attached to."""
    command = [sys.executable, str(WORKLOADS / "on_request.py")]
    ours, other = (subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True) for _ in range(2))

    def train(job: subprocess.Popen[str], count: int, meanwhile: list[str]) -> float:
        assert job.stdout
        print("train", count, file=job.stdin, flush=True)
        subprocess.run(meanwhile or ["true"], check=True, capture_output=True)
        return float(json.loads(job.stdout.readline())["step_ms"])

    def ratio(turns: int) -> float:
        return statistics.mean(train(ours, 10, []) / train(other, 10, []) for _ in range(turns))

    with ours, other:
        ratio(2)
        before = ratio(steps // 10)
        for _ in range(3):
            train(ours, 25, [gputap, "attach", str(ours.pid), "--duration", "1s", "-d", str(scratch)])
        print(f"After three attaches: {100 * (ratio(steps // 10) / before - 1):+.1f}%")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gputap", default="gputap")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--dispatches", type=int, default=1000)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        run = [args.gputap, "run", "-d", scratch]
        counters(run, Path(scratch), args.dispatches)
        sampling(run, args.rounds, args.steps)
        attach(args.gputap, Path(scratch), args.steps)


if __name__ == "__main__":
    main()
