"""RLBL: Liu, Wu and Wang, "Multi-Behavioral Sequential Prediction with Recurrent Log-Bilinear Model"
(TKDE 2017), without its user embedding.

    h[k] = W h[k - n] + sum over i < n of C[i] M[behavior[k - i]] v[k - i]
    logit = h' M[target behavior] v
"""

import torch
from torch import Tensor, nn

from trainers.data.batch import Batch
from trainers.data.catalog import ItemCatalog
from trainers.models.base import INPUT_TABLE, Model
from trainers.ops.linear import linear
from trainers.settings import TrainSettings, WindowLength


class RlblSettings(TrainSettings):
    span: WindowLength = 3
    """The number of events in each recurrent step, n in the paper."""


class Rlbl(Model):
    is_behavior_conditioned = True

    def __init__(self, settings: RlblSettings, catalog: ItemCatalog) -> None:
        super().__init__(settings, catalog)
        dim = settings.width
        self.span = settings.span
        self.table_dims = {INPUT_TABLE: dim}
        self.behavior_embeddings = nn.Parameter(torch.eye(dim).repeat(len(catalog.behaviors), 1, 1))  # M
        self.position_proj = nn.Linear(self.span * dim, dim, bias=False)  # the concatenated C
        self.recurrent_weight = nn.Parameter(torch.eye(dim) / 2)  # W; a contraction keeps h bounded at first
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, embeddings: Tensor, batch: Batch) -> Tensor:
        layout = batch.layout
        x = _apply_matrices(self.behavior_embeddings, batch.features["behavior"], self.dropout(embeddings))
        sums = self.position_proj(layout.gather_lags(x, range(self.span)))
        states = layout.buckets.apply_padded(self._run_recurrence, sums)
        return _apply_matrices(
            self.behavior_embeddings.mT, batch.target_behaviors, layout.gather_queries(states)
        )

    def _run_recurrence(self, sums: Tensor) -> Tensor:
        """Convert [B, L, D] to [B, L, D], n positions at a time."""
        first_block, *blocks = sums.split(self.span, 1)
        states = [first_block]
        for block in blocks:
            states.append(block + states[-1][:, : block.shape[1]] @ self.recurrent_weight.T)
        return torch.cat(states, 1)


def _apply_matrices(matrices: Tensor, matrix_indices: Tensor, x: Tensor) -> Tensor:
    """Multiply each row of `x` [T, D] by its matrix among `matrices` [K, D, D]."""
    products = linear(x, matrices.flatten(0, 1)).view(-1, x.shape[1])
    return products.index_select(0, torch.arange(len(x), device=x.device) * len(matrices) + matrix_indices)
