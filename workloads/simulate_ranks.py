"""Writes the tables of a simulated job in tensor, pipeline and data-parallel groups. Needs numpy and pyarrow.

A step sends each microbatch forward and back through the pipeline, with an all-reduce in the tensor group after each
stage's compute, and ends with one in the data-parallel group. An operation ends for all once its last rank has come.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

MS = 1e6
EPOCH_NS = 1_790_000_000_000_000_000
MICROBATCHES = 2
Array = Any


class Job:
    def __init__(self, shape: tuple[int, int, int], seed: int, jitter: float) -> None:
        self.random, self.jitter = np.random.default_rng(seed), jitter
        # By stage, then data-parallel replica, then place in the tensor group.
        self.ranks = np.arange(np.prod(shape)).reshape(shape)
        self.now, self.pace = np.zeros(self.ranks.size), np.ones(self.ranks.size)
        self.clocks = EPOCH_NS + self.random.integers(0, 50 * int(MS), self.ranks.size)
        self.rows: dict[str, list[dict[str, Array]]] = defaultdict(list)
        self.sequences: dict[object, int] = defaultdict(int)
        self.step = 0

    def record(self, table: str, ranks: Array, ends: Array, **columns: Array) -> None:
        columns |= {"rank": ranks, "pid": ranks, "run": "simulated", "host": "simulated", "step": self.step}
        starts = self.now[ranks].astype(np.int64)
        columns |= {"start_ns": self.clocks[ranks] + starts, "duration_ns": np.int64(ends) - starts}
        self.rows[table].append({key: np.broadcast_to(it, ranks.shape).ravel() for key, it in columns.items()})

    def compute(self, ranks: Array, name: str, length: float) -> None:
        ends = self.now[ranks] + length * self.pace[ranks] * self.random.lognormal(0, self.jitter, ranks.shape)
        self.record("kernels", ranks, ends, name=name)
        self.now[ranks] = ends

    def communicate(self, kind: str, groups: Array, length: float, ids: Array, **columns: Array) -> None:
        """`groups` has a row of ranks for each communicator."""
        ends = self.now[groups].max(axis=1, keepdims=True) + length * self.random.lognormal(0, 0.05, (len(groups), 1))
        ends = ends + self.random.uniform(0, 0.005 * MS, groups.shape)
        channel = (kind, *groups[0])
        columns |= {"communicator": np.char.add(f"{kind}-", ids.astype(str))[:, None], "bytes": 1 << 24}
        columns["together"] = np.int32(1)
        self.record("collectives", groups, ends, sequence=self.sequences[channel], **columns)
        self.record("kernels", groups, ends, name="ncclDevKernel")
        self.now[groups] = ends
        self.sequences[channel] += 1

    def all_reduce(self, kind: str, groups: Array, length: float) -> None:
        self.communicate(kind, groups, length, groups[:, 0], name="all_reduce", peer=-1)

    def one_step(self) -> None:
        stages, _, width = self.ranks.shape
        for name, order, length in (("forward", range(stages), 10 * MS), ("backward", range(stages)[::-1], 20 * MS)):
            for _ in range(MICROBATCHES):
                for stage in order:
                    self.compute(self.ranks[stage], name, length)
                    self.all_reduce("tensor", self.ranks[stage], 0.5 * MS)
                    if (to := stage + order.step) in order:
                        pairs = np.stack([self.ranks[stage].ravel(), self.ranks[to].ravel()], axis=1)
                        ids, names = self.ranks[0].ravel(), np.array(["send", "recv"])
                        self.communicate("pipeline", pairs, 0.2 * MS, ids, name=names, peer=np.array([to, stage]))
        self.all_reduce("data", self.ranks.transpose(0, 2, 1).reshape(stages * width, -1), 8 * MS)
        self.compute(self.ranks, "optimizer", 3 * MS)
        self.step += 1

    def write(self, directory: Path, job: str) -> None:
        for table, parts in self.rows.items():
            columns = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
            arrays = {key: pa.array(it) for key, it in columns.items()} | {
                "rank": pa.array(columns["rank"], pa.int32())
            }
            if "peer" in columns:
                arrays["peer"] = pa.array(columns["peer"], pa.int32(), mask=columns["peer"] < 0)
            folder = directory / table / f"job={quote(job, safe='')}" / "date=2026-01-01"
            folder.mkdir(parents=True)
            pq.write_table(pa.table(arrays), folder / "simulated-000001.parquet", compression="zstd")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--job", default="simulated")
    parser.add_argument("--shape", type=int, nargs=3, default=(8, 16, 8), metavar=("PIPELINE", "DATA", "TENSOR"))
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jitter", type=float, default=0.02, help="the spread of a kernel's time")
    parser.add_argument("--slow", type=int, nargs="*", default=[], help="these ranks are 10%% slow on a third of steps")
    args = parser.parse_args()

    job = Job(args.shape, args.seed, args.jitter)
    slow_steps = job.random.permutation(args.steps)[: args.steps // 3]
    for step in range(args.steps):
        job.pace[args.slow] = 1.1 if step in slow_steps else 1
        job.one_step()
    job.write(args.directory, args.job)


if __name__ == "__main__":
    main()
