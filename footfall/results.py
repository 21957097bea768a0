"""The types of the dictionaries that the `footfall` functions return, and that `--json` prints.

Importing this module imports PyTorch. For annotations only, import it under `typing.TYPE_CHECKING`.
"""

from typing import Any, TypedDict

from cluster.sweeps.records import DryRunResult, PlannedTrial
from footfall_core.dataset.reader import UserEvent
from footfall_core.dataset.summary import DatasetSummary
from trainers.cluster_check import CheckOutcome, ClusterCheckResult
from trainers.evaluation.results import EvaluationResult
from trainers.inference.case_study import CaseStudyResult
from trainers.runs.summary import NetworkSummary, RunSummary

__all__ = [
    "CaseStudyResult",
    "CheckOutcome",
    "ClusterCheckResult",
    "DatasetSummary",
    "DryRunResult",
    "EvaluationResult",
    "NetworkSummary",
    "PlannedTrial",
    "RunSummary",
    "StudyResult",
    "UserEvent",
    "UserEvents",
]


class UserEvents(TypedDict):
    user: str
    events: list[UserEvent]  # in chronological order


class StudyResult(TypedDict):
    """A `cluster.sweeps.records.StudyRecord` as a dictionary."""

    kind: str
    format_version: int
    name: str
    study: dict[str, Any]  # the study's keys, with the overrides applied
    folder: str  # the sweep's URI
    datasets: list[dict[str, Any]]  # the experiments and result tables of each dataset
