"""Writes the tables of a long simulated job on hosts of eight ranks, with one gputap on each. Needs numpy and pyarrow.

One rank computes for 10% longer in the middle third of the run, and the others wait for it. Each 500th step saves a
checkpoint. Kernels are stored for a few steps of each day, as a filter would leave them.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

EPOCH_NS = 1_790_000_000_000_000_000
RANKS_OF_A_HOST = 8
KERNELS_OF_A_STEP = 760
DETAILED_STEP_EVERY = 2000
ROW_GROUP_ROWS = 1 << 17
NAMES = [f"gemm_{number}" for number in range(39)] + ["ncclDevKernel_AllReduce"]
Array = Any


def write(directory: Path, table: str, host: int, number: int, columns: dict[str, Array]) -> None:
    rows = len(columns["rank"])
    if rows == 0:
        return
    constant = {"run": f"simulated{host}", "host": f"host{host}", "name": "step", "rule": "marker"}
    texts = ["run", "host"] + (["name", "rule"] if table == "steps" else [])
    arrays = {key: pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), [constant[key]]) for key in texts}
    folder = directory / table / "job=week" / "date=2026-01-01"
    folder.mkdir(parents=True, exist_ok=True)
    whole = pa.table(arrays | {"pid": columns["rank"].astype(np.int64)} | columns)
    # As gputap does, it stores times by their differences.
    times = [key for key in columns if key.endswith("_ns") or key == "step"]
    pq.write_table(
        whole,
        folder / f"simulated{host}-{number:06}.parquet",
        ROW_GROUP_ROWS,
        compression="zstd",
        store_schema=False,
        use_dictionary=[key for key in whole.column_names if key not in times],
        column_encoding=dict.fromkeys(times, "DELTA_BINARY_PACKED"),
    )


def kernels(steps: dict[str, Array], compute_ns: Array, waiting_ns: Array) -> dict[str, Array]:
    """Equal kernels fill each step's compute, and a last one is its collective."""
    place = np.tile(np.arange(KERNELS_OF_A_STEP), len(compute_ns))
    each = {key: np.repeat(it, KERNELS_OF_A_STEP) for key, it in steps.items()}
    length_ns, is_last = (
        np.repeat(compute_ns // (KERNELS_OF_A_STEP - 1), KERNELS_OF_A_STEP),
        place == KERNELS_OF_A_STEP - 1,
    )
    names = np.where(is_last, len(NAMES) - 1, place % (len(NAMES) - 1)).astype(np.int32)
    return each | {
        "name": pa.DictionaryArray.from_arrays(names, NAMES),
        "start_ns": each["start_ns"] + place * length_ns,
        "duration_ns": np.where(is_last, np.repeat(waiting_ns, KERNELS_OF_A_STEP), length_ns),
        "device": each["rank"] % RANKS_OF_A_HOST,
        "stream": np.where(is_last, 9, 7),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--ranks", type=int, default=1024)
    parser.add_argument("--hours", type=float, default=168)
    parser.add_argument("--step-seconds", type=float, default=10)
    parser.add_argument("--hours-of-a-file", type=float, default=24)
    parser.add_argument("--slow", type=int, default=517, help="the rank that is slow")
    args = parser.parse_args()

    random, usual_ns = np.random.default_rng(0), args.step_seconds * 1e9
    all_steps = np.arange(int(args.hours * 3600 / args.step_seconds))
    lateness = np.where(all_steps * 3 // len(all_steps) == 1, 0.08, 0)
    saving = np.where(all_steps % 500 == 499, 1.5, 0)
    step_ns = (usual_ns * (1 + lateness + saving + random.normal(0, 0.003, len(all_steps)))).astype(np.int64)
    starts_ns = EPOCH_NS + np.cumsum(step_ns) - step_ns
    files = np.array_split(all_steps, max(1, round(args.hours / args.hours_of_a_file)))
    for host in range(args.ranks // RANKS_OF_A_HOST):
        for number, own_steps in enumerate(files, 1):
            step = np.repeat(own_steps, RANKS_OF_A_HOST)
            rank = np.tile(np.arange(RANKS_OF_A_HOST, dtype=np.int32) + host * RANKS_OF_A_HOST, len(own_steps))
            pace = 0.8 + np.where(rank == args.slow, lateness[step], 0) + random.uniform(-0.01, 0.01, len(step))
            compute_ns = (usual_ns * pace).astype(np.int64)
            idle_ns = (usual_ns * (0.03 + saving[step])).astype(np.int64)
            waiting_ns = step_ns[step] - compute_ns - idle_ns
            steps = {"rank": rank, "start_ns": starts_ns[step], "duration_ns": step_ns[step], "step": step}
            parts = {
                "compute_ns": compute_ns,
                "exposed_comm_ns": waiting_ns,
                "exposed_copy_ns": 0 * step,
                "idle_ns": idle_ns,
            }
            counts = {"device": rank % RANKS_OF_A_HOST, "kernels": np.full(len(step), KERNELS_OF_A_STEP)}
            write(args.directory, "steps", host, number, steps)
            write(args.directory, "gpu_time", host, number, steps | parts | counts)
            kept = step % DETAILED_STEP_EVERY == 10
            detail = kernels({key: it[kept] for key, it in steps.items()}, compute_ns[kept], waiting_ns[kept])
            write(args.directory, "kernels", host, number, detail)


if __name__ == "__main__":
    main()
