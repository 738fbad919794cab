"""Trains a small transformer with one fault planted, or with none, and prints its mean step by its own clock.

Each fault's line ends in a comment that names it. `--without` takes the fault out and leaves the rest as it is.
"""

from __future__ import annotations

import argparse
import contextlib
import gc
import tempfile
import time
from collections.abc import Iterator

import torch
from common import DEVICE, STEPS
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset

IS_LARGE = DEVICE.type == "cuda"
WIDTH, HEADS, LAYERS, LENGTH, BATCH, VOCABULARY = (1024, 16, 8, 512, 32, 8192) if IS_LARGE else (16, 2, 4, 128, 1, 32)
FAULTS = ["dataset", "workers", "item", "pageable", "garbage", "recompile", "lengths", "checkpoint", "python", "leak"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("fault", choices=FAULTS)
parser.add_argument("--without", action="store_true")
args = parser.parse_args()


def has(fault: str) -> bool:
    return bool(args.fault == fault and not args.without)


class Tokens(Dataset[torch.Tensor]):
    def __init__(self) -> None:
        self.batch = torch.randint(VOCABULARY, (BATCH, LENGTH))

    def __len__(self) -> int:
        return STEPS

    def __getitem__(self, index: int) -> torch.Tensor:
        if has("dataset") or has("workers"):
            time.sleep(0.06 if has("dataset") else 0.2)  # dataset
        return self.batch


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm, self.qkv = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4).unbind()
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)  # lengths
        x = x + mixed.transpose(1, 2).flatten(2)
        if has("item"):
            for probe in x.detach()[0, 0, :16]:
                probe.item()  # item
        return x + self.mlp(x)


def smooth(x: torch.Tensor) -> torch.Tensor:
    return x.sin() + x.cos()


def count_words() -> None:
    until = time.perf_counter() + 0.06
    while time.perf_counter() < until:  # python
        pass


def lengths() -> Iterator[int]:
    """Lengths that never repeat or, without the fault, their mean."""
    for step in range(STEPS):
        yield LENGTH if args.fault != "lengths" else LENGTH - (step if has("lengths") else STEPS // 2)


def main() -> None:
    torch.manual_seed(0)
    blocks = [Block() for _ in range(LAYERS)]
    model = nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), *blocks, nn.Linear(WIDTH, VOCABULARY)).to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    loader = DataLoader(Tokens(), batch_size=None, num_workers=2 * (args.fault == "workers"), pin_memory=IS_LARGE)
    compiled = torch.compile(smooth, dynamic=False, backend="aot_eager") if args.fault == "recompile" else smooth
    images = torch.zeros(
        64 << 20 if args.fault == "pageable" else 1, dtype=torch.uint8, pin_memory=IS_LARGE and args.without
    )
    kept = [[index] for index in range(500_000 * (args.fault == "garbage"))]
    state = [model.state_dict(), torch.zeros(30 << 20 if has("checkpoint") and not IS_LARGE else 1)]
    outputs = []
    times = []
    for step, (batch, length) in enumerate(zip(loader, lengths())):  # workers
        tokens = batch.to(DEVICE, non_blocking=True)[:, :length]
        if args.fault == "pageable":
            images.to(DEVICE, non_blocking=args.without)  # pageable
        if has("python"):
            count_words()
        with torch.autocast("cuda", torch.bfloat16) if IS_LARGE else contextlib.nullcontext():
            logits = model(tokens)  # leak
            loss = F.cross_entropy(logits.flatten(0, 1), tokens.flatten())
        loss.backward()
        compiled(logits.detach()[0, : 2 + (step // 10 % 7 if has("recompile") else 0), 0])  # recompile
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
        times.append(time.perf_counter())
        if has("garbage") and step % 20 == 10:
            gc.collect()  # garbage
        if has("checkpoint") and step % 20 == 10:
            with tempfile.TemporaryFile() as file:
                torch.save(state, file)  # checkpoint
        if has("leak"):
            outputs.append(logits.detach().float())
    print(f"mean_step_ms={1e3 * (times[-1] - times[0]) / (len(times) - 1):.3f} kept={len(kept)}")


if __name__ == "__main__":
    main()
