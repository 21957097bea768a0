"""The repeat head: a positive or negative bias on the logit of each item in the history.

Each event has a repeat logit. An item's bias is `log(MIN_REPEAT_WEIGHT + sum of exp(repeat logit))`.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from trainers.data.batch import Batch
from trainers.data.collate import Windows, to_float_tensor
from trainers.models.layers.relative_position_bias import RelativePositionBias
from trainers.models.logit_adjustment import AdjustmentLossTerms, LogitAdjustment
from trainers.ops.repeat_scores import MAX_REPEAT_LOGIT, RepeatEvents, repeat_sums

# Training subtracts the history's terms from a sum over all items. This fraction of each term remains, which
# bounds the relative rounding error.
MIN_REPEAT_WEIGHT = 0.01
_REPEAT_DIM = 16


class _RepeatInputs(NamedTuple):
    events: RepeatEvents
    is_repeat: Tensor  # [N] float32: whether each query's label is in its history


class RepeatHead(LogitAdjustment):
    """A repeat logit depends on the query, and on the event's item, behavior and distance."""

    def __init__(self, embedding_dim: int, behavior_count: int, window: int) -> None:
        """With a `behavior_count` of 1, all behaviors share one embedding."""
        super().__init__()
        self.query_proj = nn.Linear(embedding_dim, _REPEAT_DIM)
        self.key_proj = nn.Linear(embedding_dim, _REPEAT_DIM)
        self.behavior_embeddings = nn.Parameter(torch.randn(behavior_count, _REPEAT_DIM) / _REPEAT_DIM**0.5)
        self.position_bias = RelativePositionBias(window)

    def compute_event_weights(
        self, queries: Tensor, query_indices: Tensor, embeddings: Tensor, behaviors: Tensor, distances: Tensor
    ) -> Tensor:
        repeat_queries = self.query_proj(queries).index_select(0, query_indices)
        repeat_logits = (repeat_queries * self._compute_keys(embeddings, behaviors)).sum(1)
        return (repeat_logits + self.position_bias(distances)).clamp(max=MAX_REPEAT_LOGIT).exp()

    def compute_item_biases(self, weight_sums: Tensor) -> Tensor:
        return (weight_sums + MIN_REPEAT_WEIGHT).log()

    def collate(self, windows: Windows, item_count: int, is_sampled: bool) -> _RepeatInputs:
        embedding_indices = windows.events["embedding_index"]
        labels = windows.events["label"]
        window_offsets = windows.events.sequence_indices * (item_count + 1)
        pairs, first_events, item_keys = np.unique(
            window_offsets + embedding_indices, return_index=True, return_inverse=True
        )
        label_keys = pairs.searchsorted(window_offsets + labels).clip(max=len(pairs) - 1)
        is_in_window = (labels >= 0) & (pairs[label_keys] == window_offsets + labels)
        is_repeat = is_in_window & (first_events[label_keys] <= np.arange(len(labels)))
        # An item's unadjusted term is subtracted once, at its first event, if the partition function has it.
        has_term = np.bincount(label_keys[is_in_window], minlength=len(pairs)) > 0 if is_sampled else 1
        weight_offsets = np.zeros(len(labels))
        weight_offsets[first_events] = MIN_REPEAT_WEIGHT - has_term
        pad = windows.shapes.events.pad
        events = RepeatEvents(
            item_keys=to_float_tensor(pad(item_keys)),
            label_keys=to_float_tensor(pad(np.where(is_repeat, label_keys, -1))),
            weight_offsets=to_float_tensor(pad(weight_offsets)),
            logit_offsets=to_float_tensor(pad(np.where(embedding_indices < item_count, 0, -np.inf))),
        )
        return _RepeatInputs(
            events, to_float_tensor(windows.shapes.queries.pad(is_repeat[windows.query_indices]))
        )

    def compute_loss_terms(self, queries: Tensor, embeddings: Tensor, batch: Batch) -> AdjustmentLossTerms:
        layout = batch.layout
        events, is_repeat = batch.adjustment_inputs
        queries = layout.scatter_queries(queries)
        keys = self._compute_keys(embeddings, batch.features["behavior"])
        bias = self.position_bias.compute_causal_matrix(layout.buckets.max_length)
        sums = repeat_sums(queries, embeddings, self.query_proj(queries), keys, bias, events, layout.buckets)
        label_weights, max_logits, scaled_sums = layout.gather_queries(sums).unbind(1)
        label_bias = self.compute_item_biases(label_weights) * is_repeat
        return AdjustmentLossTerms(label_bias, max_logits.detach(), scaled_sums)

    def _compute_keys(self, embeddings: Tensor, behaviors: Tensor) -> Tensor:
        projected = self.key_proj(embeddings)
        behaviors = behaviors.clamp(max=len(self.behavior_embeddings) - 1)
        return projected + self.behavior_embeddings.index_select(0, behaviors)
