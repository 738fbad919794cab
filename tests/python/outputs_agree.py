"""outputs_agree.py DIR [AMD.db...]: other people's readers find in each of DIR's outputs what its Parquet has.

Each view of the AMD databases must be in ours, with all its columns.
"""

import gzip
import os
import sqlite3
import sys
import tempfile
from pathlib import Path

import duckdb
import readers
from hta.trace_analysis import TraceAnalysis

folder = Path(sys.argv[1])
for table in ("kernels", "copies", "allocations", "api_calls", "markers", "metrics"):
    duckdb.read_parquet(f"{folder}/{table}/**/*.parquet").create_view(table)
family = (
    "CASE WHEN domain SIMILAR TO '(cuda|hip).*' THEN 'hip' WHEN domain ^@ 'hsa' THEN 'hsa' ELSE 'host' END || '_api'"
)
categories = {
    "kernels": "'kernel_dispatch'",
    "copies": "'memory_copy'",
    "allocations": "if(memory = 'scratch', 'scratch_memory', 'memory_allocation')",
    "api_calls": family,
    "markers": "'marker_api'",
}
selects = (f"SELECT {category}, coalesce(duration_ns, 0) FROM {table}" for table, category in categories.items())
rows = " UNION ALL ".join(selects)
expected = readers.totals(duckdb.sql(rows).fetchall())
assert expected["kernel_dispatch"][0] > 0

out = folder / "out_results"
assert readers.by_json(f"{out}.json") == expected
assert readers.by_sqlite(f"{out}.db") == expected
assert readers.by_perfetto(f"{out}.pftrace") == expected
assert readers.by_otf2(f"{out}.otf2") == readers.totals(duckdb.sql(f"{rows} WHERE kind != 'mark'").fetchall())
assert readers.pprof_totals(f"{out}.pprof") == expected["kernel_dispatch"]

# A flow leads to each piece of work whose launch is known, and each reading is on a counter track.
flows, readings, ranks = readers.perfetto_sql(
    f"{out}.pftrace",
    "SELECT '' || count(*) FROM flow",
    "SELECT '' || count(*) FROM counter",
    "SELECT DISTINCT name FROM process WHERE name LIKE 'Rank %'",
)
launched = duckdb.sql("SELECT count(launch_ns) FROM (FROM kernels UNION ALL BY NAME FROM copies)").fetchall()[0][0]
assert int(flows[0]) >= launched, (flows, launched)
assert int(readings[0]) == duckdb.sql("SELECT count(*) FROM metrics").fetchall()[0][0]
assert len(ranks) == duckdb.sql("SELECT count(DISTINCT rank) FROM kernels").fetchall()[0][0]

ours = sqlite3.connect(f"{out}.db")
for path in sys.argv[2:]:
    theirs = sqlite3.connect(f"file:{path}?immutable=1", uri=True)
    for (view,) in theirs.execute("SELECT name FROM sqlite_master WHERE type = 'view' AND name NOT LIKE '%summary%'"):
        columns = ", ".join(f"`{column[1]}`" for column in theirs.execute(f"PRAGMA table_info({view})"))
        ours.execute(f"SELECT {columns} FROM {view}").fetchall()
((calls, microseconds),) = ours.execute("SELECT sum(total_calls), sum(total_duration) FROM top_kernels")
assert (calls, round(microseconds * 1000)) == expected["kernel_dispatch"]

# Holistic Trace Analysis takes a file for each rank, and by default leaves out the last step and rounds times.
os.environ["HTA_DISABLE_NS_ROUNDING"] = "1"
with tempfile.TemporaryDirectory() as traces:
    for path in folder.glob("rank*_results.trace.json"):
        Path(traces, f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes(), 1))
    analysis = TraceAnalysis(trace_dir=traces, include_last_profiler_step=True)
    assert len(analysis.get_temporal_breakdown(visualize=False)) == len(ranks)
    analysis.t.parse_traces()
    kernel = analysis.t.symbol_table.get_sym_id_map()["kernel"]
    for rank, count, total in duckdb.sql("SELECT rank, count(*), sum(duration_ns) FROM kernels GROUP BY 1").fetchall():
        found = analysis.t.get_trace(rank).query(f"cat == {kernel}")
        assert (len(found), round(found.dur.sum() * 1000)) == (count, total), (len(found), found.dur.sum(), total)
