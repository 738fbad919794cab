"""The report's JSON on Spark, for a job that is more than one machine can read.

spark-submit [OPTIONS] analysis/spark.py DIR JOB answers.json

`gputap report` runs on the driver and has Spark run its SQL. DIR is a path or a URL that Spark can read.
"""

import argparse
import decimal
import json
import math
import re
import subprocess
import sys
from typing import Any

from pyspark.errors import PySparkException
from pyspark.sql import SparkSession


class Engine:
    """Answers the requests that `analysis/src/engine.rs` makes."""

    def __init__(self, directory: str, job: str) -> None:
        # As in gputap's own engine, a division by zero is no error.
        self.spark = SparkSession.builder.appName("gputap").config("spark.sql.ansi.enabled", False).getOrCreate()
        self.root = self._qualified(directory)
        self.partition = re.sub(rb"[^A-Za-z0-9._-]", lambda byte: b"%%%02X" % byte[0][0], job.encode()).decode()

    def _file_system(self, location: str) -> tuple[Any, Any]:
        path = self.spark._jvm.org.apache.hadoop.fs.Path(location)  # type: ignore[union-attr]
        return path.getFileSystem(self.spark._jsc.hadoopConfiguration()), path

    def _qualified(self, location: str) -> str:
        system, path = self._file_system(location)
        return str(system.makeQualified(path).toString())

    def open(self, table: str, columns: str, files: list[str] | None, rows: list[Any]) -> None:
        if files is None:
            folder = f"{self.root}/{table}/job={self.partition}"
            system, path = self._file_system(folder)
            paths = [folder] if system.exists(path) else []
        else:
            paths = [f"{self.root}/{file}" for file in files]
        # A column that an older file lacks is null, and a table with no file is empty.
        whole = self.spark.read.schema(columns).option("recursiveFileLookup", True).parquet(*paths)
        if rows:
            whole = whole.union(self.spark.createDataFrame(rows, columns).localCheckpoint())
        whole.createTempView(table)

    def answer(self, request: dict[str, Any]) -> list[dict[str, Any]]:
        if "open" in request:
            self.open(request["open"], request["columns"], request["files"], request["rows"])
        elif "as" in request:
            self.spark.sql(request["sql"]).localCheckpoint().createOrReplaceTempView(request["as"])
        else:
            rows = self.spark.sql(request["sql"]).collect()
            return [{name: as_json(value) for name, value in row.asDict().items()} for row in rows]
        return []


def as_json(value: object) -> object:
    if isinstance(value, decimal.Decimal):
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory")
    parser.add_argument("job")
    parser.add_argument("answers")
    parser.add_argument("--gputap", default="gputap", help="the program, if it is not on the driver's PATH")
    args = parser.parse_args()

    engine = Engine(args.directory, args.job)
    if engine.root.startswith("file:"):
        location = args.directory if "://" not in args.directory else engine.root.removeprefix("file:")
    else:
        location = re.sub(r"^s3[an]:", "s3:", engine.root)
    command = [args.gputap, "report", "--other-engine", f"--job={args.job}", "--format=json"]
    command += [f"--output={args.answers}", "--", location]
    try:
        report = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8")
    except OSError as error:
        parser.error(f"cannot run {args.gputap}: {error.strerror}. Put it on the driver's PATH, or give --gputap")
    with report:
        for line in report.stdout or ():
            reply: dict[str, Any]
            try:
                reply = {"Ok": engine.answer(json.loads(line))}
            except PySparkException as error:
                reply = {"Err": str(error)}
            print(json.dumps(reply), file=report.stdin, flush=True)
    sys.exit(report.returncode)


if __name__ == "__main__":
    main()
