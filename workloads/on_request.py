"""Does what each line of its input says, and answers with a line of JSON. Equal input gives equal losses.

`train N` runs N steps of train_gpt.py's GPU-bound shape, and `profile N` runs them under torch.profiler.
`turn N` runs them as train_gpt.py does, without determinism, and then leaves the GPU's memory to other jobs.
`launch N` runs the launch-bound shape for N seconds, and `stall N` one step of it that is N seconds late.
`multiply N`, `copy N` and `replay N` repeat a matrix product, a copy or a graph for N seconds, in a range of that name.
"""

import contextlib
import functools
import json
import os
import statistics
import sys
import time
from pathlib import Path

import torch
import train_gpt

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
torch.use_deterministic_algorithms(True)
model, optimizer = train_gpt.build()
tokens = torch.randint(train_gpt.VOCABULARY, train_gpt.SHAPES["gpu"])
left, right = torch.randn(2, 8192, 8192, device="cuda", dtype=torch.bfloat16)


def train(steps: int, profiled: bool) -> dict[str, float]:
    profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) if profiled else None
    with profiler or contextlib.nullcontext():
        times, losses = zip(*(train_gpt.step(model, optimizer, tokens.cuda()) for _ in range(steps)), strict=True)
    events = sum(event.device_type.name == "CUDA" for event in profiler.events()) if profiler else 0
    return {"step_ms": statistics.mean(times) * 1e3, "loss": losses[-1].item(), "gpu_events": events}


def turn(steps: int) -> dict[str, float]:
    torch.use_deterministic_algorithms(False)
    train(2, False)
    answer = train(steps, False)
    torch.cuda.empty_cache()
    return answer


def launch(seconds: int) -> dict[str, float]:
    end, few, times = time.monotonic() + seconds, tokens[:1, :128].cuda(), list[float]()
    while not times or time.monotonic() < end:
        times.append(train_gpt.step(model, optimizer, few)[0])
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return {"steps": len(times), "step_ms": statistics.median(times) * 1e3, "rss_mb": resident / 1e6}


def stall(seconds: int) -> dict[str, float]:
    with model.register_forward_pre_hook(lambda *_: time.sleep(seconds)):
        return launch(0)


@functools.cache
def graph() -> torch.cuda.CUDAGraph:
    with torch.cuda.graph(captured := torch.cuda.CUDAGraph()):
        left.neg_().abs_()
    return captured


def repeat(word: str, seconds: int) -> dict[str, float]:
    work = {"multiply": lambda: left @ right, "copy": lambda: left.copy_(right), "replay": lambda: graph().replay()}
    start, count = time.monotonic(), 0
    with torch.cuda.nvtx.range(word):
        while time.monotonic() - start < seconds:
            for _ in range(20):
                work[word]()
            torch.cuda.synchronize()
            count += 20
    return {"bytes_per_second": count * left.nbytes / (time.monotonic() - start)}


for word, number in map(str.split, sys.stdin):
    if word in ("train", "profile"):
        answer = train(int(number), word == "profile")
    else:
        others = {"turn": turn, "launch": launch, "stall": stall}
        answer = others.get(word, functools.partial(repeat, word))(int(number))
    print(json.dumps(answer), flush=True)
