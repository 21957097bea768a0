"""Whether a run or its warm-start ancestors trained on events that its dataset holds out."""

from dataclasses import replace

from footfall_core.dataset.manifest import Manifest
from footfall_core.dataset.reader import Dataset
from footfall_core.errors import FootfallError, RunStateError, StorageUnavailableError
from footfall_core.storage.integrity import read_verified
from footfall_core.storage.path import StoragePath
from footfall_core.types import Split
from trainers.runs.run import Run
from trainers.runs.trained_events import MAX_TIME, MIN_TIME, Leak, TrainedEvents, format_filter
from trainers.runs.warm_start_checks import open_source_run


def require_evaluable(run: Run, split: Split = "test", dataset_override: StoragePath | None = None) -> None:
    if reason := explain_unevaluable(run, split, dataset_override):
        raise RunStateError(reason)


def explain_unevaluable(
    run: Run, split: Split = "test", dataset_override: StoragePath | None = None
) -> str | None:
    """Return why metrics on `split` would include training events, or None if they would not."""
    if run.record.final:
        return (
            f"{run.directory} is a final fit, which trained on the held-out events, so it has no scores. "
            "Evaluate a run that was trained without --final."
        )
    origin = run.record.origin
    if origin is None:
        return None
    leak = get_leak(run, dataset_override)
    if leak == "validation" and split == "validation":
        return (
            f"{run.directory} started from {origin.uri}, which trained on the validation events of "
            "sequences that were too short to hold any out. Evaluate the test split."
        )
    if leak == "all":
        return (
            f"{run.directory} started from {origin.uri}, which may have trained on the events that this "
            "dataset holds out, so it has no scores. Start from a run that ends before them."
        )
    return None


def find_leak(source: Run, dataset: Dataset) -> Leak:
    """Return which held-out events of `dataset` a warm start from `source` may have trained on."""
    if not source.spec.build or _precedes_held_out(source.record.seen_until, dataset.manifest):
        return "none"
    if source.record.dataset.fingerprint == dataset.manifest.fingerprint:
        return "all" if source.record.final else get_leak(source, dataset.directory)
    return load_trained_events(source, dataset).find_leak(dataset)


def get_leak(run: Run, dataset_override: StoragePath | None = None) -> Leak:
    """Return the leak in the run's record. If that was stored without comparing events, compare them now."""
    origin = run.record.origin
    manifest = run.record.dataset
    if origin is None:
        return "none"
    if origin.leaks:
        return "all"
    if origin.fingerprint or not run.spec.build or _precedes_held_out(origin.seen_until, manifest):
        return "validation" if origin.leaks_validation else "none"
    source = _try_open_source(run)
    dataset = _try_open_dataset(run, dataset_override)
    if source is None or dataset is None:
        return "none"
    trained_events = load_trained_events(source, dataset)
    if trained_events.filters == {format_filter(manifest)}:
        # The deletion of an earlier dataset is no evidence against the stored result.
        trained_events = replace(trained_events, unknown_until=MIN_TIME)
    return trained_events.find_leak(dataset)


def load_trained_events(run: Run, known_dataset: Dataset) -> TrainedEvents:
    """Load the events that `run` and its ancestors trained on.

    Args:
        run: If it or an ancestor has no stored `TrainedEvents`, that run's dataset is read.
        known_dataset: Replaces a deleted dataset that has the same fingerprint.
    """
    event_sets = []
    visited_uris = set()
    while not run.record.trained_events:
        visited_uris.add(str(run.directory))
        event_sets.append(_read_dataset_events(run, known_dataset))
        origin = run.record.origin
        if origin is None:
            return TrainedEvents.merge(event_sets)
        source = _try_open_source(run)
        if source is None or str(source.directory) in visited_uris:
            unknown_until = MAX_TIME if origin.seen_until is None else origin.seen_until
            return TrainedEvents.merge([*event_sets, TrainedEvents(unknown_until=unknown_until)])
        run = source
    stored_events = TrainedEvents.from_bytes(read_verified(run.directory, run.record.trained_events))
    return TrainedEvents.merge([*event_sets, stored_events]) if event_sets else stored_events


def _read_dataset_events(run: Run, known_dataset: Dataset) -> TrainedEvents:
    """Return the training events of the run's dataset, or only their time bound if it is unreadable."""
    manifest = run.record.dataset
    is_known = manifest.fingerprint == known_dataset.manifest.fingerprint
    if dataset := _try_open_dataset(run, known_dataset.directory if is_known else None):
        return TrainedEvents.from_dataset(dataset)
    times = manifest.counts.times
    return TrainedEvents.from_manifest(manifest, times.trained_until if times else MAX_TIME)


def _precedes_held_out(seen_until: int | None, manifest: Manifest) -> bool:
    times = manifest.counts.times
    return times is not None and seen_until is not None and seen_until < times.held_out_from


def _try_open_source(run: Run) -> Run | None:
    try:
        return open_source_run(run)
    except StorageUnavailableError:
        raise
    except FootfallError:
        return None


def _try_open_dataset(run: Run, dataset_override: StoragePath | None) -> Dataset | None:
    try:
        dataset = run.open_dataset(dataset_override)
        dataset.require_files()
    except StorageUnavailableError:
        raise
    except FootfallError:
        return None
    return dataset
