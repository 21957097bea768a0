"""The implementation of `footfall.recommend`."""

import contextlib
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from cluster.batch_inference import recommend_all_users
from footfall.serving.output import check_output_file, concat_tables, write_recommendations
from footfall.serving.recommender import Recommender
from footfall.serving.request import create_request
from footfall_core.errors import SettingsError
from footfall_core.ingest.settings import ReadSettings
from footfall_core.storage.path import StoragePath
from footfall_core.types import Exclude
from trainers.inference.recommend import get_recommendation_schema
from trainers.runs.run import Run
from trainers.settings import WorkerSettings


def recommend(
    run_directory: StoragePath,
    history: Any,
    *,
    all_users: bool,
    k: int,
    behavior: str | None,
    domain: str | None,
    steps: int,
    exclude: Exclude,
    allow: Any,
    block: Any,
    output_file: StoragePath | None,
    dataset_override: StoragePath | None,
    settings: Mapping[str, Any],
) -> pa.Table | None:
    """Return the recommendations, or write them to `output_file`. `footfall.recommend` documents the rest."""
    if (history is not None) == all_users:
        raise SettingsError(
            "Give exactly one of history and all_users=True (--history FILE and --all-users in a command)."
        )
    worker_names = WorkerSettings.model_fields
    worker_overrides = {name: value for name, value in settings.items() if name in worker_names}
    read_overrides = {name: value for name, value in settings.items() if name not in worker_names}
    read_settings = ReadSettings.resolve(read_overrides)
    run = Run(run_directory)
    run.require_finished()
    if output_file is not None:
        check_output_file(output_file)
    request = create_request(
        run,
        k=k,
        steps=steps,
        behavior=behavior,
        domain=domain,
        exclude=exclude,
        allow=allow,
        block=block,
        read_settings=read_settings,
    )
    with contextlib.ExitStack() as stack:
        if all_users:
            job = recommend_all_users(run, dataset_override, request, worker_overrides, output_file)
            tables = stack.enter_context(job)
        else:
            recommender = Recommender(run, _resolve_device(worker_overrides))
            tables = recommender.iter_recommendations(history, read_settings, request)
        if output_file is None:
            return concat_tables(tables, steps)
        write_recommendations(tables, get_recommendation_schema(steps), output_file)
    return None


def _resolve_device(worker_overrides: Mapping[str, Any]) -> str:
    """Return `device`, the only worker setting that applies to a history."""
    if unsupported_names := worker_overrides.keys() - {"device"}:
        raise SettingsError(
            f"{min(unsupported_names)} applies only to all_users=True (--all-users). "
            "A history is ranked in this process."
        )
    return WorkerSettings.resolve(worker_overrides).device
