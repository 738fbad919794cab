"""What CUPTI adds to each kernel on an NVIDIA GPU, under each of its settings. Needs what overhead.py does, and nvcc.

The kernels run back to back on one stream, with the host far ahead, as in a GPU-bound step.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

from overhead import HERE, Contender, floor

KERNELS, SPIN = 30_000, 500
TRACING = "kernel,launchapi,timer"
SETTINGS = {
    "CUPTI alone": {},
    "No launch records": {"PROBE": "kernel,timer"},
    "No flushes": {"PROBE": "kernel,launchapi"},
    "Buffers of 256 KiB": {"KB": "256"},
    "Buffers of 32 MiB": {"KB": "32768"},
    "Buffers of 32 MiB on the GPU": {"DEVICE_KB": "32768"},
    "The GPU writes to pinned memory": {"PROBE": f"{TRACING},pinned"},
    "One buffer for all threads": {"PROBE": f"{TRACING},onebuffer"},
}


def microseconds(contender: Contender, program: Path) -> float:
    command = [*contender.before, str(program), "1", str(KERNELS), str(SPIN)]
    said = subprocess.check_output(command, env=os.environ | contender.environment, text=True)
    return float(said.rpartition("=")[2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gputap", default="gputap")
    parser.add_argument("--toolkit", type=Path, default=Path("/usr/local/cuda"))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        program, usual = Path(scratch, "multistream"), floor(Path(scratch), args.toolkit).environment
        source = HERE.parent / "workloads/multistream.cu"
        subprocess.run(["nvcc", "-O2", "-arch=native", "-o", program, source], check=True)
        contenders = {name: Contender(environment=usual | changed) for name, changed in SETTINGS.items()}
        contenders["gputap"] = Contender(before=[args.gputap, "run", "-d", f"{scratch}/gputap", "--"])
        bare, added = [], defaultdict(list)
        for _ in range(args.rounds):
            bare.append(microseconds(Contender(), program))
            for name, contender in contenders.items():
                added[name].append(microseconds(contender, program) - bare[-1])
    print(f"A kernel takes {statistics.mean(bare):.2f} µs ({min(bare):.2f} to {max(bare):.2f}) with no profiler")
    for name, rounds in added.items():
        print(f"| {name} | {statistics.mean(rounds):+.2f} µs ({min(rounds):+.2f} to {max(rounds):+.2f}) |")


if __name__ == "__main__":
    main()
