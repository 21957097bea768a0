"""The JSON records of a run. Field names are stored keys, so renaming one changes the format."""

from typing import Any, Literal

from pydantic import BaseModel

from footfall_core.dataset.manifest import Manifest
from footfall_core.storage.integrity import StoredFile

RUN_FORMAT_VERSION = 2  # version 2 renamed the checkpoint keys: see `migrations`
RUN_FILENAME = "run.json"
RESULT_FILENAME = "result.json"
METRICS_FILENAME = "metrics.jsonl"

NEW_ITEM_SCORE = "new-item score"
DOMAIN_MEAN_MRR = "domain-mean mrr"
_CRITERIA = (NEW_ITEM_SCORE, DOMAIN_MEAN_MRR, "ndcg@10")  # in order of precedence


class EpochRecord(BaseModel):
    epoch: int  # counted from 1
    step: int
    loss: float  # the mean over the labels
    targets: int  # the label count
    seconds: float  # excludes validation
    validation: dict[str, float]  # empty in a final fit
    sampled_cases: int | None = None  # None if validation used all cases

    @property
    def criterion(self) -> str:
        """The name of the validation metric that selects the best epoch."""
        return next(name for name in _CRITERIA if name in self.validation)

    @property
    def score(self) -> float:
        return self.validation[self.criterion]


class TrainerState(BaseModel):
    """The progress of one network. With the seed, it determines the next batches, negatives and dropout."""

    step: int = 0
    epochs: list[EpochRecord] = []  # the complete ones
    best_epoch: int = 0  # counted from 1; 0 until the first epoch is complete
    # Sums over the steps of the current epoch:
    loss: float = 0
    targets: int = 0
    seconds: float = 0
    unfinished: EpochRecord | None = None  # the current epoch, if it was validated at the limit `minutes`
    unfinished_is_best: bool = False
    divergence: str | None = None  # the symptom, if training diverged after the last of `epochs`

    @property
    def validated_epochs(self) -> list[EpochRecord]:
        return [*self.epochs, self.unfinished] if self.unfinished else self.epochs

    @property
    def best(self) -> EpochRecord:
        if self.unfinished and self.unfinished_is_best:
            return self.unfinished
        return self.epochs[self.best_epoch - 1]

    @property
    def total_seconds(self) -> float:
        return self.seconds + sum(epoch.seconds for epoch in self.epochs)

    @property
    def required_steps(self) -> set[int]:
        """The steps of the checkpoints that are needed to serve this state and to resume from it."""
        return {self.step, *(epoch.step for epoch in self.epochs if epoch.epoch == self.best_epoch)}


class TrainingResult(BaseModel):
    """The final state of each network. A model has one network, one for each domain, or none."""

    networks: dict[str, TrainerState]
    run_id: str | None = None


class WarmStartSource(BaseModel):
    """The run whose weights initialized another."""

    uri: str  # its last known location
    fingerprint: str | None = None  # None in runs that were stored without one
    model: str
    settings: dict[str, Any]  # those that the new run inherits
    seen_until: int | None  # see `RunRecord.seen_until`
    leaks: bool = False  # whether it may have trained on the new dataset's held-out events
    leaks_validation: bool = False  # whether the leak is limited to the validation events of short sequences


class RunRecord(BaseModel):
    kind: Literal["footfall-run"] = "footfall-run"
    format_version: int = RUN_FORMAT_VERSION
    defaults_version: int = 1
    model: str
    settings: dict[str, Any]
    versions: dict[str, str]  # by package name
    dataset_uri: str
    dataset: Manifest
    item_files: list[StoredFile]  # copies in the run directory, so that serving needs no dataset
    origin: WarmStartSource | None = None
    final: bool = False  # if true, the counts in `dataset` and `item_files` include the held-out events
    run_id: str | None = None  # repeated in the checkpoints and the result; None in runs stored without one
    trained_events: StoredFile | None = None  # see `TrainedEvents`

    @property
    def seen_until(self) -> int | None:
        """The time of the last event that this run or an ancestor trained on, or None if it is unknown."""
        times = self.dataset.counts.times
        if times is None:
            return None
        if self.origin is None:
            return times.trained_until
        if self.origin.seen_until is None:
            return None
        return max(times.trained_until, self.origin.seen_until)
