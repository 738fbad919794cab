"""What each preset adds to the GPU-bound step on an NVIDIA GPU, and gputap's own processor time.

Equal jobs take turns of a few steps, so that all meet the same temperature and clocks. A search sets CUPTI alone beside
one preset: with each of its settings, or in each part of what stays on between samples. Needs what overhead.py does.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from subprocess import PIPE

from overhead import HERE, Contender, floor

JOB = [sys.executable, str(HERE.parent / "workloads/on_request.py")]
BARE, TURN_STEPS = "No profiler", 15
USUAL = "kernel,launchapi,nvtx,timer"
SETTINGS = {
    "CUPTI alone": {},
    "No launch records": {"PROBE": "kernel,nvtx,timer"},
    "No flushes": {"PROBE": "kernel,launchapi,nvtx"},
    "Buffers of 256 KiB": {"KB": "256"},
    "Buffers of 32 MiB, on the GPU too": {"KB": "32768", "DEVICE_KB": "32768"},
    "The GPU writes to pinned memory": {"PROBE": f"{USUAL},pinned"},
    "One buffer for all threads": {"PROBE": f"{USUAL},onebuffer"},
}
PARTS = {"Launch callbacks alone": {"PROBE": "cb"}, "Tracing switched off again": {"PROBE": "kernel,off"}}
SEARCHES = {"settings": ("full", SETTINGS), "parts": ("light", PARTS)}
Job = subprocess.Popen[str]


def start(contender: Contender) -> Job:
    environment = os.environ | contender.environment
    return subprocess.Popen([*contender.before, *JOB], env=environment, stdin=PIPE, stdout=PIPE, text=True)


def step_ms(job: Job, steps: int) -> float:
    assert job.stdout
    print("turn", steps, file=job.stdin, flush=True)
    return float(json.loads(job.stdout.readline())["step_ms"])


def one_round(jobs: dict[str, Job], seconds: int) -> dict[str, float]:
    end, turns = time.monotonic() + seconds, []
    while time.monotonic() < end:
        turns.append({name: step_ms(job, TURN_STEPS) for name, job in jobs.items()})
    return {name: statistics.mean(turn[name] for turn in turns) for name in jobs}


def processor_share(job: Job, steps: int) -> float:
    """Of gputap alone, without its children."""

    def seconds() -> float:
        fields = Path(f"/proc/{job.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    before, began = seconds(), time.monotonic()
    step_ms(job, steps)
    return (seconds() - before) / (time.monotonic() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gputap", default="gputap")
    parser.add_argument("--toolkit", type=Path, default=Path("/usr/local/cuda"))
    parser.add_argument("--search", choices=SEARCHES)
    parser.add_argument("--rounds", type=int, default=2, help="of a minute, and so one sample; in a search, of a turn")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as running:
        presets = [SEARCHES[args.search][0]] if args.search else ["full", "light"]
        contenders = {BARE: Contender()}
        for name in presets:
            contenders[name] = Contender(before=[args.gputap, "run", "--preset", name, "-d", f"{scratch}/{name}", "--"])
        if args.search:
            usual = floor(Path(scratch), args.toolkit).environment
            contenders |= {name: Contender(environment=usual | it) for name, it in SEARCHES[args.search][1].items()}
            contenders["No profiler, again"] = Contender()
        jobs = {name: running.enter_context(start(contender)) for name, contender in contenders.items()}
        # Past the warm-up, and the sample that begins with the job.
        for job in jobs.values():
            step_ms(job, 1 if args.search else 60)
        rounds = [one_round(jobs, 1 if args.search else 60) for _ in range(args.rounds)]
        print(f"{BARE}: {statistics.mean(it[BARE] for it in rounds):.1f} ms")
        for name in list(jobs)[1:]:
            added = [100 * (it[name] / it[BARE] - 1) for it in rounds]
            print(f"{name}: {statistics.mean(added):+.2f}% ({min(added):+.2f} to {max(added):+.2f})", flush=True)
        for name in [] if args.search else presets:
            print(f"{name}: gputap takes {100 * processor_share(jobs[name], 300):.1f}% of a core", flush=True)


if __name__ == "__main__":
    main()
