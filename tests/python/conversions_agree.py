"""conversions_agree.py GPUTAP DIR: converts the databases of rocprofv3's rocpd test as that test does, and checks
each timeline against the JSON of the same run."""

import csv
import subprocess
import sys
import tempfile
from pathlib import Path

import readers

gputap, folder = sys.argv[1], Path(sys.argv[2])
ranks = [folder / f"out_transpose_{rank}_results" for rank in (0, 1)]
alone = [folder / "out_results"]


def in_json(runs, marks):
    each = [readers.by_json(f"{run}.json", marks) for run in runs]
    return {kind: tuple(map(sum, zip(*(counts[kind] for counts in each), strict=True))) for kind in each[0]}


with tempfile.TemporaryDirectory() as out:

    def convert(runs, *flags):
        subprocess.run([gputap, "convert", *flags, "-d", out, "-i", *(f"{run}.db" for run in runs)], check=True)

    convert(alone, "-f", "otf2", "--kernel-rename")
    convert(alone, "-f", "pftrace")
    convert(alone, "-f", "csv")
    convert(ranks, "-f", "otf2", "-o", "merged")
    convert(ranks, "-f", "perfetto", "--group-by-queue", "-o", "merged")

    for name, runs in (("out", alone), ("merged", ranks)):
        expected = in_json(runs, marks=True)
        assert set(expected) - {"scratch_memory"} == {
            "kernel_dispatch",
            "memory_copy",
            "memory_allocation",
            "hip_api",
            "marker_api",
        }
        assert expected["kernel_dispatch"][0] == 1000 * len(runs)
        assert readers.by_perfetto(f"{out}/{name}_results.pftrace") == expected
        assert readers.by_otf2(f"{out}/{name}_results.otf2") == in_json(runs, marks=False)
        print(name, expected)
    on_gpu = "SELECT DISTINCT t.name FROM slice JOIN track t ON t.id = track_id WHERE category = 'kernel_dispatch'"
    for name, word in (("out", " stream "), ("merged", " queue ")):
        assert all(word in track for track in readers.perfetto_sql(f"{out}/{name}_results.pftrace", on_gpu)[0])
    with open(f"{out}/out_kernel_trace.csv") as file:
        assert [row["Kernel_Name"] for row in csv.DictReader(file)] == ["run/iteration"] * 1000
    subprocess.run([gputap, "convert", "-f", "pprof", "-d", out, "-i", f"{alone[0]}.db"], check=True)
    assert readers.by_pprof(f"{out}/out_results.pprof", "-traces").split()[-3:-1] == ["run/iteration", "run"]
