"""Stands in for the class of vLLM's or SGLang's that runs the model, as in vLLM 0.36 and SGLang 1.0."""

import sys
import time
from types import ModuleType, SimpleNamespace

import torch

BATCHES = [{"a": 700, "b": 300}, {"a": 1, "b": 1}, {}, {"a": 1, "b": 3, "c": 50}, {"a": 1, "b": 3}]


class Worker:
    def execute_model(self, scheduler_output):
        if scheduler_output.num_scheduled_tokens:
            torch.ones(4).tanh()

    def sample_tokens(self, grammar_output):
        torch.ones(4).multinomial(1)


class ModelRunner:
    def forward(self, forward_batch):
        torch.ones(4).tanh()


def load(name, member):
    sys.modules[name] = ModuleType(name)
    setattr(sys.modules[name], member.__name__, member)
    # As a server does while it starts.
    torch.ones(4)
    time.sleep(0.1)
    __import__("wave")


if sys.argv[1] == "vllm":
    load("vllm.v1.worker.gpu_worker", Worker)
    for batch in BATCHES:
        scheduled = SimpleNamespace(
            num_scheduled_tokens=batch,
            total_num_scheduled_tokens=sum(batch.values()),
            scheduled_spec_decode_tokens={"b": [7, 8]} if batch.get("b") == 3 else {},
        )
        Worker().execute_model(scheduled)
        if batch:
            Worker().sample_tokens(None)
else:
    load("sglang.srt.model_executor.model_runner", ModelRunner)
    for mode in ["EXTEND", "DECODE", "MIXED", "DECODE"]:
        batch = SimpleNamespace(forward_mode=SimpleNamespace(name=mode), batch_size=2, extend_num_tokens=1000)
        ModelRunner().forward(forward_batch=batch)
