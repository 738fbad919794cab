"""What gputap takes in memory for an Arm NN stream, live and from a file, as the stream grows tenfold.

The stream is generated: a network of four layers, whose input and output get new workloads at each inference.
"""

import argparse
import os
import re
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

WORDS = "name type backendId child execution_of layer workload inference workload_execution start_of_life end_of_life"
LAYERS = ["input", "relu", "softmax", "output"]
GUIDS = {text: 1 << 63 | index for index, text in enumerate([*WORDS.split(), *LAYERS, "CpuRef"])}
START, END = 1 << 62, 1 << 61
RETENTION, EXECUTION, LABEL = 0, 1, 3


def label(text: str) -> bytes:
    return struct.pack(f"<IQI{len(text) // 4 * 4 + 4}s", 0, GUIDS[text], len(text) + 1, text.encode())


def link(kind: int, head: int, tail: int, attribute: int) -> bytes:
    return struct.pack("<II4Q", 3, kind, 0, head, tail, attribute)


def entity(guid: int, kind: str, *parents: tuple[int, str]) -> bytes:
    links = b"".join(link(RETENTION, parent, guid, GUIDS[word]) for parent, word in parents)
    return struct.pack("<IQ", 1, guid) + link(LABEL, guid, GUIDS[kind], GUIDS["type"]) + links


def workload(guid: int, layer: int) -> bytes:
    backend = label("CpuRef") + link(LABEL, guid, GUIDS["CpuRef"], GUIDS["backendId"])
    return entity(guid, "workload", (layer, "child")) + backend


def event(guid: int, kind: int) -> bytes:
    return struct.pack("<IQIQ", 4, time.monotonic_ns(), 1, guid) + link(EXECUTION, guid, guid, kind)


def packet(parts: list[bytes]) -> bytes:
    body = b"".join(parts)
    return struct.pack("<II", 0x04010000, len(body)) + body


def stream(inferences: int) -> Iterator[bytes]:
    yield struct.pack("<12I", 0, 40, 0x45495434, 1 << 22, 4096, os.getpid(), *[0] * 6)
    parts = [label(text) for text in GUIDS] + [struct.pack("<IQ", 1, 9)]
    parts += [struct.pack("<I2Q", 2, START, GUIDS["start_of_life"]), struct.pack("<I2Q", 2, END, GUIDS["end_of_life"])]
    for layer, name in enumerate(LAYERS):
        parts += [entity(layer, "layer"), link(LABEL, layer, GUIDS[name], GUIDS["name"])]
    yield packet([*parts, workload(10, 1), workload(11, 2)])
    for guid in range(20, 20 + 7 * inferences, 7):
        parts = [workload(guid + 1, 0), workload(guid + 2, 3), entity(guid, "inference", (9, "execution_of"))]
        parts.append(event(guid, START))
        for run, of in enumerate([guid + 1, 10, 11, guid + 2], guid + 3):
            parts += [entity(run, "workload_execution", (guid, "child"), (of, "execution_of"))]
            parts += [event(run, START), event(run, END)]
        yield packet([*parts, event(guid, END)])


def send(inferences: int) -> None:
    with socket.socket(socket.AF_UNIX) as server:
        server.connect("\0gatord_namespace".ljust(108, "\0"))
        for piece in stream(inferences):
            server.sendall(piece)


def peak(command: list[str], inferences: int) -> float:
    """In MB, of a run that has lost nothing."""
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    said = process.stderr.read() if process.stderr else ""
    _, status, usage = os.wait4(process.pid, 0)
    if status or not re.search(f"{4 * inferences:,} kernels.*Lost nothing", said, re.DOTALL):
        sys.exit(said)
    return usage.ru_maxrss * 1024 / 1e6


def measure(gputap: str, inferences: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        with open(f"{scratch}/capture", "wb") as capture:
            capture.writelines(stream(inferences))
        client = [sys.executable, __file__, "--send", str(inferences)]
        return {
            "`run --armnn`": peak([gputap, "run", "--armnn", "-d", f"{scratch}/live", "--", *client], inferences),
            "`convert`": peak([gputap, "convert", "-i", f"{scratch}/capture", "-d", f"{scratch}/file"], inferences),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gputap", default="gputap")
    parser.add_argument("--send", type=int, help="be the client, and send so many inferences")
    args = parser.parse_args()
    if args.send:
        return send(args.send)
    small, large = (measure(args.gputap, inferences) for inferences in (100_000, 1_000_000))
    print("| | 100,000 inferences | 1,000,000 | Ratio |\n|---|---|---|---|")
    for way, memory in large.items():
        print(f"| {way} | {small[way]:.0f} MB | {memory:.0f} MB | {memory / small[way]:.2f} |")


if __name__ == "__main__":
    main()
