"""Defines the records in a sweep's directory. The field names are the JSON keys of docs/formats.md."""

from typing import Any, Literal, TypedDict

from pydantic import BaseModel

from footfall_core.errors import RunStateError
from footfall_core.storage.integrity import read_record, require_empty_directory
from footfall_core.storage.path import StoragePath
from trainers.settings import DEFAULTS_VERSION

SWEEP_FILENAME = "sweep.json"
STUDIES_DIRECTORY = "studies"
TRIALS_DIRECTORY = "trials"
SEARCHES_DIRECTORY = "searches"

TrialStatus = Literal["converged", "capped", "diverged", "stopped early", "failed"]


class SweepRecord(BaseModel):
    kind: Literal["footfall-sweep"] = "footfall-sweep"
    format_version: int = 1
    defaults_version: int = 1


class TrialRecord(BaseModel):
    label: str
    run: str  # the name of its directory in TRIALS_DIRECTORY
    status: TrialStatus
    error: str | None = None
    validation: float | None = None
    curves: dict[str, list[float]] = {}  # the validation score of each epoch, by network
    seconds: float = 0  # training time


class ExperimentRecord(BaseModel):
    model: str
    varied: dict[str, Any]
    contest: int  # the comparison group
    chosen: dict[str, Any] | None  # None if every candidate failed
    candidates: list[TrialRecord]
    seeds: list[TrialRecord]
    window_mode: str | None = None

    @property
    def is_complete(self) -> bool:
        return bool(self.seeds) and all(trial.status != "failed" for trial in self.seeds)

    @property
    def is_capped(self) -> bool:
        return any(trial.status in ("capped", "diverged") for trial in self.seeds)


class Estimate(BaseModel):
    mean: float
    margin: float | None  # the half-width of the 95% interval over seeds; None with one seed
    seeds: list[float]


class Comparison(BaseModel):
    row: int
    other: int  # the index of the row that `row` is compared with
    column: int
    difference: float
    p: float | None = None  # after Holm's correction; None if a row is capped or there is one seed
    claim: str | None = None  # if None, `other` is the row's best competitor


class TableRecord(BaseModel):
    title: str
    columns: list[tuple[str, str]]  # (slice, metric)
    shares: dict[str, float]  # the fraction of the cases in each slice
    cells: list[list[Estimate | None]]  # by row, then column
    comparisons: list[Comparison]
    tests: int  # the number of tests in Holm's correction


class DatasetRecord(BaseModel):
    name: str
    summary: dict[str, Any]  # the result of `inspect`
    switch_distances: dict[str, list[int]]
    protocol: str
    criterion: str
    rows: list[ExperimentRecord]
    tables: list[TableRecord]


class StudyRecord(BaseModel):
    kind: Literal["footfall-study"] = "footfall-study"
    format_version: int = 1
    name: str
    study: dict[str, Any]
    folder: str  # the URI of the sweep's directory
    datasets: list[DatasetRecord]


class PlannedTrial(TypedDict):
    dataset: str
    trial: str  # its label
    run: str | None  # None while its settings depend on unfinished trials
    done: bool


class DryRunResult(TypedDict):
    name: str
    trials: list[PlannedTrial]


def read_sweep_record(sweep_directory: StoragePath) -> SweepRecord:
    """Return the record of the sweep in `sweep_directory`, or a new one if the directory is empty."""
    if SWEEP_FILENAME in sweep_directory.list_names():
        return read_record(sweep_directory / SWEEP_FILENAME, SweepRecord)
    require_empty_directory(sweep_directory)
    return SweepRecord(defaults_version=DEFAULTS_VERSION)


def read_studies(sweep_directory: StoragePath) -> list[StudyRecord]:
    """Return the record of every finished study in `sweep_directory`."""
    read_sweep_record(sweep_directory)
    studies_directory = sweep_directory / STUDIES_DIRECTORY
    filenames = studies_directory.list_names()
    if not filenames:
        raise RunStateError(
            f"No study in {sweep_directory} has finished. Run its sweep command again to resume."
        )
    return [read_record(studies_directory / filename, StudyRecord) for filename in filenames]
