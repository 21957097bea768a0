"""The assignment of a table's rows to ranks, and the rows that one rank holds."""

import sys
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from torch import Tensor


class RowShardingPlan:
    """Splits each domain into one range of rows for each rank, so that a hot domain loads all ranks equally.

    A rank stores its ranges contiguously. A sharded index is `rank * rows_per_rank + local_index`.
    """

    def __init__(self, row_count: int, domain_offsets: Iterable[int] = (), world_size: int = 1) -> None:
        offsets = np.unique(np.clip([0, *domain_offsets, row_count], 0, row_count))
        self._boundaries = (
            offsets[:-1, None] + np.diff(offsets)[:, None] * np.arange(world_size + 1) // world_size
        )
        sizes = np.diff(self._boundaries)  # [domains, ranks]
        self.rows_per_rank = int(sizes.sum(0).max())
        sharded_starts = np.arange(world_size) * self.rows_per_rank + sizes.cumsum(0) - sizes
        self._starts = self._boundaries[:, :-1].ravel()
        self._shifts = sharded_starts.ravel() - self._starts

    def get_row_ranges(self, rank: int) -> list[range]:
        return [range(start, stop) for start, stop in self._boundaries[:, rank : rank + 2].tolist()]

    def to_sharded_indices(self, indices: np.ndarray) -> np.ndarray:
        return np.asarray(indices + self._shifts[self._starts.searchsorted(indices, "right") - 1])


class LocalShards:
    """This rank's ranges of the rows of a tensor, stored contiguously. It aliases `values`."""

    def __init__(self, values: Tensor, row_ranges: Sequence[range] = ()) -> None:
        """By default `values` is the unsharded tensor. A scalar counts as one row."""
        self.values = values if values.dim() else values[None]
        self.row_ranges = row_ranges or [range(len(self.values))]

    def iter_shards(self, start: int = 0, stop: int = sys.maxsize) -> Iterator[tuple[int, Tensor]]:
        """Yield the first row index and a view of each local shard within the rows `[start, stop)`."""
        local_offset = 0
        for row_range in self.row_ranges:
            first = max(start, row_range.start)
            last = min(stop, row_range.stop)
            if first < last:
                shift = local_offset - row_range.start
                yield first, self.values[first + shift : last + shift]
            local_offset += len(row_range)

    def copy_from(self, start: int, values: Tensor) -> int:
        """Copy the local rows from `values`, whose first row has the index `start`. Return their count."""
        row_count = 0
        for first, shard in self.iter_shards(start, start + len(values)):
            shard.copy_(values[first - start : first - start + len(shard)])
            row_count += len(shard)
        return row_count
