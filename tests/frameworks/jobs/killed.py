"""Trains, evaluates every 10 steps, and prints its seconds in steps and in evaluations. Then it is killed."""

import os
import signal
import time

import torch

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
steps = evaluations = 0
for step in range(35):
    start = time.perf_counter()
    loss = model(torch.ones(4)).sum()
    time.sleep(0.1)
    loss.backward()
    optimizer.step()
    steps += time.perf_counter() - start
    if step % 10 == 9:
        start = time.perf_counter()
        model.eval()
        time.sleep(0.3)
        model.train()
        evaluations += time.perf_counter() - start
print(steps, evaluations, flush=True)
os.kill(os.getpid(), signal.SIGKILL)
