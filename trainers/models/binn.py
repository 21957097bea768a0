"""BINN: Li et al., "Learning from History and Present: Next-item Recommendation via Discriminatively
Exploiting User Behaviors" (KDD 2018), with item embeddings that are trained end to end.

Each window ends just before its label, so the backward LSTM cannot see the label.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from trainers.data.batch import Batch
from trainers.data.catalog import ItemCatalog
from trainers.data.collate import Windows, create_buckets, to_index_tensor
from trainers.data.jagged import expand_ranges
from trainers.models.base import INPUT_TABLE, OUTPUT_TABLE, Model
from trainers.models.layers.embedding import append_bias_selector, create_embedding_parameter, get_padded_dim
from trainers.ops.jagged import LengthBuckets
from trainers.settings import PerTargetSettings, WindowLength


class BinnSettings(PerTargetSettings):
    recent: WindowLength = 10
    """The number of latest events that the session LSTM reads."""


class Subsequences(NamedTuple):
    """A subset of each window's events."""

    event_indices: Tensor
    buckets: LengthBuckets

    @classmethod
    def from_indices(cls, event_indices: np.ndarray, lengths: np.ndarray) -> "Subsequences":
        return cls(to_index_tensor(event_indices.copy()), create_buckets(lengths[lengths > 0]))


class Binn(Model):
    supports_cuda_graphs = False
    supports_export = False

    def __init__(self, settings: BinnSettings, catalog: ItemCatalog) -> None:
        super().__init__(settings, catalog)
        dim = settings.width
        self.recent_count = settings.recent
        self.table_dims = {INPUT_TABLE: dim, OUTPUT_TABLE: get_padded_dim(dim)}
        self.behavior_embeddings = create_embedding_parameter(len(catalog.behaviors), dim)
        # A contextual LSTM's gates read the behavior as well as the item.
        self.session_lstm = nn.LSTM(2 * dim, dim, batch_first=True)
        self.forward_lstm = nn.LSTM(2 * dim, dim, batch_first=True)
        self.backward_lstm = nn.LSTM(2 * dim, dim, batch_first=True)
        self.output_proj = nn.Linear(3 * dim, dim)
        self.dropout = nn.Dropout(settings.dropout)

    def collate_extras(self, windows: Windows) -> dict[str, Any]:
        events = windows.events
        recent_lengths = np.minimum(events.lengths, self.recent_count)
        recent_indices = expand_ranges(events.ends - recent_lengths, recent_lengths)
        purchase_indices = np.flatnonzero(events["behavior"] == self.catalog.target_behavior)
        purchase_windows = events.sequence_indices[purchase_indices]
        purchase_counts = np.bincount(purchase_windows, minlength=len(events))
        extras: dict[str, Any] = {
            "recent": Subsequences.from_indices(recent_indices, recent_lengths),
            "last_recent_indices": to_index_tensor(np.cumsum(recent_lengths) - 1),
            "purchase_counts": to_index_tensor(purchase_counts),
        }
        if len(purchase_indices):
            extras["purchases"] = Subsequences.from_indices(purchase_indices, purchase_counts)
            extras["reversed_purchases"] = Subsequences.from_indices(
                purchase_indices[::-1], purchase_counts[::-1]
            )
            extras["purchase_windows"] = to_index_tensor(purchase_windows)
        return extras

    def forward(self, embeddings: Tensor, batch: Batch) -> Tensor:
        extras = batch.extras
        x = torch.cat([embeddings, self.behavior_embeddings.index_select(0, batch.features["behavior"])], 1)
        session_states = _run_lstm(self.session_lstm, x, extras["recent"])
        preference = x.new_zeros(len(extras["purchase_counts"]), x.shape[1])
        if "purchases" in extras:
            forward_states = _run_lstm(self.forward_lstm, x, extras["purchases"])
            backward_states = _run_lstm(self.backward_lstm, x, extras["reversed_purchases"]).flip(0)
            states = torch.cat([forward_states, backward_states], 1)
            preference = preference.index_add(0, extras["purchase_windows"], states)
        session = session_states.index_select(0, extras["last_recent_indices"])
        preference = preference / extras["purchase_counts"].clamp(min=1)[:, None]
        output = self.output_proj(self.dropout(torch.cat([session, preference], 1)))
        return append_bias_selector(batch.layout.gather_query_windows(output))


def _run_lstm(lstm: nn.LSTM, x: Tensor, subsequences: Subsequences) -> Tensor:
    inputs = x.index_select(0, subsequences.event_indices)
    return subsequences.buckets.apply_padded(lambda padded: lstm(padded)[0], inputs)
