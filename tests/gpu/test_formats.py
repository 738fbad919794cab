import json
import os
import shutil
import sqlite3
import subprocess

from conftest import GPUTAP

FLAGS = [
    "--output-format",
    "rocpd",
    "json",
    "--runtime-trace",
    "--kernel-rename",
    "--output-config",
    "--pmc",
    "SQ_WAVES",
]


def test_a_rocprofv3_command_line_gives_its_files_alone_and_under_mpi(compiled, tmp_path):
    """With KEEP set, the files are copied there, for `tests/python/conversions_agree.py`."""
    program = compiled("transpose")
    run = [GPUTAP, "run", "-d", tmp_path / "%tag%-test", *FLAGS, "-o"]
    subprocess.run([*run, "out", "--", program, "2", "500", "50"], check=True)
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
    subprocess.run([*mpirun, *run, "out_transpose_%rank%", "--", program, "2", "500", "50"], check=True)

    folder = tmp_path / "transpose-test"
    for name in ("out", "out_transpose_0", "out_transpose_1"):
        assert json.loads((folder / f"{name}_config.json").read_text())
        records = json.loads((folder / f"{name}_results.json").read_text())["rocprofiler-sdk-tool"][0]["buffer_records"]
        assert [len(records[kind]) for kind in ("kernel_dispatch", "memory_copy", "marker_api")] == [1000, 4, 1022]
        database = sqlite3.connect(folder / f"{name}_results.db")
        assert database.execute("SELECT name, total_calls FROM top_kernels").fetchall() == [("run/iteration", 1000)]
        values = database.execute("SELECT value, count(*) FROM counters_collection GROUP BY value").fetchall()
        print(name, values)
        # The ranks share a GPU, whose counters one of them may hold for good.
        assert values == [(8192, 1000)] or (name != "out" and values == [])
    if keep := os.environ.get("KEEP"):
        shutil.copytree(folder, keep)
