"""What `gputap convert` takes in memory, for each reader, as the input grows tenfold.

It makes a torch.profiler trace like a training job's at two sizes, and has gputap turn each into the other formats.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

LAUNCHES = 500
NAME = "void at::native::vectorized_elementwise_kernel<4, at::native::Functor{}<float>, std::array<char*, 3ul> >(int)"


def write_trace(path: Path, size: int) -> None:
    def event(category: str, name: str, start: float, length: float, args: str = "") -> str:
        place = '"pid": 0, "tid": 7' if category == "kernel" else '"pid": 9, "tid": 9'
        times = f'"ts": {start:.3f}, "dur": {length:.3f}'
        return f'{{"ph": "X", "cat": "{category}", "name": "{name}", {place}, {times}, "args": {{{args}}}}},\n'

    with path.open("w") as out:
        out.write('{"traceEvents": [\n')
        step = 0
        while out.tell() < size:
            first = step * LAUNCHES
            out.write(event("user_annotation", f"ProfilerStep#{step}", 50 * first, 50 * LAUNCHES))
            for launch in range(first, first + LAUNCHES):
                start, link = 50 * launch + launch * 7919 % 1000 / 1000, f'"correlation": {launch + 1}'
                shape = f'{link}, "device": 0, "stream": 7, "grid": [{launch % 97 + 1}, 1, 1], "block": [128, 1, 1]'
                out.write(event("cpu_op", f"aten::op{launch % 40}", start, 20, f'"External id": {launch}'))
                out.write(event("cuda_runtime", "cudaLaunchKernel", start + 5, 6, link))
                out.write(event("kernel", NAME.format(launch % 50), start + 30, launch * 104729 % 40_000 / 1000, shape))
            step += 1
        out.write('{"ph": "M"}], "baseTimeNanoseconds": 1790000000000000000}')


def convert(gputap: str, source: Path, target: Path, kind: str) -> float:
    """Its peak memory in MB."""
    command = [gputap, "convert", "-i", str(source), "-d", str(target), "-f", kind]
    _, status, usage = os.wait4(subprocess.Popen(command, stderr=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return usage.ru_maxrss * 1024 / 1e6


def measure(gputap: str, size: int, kinds: list[str]) -> dict[str, tuple[float, float]]:
    """For each format: the input's MB, and the memory of turning it into Parquet."""
    with tempfile.TemporaryDirectory() as name:
        scratch, figures = Path(name), {}
        write_trace(scratch / "trace.json", size)
        figures["torch.profiler"] = (size / 1e6, convert(gputap, scratch / "trace.json", scratch / "first", "parquet"))
        for kind in kinds:
            convert(gputap, scratch / "first", scratch / kind, kind)
            megabytes = sum(path.stat().st_size for path in (scratch / kind).rglob("*")) / 1e6
            figures[kind] = (megabytes, convert(gputap, scratch / kind, scratch / "back", "parquet"))
            shutil.rmtree(scratch / kind)
        return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gputap", default="gputap")
    parser.add_argument("--megabytes", type=int, default=2000, help="the size of the larger trace")
    parser.add_argument("--formats", nargs="*", default=["parquet", "rocpd", "csv", "json"])
    args = parser.parse_args()

    small, large = (measure(args.gputap, args.megabytes * unit, args.formats) for unit in (100_000, 1_000_000))
    print("| Input | Size | Peak memory | At a tenth of the size | Ratio |\n|---|---|---|---|---|")
    for kind, (size, memory) in large.items():
        tenth = small[kind][1]
        print(f"| {kind} | {size:,.0f} MB | {memory:.0f} MB | {tenth:.0f} MB | {memory / tenth:.2f} |")


if __name__ == "__main__":
    main()
