"""A table that is replicated on every rank, and that the dense optimizer trains."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from trainers.distributed import DistributedContext
from trainers.embeddings.base import TableConfig, TrainableEmbeddingTable
from trainers.embeddings.sharding import RowShardingPlan


class ReplicatedEmbeddingTable(TrainableEmbeddingTable):
    """Gradients accumulate directly in `parameter.grad`. Autograd would allocate a table for each use."""

    def __init__(self, config: TableConfig, device: torch.device) -> None:
        self.parameter = nn.Parameter(torch.empty(config.row_count, config.embedding_dim, device=device))
        super().__init__(self.parameter.data, RowShardingPlan(config.row_count), DistributedContext(device))

    def collate_indices(self, indices: np.ndarray) -> tuple[np.ndarray, None]:
        return indices, None

    def lookup_async(self, indices: Tensor) -> Iterator[Callable[[], Tensor]]:
        yield partial(self._lookup, indices)

    def get_row_range(self, start: int, stop: int) -> Tensor:
        embeddings = self.parameter.data[start:stop].requires_grad_()
        embeddings.grad = self._gradient[start:stop]
        return embeddings

    def _lookup(self, indices: Tensor) -> Tensor:
        def accumulate_gradient(gradient: Tensor) -> None:
            self._gradient.index_add_(0, indices, gradient)

        embeddings = self.parameter.data.index_select(0, indices).requires_grad_()
        embeddings.register_hook(accumulate_gradient)
        return embeddings

    @property
    def _gradient(self) -> Tensor:
        assert self.parameter.grad is not None
        return self.parameter.grad
