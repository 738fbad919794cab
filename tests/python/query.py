"""query.py SQL: prints DuckDB's answer."""

import sys

import duckdb

print(duckdb.sql(sys.argv[1]).fetchall())
