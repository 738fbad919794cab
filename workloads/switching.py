"""Trains a tiny model for some seconds, and prints its resident MB after a fifth of them and at the end.

With `graph` it replays its step from a CUDA graph, with `late-graph` it does so from halfway, and with `nccl` it runs
under torchrun. Each step begins from the same weights, so the job fails if its loss ever changes.
"""

import os
import sys
import time
from pathlib import Path

import torch
from torch import nn

manner, seconds = sys.argv[1], float(sys.argv[2])
if manner == "nccl":
    # NCCL refuses two ranks on one GPU of one host, so each rank is its own host, reached over loopback.
    os.environ.update(NCCL_HOSTID=f"host{os.environ['RANK']}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    torch.distributed.init_process_group("nccl", device_id=torch.device("cuda:0"))
model = nn.Sequential(*(layer for _ in range(8) for layer in (nn.Linear(256, 256), nn.GELU()))).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0)
batch, loss, late = torch.randn(64, 256, device="cuda"), torch.zeros((), device="cuda"), torch.zeros((), device="cuda")


def step() -> None:
    optimizer.zero_grad()
    own = model(batch).square().mean()
    own.backward()
    optimizer.step()
    loss.copy_(own.detach())


def resident_mb() -> float:
    """Without shared memory, since a ring of a fixed size is touched only bit by bit."""
    return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) * 1024 / 1e6


with torch.cuda.stream(torch.cuda.Stream()):
    step()
    expected = loss.item()
start, graph, early_mb = time.monotonic(), None, None
while not late.item():
    share = (time.monotonic() - start) / seconds
    if graph is None and share >= {"graph": 0, "late-graph": 0.5}.get(manner, 2):
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            step()
    with torch.cuda.nvtx.range("step"):
        graph.replay() if graph else step()
        late.fill_(share > 1)
        if manner == "nccl":
            torch.distributed.all_reduce(late)
        if loss.item() != expected:
            raise SystemExit(f"the loss is {loss.item()}, and was {expected}")
    early_mb = early_mb or (resident_mb() if share > 0.2 else None)
os.write(1, f"resident_mb {early_mb} {resident_mb()}\n".encode())
if manner == "nccl":
    torch.distributed.destroy_process_group()
