"""The interface between a model and the ranker, and its implementation for a trained network.

Shapes: N histories, T events, D the output table's dimension.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trainers.data.catalog import ItemCatalog
from trainers.data.collate import Windows
from trainers.data.jagged import JaggedSequences
from trainers.embeddings.base import EmbeddingReader
from trainers.inference.request import RankingOptions
from trainers.models.base import Model
from trainers.models.logit_adjustment import LogitAdjustment
from trainers.ops.transfer import to_device

PREDICTED_COLUMN = "is_predicted"  # true for an event that `Ranker.append_predictions` added
_CPU_CHUNK_EVENTS = 10_000  # per forward pass, so that the activations stay in cache


class ScoreAdjustments(NamedTuple):
    """Values to add to the scores of (history, item) pairs. The three arrays have one length."""

    history_indices: np.ndarray
    embedding_indices: np.ndarray
    values: np.ndarray


NO_ADJUSTMENTS = ScoreAdjustments(np.empty(0, int), np.empty(0, int), np.empty(0))


class Scorer(ABC):
    """An item's score is the dot product of a query and the item's row of `table`, plus any adjustment."""

    catalog: ItemCatalog
    table: EmbeddingReader
    domains: list[int] | None = None  # the domains that it scores, if it scores each separately
    dataset_columns = Model.dataset_columns
    supported_behaviors: Sequence[int] = ()  # those that it can be conditioned on, besides the target

    def transform_sequences(self, histories: JaggedSequences) -> JaggedSequences:
        """Return the events that this scorer reads. A history with none left is ranked by popularity."""
        return histories

    @abstractmethod
    def encode_queries(self, events: JaggedSequences, options: RankingOptions) -> Tensor:
        """Compute one query for each history.

        Args:
            events: N sequences from `transform_sequences`.
            options: The behavior and the domain to rank for.

        Returns:
            [N, D].
        """

    def compute_adjustments(self, events: JaggedSequences, queries: Tensor) -> ScoreAdjustments:
        """Compute the score terms besides the dot product.

        Args:
            events: As in `encode_queries`.
            queries: [N, D], from `encode_queries`.

        Returns:
            At most one value for each (history, item) pair.
        """
        return NO_ADJUSTMENTS


class ModelScorer(Scorer):
    """Scores with a trained network, which reads the last `window` events of a history."""

    def __init__(self, model: Model, tables: Mapping[str, EmbeddingReader], window: int) -> None:
        self.model = model
        self.tables = tables
        self.window = window
        self.catalog = model.catalog
        self.table = tables[model.output_table]
        self.domains = model.domains
        self.dataset_columns = model.dataset_columns
        if model.is_behavior_conditioned:
            self.supported_behaviors = model.behaviors.tolist()

    def transform_sequences(self, histories: JaggedSequences) -> JaggedSequences:
        return self.model.transform_sequences(histories)

    def encode_queries(self, events: JaggedSequences, options: RankingOptions) -> Tensor:
        events = events.take_suffix(self.window)
        if events.event_count <= _CPU_CHUNK_EVENTS or self.table.shard_group.device.type != "cpu":
            return self._encode_chunk(events, options)
        chunk_count = math.ceil(events.event_count / _CPU_CHUNK_EVENTS)
        boundaries = np.unique(np.linspace(0, len(events), chunk_count + 1, dtype=int))
        return torch.cat([self._encode_chunk(chunk, options) for chunk in events.split(boundaries)])

    def compute_adjustments(self, events: JaggedSequences, queries: Tensor) -> ScoreAdjustments:
        """Apply the model's logit adjustment to all observed events, those before the window included."""
        adjustment = self.model.logit_adjustment
        if adjustment is None:
            return NO_ADJUSTMENTS
        distances = events.ends.repeat(events.lengths) - np.arange(1, events.event_count + 1)
        events = events.with_columns(distance=distances)
        if PREDICTED_COLUMN in events.columns:
            events = events.filter_events(~events[PREDICTED_COLUMN])
        event_weights = self._compute_event_weights(adjustment, events, queries)
        event_keys = events.sequence_indices << 32 | events["embedding_index"]
        pair_keys, pair_indices = np.unique(event_keys, return_inverse=True)
        # `bincount` returns integers if there are no events.
        weight_sums = np.bincount(pair_indices, event_weights).astype(np.float64, copy=False)
        biases = adjustment.compute_item_biases(torch.from_numpy(weight_sums))
        return ScoreAdjustments(pair_keys >> 32, pair_keys & 0xFFFFFFFF, biases.numpy())

    def _encode_chunk(self, events: JaggedSequences, options: RankingOptions) -> Tensor:
        windows = Windows.for_inference(events, options.behavior)
        return self.model.encode_queries(self._read_embeddings, windows, options.domain)

    def _read_embeddings(self, table_name: str, indices: np.ndarray) -> Tensor:
        return self.tables[table_name].read(indices)

    def _compute_event_weights(
        self, adjustment: LogitAdjustment, events: JaggedSequences, queries: Tensor
    ) -> np.ndarray:
        """Return [T] float64, so that the sum over a long history keeps its precision."""
        weights = np.empty(events.event_count)
        for start in range(0, events.event_count, _CPU_CHUNK_EVENTS):
            chunk = slice(start, start + _CPU_CHUNK_EVENTS)
            chunk_weights = adjustment.compute_event_weights(
                queries,
                query_indices=to_device(events.sequence_indices[chunk], queries.device),
                embeddings=self.table.read(events["embedding_index"][chunk]),
                behaviors=to_device(events["behavior"][chunk], queries.device),
                distances=to_device(events["distance"][chunk], queries.device),
            )
            weights[chunk] = chunk_weights.cpu().numpy()
        return weights
