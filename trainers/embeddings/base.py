"""The interface of an embedding table, and its common implementation."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trainers.distributed import DistributedContext
from trainers.embeddings.sharding import LocalShards, RowShardingPlan
from trainers.ops.transfer import to_device
from trainers.seeding import RngStream, derive_seed

ADAGRAD_EPSILON = 1e-8
_INITIALIZATION_BLOCK_ROWS = 4096


class TableConfig(NamedTuple):
    name: str
    row_count: int
    embedding_dim: int
    domain_offsets: Sequence[int]  # each domain is sharded separately

    def create_plan(self, world_size: int) -> RowShardingPlan:
        return RowShardingPlan(self.row_count, self.domain_offsets, world_size)


class EmbeddingReader(ABC):
    """The read access that ranking needs."""

    shard_group: DistributedContext  # the ranks that the rows are sharded over

    @abstractmethod
    def iter_shards(self, start: int = 0, stop: int = sys.maxsize) -> Iterator[tuple[int, Tensor]]:
        """Yield the first row index and the rows of each local shard within `[start, stop)`."""

    @abstractmethod
    def read(self, indices: np.ndarray) -> Tensor:
        """Return the rows `indices`, outside autograd. All of `shard_group` must pass the same indices."""


class EmbeddingTable(EmbeddingReader):
    """One rank's shards of a table, in device memory."""

    def __init__(self, storage: Tensor, plan: RowShardingPlan, shard_group: DistributedContext) -> None:
        """`storage` has `plan.rows_per_rank` rows."""
        self.plan = plan
        self.shard_group = shard_group
        self.weights = self._to_local_shards(storage)

    def iter_shards(self, start: int = 0, stop: int = sys.maxsize) -> Iterator[tuple[int, Tensor]]:
        return self.weights.iter_shards(start, stop)

    def read(self, indices: np.ndarray) -> Tensor:
        values = self.weights.values
        device = self.shard_group.device
        if self.shard_group.world_size == 1:
            return values.index_select(0, to_device(indices, device))
        ranks, local_indices = np.divmod(self.plan.to_sharded_indices(indices), self.plan.rows_per_rank)
        selected = np.flatnonzero(ranks == self.shard_group.rank)
        embeddings = values.new_zeros(len(indices), values.shape[1])
        embeddings[to_device(selected, device)] = values[to_device(local_indices[selected], device)]
        return self.shard_group.all_reduce(embeddings)

    def _to_local_shards(self, storage: Tensor) -> LocalShards:
        row_ranges = self.plan.get_row_ranges(self.shard_group.rank)
        return LocalShards(storage[: sum(map(len, row_ranges))], row_ranges)


class TrainableEmbeddingTable(EmbeddingTable):
    def collate_indices(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the indices for `lookup_async`, and the inverse that restores the order of `indices`."""
        return np.unique(indices, return_inverse=True)

    @abstractmethod
    def lookup_async(self, indices: Tensor) -> Iterator[Callable[[], Tensor] | None]:
        """Start a differentiable lookup. Call it once in a step, since backward may update the table.

        It yields None before each wait for other ranks, and last a function that returns the embeddings.
        """

    def get_row_range(self, start: int, stop: int) -> Tensor:
        """Return contiguous rows, differentiably. Only a replicated table supports it."""
        raise NotImplementedError

    def get_optimizer_state(self) -> dict[str, LocalShards]:
        """Return the state of the optimizer that is fused into the table."""
        return {}

    def initialize(self, name: str, std: float, seed: int) -> None:
        """Draw normal initial values. Each block of rows has a seed, so a rank draws only local blocks."""
        block_indices: set[int] = set()
        for start, shard in self.iter_shards():
            stop_block = math.ceil((start + len(shard)) / _INITIALIZATION_BLOCK_ROWS)
            block_indices.update(range(start // _INITIALIZATION_BLOCK_ROWS, stop_block))
        block = torch.empty(_INITIALIZATION_BLOCK_ROWS, self.weights.values.shape[1])
        for block_index in block_indices:
            generator = torch.Generator().manual_seed(
                derive_seed(seed, f"{RngStream.TABLE} {name}", block_index)
            )
            block.normal_(0, std, generator=generator)
            self.weights.copy_from(block_index * _INITIALIZATION_BLOCK_ROWS, block)
