"""Measure `sasrec+bar` with sharded tables on generated UB logs: step time, traffic, memory and S3 waits.

python -m benchmarks.scale [steps] [whole]

`whole` needs SeaweedFS (make s3), and takes 20 minutes.
"""

import contextlib
import json
import os
import re
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Self

import fsspec
import psutil

import footfall
from benchmarks import sizing
from benchmarks.datasets import prepare_dataset
from benchmarks.harness import (
    REPOSITORY_ROOT,
    SINGLE_THREAD_ENVIRONMENT,
    WORKING_DIRECTORY,
    Metrics,
    TableRow,
    create_parser,
    run_script,
)
from benchmarks.runners import count_trained_items
from footfall_core.text_table import format_table
from tests.helpers.s3 import S3Server
from trainers.training.metrics_logger import PROGRESS_FILENAME

MODEL = "sasrec+bar"
EMBEDDING_DIM = 64  # the model's default
ROUND_COUNT = 3
STEP_COUNT = 200
_POLL_INTERVAL_SECONDS = 0.5


class WorkerMemoryMonitor:
    """A context manager that records the peak resident memory of the largest Ray Train worker."""

    def __init__(self) -> None:
        self.peak_bytes = 0
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._poll_workers)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        self._thread.join()

    def _poll_workers(self) -> None:
        while not self._stop_event.wait(_POLL_INTERVAL_SECONDS):
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error, OSError):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    if "ray::RayTrain" in status and (match := re.search(r"VmHWM:\s*(\d+)", status)):
                        self.peak_bytes = max(self.peak_bytes, 1024 * int(match[1]))


def benchmark_steps() -> None:
    configurations = [  # a dataset, a world size and an embedding dimension each
        ("ub-40k-items", 1, EMBEDDING_DIM),
        ("ub-40k-items", 2, EMBEDDING_DIM),
        ("ub-whole", 1, EMBEDDING_DIM),
        ("ub-whole", 2, EMBEDDING_DIM),
        ("ub-tenth", 2, 256),
    ]
    rounds = [
        [_measure_steps(*configuration) for configuration in configurations] for _ in range(ROUND_COUNT)
    ]
    rows: list[TableRow] = [("items", "workers", "width", "ms per step", "targets/s", "MB sent", "formula")]
    for index, (dataset_name, world_size, embedding_dim) in enumerate(configurations):
        medians = {name: median(results[index][name] for results in rounds) for name in rounds[0][index]}
        rows.append(
            (
                count_trained_items(dataset_name),
                world_size,
                embedding_dim,
                f"{medians['step_milliseconds']:.1f}",
                round(medians["targets_per_second"]),
                f"{medians['sent_bytes_per_step'] / 1e6:.2f}",
                f"{sizing.estimate_traffic_bytes(embedding_dim, world_size) / 1e6:.2f}",
            )
        )
    print(format_table(rows))


def benchmark_end_to_end() -> None:
    """Train from S3 to S3 on two Ray workers, then rank the full catalog for 10,000 test cases."""
    os.environ.update(
        AWS_ACCESS_KEY_ID="test",
        AWS_SECRET_ACCESS_KEY="benchmark",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
    )
    os.environ.pop("AWS_SESSION_TOKEN", None)
    WORKING_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=WORKING_DIRECTORY) as data_directory,
        S3Server(REPOSITORY_ROOT / ".tools/bin/weed", data_directory) as server,
    ):
        os.environ.update(AWS_ENDPOINT_URL=server.url, AWS_ENDPOINT_URL_S3=server.url)
        _train_and_evaluate_on_s3("ub-whole", minutes=10)
        _train_and_evaluate_on_s3("ub-tenth", minutes=3)


def _measure_steps(dataset_name: str, world_size: int, embedding_dim: int) -> Metrics:
    """Run time_steps.py on each rank, and return rank 0's metrics."""
    environment = SINGLE_THREAD_ENVIRONMENT | {"GLOO_SOCKET_IFNAME": "lo"}
    with tempfile.TemporaryDirectory() as temporary_directory, ThreadPoolExecutor(world_size) as executor:
        job = {
            "dataset": prepare_dataset(dataset_name),
            "model": MODEL,
            "settings": {"batch": sizing.LOCAL_BATCH_SIZE * world_size, "width": embedding_dim},
            "step_count": STEP_COUNT,
            "world_size": world_size,
            "init_method": Path(temporary_directory, "rendezvous").as_uri(),
        }

        def run_rank(rank: int) -> Metrics:
            return run_script(sys.executable, "time_steps.py", job | {"rank": rank}, environment)

        metrics_by_rank = list(executor.map(run_rank, range(world_size)))
    return metrics_by_rank[0]


def _train_and_evaluate_on_s3(dataset_name: str, minutes: int) -> None:
    filesystem = fsspec.filesystem("s3")
    dataset_uri = f"s3://tests/{dataset_name}"
    run_uri = f"{dataset_uri}-run"
    filesystem.put(str(prepare_dataset(dataset_name)), dataset_uri, recursive=True)

    world_size = 2
    worker_settings = {"workers": world_size, "threads": 1, "device": "cpu"}
    settings = {"batch": world_size * sizing.LOCAL_BATCH_SIZE, "minutes": minutes, "checkpoint_seconds": 240}
    with WorkerMemoryMonitor() as training_monitor:
        footfall.train(dataset_uri, model=MODEL, out=run_uri, **settings, **worker_settings)
    start = time.perf_counter()
    with WorkerMemoryMonitor() as evaluation_monitor:
        case_count = footfall.evaluate(run_uri, cases=10_000, **worker_settings)["cases"]
    evaluation_seconds = time.perf_counter() - start

    records = [json.loads(line) for line in filesystem.cat(f"{run_uri}/{PROGRESS_FILENAME}").splitlines()]
    throughput = median(record["targets_per_second"] for record in records)
    training_seconds = sum(record["seconds"] for record in records)
    data_wait_fraction = sum(record["data_wait_seconds"] for record in records) / training_seconds
    item_count = count_trained_items(dataset_name)
    table_bytes = sizing.estimate_table_bytes(item_count, EMBEDDING_DIM, world_size)
    sizes = {
        "peak in training": training_monitor.peak_bytes,
        "peak in evaluation": evaluation_monitor.peak_bytes,
        "tables": table_bytes,
        "other memory": max(training_monitor.peak_bytes, evaluation_monitor.peak_bytes) - table_bytes,
        "estimated peak": sizing.estimate_memory_bytes(item_count, EMBEDDING_DIM, world_size),
    }
    print(
        f"{dataset_name}, {item_count:,} items: {throughput:,.0f} targets/s, "
        f"{data_wait_fraction:.1%} waiting for data, {case_count:,} cases in {evaluation_seconds:.0f} s"
    )
    print(", ".join(f"{name} {size / 1e9:.2f} GB" for name, size in sizes.items()), flush=True)


BENCHMARKS = {"steps": benchmark_steps, "whole": benchmark_end_to_end}


def main() -> None:
    for name in create_parser(__doc__, BENCHMARKS).parse_args().names or BENCHMARKS:
        BENCHMARKS[name]()


if __name__ == "__main__":
    main()
