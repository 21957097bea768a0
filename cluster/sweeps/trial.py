"""Defines a trial: a run whose directory is named after its dataset, model and settings."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import mean
from typing import Any, NamedTuple

from cluster import jobs
from cluster.sweeps.labels import format_label
from footfall_core.dataset.manifest import Manifest
from footfall_core.errors import LeaseHeldError
from footfall_core.storage.integrity import compute_short_hash
from footfall_core.storage.path import StoragePath
from footfall_core.types import Exclude
from trainers.evaluation.storage import StoredScores
from trainers.models.registry import resolve_settings
from trainers.runs.create import TrainRequest
from trainers.runs.records import RUN_FILENAME
from trainers.runs.run import Run
from trainers.settings import OPERATIONAL_SETTINGS, TrainSettings


@dataclass(frozen=True)
class SweepDataset:
    """A dataset, with the options that all of a study's trials on it have in common."""

    name: str
    directory: StoragePath
    manifest: Manifest
    trials_directory: StoragePath
    exclude: Exclude
    max_test_cases: int | None
    defaults_version: int


@dataclass(frozen=True)
class Trial:
    dataset: SweepDataset
    model: str
    study_settings: Mapping[str, Any]  # the same for all trials of this model
    trial_settings: Mapping[str, Any]  # the varied and selected settings, and the seed

    @cached_property
    def settings(self) -> TrainSettings:
        overrides = {**self.study_settings, **self.trial_settings}
        return resolve_settings(self.model, self.dataset.manifest, overrides, self.dataset.defaults_version)

    @cached_property
    def name(self) -> str:
        # Defaults are omitted, so that a setting that a later release adds renames no trial.
        settings = self.settings.model_dump(exclude=set(OPERATIONAL_SETTINGS), exclude_defaults=True)
        return f"{self.model}-{compute_short_hash(self.dataset.manifest.fingerprint, settings)}"

    @property
    def label(self) -> str:
        return format_label(self.model, self.trial_settings)

    @property
    def directory(self) -> StoragePath:
        return self.dataset.trials_directory / self.name

    def open_run(self) -> Run | None:
        """Open the run with this trial's `epochs` and `minutes`, or return None if it has no result yet."""
        if not (self.directory / RUN_FILENAME).exists():
            return None
        run = Run(self.directory)
        run.settings = self.settings
        return run if run.has_result() else None

    def is_done(self, with_test: bool) -> bool:
        run = self.open_run()
        if run is None or not run.is_finished():
            return False
        return not with_test or self.open_test_scores(run).exists()

    def open_test_scores(self, run: Run) -> StoredScores:
        return StoredScores(run, "test", self.dataset.exclude, self.dataset.max_test_cases)

    def read_validation_score(self, max_epochs: int | None = None) -> float | None:
        """Return the mean over the networks of the best score in the first `max_epochs` epochs."""
        run = self.open_run()
        curves = read_validation_curves(run) if run else {}
        return mean(max(curve[:max_epochs]) for curve in curves.values()) if curves else None

    def train(self, operational_overrides: Mapping[str, Any]) -> Run:
        request = TrainRequest(
            dataset_directory=self.dataset.directory,
            model=self.model,
            run_directory=self.directory,
            overrides={**self.study_settings, **self.trial_settings, **operational_overrides},
            defaults_version=self.dataset.defaults_version,
        )
        while True:
            # An identical trial holds the lease. Retry until it ends, and then reuse its result.
            with contextlib.suppress(LeaseHeldError):
                return jobs.train_run(request)

    def evaluate_test_split(self, run: Run, worker_overrides: Mapping[str, Any]) -> None:
        """Store the test scores of `run`, unless they exist."""
        if self.open_test_scores(run).exists():
            return
        dataset = self.dataset
        jobs.evaluate_run(
            self.directory,
            dataset.directory,
            "test",
            dataset.exclude,
            dataset.max_test_cases,
            worker_overrides,
        )


class TrialTask(NamedTuple):
    trial: Trial
    with_test: bool  # whether to evaluate the test split after training


def read_validation_curves(run: Run) -> dict[str, list[float]]:
    """Return each network's validation score after each epoch."""
    return {
        network: [epoch.score for epoch in state.validated_epochs]
        for network, state in run.read_result().networks.items()
    }
