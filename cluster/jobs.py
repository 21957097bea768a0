"""Trains or evaluates a run at the world size that its settings specify."""

import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

from cluster.connection import has_cluster
from cluster.launcher import run_on_workers
from footfall_core.process import get_cpu_count
from footfall_core.storage.path import StoragePath
from footfall_core.types import Exclude, Split
from trainers.evaluation import evaluator
from trainers.evaluation.results import EvaluationResult
from trainers.inference.loading import compute_table_bytes
from trainers.runs.create import TrainRequest, open_job
from trainers.runs.leakage import require_evaluable
from trainers.runs.run import Run
from trainers.settings import WorkerSettings
from trainers.training import trainer

logger = logging.getLogger(__name__)

_MAX_SINGLE_PROCESS_TABLE_BYTES = 1 << 30  # up to this size, starting Ray costs more than it saves


def train_run(request: TrainRequest) -> Run:
    """Create or resume the run of `request`, and train it until it is finished."""
    with open_job(request) as job:
        run = Run(request.run_directory)
        if job is None:
            logger.info("%s is already finished.", request.run_directory)
        else:
            settings = run.settings if run.spec.build else WorkerSettings()
            required_directories = [job.run_directory, job.dataset_directory]
            run_on_workers(partial(trainer.train_run, job), settings, required_directories)
    return run


def evaluate_run(
    run_directory: StoragePath,
    dataset_override: StoragePath | None,
    split: Split,
    exclude: Exclude,
    max_cases: int | None,
    worker_overrides: Mapping[str, Any],
) -> EvaluationResult:
    """Evaluate a run's best weights on `split`. The run is validated before any worker starts."""
    run = Run(run_directory)
    run.require_finished()
    run.verify_checkpoints()
    require_evaluable(run, split, dataset_override)
    dataset_directory = run.open_dataset(dataset_override).directory
    is_large = run.settings.tables == "sharded" and compute_table_bytes(run) > _MAX_SINGLE_PROCESS_TABLE_BYTES
    return run_on_workers(
        partial(evaluator.evaluate_run, run.directory, dataset_directory, split, exclude, max_cases),
        resolve_inference_workers(run, is_large, worker_overrides),
        [run.directory, dataset_directory],
    )


def resolve_inference_workers(run: Run, is_large: bool, overrides: Mapping[str, Any]) -> WorkerSettings:
    """Resolve `overrides`. A large job defaults to the training world size, limited by the local CPUs."""
    if not is_large or "workers" in overrides:
        defaults = {}
    elif has_cluster():
        defaults = run.settings.model_dump(include={"workers", "min_workers", "threads", "wait_seconds"})
    else:
        defaults = {"workers": min(run.settings.workers, get_cpu_count()), "min_workers": 1}
    return WorkerSettings.resolve(defaults, overrides)
