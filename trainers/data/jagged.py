"""Sequences of events, concatenated in flat NumPy arrays."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

NO_TIME = np.iinfo(np.int64).min  # the time of an event that has none, such as a predicted one


@dataclass(frozen=True)
class JaggedSequences:
    columns: dict[str, np.ndarray]  # each has one value for each event
    lengths: np.ndarray

    @classmethod
    def from_arrow(cls, table: pa.Table) -> "JaggedSequences":
        """Convert a dataset's rows. The `time` column is omitted if the dataset has no times."""
        names = [name for name in ("item", "behavior", "time") if name in table.column_names]
        columns = {
            name: pc.list_flatten(table[name]).to_numpy() for name in names if not table[name].null_count
        }
        return cls(columns, pc.list_value_length(table["item"]).to_numpy().astype(np.int64))

    @classmethod
    def concat(cls, chunks: Sequence["JaggedSequences"]) -> "JaggedSequences":
        columns = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0].columns}
        return cls(columns, np.concatenate([chunk.lengths for chunk in chunks]))

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    @cached_property
    def offsets(self) -> np.ndarray:
        """Sequence i has the events from `offsets[i]` to `offsets[i + 1]`."""
        offsets = np.zeros(len(self) + 1, np.int64)
        self.lengths.cumsum(out=offsets[1:])
        return offsets

    @property
    def starts(self) -> np.ndarray:
        return self.offsets[:-1]

    @property
    def ends(self) -> np.ndarray:
        """The index after each sequence's last event."""
        return self.offsets[1:]

    @property
    def event_count(self) -> int:
        return int(self.offsets[-1])

    @cached_property
    def sequence_indices(self) -> np.ndarray:
        """The index of each event's sequence."""
        return np.arange(len(self)).repeat(self.lengths)

    @cached_property
    def positions(self) -> np.ndarray:
        """The index of each event within its sequence."""
        return np.asarray(np.arange(self.event_count) - self.starts.repeat(self.lengths))

    def with_columns(self, **columns: np.ndarray) -> "JaggedSequences":
        return JaggedSequences(self.columns | columns, self.lengths)

    def gather_ranges(self, starts: np.ndarray, lengths: np.ndarray) -> "JaggedSequences":
        """Return new sequences, each a range of the flat events."""
        indices = expand_ranges(starts, lengths)
        return JaggedSequences({name: column[indices] for name, column in self.columns.items()}, lengths)

    def split(self, boundaries: np.ndarray) -> list["JaggedSequences"]:
        """Return views of the sequences from each of `boundaries` to the next."""
        chunks = []
        for first, last in itertools.pairwise(boundaries.tolist()):
            events = slice(self.offsets[first], self.offsets[last])
            columns = {name: column[events] for name, column in self.columns.items()}
            chunks.append(JaggedSequences(columns, self.lengths[first:last]))
        return chunks

    def select_sequences(self, selection: np.ndarray | slice) -> "JaggedSequences":
        """Select by indices, a mask or a slice."""
        return self.gather_ranges(self.starts[selection], self.lengths[selection])

    def take_prefix(self, lengths: np.ndarray) -> "JaggedSequences":
        return self.gather_ranges(self.starts, lengths.astype(np.int64))

    def take_suffix(self, max_length: int) -> "JaggedSequences":
        if self.lengths.max(initial=0) <= max_length:
            return self
        lengths = np.minimum(self.lengths, max_length)
        return self.gather_ranges(self.ends - lengths, lengths)

    def append_event(self, sequence_mask: np.ndarray, **values: np.ndarray | int) -> "JaggedSequences":
        """Append one event, with `values` for its columns, to each sequence in `sequence_mask`."""
        ends = self.ends[sequence_mask]
        columns = {name: np.insert(column, ends, values[name]) for name, column in self.columns.items()}
        return JaggedSequences(columns, self.lengths + sequence_mask)

    def filter_events(self, event_mask: np.ndarray) -> "JaggedSequences":
        """Keep the events in `event_mask`. Every sequence remains, even if it becomes empty."""
        lengths = np.bincount(self.sequence_indices[event_mask], minlength=len(self))
        return JaggedSequences({name: column[event_mask] for name, column in self.columns.items()}, lengths)


def expand_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Concatenate the ranges `[start, start + length)`."""
    shifts = (starts + lengths - lengths.cumsum()).repeat(lengths)
    return np.asarray(shifts + np.arange(len(shifts)))


def compute_positions(lengths: np.ndarray) -> np.ndarray:
    """Concatenate the ranges `[0, length)`."""
    return expand_ranges(np.zeros_like(lengths), lengths)
