"""readers_agree.py DIR TABLE...: DuckDB, Polars and pyarrow find in each table the rows of the JSON lines beside it."""

import json
import sys
from collections import Counter
from pathlib import Path

import duckdb
import polars
import pyarrow
import pyarrow.parquet


def canonical(rows):
    """The rows as a multiset. The partitions' types are each reader's guess, so the job is compared as text."""
    return Counter(
        json.dumps({k: str(v) if k == "job" else v for k, v in sorted(row.items()) if v is not None and k != "date"})
        for row in rows
    )


folder, tables = Path(sys.argv[1]), sys.argv[2:]
lines = [json.loads(line) for path in folder.glob("*.jsonl") for line in path.read_bytes().splitlines()]
assert len(lines) > 10_000

for table in tables:
    path = folder / table
    expected = canonical({k: v for k, v in line.items() if k != "table"} for line in lines if line["table"] == table)
    by_pyarrow = pyarrow.parquet.read_table(path)
    by_duckdb = duckdb.read_parquet(f"{path}/**/*.parquet", hive_partitioning=True)
    found = {
        "pyarrow": by_pyarrow.to_pylist(),
        "polars": polars.read_parquet(path).to_dicts(),
        "duckdb": [dict(zip(by_duckdb.columns, row, strict=True)) for row in by_duckdb.fetchall()],
    }
    for reader, rows in found.items():
        if table == "losses":
            # Each sink is told of losses at its own moments, so only the totals are the same.
            assert sum(row["count"] for row in rows) == sum(json.loads(row)["count"] * n for row, n in expected.items())
            assert canonical(rows) == canonical(found["pyarrow"]), reader
        else:
            assert canonical(rows) == expected, (reader, table)
    allowed = {pyarrow.string(), pyarrow.int32(), pyarrow.int64(), pyarrow.float64(), pyarrow.bool_()}
    assert {field.type for field in by_pyarrow.schema if field.name not in ("job", "date")} <= allowed
