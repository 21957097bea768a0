"""A sharded table on one rank: TorchRec's arithmetic in plain PyTorch, which updates only the rows used."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from trainers.distributed import DistributedContext
from trainers.embeddings.base import ADAGRAD_EPSILON, TableConfig, TrainableEmbeddingTable
from trainers.embeddings.sharding import LocalShards, RowShardingPlan
from trainers.settings import TrainSettings


class SparseEmbeddingTable(TrainableEmbeddingTable):
    def __init__(self, config: TableConfig, settings: TrainSettings, distributed: DistributedContext) -> None:
        storage = torch.empty(config.row_count, config.embedding_dim, device=distributed.device)
        super().__init__(storage, RowShardingPlan(config.row_count), distributed)
        self._learning_rate = settings.table_learning_rate
        self._accumulator = storage.new_zeros(config.row_count) if settings.optimizer == "adam" else None

    def lookup_async(self, indices: Tensor) -> Iterator[Callable[[], Tensor]]:
        yield partial(self._lookup, indices)

    def get_optimizer_state(self) -> dict[str, LocalShards]:
        return {} if self._accumulator is None else {"adagrad_accumulator": LocalShards(self._accumulator)}

    def _lookup(self, unique_indices: Tensor) -> Tensor:
        embeddings = self.weights.values.index_select(0, unique_indices).requires_grad_()
        embeddings.register_hook(partial(self._update_rows, unique_indices))
        return embeddings

    def _update_rows(self, indices: Tensor, gradient: Tensor) -> None:
        """Apply SGD, or row-wise Adagrad, which accumulates each row's mean squared gradient."""
        if self._accumulator is not None:
            accumulated = self._accumulator[indices] + gradient.square().mean(1)
            self._accumulator[indices] = accumulated
            gradient = gradient / (accumulated.sqrt() + ADAGRAD_EPSILON)[:, None]
        self.weights.values.index_add_(0, indices, gradient * -self._learning_rate)
