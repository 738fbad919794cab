"""The cookbook's queries and the report's analyses give the same rows in DuckDB and in `gputap query`."""

import json
import math
import re
import subprocess
import sys
from pathlib import Path

import duckdb

gputap, folder, cookbook = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]).read_text()


def said(*arguments):
    return subprocess.run([gputap, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def is_same(ours, theirs):
    if isinstance(ours, int | float) and theirs is not None:
        # A median of whole numbers is one itself in DataFusion.
        return math.isclose(ours, theirs, rel_tol=1e-9, abs_tol=0.5 if isinstance(ours, int) else 1e-9)
    return ours == theirs


def names(row):
    return [
        str(cell) for cell in [*row[:4], *(cell for cell in row[4:] if cell is None or isinstance(cell, str | bool))]
    ]


def compare(sql, job):
    ours = [list(row.values()) for row in json.loads(said("query", folder, sql, "-f", "json", "--job", job))]
    theirs = duckdb.sql(sql).fetchall()
    assert len(ours) == len(theirs), (sql, ours, theirs)
    if "ORDER BY" not in sql.splitlines()[-1]:
        ours, theirs = (sorted(rows, key=names) for rows in (ours, theirs))
    for mine, other in zip(ours, theirs, strict=True):
        assert all(is_same(*pair) for pair in zip(mine, other, strict=True)), (sql, mine, other)
    return len(ours)


def choose(job):
    for table in folder.glob("[a-z]*/job=*/.."):
        files = f"read_parquet('{table.resolve()}/**/*.parquet', hive_partitioning = true, union_by_name = true)"
        duckdb.sql(f"CREATE OR REPLACE VIEW {table.resolve().name} AS FROM {files} WHERE job = '{job}'")


recipes = re.findall(r"```sql\n(.*?)```", cookbook, re.DOTALL)
analyses = [said("report", "--sql", line.split()[0]) for line in said("report", "--sql").splitlines()]
found = dict.fromkeys(recipes, 0)
for partition in (folder / "kernels").iterdir():
    job = partition.name.removeprefix("job=")
    choose(job)
    for sql in recipes:
        found[sql] += compare(sql, job)
choose("stand-in")
assert sum(compare(sql, "stand-in") > 0 for sql in analyses) >= 15
assert len(recipes) >= 10 and all(found.values()), found
