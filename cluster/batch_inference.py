"""Computes recommendations for all users of a dataset, in this process or on Ray."""

import contextlib
import hashlib
import tempfile
from collections.abc import Generator, Iterator, Mapping
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cluster.jobs import resolve_inference_workers
from cluster.launcher import run_on_workers
from cluster.recommendation_shards import RecommendationShards
from footfall_core.dataset.reader import Dataset, RowGroup
from footfall_core.progress import Progress, ProgressCallback, ProgressReporter
from footfall_core.storage.path import StoragePath
from trainers.distributed import DistributedContext, limit_threads, retain_freed_memory
from trainers.evaluation.storage import compute_weights_fingerprint
from trainers.inference.loading import load_ranker
from trainers.inference.ranker import Ranker
from trainers.inference.recommend import UserHistories, get_recommendation_schema, iter_recommendations
from trainers.inference.request import RecommendationRequest
from trainers.runs.run import Run
from trainers.settings import WorkerSettings

_MAX_SINGLE_PROCESS_SCORES = 10**11  # users times items; takes a few minutes on one core
_MAX_LABELS_PER_BATCH = 1 << 20
_MIN_SHARD_COUNT = 64  # balances the load across the ranks
_ROWS_PER_READ = 1 << 20


@contextlib.contextmanager
def recommend_all_users(
    run: Run,
    dataset_override: StoragePath | None,
    request: RecommendationRequest,
    worker_overrides: Mapping[str, Any],
    output_file: StoragePath | None,
) -> Iterator[Iterator[pa.Table]]:
    """Yield an iterator over the recommendations, in the dataset's order.

    Ray workers write shards beside `output_file`. They are deleted only if the `with` block succeeds, so
    that the next attempt reuses them after a failure to write `output_file`.
    """
    dataset = run.open_dataset(dataset_override)
    is_large = dataset.manifest.counts.users * run.catalog.item_count > _MAX_SINGLE_PROCESS_SCORES
    settings = resolve_inference_workers(run, is_large, worker_overrides)
    if settings.workers == 1:
        with contextlib.closing(_recommend_in_process(run, dataset, request, settings)) as tables:
            yield tables
        return
    with tempfile.TemporaryDirectory(prefix="footfall-") as temporary_directory:
        if output_file:
            parent_directory = StoragePath(output_file.fs, f"{output_file.path}.parts")
        else:
            parent_directory = StoragePath.from_uri(temporary_directory)
        shards = RecommendationShards(parent_directory, _compute_job_fingerprint(run, request))
        shard_count = len(_assign_row_groups(dataset))
        shards.create(shard_count)
        run_on_workers(
            partial(_write_shards, run.directory, dataset.directory, shards, request),
            settings,
            [run.directory, dataset.directory, shards.directory],
        )
        yield _read_shards(shards, shard_count)
        shards.remove()


def _recommend_in_process(
    run: Run, dataset: Dataset, request: RecommendationRequest, settings: WorkerSettings
) -> Generator[pa.Table, None, None]:
    with contextlib.closing(ProgressReporter()) as on_progress, limit_threads(settings.threads):
        retain_freed_memory()
        ranker = load_ranker(run, DistributedContext.single_process(settings.device), memory_mapped=True)
        row_group_batches = dataset.batch_row_groups(_MAX_LABELS_PER_BATCH)
        for batch_index, row_groups in enumerate(row_group_batches):
            on_progress(Progress("recommending", batch_index, len(row_group_batches)))
            yield from _recommend_row_groups(ranker, dataset, row_groups, request)


def _read_shards(shards: RecommendationShards, shard_count: int) -> Iterator[pa.Table]:
    for shard_index in range(shard_count):
        with shards.get_file(shard_index).open() as stream:
            for record_batch in pq.ParquetFile(stream).iter_batches(_ROWS_PER_READ):
                yield pa.table(record_batch)


def _write_shards(
    run_directory: StoragePath,
    dataset_directory: StoragePath,
    shards: RecommendationShards,
    request: RecommendationRequest,
    distributed: DistributedContext,
    on_progress: ProgressCallback,
) -> None:
    """Write this rank's missing shards. Every rank memory-maps the full embedding tables."""
    run = Run(run_directory)
    dataset = run.open_dataset(dataset_directory)
    ranker = load_ranker(run, DistributedContext(distributed.device), memory_mapped=True)
    row_groups_by_shard = _assign_row_groups(dataset)
    shard_count = len(row_groups_by_shard)
    schema = get_recommendation_schema(request.steps)
    dataset.verify_shards(distributed.rank, distributed.world_size)
    distributed.barrier()
    for shard_index in range(distributed.rank, shard_count, distributed.world_size):
        on_progress(Progress("recommending", shard_index, shard_count))
        shard_file = shards.get_file(shard_index)
        if shard_file.exists():
            continue
        with shard_file.open_atomic() as stream, pq.ParquetWriter(stream, schema) as writer:
            for table in _recommend_row_groups(ranker, dataset, row_groups_by_shard[shard_index], request):
                writer.write_table(table)


def _recommend_row_groups(
    ranker: Ranker, dataset: Dataset, row_groups: list[RowGroup], request: RecommendationRequest
) -> Iterator[pa.Table]:
    histories = UserHistories.from_arrow(dataset.read(row_groups, ["user", *ranker.dataset_columns]))
    return iter_recommendations(ranker, histories, request)


def _assign_row_groups(dataset: Dataset) -> list[list[RowGroup]]:
    """Return the row groups of each output shard."""
    label_count = sum(row_group.label_count for row_group in dataset.row_groups)
    return dataset.batch_row_groups(min(label_count // _MIN_SHARD_COUNT, _MAX_LABELS_PER_BATCH))


def _compute_job_fingerprint(run: Run, request: RecommendationRequest) -> str:
    """Hash everything that determines the shards' contents. The hash names their directory."""
    record = run.record
    run_identity = (record.model, compute_weights_fingerprint(run), record.dataset.fingerprint, record.final)
    job_identity = (run_identity, request.k, request.steps, request.behavior, request.domain, request.exclude)
    digest = hashlib.sha256(repr(job_identity).encode())
    if request.blocked_item_mask is not None:
        digest.update(request.blocked_item_mask.tobytes())
    return digest.hexdigest()[:16]
