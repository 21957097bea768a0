"""`footfall check`: tests the shared storage, and compares distributed training with a single process."""

import itertools
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict

import numpy as np
import torch

from footfall_core.dataset.reader import Dataset
from footfall_core.progress import Progress, ProgressCallback
from footfall_core.storage.integrity import read_verified, write_with_checksum
from footfall_core.storage.path import StoragePath
from trainers.data.catalog import ItemCatalog
from trainers.distributed import DistributedContext
from trainers.inference.ranker import Ranker, Ranking
from trainers.inference.recommend import UserHistories
from trainers.inference.request import RankingOptions
from trainers.inference.scorer import ModelScorer
from trainers.models.registry import MODELS, resolve_settings
from trainers.runs.checkpoints import CheckpointStore
from trainers.runs.records import TrainerState
from trainers.seeding import seed_device
from trainers.training.data_loading import create_data_loader
from trainers.training.train_module import TrainModule

STEP_COUNT = 20
_CHECKPOINT_STEP = STEP_COUNT // 2
_MODEL_NAMES = ("sasrec+bar", "ds-hrnn")
_BASE_SETTINGS = {
    "tables": "sharded",
    "width": 32,
    "window": 16,
    "batch": 512,
    "negatives": 64,
    "dropout": 0,
    "precision": "float32",
}
_SGD_SETTINGS = {"optimizer": "sgd", "learning_rate": 0.02, "table_learning_rate": 0.02}
_GPU_TOLERANCE_FACTOR = 10  # the summation order on a GPU is not deterministic
_PROBE_BYTES = 8 << 20
_REFERENCE_CONTEXT = DistributedContext(torch.device("cpu"))


class CheckOutcome(TypedDict):
    check: str
    difference: float  # the maximum over all ranks
    limit: float
    passed: bool


class ClusterCheckResult(TypedDict):
    """The result of `footfall.check`."""

    passed: bool
    workers: int
    devices: list[str]
    storage_megabytes_per_second: dict[str, float]  # of the slowest rank, for `write` and `read`
    checks: list[CheckOutcome]


class _Measurement(NamedTuple):
    name: str
    difference: float
    tolerance: float


def check_cluster(
    directory: StoragePath, distributed: DistributedContext, report_progress: ProgressCallback
) -> ClusterCheckResult:
    """Run all checks. Every rank must call it.

    Args:
        directory: A writable directory whose subdirectory `dataset` is a small dataset.
        distributed: This rank.
        report_progress: Receives an update before each model.
    """
    attempt_directory = directory / distributed.broadcast_object(os.urandom(4).hex())
    throughput, measurements = _check_storage(attempt_directory, distributed)
    dataset = Dataset(directory / "dataset")
    catalog = ItemCatalog.from_dataset(dataset)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        for model_index, model_name in enumerate(_MODEL_NAMES):
            report_progress(Progress("checking", model_index, len(_MODEL_NAMES), model_name))
            checkpoints = CheckpointStore(attempt_directory / model_name)
            for measurement in _ModelCheck(model_name, dataset, catalog, checkpoints, distributed).measure():
                measurements.append(measurement._replace(name=f"{model_name}: {measurement.name}"))
    outcomes = _reduce_measurements(measurements, distributed)
    device = distributed.device
    device_name = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    return ClusterCheckResult(
        passed=all(outcome["passed"] for outcome in outcomes),
        workers=distributed.world_size,
        devices=sorted(set(distributed.all_gather_object(device_name))),
        storage_megabytes_per_second=throughput,
        checks=outcomes,
    )


def _reduce_measurements(
    measurements: list[_Measurement], distributed: DistributedContext
) -> list[CheckOutcome]:
    local_differences = [float(measurement.difference) for measurement in measurements]
    max_differences = np.max(distributed.all_gather_object(local_differences), axis=0).tolist()
    return [
        CheckOutcome(check=name, difference=difference, limit=tolerance, passed=difference <= tolerance)
        for (name, _, tolerance), difference in zip(measurements, max_differences, strict=True)
    ]


def _check_storage(
    directory: StoragePath, distributed: DistributedContext
) -> tuple[dict[str, float], list[_Measurement]]:
    """Return the slowest rank's MB/s, and the violation count of each storage guarantee that runs need."""
    start_time = time.monotonic()
    local_file = write_with_checksum(directory, f"probes/{distributed.rank}", os.urandom(_PROBE_BYTES))
    write_seconds = time.monotonic() - start_time
    peer_file = distributed.all_gather_object(local_file)[distributed.rank - 1]
    start_time = time.monotonic()
    data = read_verified(directory, peer_file)
    read_seconds = time.monotonic() - start_time
    throughput = {
        operation: _PROBE_BYTES / 1e6 / max(distributed.all_gather_object(seconds))
        for operation, seconds in (("write", write_seconds), ("read", read_seconds))
    }

    probe_directory = directory / "probes"
    has_range_error = (directory / peer_file.name).read(100, 200) != data[100:200]
    listing_error_count = abs(distributed.world_size - len(probe_directory.list_names()))
    local_creation_count = sum((directory / "lease").create_exclusive(value) for value in (b"1", b"2"))
    creation_count = sum(distributed.all_gather_object(local_creation_count))
    (directory / peer_file.name).remove_file()
    distributed.barrier()
    violation_counts = {
        "workers read and list each other's files": listing_error_count + int(has_range_error),
        "only one worker can create a lease": abs(creation_count - 1),
        "deleted files are gone": len(probe_directory.list_names()),
    }
    return throughput, [
        _Measurement(f"storage: {name}", count, 0) for name, count in violation_counts.items()
    ]


@dataclass(frozen=True)
class _ModelCheck:
    """Compares one distributed model with a reference, which each rank trains in one process on its CPU."""

    model_name: str
    dataset: Dataset
    catalog: ItemCatalog
    checkpoints: CheckpointStore
    distributed: DistributedContext

    def measure(self) -> Iterator[_Measurement]:
        yield self._compare_sgd_weights()
        reference_module = self._create_module(_REFERENCE_CONTEXT)
        module = self._create_module(self.distributed)
        yield from self._compare_losses(module, reference_module)
        yield from self._compare_rankings(module, reference_module)

    def _compare_sgd_weights(self) -> _Measurement:
        reference_module = self._create_module(_REFERENCE_CONTEXT, **_SGD_SETTINGS)
        module = self._create_module(self.distributed, **_SGD_SETTINGS)
        self._train(reference_module, range(STEP_COUNT))
        self._train(module, range(STEP_COUNT))
        return _Measurement(
            f"weights after {STEP_COUNT} SGD steps, against one process",
            _compute_max_weight_difference(module, reference_module),
            self._scale_tolerance(1e-5),
        )

    def _compare_losses(self, module: TrainModule, reference_module: TrainModule) -> Iterator[_Measurement]:
        """Train both modules, and write a checkpoint of `module` at `_CHECKPOINT_STEP`."""
        expected_losses = self._train(reference_module, range(STEP_COUNT))
        early_losses = self._train(module, range(_CHECKPOINT_STEP))
        files = self.checkpoints.write(_CHECKPOINT_STEP, module.get_checkpoint_groups(), self.distributed)
        if self.distributed.is_rank_zero:
            self.checkpoints.commit(TrainerState(step=_CHECKPOINT_STEP), files)
        late_losses = self._train(module, range(_CHECKPOINT_STEP, STEP_COUNT))
        yield _Measurement(
            "losses with the default optimizers, against one process",
            _compute_max_relative_error(np.append(early_losses, late_losses), expected_losses),
            self._scale_tolerance(1e-4),
        )

        resumed_module = self._create_module(self.distributed)
        self.checkpoints.load(_CHECKPOINT_STEP, resumed_module.state_dict())
        resumed_losses = self._train(resumed_module, range(_CHECKPOINT_STEP, STEP_COUNT))
        yield _Measurement(
            "losses after a resume, against none",
            _compute_max_relative_error(resumed_losses, late_losses),
            0.0 if self.distributed.device.type == "cpu" else self._scale_tolerance(1e-5),
        )

        bf16_losses = self._train(self._create_module(self.distributed, precision="bf16"), range(STEP_COUNT))
        yield _Measurement(
            "losses in bf16, against float32", _compute_max_relative_error(bf16_losses, expected_losses), 1e-2
        )

    def _compare_rankings(self, module: TrainModule, reference_module: TrainModule) -> Iterator[_Measurement]:
        expected = self._rank_from_checkpoint(reference_module)
        actual = self._rank_from_checkpoint(module)
        yield _Measurement(
            "top-10 scores, against one process",
            np.abs(actual.scores - expected.scores).max(),
            self._scale_tolerance(1e-5),
        )
        item_mismatch_fraction = (actual.embedding_indices != expected.embedding_indices).mean()
        rank_mismatch_fraction = (actual.ranks != expected.ranks).mean()
        yield _Measurement(
            "fraction of top items or ranks that differ, as near-ties may",
            max(item_mismatch_fraction, rank_mismatch_fraction),
            0.01,
        )

    def _create_module(self, distributed: DistributedContext, **overrides: Any) -> TrainModule:
        overrides = {**_BASE_SETTINGS, "lanes": max(24, self.distributed.world_size), **overrides}
        settings = resolve_settings(self.model_name, self.dataset.manifest, overrides)
        seed_device(_REFERENCE_CONTEXT.device, 0)
        model = MODELS[self.model_name].get_builders(settings, self.catalog)["main"]()
        return TrainModule(model, settings, distributed)

    def _train(self, module: TrainModule, steps: range) -> np.ndarray:
        """Run `steps` of the first epoch, and return their losses."""
        loader = create_data_loader(self.dataset, module.model, module.settings)
        epoch = loader.iter_epoch(0, steps.start, module.distributed.rank, module.distributed.world_size)
        losses = [
            float(module.train_step(module.collate(events, step), step).loss)
            for step, events in zip(steps, itertools.islice(epoch, len(steps)), strict=True)
        ]
        return np.array(losses)

    def _rank_from_checkpoint(self, module: TrainModule) -> Ranking:
        self.checkpoints.load(_CHECKPOINT_STEP, module.get_weights())
        histories = UserHistories.from_arrow(next(self.dataset.scan())).inputs
        labels = np.arange(len(histories)) % self.catalog.domain_offsets[1]
        ranker = Ranker([ModelScorer(module.model.eval(), module.tables, module.settings.window)])
        options = RankingOptions(self.catalog.target_behavior, domain=0, exclude="seen")
        return ranker.rank(histories, options, labels, k=10)

    def _scale_tolerance(self, cpu_tolerance: float) -> float:
        is_cpu = self.distributed.device.type == "cpu"
        return cpu_tolerance if is_cpu else cpu_tolerance * _GPU_TOLERANCE_FACTOR


def _compute_max_weight_difference(module: TrainModule, reference_module: TrainModule) -> float:
    """Return the maximum absolute difference over the weights that `module` holds on this rank."""
    expected_weights = reference_module.get_weights()
    differences = [
        (shard.cpu() - expected_weights[name].values[start : start + len(shard)]).abs().max()
        for name, shards in module.get_weights().items()
        for start, shard in shards.iter_shards()
    ]
    return torch.stack(differences).max().item()


def _compute_max_relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    return float(np.abs(actual / expected - 1).max())
