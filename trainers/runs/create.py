"""Creating the run that a train request describes, or opening it to resume."""

import contextlib
import importlib.metadata
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from footfall_core.dataset.manifest import Manifest
from footfall_core.dataset.reader import Dataset
from footfall_core.errors import InputError, OutputError, SettingsError
from footfall_core.storage.integrity import require_empty_directory
from footfall_core.storage.lease import LEASE_DIRECTORY, Lease, acquire_lease
from footfall_core.storage.path import StoragePath
from trainers.data.catalog import ItemCatalog
from trainers.models.registry import DEFAULT_MODEL, get_model_spec, resolve_settings
from trainers.runs.records import RUN_FILENAME, RunRecord, WarmStartSource
from trainers.runs.run import Run
from trainers.runs.warm_start_checks import describe_source, require_compatible_source, require_same_source
from trainers.runs.writer import write_new_run, write_resumed_record
from trainers.settings import DEFAULTS_VERSION, OPERATIONAL_SETTINGS, TrainSettings

logger = logging.getLogger(__name__)

_FINAL_FIT_EPOCHS = 1  # the default after a warm start
_RECORDED_PACKAGES = ("footfall", "torch", "torchrec", "ray", "numpy", "pyarrow")


@dataclass(frozen=True)
class TrainRequest:
    dataset_directory: StoragePath
    model: str | None  # None selects the source run's model, or else the default model
    run_directory: StoragePath
    overrides: Mapping[str, Any]  # the user's settings
    source_directory: StoragePath | None = None  # the source run of a warm start
    final: bool = False
    defaults_version: int = DEFAULTS_VERSION  # a started run keeps its recorded version


@dataclass(frozen=True)
class TrainJob:
    """The picklable arguments of a training worker."""

    run_directory: StoragePath
    dataset_directory: StoragePath
    lease: Lease


@contextlib.contextmanager
def open_job(request: TrainRequest) -> Iterator[TrainJob | None]:
    """Create or reopen the run, and yield a job that holds its lease, or None if the run is finished."""
    if request.model:
        get_model_spec(request.model)  # rejects an unknown name before any storage access
    dataset = Dataset(request.dataset_directory)
    origin, source = _resolve_source(request)
    record, settings = _create_record(request, dataset, origin, source)
    if run := _open_resumable_run(request.run_directory, record):
        run.settings = settings  # the request may raise `epochs` or `minutes`
        if run.is_finished():
            run.restore_metrics()
            yield None
            return
    dataset.require_files()
    run_directory = request.run_directory.with_retries()
    with acquire_lease(run_directory) as lease:
        # Another job may have created the run before this one acquired the lease.
        if run := _open_resumable_run(run_directory, record):
            write_resumed_record(run, record)
        else:
            write_new_run(run_directory, record, dataset, source)
        if record.origin and record.origin.leaks and not record.final:
            logger.warning(
                "%s may have trained on the held-out events, so this run cannot be evaluated.",
                record.origin.uri,
            )
        yield TrainJob(run_directory, dataset.directory, lease)


def require_trainable(manifest: Manifest) -> None:
    """Raise unless the dataset has training labels and validation cases."""
    if not any(sum(shard.targets) for shard in manifest.shards):
        raise InputError(
            "The dataset has no sequence with two training events. Check columns.user and the recipe."
        )
    if manifest.target is not None and not manifest.counts.cases["validation"]:
        raise InputError(
            "The dataset has no validation cases, which early stopping requires. Prepare it with another "
            "recipe, target or cuts."
        )


def _resolve_source(request: TrainRequest) -> tuple[WarmStartSource | None, Run | None]:
    """Return the warm start's record, and also the source run unless the new run has already started."""
    source_directory = request.source_directory
    if source_directory is None:
        return None, None
    run = _open_started_run(request.run_directory)
    if run is None or run.record.origin is None:
        source = Run(source_directory)
        return describe_source(source), source
    origin = run.record.origin
    # With a network for each domain, the later networks read the source after the first checkpoint.
    needs_source = not all(run.open_checkpoints(network).list_steps() for network in run.network_names)
    if needs_source or origin.uri != str(source_directory) or (source_directory / RUN_FILENAME).exists():
        require_same_source(run, Run(source_directory))
    return origin.model_copy(update={"uri": str(source_directory)}), None


def _create_record(
    request: TrainRequest, dataset: Dataset, origin: WarmStartSource | None, source: Run | None
) -> tuple[RunRecord, TrainSettings]:
    """Validate `request`, and return its record, which lists no files yet, and its resolved settings."""
    manifest = dataset.manifest
    model = request.model or (origin.model if origin else DEFAULT_MODEL)
    if origin and model != origin.model:
        raise SettingsError(f"{origin.uri} is a run of {origin.model}, and not of {model}. Omit --model.")
    started_run = _open_started_run(request.run_directory)
    defaults_version = started_run.record.defaults_version if started_run else request.defaults_version
    overrides = {**_get_inherited_settings(origin, request.final), **request.overrides}
    settings = resolve_settings(model, manifest, overrides, defaults_version)
    if source:
        require_compatible_source(source, settings, ItemCatalog.from_dataset(dataset))
    if get_model_spec(model).build:
        if request.final:
            _require_valid_final_fit(request, manifest)
        else:
            require_trainable(manifest)
    record = RunRecord(
        defaults_version=defaults_version,
        model=model,
        settings=settings.model_dump(),
        versions=_get_package_versions(),
        dataset_uri=str(dataset.directory),
        dataset=manifest,
        item_files=[],
        origin=origin,
        final=request.final,
    )
    return record, settings


def _get_inherited_settings(origin: WarmStartSource | None, is_final: bool) -> dict[str, Any]:
    if origin is None:
        return {}
    settings = dict(origin.settings)
    settings.pop("criterion", None)  # the new dataset's recipe selects it
    if is_final:
        settings["epochs"] = _FINAL_FIT_EPOCHS
    return settings


def _require_valid_final_fit(request: TrainRequest, manifest: Manifest) -> None:
    has_limit = "epochs" in request.overrides or "minutes" in request.overrides
    if request.source_directory is None and not has_limit:
        raise SettingsError(
            "A final fit has no validation cases for early stopping. Start it from a validated run with "
            "--from RUN, or set epochs= to such a run's best epoch."
        )
    if manifest.counts.events == manifest.counts.sequences:
        raise InputError("The dataset has no sequence with two events. Check columns.user.")


def _get_package_versions() -> dict[str, str]:
    versions = {}
    for package in _RECORDED_PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions


def _open_started_run(run_directory: StoragePath) -> Run | None:
    """Return None if there is no run, or if it failed before its first checkpoint."""
    if RUN_FILENAME not in run_directory.list_names():
        return None
    run = Run(run_directory)
    return run if run.has_progress() else None


def _open_resumable_run(run_directory: StoragePath, record: RunRecord) -> Run | None:
    """Return the started run that `record` repeats, or None. Raise if the directory has other contents."""
    if RUN_FILENAME not in run_directory.list_names():
        require_empty_directory(run_directory, allowed_names=(LEASE_DIRECTORY, RUN_FILENAME))
    run = _open_started_run(run_directory)
    if run is None:
        return None
    if difference := _describe_difference(run, record):
        raise OutputError(
            f"{run_directory} holds a run with {difference}. Repeat its settings to resume, or choose "
            "another --out."
        )
    run.verify_checkpoints()
    return run


def _describe_difference(run: Run, record: RunRecord) -> str | None:
    """Describe the first property of `run` that `record` does not repeat, if there is one."""
    if run.record.dataset.fingerprint != record.dataset.fingerprint:
        return f"other data ({run.record.dataset_uri})"
    if run.record.origin and not record.origin:
        return f"from={run.record.origin.uri}"
    stored_identity = _get_identity(run.record, run.settings.model_dump())
    requested_identity = _get_identity(record, record.settings)
    for name, stored_value in stored_identity.items():
        if requested_identity.get(name) != stored_value:
            return f"{name}={stored_value}, not {requested_identity.get(name)}"
    return None


def _get_identity(record: RunRecord, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values that a request must repeat to resume the run."""
    source_fingerprint = None
    if record.origin:
        source_fingerprint = record.origin.fingerprint or "another run"
    identity = {"model": record.model, "from": source_fingerprint, "final": record.final}
    return identity | {name: value for name, value in settings.items() if name not in OPERATIONAL_SETTINGS}
