"""Replays a CUDA graph of three kernels in the range `replay`, then runs a compiled model in the range `compiled`."""

import torch
from torch import nn
from torch.cuda import nvtx

REPEATS = 20


def main() -> None:
    values = torch.ones(1024, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        values.add_(1).sin_().mul_(2)
    for _ in range(REPEATS):
        with nvtx.range("replay"):
            graph.replay()

    model = torch.compile(nn.Sequential(nn.Linear(256, 256), nn.GELU(), nn.LayerNorm(256)).cuda())
    batch = torch.randn(64, 256, device="cuda")
    model(batch)
    for _ in range(REPEATS):
        with nvtx.range("compiled"):
            model(batch)
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()
