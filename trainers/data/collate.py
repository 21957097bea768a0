"""From windows in NumPy to a `Batch` of host tensors.

Shapes: T events, N queries.
"""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainers.data.batch import Batch
from trainers.data.jagged import JaggedSequences, compute_positions
from trainers.data.static_shapes import DYNAMIC_SHAPES, StaticShapes
from trainers.ops.jagged import JaggedLayout, LengthBuckets

_MIN_PADDING_SAVED = 192  # in events: below this, another bucket's calls cost more than its padding saves


@dataclass(frozen=True)
class Windows:
    """The input of `collate`: windows of events, and the queries on them."""

    events: JaggedSequences  # with the columns that `Model.transform_sequences` adds
    query_indices: np.ndarray  # [N]: the event that each query follows
    target_behaviors: np.ndarray  # [N]: the behavior that each query predicts
    shapes: StaticShapes = DYNAMIC_SHAPES

    @classmethod
    def for_training(cls, events: JaggedSequences, shapes: StaticShapes = DYNAMIC_SHAPES) -> "Windows":
        """Create a query for each event that has a label."""
        query_indices = np.flatnonzero(events["label"] >= 0)
        return cls(events, query_indices, events["label_behavior"][query_indices], shapes)

    @classmethod
    def for_inference(cls, events: JaggedSequences, target_behavior: int) -> "Windows":
        """Create one query at the end of each window."""
        return cls(events, events.ends - 1, np.full(len(events), target_behavior))

    @cached_property
    def query_window_indices(self) -> np.ndarray:
        return np.asarray(self.events.sequence_indices[self.query_indices])

    @cached_property
    def has_query_per_window(self) -> bool:
        """Whether the queries are the windows' last events. Static shapes make no such assumption."""
        return not self.shapes.is_enabled and np.array_equal(self.query_indices, self.events.ends - 1)

    def gather_queries(self, column: str) -> np.ndarray:
        """Return a column of the events at the queries, [N]."""
        return np.asarray(self.events[column][self.query_indices])


def to_index_tensor(values: np.ndarray) -> Tensor:
    return torch.from_numpy(values.astype(np.int64, copy=False))


def to_float_tensor(values: np.ndarray) -> Tensor:
    return torch.from_numpy(values.astype(np.float32, copy=False))


def collate(windows: Windows, feature_names: Iterable[str], extras: dict[str, Any]) -> Batch:
    """Build a model's input. A loss adds the labels and the lookups.

    Args:
        windows: Non-empty windows.
        feature_names: The columns of the events to include.
        extras: A pytree of further tensors.
    """
    shapes = windows.shapes
    return Batch(
        layout=_create_layout(windows),
        features={name: to_index_tensor(shapes.events.pad(windows.events[name])) for name in feature_names},
        target_behaviors=to_index_tensor(shapes.queries.pad(windows.target_behaviors)),
        extras=extras,
        has_static_shapes=shapes.is_enabled,
    )


def create_buckets(lengths: np.ndarray, shapes: StaticShapes = DYNAMIC_SHAPES) -> LengthBuckets:
    """Group windows of positive `lengths` by length. Static shapes give one bucket."""
    order = np.argsort(-lengths, kind="stable")
    starts = lengths.cumsum() - lengths
    boundaries = [] if shapes.is_enabled else _find_bucket_boundaries(lengths[order])
    bucket_shapes = []
    event_indices = []
    masks = []
    padded_starts = np.empty_like(order)
    padded_count = 0
    for first, last in itertools.pairwise([0, *boundaries, len(order)]):
        window_indices = order[first:last]
        bucket_lengths = shapes.windows.pad(lengths[window_indices, None])
        bucket_starts = shapes.windows.pad(starts[window_indices, None])
        positions = np.arange(shapes.window_length.reserve(int(bucket_lengths[0, 0])))
        bucket_shapes.append((len(bucket_lengths), len(positions)))
        last_positions = np.maximum(bucket_lengths - 1, 0)
        event_indices.append((bucket_starts + np.minimum(positions, last_positions)).ravel())
        masks.append((positions < bucket_lengths).reshape(-1, 1))
        padded_starts[window_indices] = padded_count + len(positions) * np.arange(len(window_indices))
        padded_count += len(positions) * len(bucket_lengths)
    padded_indices = padded_starts.repeat(lengths) + compute_positions(lengths)
    return LengthBuckets(
        shapes=tuple(bucket_shapes),
        window_indices=to_index_tensor(shapes.windows.pad(order)),
        event_indices=to_index_tensor(np.concatenate(event_indices)),
        mask=to_float_tensor(np.concatenate(masks)),
        # With static shapes the last window is padding, so padding events can point to its last position.
        padded_indices=to_index_tensor(shapes.events.pad(padded_indices, padded_count - 1)),
        is_identity=padded_count == len(padded_indices) and bool((order[:-1] < order[1:]).all()),
    )


def _create_layout(windows: Windows) -> JaggedLayout:
    events = windows.events
    shapes = windows.shapes
    event_query_indices = np.zeros(events.event_count, np.int64)
    event_query_indices[windows.query_indices] = np.arange(1, len(windows.query_indices) + 1)
    is_every_event = np.array_equal(windows.query_indices, np.arange(events.event_count))
    return JaggedLayout(
        offsets=to_index_tensor(np.append(0, shapes.windows.pad(events.ends, events.event_count))),
        positions=to_index_tensor(shapes.events.pad(events.positions)),
        buckets=create_buckets(events.lengths, shapes),
        query_indices=to_index_tensor(shapes.queries.pad(windows.query_indices)),
        query_window_indices=to_index_tensor(shapes.queries.pad(windows.query_window_indices)),
        event_query_indices=to_index_tensor(shapes.events.pad(event_query_indices)),
        has_query_per_event=is_every_event and not shapes.is_enabled,
        has_query_per_window=windows.has_query_per_window,
    )


def _find_bucket_boundaries(sorted_lengths: np.ndarray) -> list[int]:
    """Return the indices at which to split windows that are sorted longest first."""
    padding_saved = (sorted_lengths[0] - sorted_lengths) * np.arange(len(sorted_lengths), 0, -1)
    boundary = int(padding_saved.argmax())
    if padding_saved[boundary] < _MIN_PADDING_SAVED:
        return []
    later_boundaries = [boundary + index for index in _find_bucket_boundaries(sorted_lengths[boundary:])]
    return [*_find_bucket_boundaries(sorted_lengths[:boundary]), boundary, *later_boundaries]
