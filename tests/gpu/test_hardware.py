import csv
import io
import json
import subprocess

import pandas
import pytest
from conftest import OnRequest

KNOWN = ["sm__warps_launched.sum", "smsp__inst_executed.sum", "smsp__inst_executed_op_global_ld.sum"]


def test_every_dispatch_of_a_hundred_streams_has_its_counter(capture, multistream):
    flags = ["--pmc", "SQ_WAVES", "-o", "queue_overflow", "--output-format", "csv", "json", "parquet"]
    capture.run(multistream, flags=flags)
    rows = pandas.read_csv(capture.folder / "queue_overflow_counter_collection.csv")
    assert sorted(rows.Dispatch_Id) == list(range(1, 10_001)) and set(rows.Counter_Value) == {32}
    results = json.loads((capture.folder / "queue_overflow_results.json").read_text())["rocprofiler-sdk-tool"][0]
    records = results["callback_records"]["counter_collection"]
    infos = [record["dispatch_data"]["dispatch_info"] for record in records]
    assert sorted(info["dispatch_id"] for info in infos) == list(range(1, 10_001))
    assert {info["agent_id"]["handle"] for info in infos} <= {agent["id"]["handle"] for agent in results["agents"]}
    assert {record["records"][0]["value"] for record in records} == {32}
    kernels = capture.table("kernels")
    print("kernel durations:", kernels.duration_ns.describe().to_dict())
    assert len(kernels) == 10_000 and kernels.stream.nunique() == 100


def test_counters_equal_nsight_computes(capture, multistream):
    ncu = ["ncu", "--csv", "--clock-control", "none", "--metrics", ",".join(KNOWN), multistream, "2", "5", "7"]
    said = subprocess.run(ncu, check=True, capture_output=True, text=True).stdout
    rows = csv.DictReader(io.StringIO(said[said.index('"ID"') :]))
    theirs = sorted(
        (int(row["ID"]) + 1, row["Metric Name"], float(row["Metric Value"].replace(",", ""))) for row in rows
    )
    capture.run(multistream, 2, 5, 7, flags=["--pmc", *KNOWN])
    ours = capture.table("counters")
    print(theirs[:3])
    assert sorted(zip(ours.dispatch_id, ours.counter, ours.value, strict=True)) == theirs
    assert [value for _, name, value in theirs if name != KNOWN[1]] == [32] * 20


def test_chosen_kernels_of_a_training_job_have_counters_in_several_passes(capture):
    names = ["SQ_WAVES", "FETCH_SIZE", "WRITE_SIZE", "L2CacheHit", "SQ_INSTS", "sm__inst_executed_pipe_tensor.sum"]
    flags = ["--pmc", *names, "--kernel-include-regex", "layer_norm", "--kernel-iteration-range", "2-4"]
    with OnRequest(capture.command(flags=flags)) as job:
        job.ask("train 2")
    counters, kernels = capture.table("counters"), capture.table("kernels")
    assert job.returncode == 0 and capture.table("losses").empty
    assert set(counters.groupby(["name", "counter"]).size()) == {3} and counters.name.str.contains("layer_norm").all()
    warps = counters[counters.counter == "SQ_WAVES"].merge(kernels, on="dispatch_id")
    assert list(warps.value * 32) == list(warps.grid_threads_x * warps.grid_threads_y * warps.grid_threads_z)


def test_the_hot_line_gets_the_most_samples(capture, compiled, workloads):
    capture.run(compiled("hot_line"), flags=["--pc-sampling"])
    samples = capture.table("pc_samples")
    lines = samples.groupby(["file", "line"])["count"].sum().sort_values(ascending=False)
    print(lines.head().to_dict(), samples.groupby("stall_reason")["count"].sum().to_dict())
    file, line = lines.index[0]
    assert (
        file.endswith("hot_line.cu")
        and "The hot line" in (workloads / "hot_line.cu").read_text().splitlines()[line - 1]
    )
    assert len(capture.table("kernels")) == 50


def test_timer_counters_tell_a_matrix_product_from_a_copy(capture):
    with OnRequest(capture.command(flags=["--timer-counters"])) as job:
        job.ask("multiply 3")
        copied = job.ask("copy 3")["bytes_per_second"]
    metrics, ranges = capture.table("metrics"), capture.table("markers").set_index("name")

    def during(name):
        start, duration = ranges.start_ns[name], ranges.duration_ns[name]
        return metrics[metrics.time_ns.between(start + 10**9, start + duration)].groupby("name").value.median()

    product, copy = during("multiply"), during("copy")
    print(product.to_dict(), copy.to_dict(), copied)
    assert job.returncode == 0 and capture.table("losses").empty
    assert product.tensor_active_ratio > 0.5 and copy.tensor_active_ratio < 0.01
    assert copy.memory_write_bytes_per_second == pytest.approx(copied, rel=0.2)
    assert copy.memory_write_bytes_per_second > 3 * product.memory_write_bytes_per_second
