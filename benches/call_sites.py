"""What call sites and host samples add to a step on an NVIDIA GPU, to the job's memory, and to a kernel's Parquet.

One process switches them off and on in short, shuffled turns, and each turn is divided by the turn without them in its
round. torch.profiler with stacks and shapes takes turns in the same way, in a process without gputap.
"""

import argparse
import contextlib
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow.parquet

WORKLOADS = Path(__file__).resolve().parents[1] / "workloads"
# gputap follows a switch within 33 ms.
SETTLING_STEPS, TURN_STEPS = 3, 5
PARTS = ["call_sites", "host_samples", "torch.profiler"]
Mode = Callable[[], contextlib.AbstractContextManager[object]]


@contextlib.contextmanager
def without(part: str) -> Iterator[None]:
    switch = getattr(sys.modules["_gputap.native"], f"switch_{part}")
    switch(False)
    yield
    switch(True)


def take_turns(part: str, rounds: dict[str, int]) -> None:
    sys.path.append(str(WORKLOADS))
    import torch
    import train_gpt

    def profiled() -> contextlib.AbstractContextManager[object]:
        return torch.profiler.profile(with_stack=True, record_shapes=True)

    modes: list[Mode] = [contextlib.nullcontext, profiled]
    if part != "torch.profiler":
        modes = [lambda: without(part), contextlib.nullcontext]
    model, optimizer = train_gpt.build()

    def turn(mode: Mode, tokens: torch.Tensor) -> float:
        with mode():
            times = [train_gpt.step(model, optimizer, tokens)[0] for _ in range(SETTLING_STEPS + TURN_STEPS)]
        return statistics.median(times[SETTLING_STEPS:])

    for shape, count in rounds.items():
        tokens = torch.randint(train_gpt.VOCABULARY, train_gpt.SHAPES[shape], device="cuda")
        for _ in range(4):
            turn(modes[1], tokens)
        ratios, bases = [], []
        for _ in range(count):
            times = {mode: turn(mode, tokens) for mode in random.sample(modes, 2)}
            ratios.append(100 * (times[modes[1]] / times[modes[0]] - 1))
            bases.append(times[modes[0]])
        medians = [statistics.median(random.choices(ratios, k=count)) for _ in range(1000)]
        low, *_, high = statistics.quantiles(medians, n=40)
        print(f"{part}, {shape}-bound step of {statistics.median(bases) * 1e3:.1f} ms:", end=" ")
        print(f"{statistics.median(ratios):+.2f}% (95% interval {low:+.2f} to {high:+.2f})", flush=True)


def processor_seconds(pid: int) -> float:
    """Of the process alone, without its children."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def footprint(gputap: str, folder: Path, settings: str) -> tuple[float, float, float]:
    """The job's MB, the call sites' bytes of Parquet for each kernel, and gputap's share of a core during steps."""
    config = folder.with_suffix(".toml")
    config.write_text(settings)
    job = [sys.executable, str(WORKLOADS / "train_gpt.py"), "--shape", "launch", "--steps", "600"]
    command = [gputap, "run", "-c", str(config), "-d", str(folder), "--", *job]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as run:
        shares = []
        while run.poll() is None:
            before = processor_seconds(run.pid)
            time.sleep(2)
            shares.append((processor_seconds(run.pid) - before) / 2)
        output = run.communicate()[0]
    files = list(folder.glob("*/*/*/*.parquet"))
    kernels = sum(pyarrow.parquet.read_metadata(file).num_rows for file in files if file.parts[-4] == "kernels")
    size = 0
    for file in files:
        metadata = pyarrow.parquet.read_metadata(file)
        groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
        columns = [group.column(column) for group in groups for column in range(group.num_columns)]
        own = [it for it in columns if it.path_in_schema == "call_site" or file.parts[-4].startswith("call_site")]
        size += sum(column.total_compressed_size for column in own)
    return float(output.split(" rss_mb=")[1].split()[0]), size / kernels, statistics.mean(shares[-6:-2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gputap", default="gputap")
    parser.add_argument("--rounds", type=int, default=120, help="of the launch-bound step; the other has an eighth")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--turns", choices=PARTS, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.turns:
        rounds = args.rounds // (20 if args.turns == "torch.profiler" else 1)
        return take_turns(args.turns, {"launch": rounds, "gpu": max(rounds // 8, 3)})

    turns = [sys.executable, __file__, "--rounds", str(args.rounds), "--turns"]
    with tempfile.TemporaryDirectory() as scratch:
        for part in args.parts:
            under = [] if part == "torch.profiler" else [args.gputap, "run", "-d", f"{scratch}/turns", "--"]
            subprocess.run([*under, *turns, part], check=True)
        memory, size, share = footprint(args.gputap, Path(scratch, "all"), "")
        print(f"call sites take {size:.2f} bytes of Parquet for each kernel")
        for part in [part for part in args.parts if part != "torch.profiler"]:
            less_memory, _, less_share = footprint(args.gputap, Path(scratch, part), f"capture.{part} = false")
            more_mb, more_share = memory - less_memory, share - less_share
            print(f"{part} add {more_mb:.0f} MB to the job, and {more_share:.1%} of a core to gputap")


if __name__ == "__main__":
    main()
