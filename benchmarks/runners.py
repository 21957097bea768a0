"""Run Footfall or a peer on a benchmark dataset."""

import sys
import time
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import torch

import footfall
from benchmarks.datasets import open_dataset, prepare_dataset
from benchmarks.harness import (
    BENCHMARKS_DIRECTORY,
    SINGLE_THREAD_ENVIRONMENT,
    WORKING_DIRECTORY,
    Metrics,
    install_peer,
    run_script,
)
from trainers.data.catalog import ItemCatalog
from trainers.data.jagged import JaggedSequences
from trainers.distributed import limit_threads
from trainers.ops.linear import matmul

WINDOW = 50
_PEER_SCRIPTS = {
    "replay": "peers/replay_sasrec.py",
    "rectools": "peers/rectools_sasrec.py",
    "recbole": "peers/recbole_models.py",
    "plain": "peers/plain_ds_hrnn.py",
}
_PEER_ENVIRONMENT = {
    **SINGLE_THREAD_ENVIRONMENT,
    "PYTHONPATH": str(BENCHMARKS_DIRECTORY / "peers"),  # for peers/measurement.py
    # Without these, glibc unmaps each large tensor that is freed, which halves the peers' speed.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "17000000000",
}


def train_model(dataset_name: str, model: str, **settings: Any) -> Path:
    """Train or resume a run in this process, and return its directory."""
    run_name = " ".join([model, *(f"{name}={value}" for name, value in sorted(settings.items()))])
    run_directory = WORKING_DIRECTORY / "runs" / dataset_name / run_name
    footfall.train(prepare_dataset(dataset_name), model=model, out=run_directory, **settings)
    return run_directory


def measure_footfall(
    dataset_name: str, model: str, settings: dict[str, Any], thread_count: int = 1, **options: Any
) -> Metrics:
    """Run time_footfall.py in a subprocess. Its docstring lists the `options`."""
    job = {**options, "dataset": prepare_dataset(dataset_name), "model": model, "settings": settings}
    thread_environment = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(thread_count))
    return run_script(sys.executable, "time_footfall.py", job, SINGLE_THREAD_ENVIRONMENT | thread_environment)


def measure_peer(name: str, dataset_name: str, max_length: int = WINDOW + 1, **options: Any) -> Metrics:
    """Run a peer's script in a subprocess, on the last `max_length` training events of each sequence.

    The default suffices for RePlay and RecTools, which train on only the last window.
    """
    python = sys.executable if name == "plain" else install_peer(name)
    job = _export_dataset(dataset_name, max_length) | options
    return run_script(python, _PEER_SCRIPTS[name], job, _PEER_ENVIRONMENT)


def count_trained_items(dataset_name: str) -> int:
    return ItemCatalog.from_dataset(open_dataset(dataset_name)).item_count


def measure_peak_flops() -> float:
    """Return one thread's best rate on a large float32 matmul, in operations per CPU second."""
    size = 1024
    matrix = torch.randn(size, size)
    durations = []
    with limit_threads(1):
        for _ in range(20):
            start = time.thread_time()
            matmul(matrix, matrix)
            durations.append(time.thread_time() - start)
    return 2 * size**3 / min(durations)


def count_sasrec_flops(candidate_count: int, embedding_dim: int = 64, window: int = WINDOW) -> int:
    """Return the matmul operations per label of two standard blocks and the softmax, forward and backward."""
    return 6 * embedding_dim * (2 * (6 * embedding_dim + 2 * window) + candidate_count)


@cache
def _export_dataset(dataset_name: str, max_length: int) -> dict[str, Any]:
    """Write the training sequences and validation cases as Parquet, and return a peer's job fields."""
    dataset = open_dataset(dataset_name)
    catalog = ItemCatalog.from_dataset(dataset)
    table = dataset.read(dataset.row_groups)

    def to_list_array(sequences: JaggedSequences) -> pa.Array:
        return pa.ListArray.from_arrays(
            sequences.offsets.tolist(), catalog.to_embedding_indices(sequences["item"])
        )

    sequences_file = WORKING_DIRECTORY / f"{dataset_name}-{max_length}-sequences.parquet"
    training_sequences = JaggedSequences.from_arrow(table).take_prefix(table["train_end"].to_numpy())
    pq.write_table(
        pa.table({"item_id": to_list_array(training_sequences.take_suffix(max_length))}), sequences_file
    )

    cases_file = WORKING_DIRECTORY / f"{dataset_name}-{max_length}-cases.parquet"
    table = table.filter(table["validation_target"].to_numpy() >= 0)
    sequences = JaggedSequences.from_arrow(table)
    histories = sequences.take_prefix(table["validation_input"].to_numpy()).take_suffix(WINDOW)
    label_items = sequences["item"][sequences.starts + table["validation_target"].to_numpy()]
    labels = catalog.to_embedding_indices(label_items)
    pq.write_table(pa.table({"item_id": to_list_array(histories), "label": labels}), cases_file)
    return {
        "sequences_file": sequences_file,
        "cases_file": cases_file,
        "item_count": catalog.item_count,
        "domain_offsets": catalog.domain_offsets.tolist(),
    }
