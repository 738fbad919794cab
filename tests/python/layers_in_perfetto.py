"""layers_in_perfetto.py DIR: in Perfetto's trace processor, each layer of DIR's Parquet lies inside an inference."""

import sys

import duckdb
import readers

folder = sys.argv[1]
(found,) = readers.perfetto_sql(
    f"{folder}/out_results.pftrace",
    "SELECT count(*) || ' ' || sum(s.dur) FROM slice s JOIN slice p ON s.parent_id = p.id WHERE p.name = 'inference'",
)
expected = duckdb.sql(f"SELECT count(*) || ' ' || sum(duration_ns) FROM '{folder}/kernels/**/*.parquet'").fetchall()
assert found == [expected[0][0]], (found, expected)
assert readers.by_perfetto(f"{folder}/out_results.pftrace")
