"""Whether memory, file descriptors and the time to exit grow with the length of a run. Needs a C compiler and no GPU.

The job is the tests' stand-in for a CUDA job. Each step opens a range with a new name and replays a graph, a process
comes and goes every 100 steps, and the correlation ids wrap.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from subprocess import PIPE

STANDIN = Path(__file__).resolve().parents[1] / "tests/standin"
STEP = "push=step push-numbered=range repeat=100 { kernel=k } graph=7 pop pop"
RECORDS_IN_A_STEP = 210


def build(folder: Path) -> Path:
    library, job = folder / "libcupti.so.13", folder / "job"
    sources = [STANDIN / name for name in ("cupti.c", "cupti_hardware.c", "cuda.c")]
    options = ["-O2", "-shared", "-fPIC", "-DMAJOR=13", f"-Wl,-soname,{library.name}"]
    subprocess.run(["cc", *options, "-o", library, *sources, "-ldl"], check=True)
    subprocess.run(["cc", "-O2", "-pthread", "-o", job, STANDIN / "job.c", library, "-Wl,-rpath,$ORIGIN"], check=True)
    return job


def peak_mb(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024 / 1e6


def measure(gputap: str, records: int, stalled: bool) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        scratch, rounds = Path(name), -(-records // (100 * RECORDS_IN_A_STEP))
        flags, pace = ["--lossless"], ""
        if stalled:
            # A pipe that nobody reads. The job is paced, since it cannot be made to wait for one sink and not another.
            os.mkfifo(scratch / "pipe.jsonl")
            os.open(scratch / "pipe.jsonl", os.O_RDWR)
            flags, pace = ["-f", "parquet", "jsonl", "-o", str(scratch / "pipe.jsonl")], "sleep=1"
        work = f"repeat={rounds} {{ repeat=100 {{ {STEP} {pace} }} fork {{ push-numbered=worker pop }} }}"
        job = [str(build(scratch)), *f"cuda correlation=4294900000 {work} say=done listen".split()]
        command = [gputap, "run", "-d", str(scratch / "out"), *flags, "--", *job]
        run = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True)
        assert run.stdin and run.stdout and run.stderr
        run.stdout.readline()
        figures = {
            "The job's peak, MB": peak_mb(int(Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split()[0])),
            "File descriptors": len(os.listdir(f"/proc/{run.pid}/fd")),
        }
        run.stdin.close()
        start, said = time.monotonic(), run.stderr.read()
        _, status, usage = os.wait4(run.pid, 0)
        places = set(re.findall(r"Lost .* in the (\w+)", said))
        if status or f"{rounds * 10_700:,} kernels" not in said or places != ({"file"} if stalled else set()):
            sys.exit(said)
        return {"gputap's peak, MB": usage.ru_maxrss * 1024 / 1e6, **figures, "Exit, s": time.monotonic() - start}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gputap", default="gputap")
    parser.add_argument("--records", type=int, default=100_000_000)
    parser.add_argument("--stalled", action="store_true", help="add a sink that is stalled for good")
    args = parser.parse_args()

    small, large = (measure(args.gputap, records, args.stalled) for records in (args.records // 10, args.records))
    print(f"| | {args.records:,} records | A tenth | Ratio |\n|---|---|---|---|")
    for what, figure in large.items():
        print(f"| {what} | {figure:.3g} | {small[what]:.3g} | {figure / small[what]:.2f} |")


if __name__ == "__main__":
    main()
