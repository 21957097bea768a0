"""Reductions over the tiles of a score matrix that is never materialized.

Shapes: N histories, M the items of a tile, D the output table's dimension.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trainers.distributed import DistributedContext
from trainers.inference.scorer import ScoreAdjustments
from trainers.ops.topk import topk

_TIE_TOLERANCE_EPSILONS = 8


class TopK(NamedTuple):
    scores: Tensor  # [N, k], in descending order
    embedding_indices: Tensor  # [N, k]


class TopKAccumulator:
    """Keeps the `k` highest scores of each query. Among equal scores, an earlier tile's come first."""

    def __init__(self, queries: Tensor, k: int, candidates: range) -> None:
        self._k = k
        self._top = TopK(
            queries.new_full((len(queries), k), -math.inf),
            torch.full((len(queries), k), candidates.start, device=queries.device),
        )

    def update(self, start: int, scores: Tensor) -> None:
        """Merge the tile `scores` [N, M], whose first column has the embedding index `start`."""
        # Late in a large catalog, a tile improves few rows. The negation also selects a row that has a NaN.
        improved_rows = (~(scores.amax(1) <= self._top.scores[:, -1])).nonzero()[:, 0]
        if len(improved_rows) == len(scores):
            self._top = self._merge_tile(self._top, start, scores)
            return
        previous = TopK(self._top.scores[improved_rows], self._top.embedding_indices[improved_rows])
        merged = self._merge_tile(previous, start, scores.index_select(0, improved_rows))
        self._top.scores[improved_rows] = merged.scores
        self._top.embedding_indices[improved_rows] = merged.embedding_indices

    def gather_result(self, shard_group: DistributedContext) -> TopK:
        """Return the top k over the tiles of all ranks, on the host."""
        local_top = TopK(self._top.scores.cpu(), self._top.embedding_indices.cpu())
        if self._k == 0 or shard_group.world_size == 1:
            return local_top
        return self._merge(shard_group.all_gather_object(local_top))

    def _merge_tile(self, previous: TopK, start: int, scores: Tensor) -> TopK:
        values, columns = topk(scores, self._k)
        return self._merge([previous, TopK(values, columns + start)])

    def _merge(self, tops: Sequence[TopK]) -> TopK:
        scores = torch.cat([top.scores for top in tops], 1)
        embedding_indices = torch.cat([top.embedding_indices for top in tops], 1)
        scores, order = scores.sort(dim=1, descending=True, stable=True)
        return TopK(scores[:, : self._k], embedding_indices.gather(1, order[:, : self._k]))


class RankCounter:
    """Counts the candidates that score below each label. A tie or a NaN counts against the label."""

    def __init__(
        self,
        queries: Tensor,
        labels: np.ndarray,
        label_embeddings: Tensor,
        adjustments: Sequence[ScoreAdjustments],
        candidates: range,
    ) -> None:
        """Compute the labels' scores.

        Args:
            queries: [N, D].
            labels: [N] embedding indices.
            label_embeddings: [N, D].
            adjustments: Those that the tiles include.
            candidates: The embedding indices that the tiles of all ranks cover.
        """
        products = queries * label_embeddings
        label_scores = products.sum(1)
        for history_indices, embedding_indices, values in adjustments:
            is_label = embedding_indices == labels[history_indices]
            label_scores[history_indices[is_label]] += label_scores.new_tensor(values[is_label])
        # A tile sums the same products in another order, so a tie may differ in its last bits.
        tolerances = products.abs().sum(1) * _TIE_TOLERANCE_EPSILONS * torch.finfo(products.dtype).eps
        self._thresholds = (label_scores - tolerances)[:, None]
        self._labels = labels
        self._candidates = candidates
        self._lower_counts = torch.zeros(len(queries), dtype=torch.float64, device=queries.device)

    def update(self, start: int, scores: Tensor) -> None:
        """Count in the tile `scores` [N, M], whose first column is the index `start`, and overwrite it."""
        is_lower = torch.lt(scores, self._thresholds, out=scores)
        rows = np.flatnonzero((self._labels >= start) & (self._labels < start + scores.shape[1]))
        is_lower[torch.from_numpy(rows), torch.from_numpy(self._labels[rows] - start)] = 0
        self._lower_counts += is_lower.sum(1)

    def compute_ranks(self, shard_group: DistributedContext) -> np.ndarray:
        """Return [N] ranks from 1, with infinity for a label that is masked or is not a candidate."""
        is_candidate = (self._labels >= self._candidates.start) & (self._labels < self._candidates.stop)
        is_candidate &= ~self._thresholds[:, 0].isneginf().cpu().numpy()
        lower_counts = shard_group.all_reduce(self._lower_counts).cpu().numpy()
        return np.where(is_candidate, len(self._candidates) - lower_counts, np.inf)
