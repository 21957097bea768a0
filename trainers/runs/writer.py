"""Writing a run's record, and the files that it lists, before training starts."""

import uuid

from footfall_core.dataset.reader import Dataset
from footfall_core.dataset.writer import encode_parquet
from footfall_core.storage.integrity import StoredFile, describe_file, make_not_empty_error, read_verified
from footfall_core.storage.path import StoragePath
from trainers.data.final_fit import FinalFitDataset, recount_without_holdout
from trainers.models.registry import get_model_spec
from trainers.runs.leakage import find_leak, load_trained_events
from trainers.runs.records import RUN_FILENAME, RUN_FORMAT_VERSION, RunRecord
from trainers.runs.run import Run
from trainers.runs.trained_events import TrainedEvents

_ITEM_FILENAME_TEMPLATE = "items/{:05}.parquet"
_TRAINED_EVENTS_FILENAME = "trained-events.safetensors"


def write_new_run(
    run_directory: StoragePath, record: RunRecord, dataset: Dataset, source: Run | None
) -> None:
    """Complete `record` in place with its id, its files and its leak, and write the run.

    The record is written before its files, so that a later attempt can identify them after a crash.
    """
    record.run_id = uuid.uuid4().hex
    generated_files: dict[str, bytes] = {}
    copied_files: dict[str, StoredFile] = {}  # the dataset's files, by their names in the run
    if record.final:
        record.dataset, items = recount_without_holdout(dataset)
        dataset = FinalFitDataset(dataset.directory, record.dataset)
        name = _ITEM_FILENAME_TEMPLATE.format(0)
        generated_files[name] = encode_parquet(items)
        record.item_files = [describe_file(name, generated_files[name])]
    else:
        for file_index, file in enumerate(dataset.manifest.item_files):
            copied_files[_ITEM_FILENAME_TEMPLATE.format(file_index)] = file
        record.item_files = [file.model_copy(update={"name": name}) for name, file in copied_files.items()]
        if record.origin and source:
            leak = find_leak(source, dataset)
            record.origin.leaks = leak == "all"
            record.origin.leaks_validation = leak == "validation"
    if get_model_spec(record.model).build:
        data = _collect_trained_events(dataset, source).to_bytes()
        generated_files[_TRAINED_EVENTS_FILENAME] = data
        record.trained_events = describe_file(_TRAINED_EVENTS_FILENAME, data)

    _delete_failed_attempt(run_directory, record)
    _write_record(run_directory, record)
    for name, data in generated_files.items():
        (run_directory / name).write(data)
    for name, file in copied_files.items():
        (run_directory / name).write(read_verified(dataset.directory, file))


def write_resumed_record(run: Run, requested_record: RunRecord) -> None:
    """Update the record of `run` with the operational settings, package versions and URIs of a resume."""
    record = run.record.model_copy(deep=True)
    # New checkpoints have the current format, so a release that cannot read them must reject the run.
    record.format_version = RUN_FORMAT_VERSION
    record.settings = requested_record.settings
    record.versions = requested_record.versions
    record.dataset_uri = requested_record.dataset_uri
    if record.origin and requested_record.origin:
        record.origin.uri = requested_record.origin.uri
    _write_record(run.directory, record)


def _write_record(run_directory: StoragePath, record: RunRecord) -> None:
    (run_directory / RUN_FILENAME).write(record.model_dump_json(indent=1).encode())


def _collect_trained_events(dataset: Dataset, source: Run | None) -> TrainedEvents:
    trained_events = TrainedEvents.from_dataset(dataset)
    if source is None:
        return trained_events
    return TrainedEvents.merge([trained_events, load_trained_events(source, dataset)])


def _delete_failed_attempt(run_directory: StoragePath, record: RunRecord) -> None:
    """Delete the files that the stored record lists. Raise if `record` would overwrite any other file."""
    stale_names: set[str] = set()
    if (run_directory / RUN_FILENAME).exists():
        stale_names = _list_filenames(Run(run_directory).record)
    for name in _list_filenames(record) - stale_names:
        if (run_directory / name).exists():
            raise make_not_empty_error(run_directory, name)
    for name in stale_names:
        (run_directory / name).remove_file()


def _list_filenames(record: RunRecord) -> set[str]:
    return {file.name for file in (*record.item_files, record.trained_events) if file}
