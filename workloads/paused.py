"""Launches 100 short kernels behind a long one for each line of its input, in a range of that name.

The lines `stop` and `start` call cudaProfilerStop and cudaProfilerStart instead. It never waits for the GPU, so its
kernels run well after they were launched.
"""

import sys

import torch

LONG_CYCLES = 200_000_000


def main() -> None:
    values = torch.zeros(8, device="cuda")
    for word in map(str.strip, sys.stdin):
        if word in ("start", "stop"):
            getattr(torch.cuda.profiler, word)()
        else:
            with torch.cuda.nvtx.range(word):
                torch.cuda._sleep(LONG_CYCLES)
                for _ in range(100):
                    values.add_(1)
        print(word, flush=True)
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()
