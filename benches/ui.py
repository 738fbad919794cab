"""How soon `gputap ui` shows a large job, how long a zoom takes, and its memory. Needs duckdb, pyarrow and Chromium.

The jobs are 100 million kernels on one rank, and a simulated week of 1,024 ranks. A zoom is the request that the
timeline makes for a laptop's screen, at a random place and scale. Perfetto's engine then loads a part of the same job.
"""

import argparse
import json
import math
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.parse
import urllib.request
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser, sync_playwright

ROOT = Path(__file__).resolve().parents[1]
COLUMNS, RANKS_IN_VIEW, CLOSEST_NS = 600, 24, 100_000
IN_PERFETTO = """import readers, sys
print(readers.perfetto_sql(sys.argv[1], "SELECT CAST(count(*) AS TEXT) FROM slice")[0][0])"""


class Viewer(subprocess.Popen[str]):
    def __init__(self, gputap: str, job: Path) -> None:
        self.began = time.monotonic()
        command = [gputap, "ui", "--no-open", "--log-level", "error", str(job)]
        super().__init__(command, stdout=subprocess.PIPE, text=True)
        assert self.stdout
        self.url = self.stdout.readline().strip()

    def read(self, path: str, **values: object) -> bytes:
        url = f"{self.url.replace('?token=', '')}/api/{path}?{urllib.parse.urlencode(values)}"
        with urllib.request.urlopen(url) as reply:
            return reply.read()

    def peak_mb(self) -> float:
        return int(Path(f"/proc/{self.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def first_view(browser: Browser, gputap: str, job: Path) -> tuple[Viewer, list[float]]:
    """The seconds from the command's start to the first charts, to the whole charts, and to the findings."""
    page = browser.new_page(viewport={"width": 1366, "height": 768})
    page.set_default_timeout(900_000)
    viewer, seconds = Viewer(gputap, job), []
    page.goto(viewer.url)
    for sign in ["canvas.chart", "body:not(:has(header .status span)) canvas.chart", ".tiles, .failed"]:
        page.wait_for_function("sign => document.querySelector(sign)", arg=sign, polling=20)
        seconds.append(time.monotonic() - viewer.began)
    if page.locator(".failed").count():
        sys.exit(page.locator(".failed").first.inner_text())
    page.close()
    return viewer, seconds


def zooms(viewer: Viewer, state: dict[str, Any], detailed_ns: list[int], count: int) -> list[tuple[float, int]]:
    """The seconds and the bytes of each. All lie around a time at which kernels are stored."""
    (first_rank, last_rank), chance, results = state["ranks"][0], random.Random(0), []
    for _ in range(count):
        length_ns = int(math.exp(chance.uniform(math.log(CLOSEST_NS), math.log(state["length_ns"]))))
        from_ns = chance.choice(detailed_ns) - int(chance.random() * length_ns)
        top = chance.randint(first_rank, max(first_rank, last_rank - RANKS_IN_VIEW))
        ranks = ",".join(map(str, range(top, min(top + RANKS_IN_VIEW, last_rank + 1))))
        view = {"from": from_ns, "to": from_ns + length_ns, "columns": COLUMNS, "ranks": ranks, "open": top}
        began = time.monotonic()
        size = len(viewer.read("timeline", **view))
        results.append((time.monotonic() - began, size))
    return results


def times_of_kernels(gputap: str, job: Path) -> list[int]:
    sql = "SELECT min(start_ns) AS ns FROM kernels WHERE rank = 0 GROUP BY step ORDER BY step * 7919 % 1009 LIMIT 1000"
    rows = subprocess.check_output([gputap, "query", "--log-level", "error", job, sql, "-f", "json"])
    return [row["ns"] for row in json.loads(rows)]


def in_perfetto(trace: bytes, scratch: Path) -> tuple[float, int]:
    """The seconds that the engine takes to load a trace, and the slices in it."""
    (scratch / "part.pftrace").write_bytes(trace)
    began = time.monotonic()
    slices = subprocess.check_output(
        [sys.executable, "-c", IN_PERFETTO, scratch / "part.pftrace"], cwd=ROOT / "tests/python"
    )
    return time.monotonic() - began, int(slices)


def measure(browser: Browser, gputap: str, job: Path, part_ns: int, count: int) -> None:
    detailed_ns = times_of_kernels(gputap, job)
    viewer, (first, whole, findings) = first_view(browser, gputap, job)
    try:
        seconds, sizes = zip(*zooms(viewer, json.loads(viewer.read("state")), detailed_ns, count), strict=True)
        peak_mb = viewer.peak_mb()
        first_ns = min(detailed_ns)
        parts = [
            viewer.read("perfetto", **{"from": first_ns, "to": first_ns + length, "last_rank": 255})
            for length in (1, part_ns)
        ]
    finally:
        viewer.terminate()
    with tempfile.TemporaryDirectory() as scratch:
        (empty, _), (loaded, slices) = (in_perfetto(trace, Path(scratch)) for trace in parts)
    p50, p95 = (1e3 * statistics.quantiles(seconds, n=20)[place] for place in (9, 18))
    print(f"{job.name}: first charts {first:.2f} s, whole charts {whole:.2f} s, findings {findings:.1f} s")
    print(
        f"  a zoom: {p50:.0f} ms in the median, {p95:.0f} ms at the 95th percentile, at most {max(sizes) / 1e3:.0f} kB"
    )
    print(f"  peak memory {peak_mb:.0f} MB")
    loaded -= empty
    print(f"  Perfetto loads {slices:,} slices in {loaded:.1f} s; the first charts take {first / loaded:.2f} of that")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gputap", default="gputap")
    parser.add_argument("--keep", type=Path, help="a folder for the jobs, which are made only if they are not there")
    parser.add_argument("--jobs", nargs="+", choices=["long", "week"], default=["long", "week"])
    parser.add_argument("--zooms", type=int, default=300)
    args = parser.parse_args()
    makers = {
        "long": [ROOT / "benches/report.py", "--gputap", args.gputap, "--make"],
        "week": [ROOT / "workloads/simulate_week.py"],
    }
    parts_ns = {"long": 10 * 10**9, "week": 9 * 10**9}
    with tempfile.TemporaryDirectory() as temporary, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for name in args.jobs:
            job = (args.keep or Path(temporary)) / name
            if not job.exists():
                subprocess.run([sys.executable, *makers[name], job], check=True)
            measure(browser, args.gputap, job, parts_ns[name], args.zooms)


if __name__ == "__main__":
    main()
