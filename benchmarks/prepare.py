"""Time `prepare` on generated raw logs against a minimal Spark job and RePlay, in a warm Spark session.

python -m benchmarks.prepare [--full]
"""

import argparse
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

import footfall
from benchmarks.datasets import generate_log
from benchmarks.harness import WORKING_DIRECTORY, TableRow, install_peer, run_script
from footfall_core.text_table import format_table
from spark_jobs.session import open_spark_session

OUTPUT_DIRECTORY = WORKING_DIRECTORY / "prepared"
# A source and a row count each.
WARMUP_LOG = ("ub", 2_000_000)
DEFAULT_LOG = ("ub", 10_000_000)
FULL_SIZE_LOGS = [("ub", 100_150_807), ("tmall", 54_925_330), ("rec15", 34_154_697)]
_UB_SCHEMA = "user long, item long, category long, behavior string, time long"


def run_minimal_job(spark: SparkSession, log_directory: Path) -> None:
    """Read a UB log, sort each user's events and write Parquet: no validation, indices, sessions or split."""
    events = spark.read.csv(str(log_directory), schema=_UB_SCHEMA)
    sorted_events = F.sort_array(F.collect_list(F.struct("time", "item", "behavior")))
    events.groupBy("user").agg(sorted_events).write.parquet(str(OUTPUT_DIRECTORY))


def measure_seconds(job: Callable[..., object], *args: object, **options: object) -> float:
    """Delete the previous output, and return the wall time of `job`."""
    shutil.rmtree(OUTPUT_DIRECTORY, ignore_errors=True)
    start = time.perf_counter()
    job(*args, **options)
    return time.perf_counter() - start


def measure_replay_seconds() -> float:
    job = {
        "warmup_log": generate_log(*WARMUP_LOG),
        "log": generate_log(*DEFAULT_LOG),
        "output_directory": OUTPUT_DIRECTORY,
    }
    environment = {
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "localhost",
        "HOME": str(WORKING_DIRECTORY),
    }
    return run_script(install_peer("replay"), "peers/replay_prepare.py", job, environment)["seconds"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--full", action="store_true", help="add UB, Tmall and Rec15 at their real row counts"
    )
    logs = [DEFAULT_LOG]
    if parser.parse_args().full:
        logs += FULL_SIZE_LOGS
    warmup_directory = generate_log(*WARMUP_LOG)
    log_directories = {log: generate_log(*log) for log in logs}
    rows: list[TableRow] = [("generated log", "rows", "items", "Footfall", "minimal job", "ratio")]
    seconds_by_log = {}
    with open_spark_session() as spark:
        measure_seconds(run_minimal_job, spark, warmup_directory)
        measure_seconds(footfall.prepare, warmup_directory, source="ub", out=OUTPUT_DIRECTORY)
        for (source, row_count), directory in log_directories.items():
            minimal_seconds = measure_seconds(run_minimal_job, spark, directory) if source == "ub" else None
            seconds = measure_seconds(
                footfall.prepare, directory, source=source, out=OUTPUT_DIRECTORY, generated=True
            )
            seconds_by_log[source, row_count] = seconds
            comparison = ("", "")
            if minimal_seconds:
                comparison = (f"{minimal_seconds:.1f}", f"{seconds / minimal_seconds:.2f}x")
            item_count = footfall.inspect(OUTPUT_DIRECTORY)["items"]
            rows.append((source, row_count, item_count, f"{seconds:.1f}", *comparison))
            print(*rows[-1], flush=True)
    shutil.rmtree(OUTPUT_DIRECTORY)
    replay_seconds = measure_replay_seconds()
    ratio = replay_seconds / seconds_by_log[DEFAULT_LOG]
    print(format_table(rows))
    print(f"RePlay, 10M rows: {replay_seconds:.1f} s, {ratio:.2f}x Footfall's time")


if __name__ == "__main__":
    main()
