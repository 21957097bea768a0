"""An epoch's windows, as a function of the seed, the epoch and the step, at any world size.

Row groups are assigned to lanes, which are logical data shards. A lane reads a shuffle buffer of row groups
at a time, cuts it into windows, and spreads those evenly over the buffer's fraction of the epoch. A step has
windows from every lane, and each lane belongs to one rank. Threads prefetch each lane's next buffer.
"""

import bisect
import heapq
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from footfall_core.dataset.reader import Dataset, RowGroup
from trainers.data.jagged import JaggedSequences
from trainers.data.windowing import add_labels, gather_windows, make_windows
from trainers.seeding import RngStream, create_rng
from trainers.settings import TrainSettings

SHUFFLE_BUFFER_LABELS = 1 << 17  # bounds a lane's memory and its shuffle distance
_PREFETCH_THREADS = 4
_STEPS_PER_GATHER = 16  # a lane has few windows in one step, so it gathers several steps at once


class ShuffleBuffer(NamedTuple):
    buffer_index: int
    row_groups: list[RowGroup]
    start_step: float
    stop_step: float


@dataclass(frozen=True)
class WindowDataLoader:
    """Yields windows whose events have the columns that `add_labels` adds."""

    dataset: Dataset
    transform: Callable[[JaggedSequences], JaggedSequences]  # applied before the sequences are cut
    settings: TrainSettings
    steps_per_epoch: int
    columns: Sequence[str] = ("item", "behavior")

    def iter_epoch(
        self, epoch: int, first_step: int = 0, rank: int = 0, world_size: int = 1
    ) -> Iterator[JaggedSequences | None]:
        """Yield one rank's windows for each step from `first_step`, or None where its lanes have none."""
        row_groups_by_lane = self._assign_row_groups(epoch)
        executor = ThreadPoolExecutor(_PREFETCH_THREADS)
        try:
            lanes = []
            for lane_index in range(rank, self.settings.lanes, world_size):
                buffers = self._prefetch_buffers(row_groups_by_lane[lane_index], first_step, executor)
                lanes.append(self._iter_lane(buffers, epoch, lane_index, first_step))
            pending = [next(lane, None) for lane in lanes]
            for step in range(first_step, self.steps_per_epoch):
                chunks = []
                for index, lane in enumerate(lanes):
                    while (step_and_windows := pending[index]) and step_and_windows[0] == step:
                        chunks.append(step_and_windows[1])
                        pending[index] = next(lane, None)
                yield JaggedSequences.concat(chunks) if chunks else None
        finally:
            executor.shutdown(wait=False, cancel_futures=True)

    def _assign_row_groups(self, epoch: int) -> list[list[RowGroup]]:
        """Assign each row group, in shuffled order, to the lane with the fewest labels."""
        row_groups = [row_group for row_group in self.dataset.row_groups if row_group.label_count]
        lanes: list[list[RowGroup]] = [[] for _ in range(self.settings.lanes)]
        heap = [(0, lane_index) for lane_index in range(len(lanes))]
        rng = create_rng(self.settings.seed, RngStream.ROW_GROUP_ASSIGNMENT, epoch)
        for index in rng.permutation(len(row_groups)):
            label_count, lane_index = heap[0]
            lanes[lane_index].append(row_groups[index])
            heapq.heapreplace(heap, (label_count + row_groups[index].label_count, lane_index))
        return lanes

    def _prefetch_buffers(
        self, row_groups: list[RowGroup], first_step: int, executor: Executor
    ) -> Iterator[tuple[ShuffleBuffer, pa.Table]]:
        """Return a lane's buffers from `first_step`. Reading starts now, and stays one buffer ahead."""
        buffers = _create_buffers(row_groups, self.steps_per_epoch)
        columns = [*self.columns, "train_end", "sequence"]
        reads = (
            (buffer, executor.submit(self.dataset.read, buffer.row_groups, columns))
            for buffer in buffers
            if buffer.stop_step >= first_step
        )
        pairs = itertools.pairwise(itertools.chain([next(reads, None)], reads, [None]))
        return ((current[0], current[1].result()) for current, _ in pairs if current)

    def _iter_lane(
        self, buffers: Iterator[tuple[ShuffleBuffer, pa.Table]], epoch: int, lane_index: int, first_step: int
    ) -> Iterator[tuple[int, JaggedSequences]]:
        """Yield each step from `first_step` in which the lane has windows, with those windows."""
        for buffer, table in buffers:
            rng = create_rng(self.settings.seed, RngStream.WINDOWS, epoch, lane_index, buffer.buffer_index)
            sequences = self._to_training_sequences(table)
            starts, lengths, label_counts = make_windows(sequences, self.settings, rng)
            if not len(starts):
                continue
            # A random point in each window determines its step, so that lanes are not synchronized.
            points = np.cumsum(label_counts) - label_counts * rng.random(len(label_counts))
            fractions = points / label_counts.sum()
            fractional_steps = buffer.start_step + fractions * (buffer.stop_step - buffer.start_step)
            steps = np.minimum(fractional_steps, self.steps_per_epoch - 1).astype(int)
            boundaries = np.flatnonzero(np.diff(steps, prepend=-1, append=self.steps_per_epoch)).tolist()
            boundaries = boundaries[bisect.bisect_left(boundaries, steps.searchsorted(first_step)) :]
            for index in range(0, len(boundaries) - 1, _STEPS_PER_GATHER):
                chunk_boundaries = boundaries[index : index + _STEPS_PER_GATHER + 1]
                selected = slice(chunk_boundaries[0], chunk_boundaries[-1])
                windows = gather_windows(sequences, starts[selected], lengths[selected], self.settings)
                chunks = windows.split(np.subtract(chunk_boundaries, chunk_boundaries[0]))
                yield from zip(steps[chunk_boundaries[:-1]].tolist(), chunks, strict=True)

    def _to_training_sequences(self, table: pa.Table) -> JaggedSequences:
        sequences = JaggedSequences.from_arrow(table).take_prefix(table["train_end"].to_numpy())
        sequences = sequences.with_columns(sequence=table["sequence"].to_numpy()[sequences.sequence_indices])
        return add_labels(self.transform(sequences))


def _create_buffers(row_groups: Sequence[RowGroup], steps_per_epoch: int) -> list[ShuffleBuffer]:
    buffers: list[ShuffleBuffer] = []
    total_count = sum(row_group.label_count for row_group in row_groups)
    start = 0
    start_count = 0
    cumulative_counts = itertools.accumulate(row_group.label_count for row_group in row_groups)
    for stop, stop_count in enumerate(cumulative_counts, 1):
        if stop_count - start_count >= SHUFFLE_BUFFER_LABELS or stop == len(row_groups):
            start_step = start_count * steps_per_epoch / total_count
            stop_step = stop_count * steps_per_epoch / total_count
            buffers.append(ShuffleBuffer(len(buffers), list(row_groups[start:stop]), start_step, stop_step))
            start = stop
            start_count = stop_count
    return buffers
