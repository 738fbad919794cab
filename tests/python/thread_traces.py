"""thread_traces.py figures|shape OURS THEIRS: holds a folder that gputap wrote against AMD's.

`figures` compares each instruction with the statistics in THEIRS, and `shape` two decoded folders' keys and types.
"""

import csv
import json
import re
import sys
from collections import Counter
from pathlib import Path

import pyarrow.parquet

kind, ours, theirs = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
COLUMNS = {"hits": "Hitcount", "latency": "Latency", "stall": "Stall", "idle": "Idle"}


def statistics(folder):
    sums = Counter()
    for row in (row for path in folder.glob("*.csv") for row in csv.DictReader(path.open())):
        sums.update({(int(row["CodeObj"]), int(row["Vaddr"]), name): int(row[key]) for name, key in COLUMNS.items()})
    return +sums


def shape(value):
    if isinstance(value, dict):
        return frozenset((re.sub(r"^\d+$", "N", key), shape(member)) for key, member in value.items())
    if isinstance(value, list) and len({type(member) for member in value}) > 1:
        return tuple(map(shape, value))
    if isinstance(value, list):
        return "list", frozenset(
            (len(it) if isinstance(it, list) and type(it[0]) is int else 0, shape(it)) for it in value
        )
    return type(value).__name__


def shapes(folder):
    files = next(folder.glob("ui_output_*")).iterdir()
    return {(re.sub(r"\d+", "N", path.name), shape(json.loads(path.read_text()))) for path in files}


if kind == "figures":
    expected, sums = statistics(theirs), Counter()
    for row in pyarrow.parquet.read_table(ours / "instructions").to_pylist():
        sums.update({(row["code_object_id"], row["offset"], name): row[name] for name in COLUMNS})
    assert expected and +sums == expected, list((+sums).items() ^ expected.items())[:10]
    assert statistics(ours) in (expected, {})
    waves = pyarrow.parquet.read_table(ours / "waves").to_pydict()
    for name in COLUMNS:
        assert sum(waves[name]) == sum(value for key, value in expected.items() if key[2] == name), name
    print(len(waves["hits"]), "waves,", sum(waves["hits"]), "instructions")
else:
    assert shapes(ours) >= shapes(theirs), shapes(theirs) - shapes(ours)
    assert {name for name, _ in shapes(ours)} == {name for name, _ in shapes(theirs)}
    headers = [next(folder.glob("stats_*.csv")).read_text().splitlines()[0] for folder in (ours, theirs)]
    assert headers[0] == headers[1]
