"""Time training steps as one rank of a gloo process group, with TorchRec's tables at every world size.

The argument is a JSON object with the keys dataset, model, settings, step_count, init_method, rank and
world_size.
"""

import itertools
import json
import os
import sys
import time
from collections.abc import Iterable

import psutil

from footfall_core.dataset.reader import Dataset
from footfall_core.storage.path import StoragePath
from trainers.data.catalog import ItemCatalog
from trainers.data.jagged import JaggedSequences
from trainers.distributed import DistributedContext, init_process_group, retain_freed_memory
from trainers.embeddings import collection
from trainers.embeddings.torchrec_row_wise import RowWiseEmbeddingTable
from trainers.models.registry import MODELS, resolve_settings
from trainers.seeding import seed_device
from trainers.training.data_loading import create_data_loader
from trainers.training.train_module import TrainModule

WARMUP_STEP_COUNT = 50


def run_steps(train_module: TrainModule, steps: Iterable[tuple[int, JaggedSequences | None]]) -> int:
    """Train on each step's windows, and return the label count of all ranks."""
    label_count = 0
    for step, windows in steps:
        label_count += train_module.train_step(train_module.collate(windows, step), step).label_count
    return label_count


def get_loopback_sent_bytes() -> int:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def main() -> None:
    job = json.loads(sys.argv[1])
    retain_freed_memory()
    init_process_group(job["init_method"], job["rank"], job["world_size"])
    distributed = DistributedContext.from_process_group(thread_count=1)
    # A single rank would otherwise use a different table implementation, which distorts the scaling.
    collection.SparseEmbeddingTable = RowWiseEmbeddingTable

    dataset = Dataset(StoragePath.from_uri(job["dataset"]))
    settings = resolve_settings(job["model"], dataset.manifest, {"tables": "sharded", **job["settings"]})
    seed_device(distributed.device, 0)
    model = MODELS[job["model"]].get_builders(settings, ItemCatalog.from_dataset(dataset))["main"]()
    train_module = TrainModule(model, settings, distributed)
    dataset.verify_shards(distributed.rank, distributed.world_size)
    data_loader = create_data_loader(dataset, model, settings)
    steps = enumerate(data_loader.iter_epoch(0, rank=distributed.rank, world_size=distributed.world_size))

    run_steps(train_module, itertools.islice(steps, WARMUP_STEP_COUNT))
    step_count = job["step_count"]
    start = time.perf_counter()
    initial_sent_bytes = get_loopback_sent_bytes()
    label_count = run_steps(train_module, itertools.islice(steps, step_count))
    seconds = time.perf_counter() - start
    sent_bytes = get_loopback_sent_bytes() - initial_sent_bytes
    metrics = {
        "targets_per_second": label_count / seconds,
        "step_milliseconds": 1000 * seconds / step_count,
        "sent_bytes_per_step": sent_bytes / step_count / distributed.world_size,
    }
    print(json.dumps(metrics), flush=True)
    distributed.barrier()
    os._exit(0)  # rank 0 may exit before the other ranks have destroyed the process group


if __name__ == "__main__":
    main()
