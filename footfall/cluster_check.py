"""Runs `footfall check` on a synthetic dataset in a temporary directory."""

import contextlib
import uuid
from collections.abc import Mapping
from functools import partial
from typing import Any

from cluster.launcher import run_on_workers
from footfall_core.errors import FootfallError
from footfall_core.storage.path import StoragePath
from spark_jobs.synthetic.dataset import write_synthetic_dataset
from trainers.cluster_check import ClusterCheckResult, check_cluster
from trainers.settings import WorkerSettings

_DEFAULT_SETTINGS = {"workers": 2, "restarts": 0}


def run_cluster_check(parent_directory: StoragePath, overrides: Mapping[str, Any]) -> ClusterCheckResult:
    settings = WorkerSettings.resolve(_DEFAULT_SETTINGS, overrides)
    # The name is random, so everything in this directory was written by this call.
    temporary_directory = parent_directory / f"footfall-check-{uuid.uuid4().hex}"
    try:
        write_synthetic_dataset(temporary_directory / "dataset")
        return run_on_workers(partial(check_cluster, temporary_directory), settings, [temporary_directory])
    finally:
        # A failed cleanup must not replace the result or the original error.
        with contextlib.suppress(FootfallError):
            temporary_directory.remove_recursively()
