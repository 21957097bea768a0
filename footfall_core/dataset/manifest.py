"""The records in a dataset's manifest. Their field names are stored JSON keys."""

import hashlib
import json
from typing import Any, Literal

from pydantic import BaseModel

from footfall_core.storage.integrity import StoredFile

FORMAT_VERSION = 1
MANIFEST_FILENAME = "manifest.json"


class Domain(BaseModel):
    """A range of item indices. Those with a training event come first: `[start, start + trained)`."""

    name: str
    start: int
    stop: int
    trained: int


class Shard(StoredFile):
    """A Parquet file of sequences. A user never spans two row groups."""

    sequences: list[int]  # the sequence count of each row group
    targets: list[int]  # the label count of each row group: training events that follow another event


class InputFile(BaseModel):
    name: str
    size: int


class StepCount(BaseModel):
    step: str
    events: int  # the event count after the recipe step


class SplitTimes(BaseModel):
    """Split boundaries in Unix microseconds, to detect training on another dataset's held-out events."""

    trained_until: int
    held_out_from: int
    test_from: int | None = None  # the time of the first test event
    last: int


class Counts(BaseModel):
    users: int
    items: int
    events: int
    sessions: int
    sequences: int
    train_events: dict[str, int]  # by behavior
    behavior_events: dict[str, int]
    cases: dict[str, int]  # by split
    sequence_length: dict[str, float]
    item_events: dict[str, float]
    domain_switches: dict[str, dict[str, int]]  # by an event's domain, then by the next event's domain
    times: SplitTimes | None = None


class Manifest(BaseModel):
    """The commit record of a dataset. It is written last, and only the files that it lists are read."""

    kind: Literal["footfall-dataset"] = "footfall-dataset"
    format_version: int = FORMAT_VERSION
    source: str
    recipe: str
    settings: dict[str, Any]
    protocol: str
    inputs: list[InputFile]
    rows: int  # in the input files, including blank and bad rows, excluding headers
    blank_rows: int
    bad_rows: int
    steps: list[StepCount]
    behaviors: list[str]
    log_behaviors: list[str]  # including those that the recipe dropped or merged
    target: str | None  # None if the recipe has no target behavior
    has_times: bool
    domains: list[Domain]
    counts: Counts
    shards: list[Shard]
    item_files: list[StoredFile]
    bad_row_files: list[StoredFile]

    @property
    def most_frequent_behavior(self) -> str:
        return max(self.behaviors, key=self.counts.train_events.__getitem__)

    @property
    def fingerprint(self) -> str:
        """A hash of the contents, independent of the dataset's path and creation time."""
        checksums = [file.sha256 for file in (*self.shards, *self.item_files)]
        return hashlib.sha256(json.dumps([checksums, self.behaviors, self.target]).encode()).hexdigest()
