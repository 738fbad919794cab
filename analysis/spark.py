"""The report's late ranks, top kernels, lines and operators on Spark, for a job that is more than one machine can read.

spark-submit [OPTIONS] analysis/spark.py DIR JOB answers.json

It runs the files of `sql/` beside it, as `gputap report` does. DIR is a path or a URL that Spark can read.
"""

import argparse
import json
import re
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

SQL = Path(__file__).resolve().with_name("sql")
TABLES = ["kernels", "kernel_stats", "collectives", "communicators", "devices", "call_sites", "call_site_stats"]
# A job may lack these, so each comes with the numbers that are read of it.
OPTIONAL = {
    "steps": ["step", "duration_ns"],
    "processes": ["start_ns", "duration_ns"],
    "gpu_time": ["start_ns", "duration_ns"]
    + [f"process_{part}_ns" for part in ["compute", "exposed_comm", "exposed_copy", "idle"]],
}
# Each reads those before it.
INPUTS = ["scaling", "members", "waits", "blame", "waited_for", "standouts"]
SITE_INPUTS = ["sites", "site_times", "peaks", "site_totals"]


def open_tables(spark: SparkSession, directory: str, job: str) -> None:
    partition = re.sub(rb"[^A-Za-z0-9._-]", lambda byte: b"%%%02X" % byte[0][0], job.encode()).decode()
    for table in [*TABLES, *OPTIONAL]:
        folder = spark._jvm.org.apache.hadoop.fs.Path(f"{directory}/{table}/job={partition}")  # type: ignore[union-attr]
        has_rows = folder.getFileSystem(spark._jsc.hadoopConfiguration()).exists(folder)
        if not has_rows and table.startswith("call_site"):
            continue
        if has_rows or table not in OPTIONAL:
            # A job with no rows of a table has no folder in it, but another has.
            rows = spark.read.option("mergeSchema", True).parquet(str(folder) if has_rows else f"{directory}/{table}")
        else:
            rows = spark.sql("SELECT '' AS run, 0 AS pid")
        missing = [name for name in ["weight", *OPTIONAL.get(table, [])] if name not in rows.columns]
        rows = rows.selectExpr("*", *(f"CAST(NULL AS BIGINT) AS {name}" for name in missing))
        (rows if has_rows else rows.limit(0)).createOrReplaceTempView(table)


def rows_of(spark: SparkSession, analysis: str) -> list[dict[str, Any]]:
    return [row.asDict() for row in spark.sql((SQL / f"{analysis}.sql").read_text()).collect()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory")
    parser.add_argument("job")
    parser.add_argument("answers", type=Path)
    args = parser.parse_args()

    spark = SparkSession.builder.appName("gputap").getOrCreate()
    open_tables(spark, args.directory, args.job)
    stored = spark.sql("SELECT count(duration_ns) FROM kernels").collect()[0][0]
    counted = spark.sql("SELECT coalesce(sum(calls), 0) FROM kernel_stats").collect()[0][0]
    if not stored and not counted and spark.table("collectives").isEmpty():
        parser.error(f"{args.directory} has no kernels of the job {args.job}")
    has_sites = all(spark.catalog.tableExists(table) for table in ["call_sites", "call_site_stats"])
    for name in INPUTS + (SITE_INPUTS if has_sites else []):
        spark.sql((SQL / f"{name}.sql").read_text()).localCheckpoint().createOrReplaceTempView(name)
    kernels = rows_of(spark, "top_kernel_stats" if stored < counted else "top_kernels")
    answers = {"job": args.job, "late_ranks": rows_of(spark, "late_ranks"), "top_kernels": kernels}
    for name in ["top_lines", "top_model_lines", "top_operators"]:
        answers[name] = rows_of(spark, name) if has_sites else []
    args.answers.write_text(json.dumps(answers, indent=2))


if __name__ == "__main__":
    main()
