"""Measure the single-history latency of a loaded run and of an exported one, and a loaded run's memory.

python -m benchmarks.serving
"""

import contextlib
import re
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil

import footfall
from benchmarks.harness import REPOSITORY_ROOT, TableRow
from benchmarks.runners import train_model
from footfall_core.storage.path import StoragePath
from footfall_core.text_table import format_table
from trainers.distributed import limit_threads
from trainers.inference.loading import compute_table_bytes
from trainers.runs.run import Run

SHORT_RUN_SETTINGS = {"minutes": 0.02, "validation_cases": 10}
HISTORY_LENGTH = 50


def measure_milliseconds(function: Callable[[], object], call_count: int) -> float:
    """Return the median wall time of a call."""
    durations = []
    for _ in range(call_count):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return 1000 * median(durations)


def get_private_memory_bytes() -> int:
    """Return the resident memory without the pages of mapped files, which the kernel can evict."""
    memory = psutil.Process().memory_info()
    return memory.rss - memory.shared


def load_onnx_service(run_directory: Path) -> Callable[..., object]:
    """Export a run, and return the `recommend` function of the example service in docs/export.md."""
    footfall.export(run_directory, out=run_directory.parent / "exported")
    documentation = (REPOSITORY_ROOT / "docs/export.md").read_text()
    service_code = re.findall(r"```python\n(.*?)```", documentation, re.DOTALL)[0]
    namespace: dict[str, Any] = {}
    with contextlib.chdir(run_directory.parent):
        exec(service_code, namespace)
    return namespace["recommend"]


def measure_run(run_directory: Path, call_count: int, with_onnx: bool) -> TableRow:
    run = Run(StoragePath.from_uri(run_directory))
    initial_memory_bytes = get_private_memory_bytes()
    start = time.perf_counter()
    recommender = footfall.load(run_directory)
    load_seconds = time.perf_counter() - start

    behavior = run.record.dataset.most_frequent_behavior
    events = [
        {"item": item_id, "behavior": behavior, "time": 1_700_000_000 + 60 * index}
        for index, item_id in enumerate(run.catalog.to_ids(np.arange(HISTORY_LENGTH)).to_pylist())
    ]
    latency = f"{measure_milliseconds(lambda: recommender.recommend(events), call_count):.1f}"
    added_memory_bytes = get_private_memory_bytes() - initial_memory_bytes

    onnx_latency = ""
    if with_onnx:
        recommend = load_onnx_service(run_directory)
        event_tuples = [(event["item"], behavior, event["time"] * 10**6) for event in events]
        onnx_latency = f"{measure_milliseconds(lambda: recommend(event_tuples), call_count):.1f}"
    return (
        run.record.model,
        run.catalog.item_count,
        compute_table_bytes(run) >> 20,
        added_memory_bytes >> 20,
        f"{load_seconds:.1f}",
        latency,
        onnx_latency,
    )


def main() -> None:
    small_run_directories = [
        train_model("ub-shaped-behaviors", model, **SHORT_RUN_SETTINGS)
        for model in ("footfall", "sasrec+bar")
    ]
    large_run_directory = train_model("4m-items", "footfall", workers=2, **SHORT_RUN_SETTINGS)
    rows: list[TableRow] = [
        ("model", "items", "tables' MB", "private MB", "s to load", "ms loaded", "ms in ONNX")
    ]
    with limit_threads(1):
        rows.append(measure_run(large_run_directory, call_count=10, with_onnx=False))
        rows += [
            measure_run(directory, call_count=200, with_onnx=True) for directory in small_run_directories
        ]
    print(format_table(rows))


if __name__ == "__main__":
    main()
