"""Tests for a machine with an NVIDIA GPU: GPUTAP=path/to/gputap pytest tests/gpu

They need nvcc, PyTorch, pandas, pyarrow, grpcio and opentelemetry-proto.
"""

import os
import subprocess
from pathlib import Path

import pyarrow.parquet
import pytest

WORKLOADS = Path(__file__).resolve().parents[2] / "workloads"


class Capture:
    def __init__(self, folder):
        self.folder = folder

    def command(self, *job, flags=()):
        return [os.environ.get("GPUTAP", "gputap"), "run", "-d", self.folder, *flags, "--", *map(str, job)]

    def run(self, *job, flags=()):
        subprocess.run(self.command(*job, flags=flags), check=True, timeout=240)
        assert self.table("losses").empty

    def table(self, name):
        return pyarrow.parquet.read_table(self.folder / name).to_pandas()


@pytest.fixture
def capture(tmp_path):
    return Capture(tmp_path / "out")


@pytest.fixture(scope="session")
def workloads():
    return WORKLOADS


@pytest.fixture(scope="session")
def multistream(tmp_path_factory):
    program = tmp_path_factory.mktemp("build") / "multistream"
    subprocess.run(["nvcc", "-O2", "-arch=native", "-o", program, WORKLOADS / "multistream.cu"], check=True)
    return program
