"""Runs as many steps of train_gpt.py as each line of its input says, and answers with their mean seconds.

The shape `graph` replays the launch-bound step from a CUDA graph. Each turn begins with a step that is not counted.
"""

import argparse
import contextlib
import functools
import os
import sys
import time
from collections.abc import Callable

import torch
import train_gpt
from torch.nn import functional as F

WORKING_BYTES = 20 * 10**9


def make_step(shape: str) -> Callable[[], object]:
    with torch.device("cuda"):
        model = train_gpt.Gpt()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True, capturable=shape == "graph")
    tokens = torch.randint(train_gpt.VOCABULARY, train_gpt.SHAPES["gpu" if shape == "gpu" else "launch"], device="cuda")

    def step() -> None:
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            loss = F.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    if shape != "graph":
        return step
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    # The graph uses the memory of what `step` holds.
    return lambda: (graph.replay(), step)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=["gpu", "launch", "graph"])
    parser.add_argument("--torch-profiler", action="store_true", help="run each turn under it, with Python stacks")
    parser.add_argument("--cores", type=int, nargs="+", help="run on these alone")
    args = parser.parse_args()
    step = make_step(args.shape)
    torch.cuda.synchronize()
    for thread in os.listdir("/proc/self/task") if args.cores else []:
        os.sched_setaffinity(int(thread), args.cores)
    print("ready", flush=True)
    profiler = functools.partial(torch.profiler.profile, with_stack=True)
    for number, steps in enumerate(map(int, sys.stdin)):
        # The GPU has room for many of these jobs only if each has its working memory for its turn alone.
        # The first turn makes what lasts, which must not lie in that block.
        torch.empty(WORKING_BYTES if args.shape == "gpu" and number else 0, dtype=torch.uint8, device="cuda")
        with profiler() if args.torch_profiler else contextlib.nullcontext():
            ends: list[float] = []
            for _ in range(1 + steps):
                with torch.cuda.nvtx.range("step"):
                    step()
                    torch.cuda.synchronize()
                ends.append(time.perf_counter())
        if args.shape == "gpu":
            torch.cuda.empty_cache()
        print((ends[-1] - ends[0]) / steps, flush=True)


if __name__ == "__main__":
    main()
