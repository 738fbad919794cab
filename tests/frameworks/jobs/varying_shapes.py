"""Products whose shapes stay the same for long and then vary. It prints the rows of each call in order."""

import json
import random

import torch
from torch import nn

# The first product of the job has a bias, and its module has been named by then.
layer, table = nn.Sequential(nn.Tanh(), nn.Linear(8, 8)), torch.randn(64, 8)
optimizer = torch.optim.SGD(layer.parameters(), lr=0.0)


def sliced(whole, rows):
    return whole[:rows] @ whole.T


random.seed(0)
lengths = [16] * 1500 + [random.randrange(2, 64) for _ in range(8000)]
for rows in lengths:
    layer(torch.randn(rows, 8)).sum().backward()
    sliced(table, rows)
print(json.dumps(lengths))
