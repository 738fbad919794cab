"""Leaks a GB in each step, from a stand-in for the allocator that PyTorch's CPU build lacks. It waits, then dies."""

import sys
import time
import types

import torch

GB = 10**9
allocated, observers = 2 * GB, []
torch.cuda.is_initialized = lambda: True
torch.cuda.current_device = lambda: 0
torch.cuda.get_device_properties = lambda _: types.SimpleNamespace(total_memory=40 * GB)
torch._C._cuda_attach_out_of_memory_observer = observers.append
torch._C._cuda_memoryStats = lambda _: {
    "allocated_bytes": {"all": {"current": allocated, "peak": allocated + GB}},
    "reserved_bytes": {"all": {"current": allocated + GB}},
}

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(38):
    model(torch.ones(4)).sum().backward()
    time.sleep(0.03)  # Only a step of 25 ms or more has its own reading.
    optimizer.step()
    allocated += GB
    if step == 25:
        sys.stdin.readline()
observers[0](0, 3 * GB, allocated, 0)  # fails
sys.exit(1)
