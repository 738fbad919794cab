"""What the light preset adds to the GPU-bound step on an NVIDIA GPU, and gputap's own processor time. Needs PyTorch.

Three equal jobs take turns of ten steps, so that all meet the same temperature and clocks.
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

JOB = [sys.executable, str(Path(__file__).resolve().parents[1] / "workloads/on_request.py")]
PRESETS = ("full", "light")
Job = subprocess.Popen[str]


def step_ms(job: Job, steps: int) -> float:
    assert job.stdout
    print("train", steps, file=job.stdin, flush=True)
    return float(json.loads(job.stdout.readline())["step_ms"])


def processor_share(job: Job, steps: int) -> float:
    """Of gputap alone, without its children."""

    def seconds() -> float:
        fields = Path(f"/proc/{job.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    before, start = seconds(), time.monotonic()
    step_ms(job, steps)
    return (seconds() - before) / (time.monotonic() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gputap", default="gputap")
    parser.add_argument("--minutes", type=int, default=2, help="each has one sample, and is a round")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as running:
        commands = {it: [args.gputap, "run", "--preset", it, "-d", f"{scratch}/{it}", "--", *JOB] for it in PRESETS}
        jobs = {
            name: running.enter_context(subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True))
            for name, command in {"bare": JOB, **commands}.items()
        }
        # Past the warm-up, and the sample that begins with the job.
        for job in jobs.values():
            step_ms(job, 40)
        rounds = []
        for _ in range(args.minutes):
            end, turns = time.monotonic() + 60, []
            while time.monotonic() < end:
                turns.append({name: step_ms(job, 10) for name, job in jobs.items()})
            rounds.append({name: statistics.mean(turn[name] for turn in turns) for name in jobs})
        for name in PRESETS:
            added = [100 * (it[name] / it["bare"] - 1) for it in rounds]
            spread = f"{statistics.mean(added):+.2f}% ({min(added):+.2f} to {max(added):+.2f})"
            print(f"{name}: {spread}; gputap takes {100 * processor_share(jobs[name], 300):.1f}% of a core", flush=True)


if __name__ == "__main__":
    main()
