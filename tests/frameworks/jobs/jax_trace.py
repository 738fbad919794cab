"""Records three steps with JAX's profiler, and adds a GPU to the file: each CPU operation is a kernel there."""

from pathlib import Path

import jax
import jax.numpy as jnp


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def message(*fields):
    def field(number, value):
        if isinstance(value, int):
            return varint(number << 3) + varint(value)
        value = value.encode() if isinstance(value, str) else value
        return varint(number << 3 | 2) + varint(len(value)) + value

    return b"".join(field(*it) for it in fields)


def plane(name, line, events):
    """`events` have a name, a start in ns and stats."""
    names = sorted({it[0] for it in events} | {key for it in events for key in it[2]})
    ids = {name: index + 1 for index, name in enumerate(names)}

    def stats(all):
        return [(4, message((1, ids[key]), (4 if isinstance(it, int) else 5, it))) for key, it in all.items()]

    encoded = [(4, message((1, ids[it[0]]), (2, it[1] * 1000), (3, 2_000_000), *stats(it[2]))) for it in events]
    table = [(field, message((1, id), (2, message((1, id), (2, it))))) for it, id in ids.items() for field in (4, 5)]
    return message((1, message((2, name), (3, message((1, 7), (2, line), *encoded)), *table)))


def loss(weights):
    with jax.named_scope("attention"):
        return jnp.sin(weights @ weights).sum()  # the product


update, weights = jax.jit(jax.grad(loss)), jnp.ones((8, 8))
update(weights).block_until_ready()
with jax.profiler.trace("traces"):
    for number in range(3):
        with jax.profiler.StepTraceAnnotation("train", step_num=number):
            update(weights).block_until_ready()

(path,) = Path("traces").rglob("*.xplane.pb")
planes = jax.profiler.ProfileData.from_file(str(path)).planes
found = [(event, dict(event.stats)) for it in planes for line in it.lines for event in line.events]
kernels, launches = [], []
for id, (event, stats) in enumerate(it for it in found if "hlo_op" in it[1]):
    own = {"correlation_id": id + 1, "hlo_op": stats["hlo_op"], "program_id": int(stats["program_id"])}
    own["kernel_details"] = "regs:32 static_shared:16 dynamic_shared:8 grid:4,1,1 block:128,1,1 occ_pct:50"
    kernels.append((event.name, int(event.start_ns) + 1, own))
    launches.append(("cuLaunchKernel", int(event.start_ns), {"correlation_id": id + 1}))
copy = ("MemcpyH2D", 5, {"memcpy_details": "kind_src:pageable kind_dst:device size:64 dest:0 async:1"})
with path.open("ab") as file:
    file.write(plane("/device:GPU:1", "Stream #7(Compute)", [copy, *kernels]))
    file.write(plane("/device:GPU:2", "XLA Ops", kernels) + plane("/host:CUPTI", "main", launches))
print(len(kernels), path)
