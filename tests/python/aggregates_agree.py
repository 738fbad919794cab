"""aggregates_agree.py DIR: `kernel_stats` and `steps` are what DuckDB makes of the raw rows."""

import sys

import duckdb

for table in ("kernels", "copies", "kernel_stats", "steps"):
    duckdb.read_parquet(f"{sys.argv[1]}/{table}/**/*.parquet").create_view(table)


def same(ours, theirs, tolerance=0):
    ours, theirs = (duckdb.sql(f"{query} ORDER BY ALL").fetchall() for query in (ours, theirs))
    assert len(ours) == len(theirs) > 0, (len(ours), len(theirs))
    for a, b in zip(ours, theirs, strict=True):
        assert all(x == y or abs(x - y) <= tolerance * y for x, y in zip(a, b, strict=True)), (a, b)


((length,),) = duckdb.sql("SELECT DISTINCT duration_ns FROM kernel_stats").fetchall()
raw = f"SELECT pid, name, start_ns // {length} * {length}, {{}} FROM kernels WHERE duration_ns NOT NULL GROUP BY ALL"
same(
    "SELECT pid, name, start_ns, sum(calls), sum(total_ns), min(min_ns), max(max_ns) FROM kernel_stats GROUP BY ALL",
    raw.format("count(*), sum(duration_ns), min(duration_ns), max(duration_ns)"),
)
same(
    "SELECT pid, name, start_ns, p50_ns, p90_ns, p99_ns FROM kernel_stats",
    raw.format(", ".join(f"quantile_disc(duration_ns, {share})" for share in (0.5, 0.9, 0.99))),
    tolerance=0.01,
)
# The manual's query, which merges the rows' histograms.
merged = sys.argv[2].rstrip("; \n")
exact = "SELECT name, quantile_disc(duration_ns, 0.99) FROM kernels WHERE duration_ns NOT NULL GROUP BY ALL"
same(f"FROM ({merged})", exact, tolerance=0.01)

same(
    "SELECT pid, step, sum(launches), sum(kernel_ns), sum(busy_ns) FROM steps GROUP BY ALL",
    """
    WITH work AS (
        SELECT pid, step, start_ns, start_ns + coalesce(duration_ns, 0) AS end_ns, true AS is_kernel FROM kernels
        UNION ALL SELECT pid, step, start_ns, start_ns + duration_ns, false FROM copies
    ), reached AS (
        SELECT *, max(end_ns) OVER (
            PARTITION BY pid, step ORDER BY start_ns ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ) AS before_ns FROM work WHERE step NOT NULL
    )
    SELECT pid, step, count(*) FILTER (is_kernel), sum(end_ns - start_ns) FILTER (is_kernel),
           sum(greatest(0, end_ns - greatest(start_ns, before_ns)))
    FROM reached GROUP BY ALL
    """,
)
