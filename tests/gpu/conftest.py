"""Tests for a machine with an NVIDIA GPU: GPUTAP=path/to/gputap pytest tests/gpu

They need nvcc, PyTorch, pandas, pyarrow, grpcio and opentelemetry-proto.
"""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet
import pytest

WORKLOADS = Path(__file__).resolve().parents[2] / "workloads"

GPUTAP = os.environ.get("GPUTAP", "gputap")


class OnRequest(subprocess.Popen):
    """workloads/on_request.py, after `before`."""

    def __init__(self, before=(), **options):
        command = [*before, sys.executable, WORKLOADS / "on_request.py"]
        super().__init__(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options)

    def tell(self, line):
        print(line, file=self.stdin, flush=True)

    def answer(self):
        return json.loads(self.stdout.readline())

    def ask(self, line):
        self.tell(line)
        return self.answer()


class Capture:
    def __init__(self, folder):
        self.folder = folder

    def command(self, *job, flags=()):
        return [GPUTAP, "run", "-d", self.folder, *flags, "--", *map(str, job)]

    def run(self, *job, flags=()):
        subprocess.run(self.command(*job, flags=flags), check=True, timeout=240)
        assert self.table("losses").empty

    def report(self):
        return json.loads(subprocess.check_output([GPUTAP, "report", self.folder, "--format", "json"]))

    def table(self, name):
        return pyarrow.parquet.read_table(self.folder / name).to_pandas()


@pytest.fixture
def capture(tmp_path):
    return Capture(tmp_path / "out")


@pytest.fixture(scope="session")
def workloads():
    return WORKLOADS


@pytest.fixture(scope="session")
def compiled(tmp_path_factory):
    @functools.cache
    def compile(name):
        program = tmp_path_factory.mktemp("build") / name
        options = ["-O2", "-lineinfo", "-arch=native"]
        subprocess.run(["nvcc", *options, "-o", program, WORKLOADS / f"{name}.cu"], check=True)
        return program

    return compile


@pytest.fixture(scope="session")
def multistream(compiled):
    return compiled("multistream")
