"""Does what each line of its input says, and answers with a line of JSON. Equal input gives equal losses.

`train N` runs N steps of train_gpt.py's GPU-bound shape, and `profile N` runs them under torch.profiler.
`multiply N` and `copy N` repeat a matrix product or a copy for N seconds, in a range of that name.
"""

import contextlib
import json
import os
import statistics
import sys
import time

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


def repeat(word: str, seconds: int) -> dict[str, float]:
    start, count = time.monotonic(), 0
    with torch.cuda.nvtx.range(word):
        while time.monotonic() - start < seconds:
            for _ in range(20):
                left @ right if word == "multiply" else left.copy_(right)
            torch.cuda.synchronize()
            count += 20
    return {"bytes_per_second": count * left.nbytes / (time.monotonic() - start)}


for word, number in map(str.split, sys.stdin):
    answer = train(int(number), word == "profile") if word in ("train", "profile") else repeat(word, int(number))
    print(json.dumps(answer), flush=True)
