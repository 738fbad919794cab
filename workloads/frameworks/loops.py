"""Training loops in plain PyTorch, as people write them: loops.py NAME

Each makes STEPS iterations, and opens no range.
"""

import contextlib
import copy
import hashlib
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any

import torch
from common import DEVICE, STEPS, batch, loss_of, model, report
from torch import nn

ACCUMULATION = 3
LOOPS: dict[str, Callable[[], torch.Tensor]] = {}
# The code of every graph that torch.compile has made.
compiled_graphs: list[str] = []


def loop(function: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor]:
    LOOPS[function.__name__] = function
    return function


def adamw(network: nn.Module, **options: Any) -> torch.optim.Optimizer:
    return torch.optim.AdamW(network.parameters(), foreach=True, **options)


def iterate(network: nn.Module, optimizer: torch.optim.Optimizer) -> torch.Tensor:
    optimizer.zero_grad()
    loss = loss_of(network)
    loss.backward()
    optimizer.step()
    return loss


@loop
def clipping() -> torch.Tensor:
    network = model().to(DEVICE)
    optimizer = adamw(network)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 5)
    for _ in range(STEPS):
        loss = loss_of(network)
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 0.1, foreach=True)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return loss


@loop
def accumulation_with_overflows() -> torch.Tensor:
    """The scale is so large that GradScaler skips the first steps."""
    network = model().to(DEVICE)
    optimizer = adamw(network)
    scaler = torch.amp.GradScaler(DEVICE.type, init_scale=2.0**127)
    for _ in range(STEPS):
        for _ in range(ACCUMULATION):
            loss = 64 * loss_of(network)
            scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    assert 0 < optimizer.state[network[0].weight]["step"] < STEPS, "some steps are skipped, and some are not"
    return loss


@loop
def moving_average() -> torch.Tensor:
    network = model().to(DEVICE)
    average = copy.deepcopy(network).requires_grad_(False)
    optimizer = adamw(network)
    for _ in range(STEPS):
        loss = iterate(network, optimizer)
        with torch.no_grad():
            average.train()
            average.eval()
            for _ in range(10):
                average(batch()[0])
            torch._foreach_lerp_(list(average.parameters()), list(network.parameters()), 0.01)
    return loss


@loop
def validation() -> torch.Tensor:
    network = model().to(DEVICE)
    optimizer = adamw(network)
    for step in range(STEPS):
        network.train()
        # A frozen layer is no validation.
        network[0].eval()
        loss = iterate(network, optimizer)
        if step % 4 == 3:
            network.eval()
            with torch.no_grad():
                inputs, targets = batch()
                nn.functional.l1_loss(network(inputs), targets)
    return loss


@loop
def two_optimizers() -> torch.Tensor:
    network = model().to(DEVICE)
    optimizers = [adamw(network[0]), torch.optim.SGD(network[1:].parameters(), lr=0.01, foreach=True)]
    for _ in range(STEPS):
        loss = loss_of(network)
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    return loss


def adversarial_loop(generator_every: int) -> torch.Tensor:
    critic = model().to(DEVICE)
    generator = model().to(DEVICE)
    critic_optimizer = adamw(critic)
    generator_optimizer = adamw(generator)
    for step in range(STEPS):
        loss = iterate(critic, critic_optimizer)
        if step % generator_every == 0:
            iterate(generator, generator_optimizer)
    return loss


@loop
def adversarial() -> torch.Tensor:
    return adversarial_loop(generator_every=1)


@loop
def adversarial_with_a_rare_generator() -> torch.Tensor:
    return adversarial_loop(generator_every=5)


@loop
def closure() -> torch.Tensor:
    """L-BFGS makes several forward and backward passes within its step."""
    network = model().to(DEVICE)
    optimizer = torch.optim.LBFGS(network.parameters(), lr=0.01, max_iter=ACCUMULATION, max_eval=100)

    def evaluate() -> torch.Tensor:
        optimizer.zero_grad()
        loss = loss_of(network)
        loss.backward()
        return loss

    for _ in range(STEPS):
        loss = optimizer.step(evaluate)
    return loss


class SharpnessAware(torch.optim.Optimizer):
    """It wraps another optimizer, and moves the parameters between its two backward passes."""

    def __init__(self, parameters: Iterable[nn.Parameter]) -> None:
        super().__init__(parameters, {})
        self.inner = torch.optim.SGD(self.param_groups, lr=0.01)

    def shift(self, distance: float) -> None:
        with torch.no_grad():
            for parameter in self.param_groups[0]["params"]:
                parameter.add_(distance)

    def step(self) -> None:
        self.shift(-0.01)
        self.inner.step()


@loop
def wrapped_optimizer() -> torch.Tensor:
    network = model().to(DEVICE)
    optimizer = SharpnessAware(network.parameters())
    for _ in range(STEPS):
        loss_of(network).backward()
        optimizer.shift(0.01)
        loss = iterate(network, optimizer)
    return loss


def plain_loop(update: Callable[[nn.Parameter], None], accumulation: int = 1) -> torch.Tensor:
    network = model().to(DEVICE)
    for _ in range(STEPS):
        for _ in range(accumulation):
            loss = loss_of(network)
            loss.backward()
        for parameter in network.parameters():
            update(parameter)
    return loss


def descend(parameter: nn.Parameter) -> None:
    with torch.no_grad():
        parameter -= 0.01 * parameter.grad
    parameter.grad = None


@loop
def plain_python() -> torch.Tensor:
    return plain_loop(descend)


@loop
def plain_python_with_accumulation() -> torch.Tensor:
    return plain_loop(descend, ACCUMULATION)


@loop
def plain_python_through_data() -> torch.Tensor:
    def update(parameter: nn.Parameter) -> None:
        parameter.data.sub_(0.01 * parameter.grad.data)
        parameter.grad.data.zero_()

    return plain_loop(update)


@loop
def functional() -> torch.Tensor:
    """The parameters are never changed, but replaced."""
    network = model().to(DEVICE)
    parameters = {name: parameter.detach() for name, parameter in network.named_parameters()}

    def loss_with(parameters: dict[str, torch.Tensor]) -> torch.Tensor:
        return loss_of(lambda inputs: torch.func.functional_call(network, parameters, (inputs,)))

    for _ in range(STEPS):
        gradients, loss = torch.func.grad_and_value(loss_with)(parameters)
        parameters = {name: parameter - 0.01 * gradients[name] for name, parameter in parameters.items()}
    return loss


@loop
def in_a_thread() -> torch.Tensor:
    """As in Ray Train, the main thread only waits."""
    losses = []
    thread = threading.Thread(target=lambda: losses.append(clipping()))
    thread.start()
    thread.join()
    return losses[0]


def compiled(function: Any, **options: Any) -> Any:
    """On a GPU the compiler is the usual one. Without one, a back end that needs no C++ compiler stands in for it."""

    def backend(graph: torch.fx.GraphModule, inputs: list[torch.Tensor]) -> Any:
        compiled_graphs.append(graph.code)
        return torch._dynamo.backends.registry.lookup_backend("aot_eager")(graph, inputs)

    if DEVICE.type == "cuda":
        return torch.compile(function, **options)
    return torch.compile(function, backend=backend)


@loop
def reduce_overhead() -> torch.Tensor:
    network = model().to(DEVICE)
    optimizer = adamw(network)
    fast = compiled(network, mode="reduce-overhead")
    for _ in range(STEPS):
        loss = iterate(fast, optimizer)
    return loss


def loop_that_changes(update_of: Callable[[nn.Module, torch.optim.Optimizer], Callable[[], object]]) -> torch.Tensor:
    """Its last four updates are made in another way."""
    network = model().to(DEVICE)
    optimizer = adamw(network)
    update = update_of(network, optimizer)
    for step in range(STEPS):
        optimizer.zero_grad()
        loss = loss_of(network)
        loss.backward()
        optimizer.step() if step < STEPS - 4 else update()
    return loss


@loop
def plain_python_at_last() -> torch.Tensor:
    return loop_that_changes(lambda network, _: lambda: list(map(descend, network.parameters())))


@loop
def compiled_optimizer_at_last() -> torch.Tensor:
    return loop_that_changes(lambda _, optimizer: compiled(lambda: optimizer.step()))


@loop
def compiled_optimizer() -> torch.Tensor:
    network = model().to(DEVICE)
    optimizer = adamw(network)
    update = compiled(lambda: optimizer.step())
    for step in range(STEPS):
        optimizer.zero_grad()
        loss = loss_of(network)
        loss.backward()
        if step < 2:
            optimizer.step()
        else:
            update()
    return loss


@loop
def compiled_iteration() -> torch.Tensor:
    network = model().to(DEVICE)
    optimizer = adamw(network)

    def whole(inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        network.train()
        loss = nn.functional.mse_loss(network(inputs), targets)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    fast = compiled(whole)
    for _ in range(STEPS):
        loss = fast(*batch())
    return loss


@loop
def cuda_graph() -> torch.Tensor:
    """Three iterations warm up. Then a whole iteration is captured, and the others are its replays."""
    network = model().to(DEVICE)
    optimizer = adamw(network, capturable=True)
    inputs, targets = batch()
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    graph = torch.cuda.CUDAGraph()
    for step in range(4):
        optimizer.zero_grad()
        with torch.cuda.stream(side), torch.cuda.graph(graph) if step == 3 else contextlib.nullcontext():
            loss = nn.functional.mse_loss(network(inputs), targets)
            loss.backward()
            optimizer.step()
    torch.cuda.synchronize()
    for _ in range(STEPS - 3):
        graph.replay()
    return loss


def run(name: str) -> None:
    torch.manual_seed(0)
    loss = LOOPS[name]()
    graphs = hashlib.sha256("".join(compiled_graphs).encode()).hexdigest()[:12]
    report(name, loss, len(compiled_graphs), graphs)


if __name__ == "__main__":
    run(sys.argv[1])
