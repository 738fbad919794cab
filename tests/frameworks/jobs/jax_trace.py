"""Records three steps with JAX's profiler, and adds a GPU to the file: each CPU operation is a kernel there.

It also makes up a file as TensorFlow writes it, and one of a program that XLA replays as a graph.
"""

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
    # CUPTI's tracer names a launch after its kernel.
    launches.append((event.name, int(event.start_ns), {"correlation_id": id + 1}))
copy = ("MemcpyH2D", 5, {"memcpy_details": "kind_src:pageable kind_dst:device size:64 dest:0 async:1"})
with path.open("ab") as file:
    file.write(plane("/device:GPU:1", "Stream #7(Compute)", [copy, *kernels]))
    file.write(plane("/device:GPU:2", "XLA Ops", kernels) + plane("/host:CUPTI", "main", launches))

operations = [
    {"level 0": "model/dense/MatMul:MatMul"},
    {"tf_op": "gradient_tape/model/dense/MatMul_1:MatMul"},
    {"tf_op": "XlaModule:", "program_id": 1, "hlo_op": "fusion", "name": "jit(step)/jvp(Block)/mlp/tanh"},
]
details = "regs:38 shm:64 grid:160,1,1 block:1024,1,1"
work = [
    ("void k<4>(int)", 9000, {"correlation_id": id + 1, "kernel_details": details, **it})
    for id, it in enumerate(operations)
]
host = [
    ("train", 1000, {"step_num": 0}),
    ("model/dense/MatMul:MatMul", 1000, {}),
    ("MemoryAllocation", 1000, {"allocator_name": "GPU_0_bfc"}),
]
host += [
    (name, 1100, {"correlation_id": id + 1})
    for id, name in enumerate([work[0][0]] * 2 + ["cuGraphLaunch (CudaGraph:2)"])
]
Path("tensorflow.xplane.pb").write_bytes(
    plane("/device:GPU:0", "Stream #7(Compute)", work) + plane("/host:CPU", "main", host)
)


def fusion(name, path, line, group=""):
    metadata = message((2, f"jit(step)/{path}"), (3, "/job/model.py"), (4, line), (12, group))
    return (2, message((1, name), (7, metadata), (38, varint(9))))


fusions = [
    fusion("loop_add_fusion.1", "first/add", 10, "loop_add_fusion.2"),
    fusion("loop_add_fusion.2", "second/add", 10, "loop_add_fusion.2"),
    fusion("loop_tanh_fusion", "first/tanh", 11),
    fusion("loop_tanh_fusion.1", "second/tanh", 12, "loop_tanh_fusion"),
    fusion("gemm_fusion_dot.3", "head/dot_general", 13),
]
program = message((2, "jit_step(4)"), (5, message((6, message((1, message((3, message(*fusions)))))))))
in_graph = {"kernel_details": details, "program_id": 4, "hlo_op": "command_buffer_1", "cuda_graph_id": 6}
replay = [(name, 9000, in_graph) for name in ["loop_add_fusion_1", "loop_tanh_fusion", "gemm_fusion_dot_3", "nvjet"]]
Path("graph.xplane.pb").write_bytes(
    message((1, message((2, "/host:metadata"), (4, message((1, 4), (2, program))))))
    + plane("/device:GPU:0", "Stream #7(Compute)", replay)
)
print(len(kernels), path)
