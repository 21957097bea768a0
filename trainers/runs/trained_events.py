"""A compact record of the events that a run and its ancestors trained on, by original user, item and time."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa
import safetensors.numpy

from footfall_core.dataset.manifest import Manifest
from footfall_core.dataset.reader import Dataset, read_items
from trainers.data.jagged import JaggedSequences

MIN_TIME = -(2**63)
MAX_TIME = 2**63 - 1
# Any growing log has a "validation" leak: a sequence that was too short for a holdout was trained on
# entirely, and now holds out its second target for validation. Its test target is new.
Leak = Literal["none", "validation", "all"]


@dataclass(frozen=True)
class TrainedEvents:
    """A superset of the trained events. It takes about 24 bytes per user where a user has one timed sequence.

    Attributes:
        users: [U] sorted hashes of user ids.
        boundaries: [U] each user's events before this time count as trained.
        events: [E] sorted hashes of the other trained events. The k-th trained event with the same user,
            item and time is stored as its hash plus k.
        unknown_until: The training data up to this time is not recorded.
        has_times: The distinct `Manifest.has_times` values of the recorded datasets.
        filters: The distinct `format_filter` values of the recorded datasets.
    """

    users: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    boundaries: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    events: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    unknown_until: int = MIN_TIME
    has_times: frozenset[bool] = frozenset()
    filters: frozenset[str] = frozenset()

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> "TrainedEvents":
        manifest = dataset.manifest
        item_ids = _read_item_ids(dataset)
        event_sets = [cls.from_manifest(manifest, unknown_until=MIN_TIME)]
        for table, sequences, user_hashes in _scan_sequences(dataset):
            train_ends = table["train_end"].to_numpy()
            is_recorded = sequences.positions < train_ends[sequences.sequence_indices]
            # If sequences are sessions, each has a holdout, so no single time separates a user's splits.
            if manifest.counts.sequences == manifest.counts.users:
                boundaries = sequences["time"][sequences.starts + np.maximum(train_ends - 1, 0)]
                is_recorded &= sequences["time"] >= boundaries[sequences.sequence_indices]
                event_sets.append(cls(user_hashes[train_ends > 0], boundaries[train_ends > 0]))
            event_hashes = np.sort(_hash_events(sequences.filter_events(is_recorded), user_hashes, item_ids))
            occurrence_indices = np.arange(len(event_hashes)) - event_hashes.searchsorted(event_hashes)
            event_sets.append(cls(events=event_hashes + occurrence_indices.astype(np.uint64)))
        return cls.merge(event_sets)

    @classmethod
    def from_manifest(cls, manifest: Manifest, unknown_until: int) -> "TrainedEvents":
        """Describe a dataset without listing its events."""
        return cls(
            unknown_until=unknown_until,
            has_times=frozenset([manifest.has_times]),
            filters=frozenset([format_filter(manifest)]),
        )

    @classmethod
    def merge(cls, event_sets: list["TrainedEvents"]) -> "TrainedEvents":
        all_users = np.concatenate([event_set.users for event_set in event_sets])
        all_boundaries = np.concatenate([event_set.boundaries for event_set in event_sets])
        users, user_indices = np.unique(all_users, return_inverse=True)
        boundaries = np.full(len(users), MIN_TIME)
        np.maximum.at(boundaries, user_indices, all_boundaries)
        events = np.concatenate([event_set.events for event_set in event_sets])
        events.sort()  # np.unique uses a hash table here, which is about 50 times slower
        return cls(
            users=users,
            boundaries=boundaries,
            events=np.delete(events, np.flatnonzero(events[1:] == events[:-1])),
            unknown_until=max(event_set.unknown_until for event_set in event_sets),
            has_times=frozenset(value for event_set in event_sets for value in event_set.has_times),
            filters=frozenset(value for event_set in event_sets for value in event_set.filters),
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> "TrainedEvents":
        arrays = safetensors.numpy.load(data)
        unknown_until, has_times, filters = json.loads(arrays.pop("metadata").tobytes())
        return cls(
            **arrays, unknown_until=unknown_until, has_times=frozenset(has_times), filters=frozenset(filters)
        )

    def to_bytes(self) -> bytes:
        metadata = json.dumps([self.unknown_until, sorted(self.has_times), sorted(self.filters)])
        arrays = {"users": self.users, "boundaries": self.boundaries, "events": self.events}
        return safetensors.numpy.save(arrays | {"metadata": np.frombuffer(metadata.encode(), np.uint8)})

    def find_leak(self, dataset: Dataset) -> Leak:
        """Return which of the held-out events of `dataset` may be among the trained events."""
        manifest = dataset.manifest
        if self.has_times - {manifest.has_times}:
            return "all"
        item_ids = _read_item_ids(dataset)
        target_behavior = manifest.behaviors.index(manifest.target or manifest.most_frequent_behavior)
        leak: Leak = "none"
        for table, sequences, user_hashes in _scan_sequences(dataset):
            sequence_indices = sequences.sequence_indices
            is_training = sequences.positions < table["train_end"].to_numpy()[sequence_indices]
            event_hashes = _hash_events(sequences, user_hashes, item_ids)
            # A count distinguishes events with equal hashes only if every dataset kept the same events.
            if self.filters == {format_filter(manifest)}:
                training_counts = _count_matches(np.sort(event_hashes[is_training]), event_hashes)
                event_hashes = event_hashes + training_counts.astype(np.uint64)
            is_trained = _count_matches(self.events, event_hashes) > 0
            is_trained |= sequences["time"] < self._get_boundaries(user_hashes)[sequence_indices]
            is_trained |= (sequences["time"] if manifest.has_times else MIN_TIME + 1) <= self.unknown_until
            is_leaked = is_trained & ~is_training

            is_training_target = is_training & (sequences["behavior"] == target_behavior)
            is_short = sequences.filter_events(is_training_target).lengths[sequence_indices] == 1
            precedes_test = sequences.positions < table["test_target"].to_numpy()[sequence_indices]
            if (is_leaked & ~(is_short & precedes_test)).any():
                return "all"
            if is_leaked.any():
                leak = "validation"
        return leak

    def _get_boundaries(self, user_hashes: np.ndarray) -> np.ndarray:
        is_known = _count_matches(self.users, user_hashes) > 0
        boundaries = np.full(len(user_hashes), MIN_TIME)
        boundaries[is_known] = self.boundaries[self.users.searchsorted(user_hashes[is_known])]
        return boundaries


def format_filter(manifest: Manifest) -> str:
    """Serialize the settings that decide which of a user's events on one item a dataset keeps."""
    behaviors = set(manifest.settings.get("behaviors") or ["all"])
    return json.dumps([manifest.recipe, manifest.settings.get("sequence"), sorted(behaviors)])


def _read_item_ids(dataset: Dataset) -> pa.Array:
    return read_items(dataset.directory, dataset.manifest.item_files, ["id"])["id"].combine_chunks()


def _scan_sequences(dataset: Dataset) -> Iterator[tuple[pa.Table, JaggedSequences, np.ndarray]]:
    """Yield tables that split no user, their events, and each row's user hash. A missing time is 0."""
    for table in dataset.scan(["user", "item", "behavior", "time", "train_end", "test_target"]):
        sequences = JaggedSequences.from_arrow(table)
        if "time" not in sequences.columns:
            sequences = sequences.with_columns(time=np.zeros(sequences.event_count, np.int64))
        yield table, sequences, _hash_ids(table["user"])


def _hash_ids(ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Hash with BLAKE2, since stored hashes must not change with a library's version."""
    digests = (hashlib.blake2b(text.encode(), digest_size=8).digest() for text in ids.to_pylist())
    return np.frombuffer(b"".join(digests), "<u8")


def _hash_events(sequences: JaggedSequences, user_hashes: np.ndarray, item_ids: pa.Array) -> np.ndarray:
    item_indices, inverse_indices = np.unique(sequences["item"], return_inverse=True)
    item_hashes = _hash_ids(item_ids.take(item_indices))
    pair_hashes = _mix_bits(user_hashes)[sequences.sequence_indices] ^ item_hashes[inverse_indices]
    return _mix_bits(_mix_bits(pair_hashes) ^ sequences["time"].view(np.uint64))


def _mix_bits(values: np.ndarray) -> np.ndarray:
    """Apply the SplitMix64 finalizer."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(values ^ (values >> 31))


def _count_matches(sorted_values: np.ndarray, queries: np.ndarray) -> np.ndarray:
    return np.asarray(sorted_values.searchsorted(queries, "right") - sorted_values.searchsorted(queries))
