"""BAR: He, Pan and Ming, "Behavior-Aware Recommendation for Sequential Heterogeneous One-Class
Collaborative Filtering". Two optional layers around any backbone.

    item embeddings -> plain, plus or attention -> backbone -> plain or task-specific -> query
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from trainers.data.batch import Batch
from trainers.data.catalog import ItemCatalog
from trainers.data.collate import Windows, collate, to_index_tensor
from trainers.data.jagged import JaggedSequences, expand_ranges
from trainers.models.base import INPUT_TABLE, OUTPUT_TABLE, Backbone, Model
from trainers.models.layers.embedding import append_bias_selector, create_embedding_parameter, get_padded_dim
from trainers.ops.linear import linear
from trainers.settings import TrainSettings


@dataclass(frozen=True)
class BarLayers:
    plus: bool = False
    attention: bool = False
    task: bool = False


VARIANTS = {
    "": BarLayers(),
    "+plus": BarLayers(plus=True),
    "+att": BarLayers(attention=True),
    "+task": BarLayers(task=True),
    "+bar": BarLayers(attention=True, task=True),
}


class BehaviorPasses(NamedTuple):
    """A copy of each window for each of its target behaviors, up to the last query for that behavior."""

    batch: Batch  # the copies, with the original queries
    event_indices: Tensor  # the original of each copied event
    target_behaviors: Tensor  # [K]: the distinct ones
    attention_indices: Tensor  # each copied event's index in the [T * K] attention weights


class Bar(Model):
    def __init__(
        self, settings: TrainSettings, catalog: ItemCatalog, backbone: type[Backbone], layers: BarLayers
    ) -> None:
        super().__init__(settings, catalog)
        dim = settings.width
        behavior_count = len(catalog.behaviors)
        self.layers = layers
        self.backbone = backbone(settings)
        self.supports_cuda_graphs = backbone.supports_cuda_graphs
        self.supports_export = backbone.supports_export
        self.is_behavior_conditioned = layers.attention or layers.task
        self.table_dims = {INPUT_TABLE: dim}
        if layers != BarLayers():
            self.behavior_embeddings = create_embedding_parameter(behavior_count, dim)  # B
        if layers.attention:
            self.attention = BehaviorAttention(dim, settings.window)
        if layers.task:
            self.cross_proj = nn.Linear(2 * dim, dim)  # W_z and b_z
            self.table_dims[OUTPUT_TABLE] = get_padded_dim(2 * dim, behavior_count)
        elif not backbone.tie_embeddings:
            self.table_dims[OUTPUT_TABLE] = get_padded_dim(dim)

    def collate_extras(self, windows: Windows) -> dict[str, Any]:
        """The attention weights depend on the target behavior, so the backbone runs once for each."""
        behaviors = windows.target_behaviors
        is_single_pass = windows.has_query_per_window and (behaviors == behaviors[0]).all()
        if not self.layers.attention or is_single_pass:
            return self.backbone.collate_extras(windows)
        return {"passes": self._collate_passes(windows)}

    def forward(self, embeddings: Tensor, batch: Batch) -> Tensor:
        if self.layers.attention:
            state = self._encode_with_attention(embeddings, batch)
        else:
            x = (
                embeddings + self._embed_behaviors(batch.features["behavior"])
                if self.layers.plus
                else embeddings
            )
            state = self.backbone(x, batch)  # Eq. 1
        if not self.layers.task:
            return append_bias_selector(state) if OUTPUT_TABLE in self.table_dims else state
        behaviors = batch.target_behaviors
        cross = self.cross_proj(torch.cat([state, self._embed_behaviors(behaviors)], 1)).relu()  # Eq. 7
        # Eq. 8 and 9. The last third of f is B[target], so its product with W_o is a bias for each behavior.
        return append_bias_selector(
            state, cross, bias_indices=behaviors, bias_count=len(self.behavior_embeddings)
        )

    def _embed_behaviors(self, behaviors: Tensor) -> Tensor:
        return self.behavior_embeddings.index_select(0, behaviors)

    def _encode_with_attention(self, embeddings: Tensor, batch: Batch) -> Tensor:
        positions = self.attention.position_embeddings.index_select(0, batch.layout.positions)
        x = embeddings + self._embed_behaviors(batch.features["behavior"]) + positions  # Eq. 2
        passes: BehaviorPasses | None = batch.extras.get("passes")
        if passes is None:
            alpha = self.attention(x, self._embed_behaviors(batch.target_behaviors[:1]))
            return self.backbone((1 + alpha) * embeddings, batch)  # Eq. 6
        alpha = self.attention(x, self._embed_behaviors(passes.target_behaviors))
        alpha = alpha.index_select(0, passes.attention_indices)
        return self.backbone((1 + alpha) * embeddings.index_select(0, passes.event_indices), passes.batch)

    def _collate_passes(self, windows: Windows) -> BehaviorPasses:
        events = windows.events
        behavior_count = len(self.behavior_embeddings)
        query_positions = events.positions[windows.query_indices]
        query_passes = windows.target_behaviors.astype(np.int64) * len(events) + windows.query_window_indices
        lengths = np.zeros(behavior_count * len(events), np.int64)
        if not len(query_passes):  # a batch with no queries must still run every layer
            lengths[0] = 1
        np.maximum.at(lengths, query_passes, query_positions + 1)
        event_indices = expand_ranges(np.tile(events.starts, behavior_count), lengths)
        event_behaviors = np.repeat(np.arange(len(lengths)) // len(events), lengths)

        shapes = windows.shapes.nested
        copies = JaggedSequences(
            {"embedding_index": events["embedding_index"][event_indices]}, lengths[lengths > 0]
        )
        query_indices = (np.cumsum(lengths) - lengths)[query_passes] + query_positions
        pass_windows = Windows(copies, query_indices, windows.target_behaviors, shapes)
        behaviors = (
            np.arange(behavior_count) if shapes.is_enabled else np.flatnonzero(np.bincount(event_behaviors))
        )
        attention_indices = event_indices * len(behaviors) + behaviors.searchsorted(event_behaviors)
        return BehaviorPasses(
            batch=collate(pass_windows, (), self.backbone.collate_extras(pass_windows)),
            event_indices=to_index_tensor(shapes.events.pad(event_indices)),
            target_behaviors=to_index_tensor(behaviors),
            attention_indices=to_index_tensor(shapes.events.pad(attention_indices)),
        )


class BehaviorAttention(nn.Module):
    def __init__(self, dim: int, window: int) -> None:
        super().__init__()
        self.position_embeddings = create_embedding_parameter(window, dim)  # P
        self.hidden_proj = nn.Linear(4 * dim, dim)
        self.attention_score = nn.Linear(dim, 1)

    def forward(self, x: Tensor, behavior_embeddings: Tensor) -> Tensor:
        """Convert X [T, D] and the target behaviors' B [K, D] to alpha [T * K, 1]."""
        # Eq. 3 and 4: W concat(X, X - B, X * B, B), which for one B is a [D, D] matrix and a bias.
        x_weight, difference_weight, product_weight, behavior_weight = self.hidden_proj.weight.chunk(4, 1)
        weights = x_weight + difference_weight + product_weight * behavior_embeddings[:, None]
        biases = self.hidden_proj.bias + behavior_embeddings @ (behavior_weight - difference_weight).T
        hidden = linear(x, weights.flatten(0, 1), biases.flatten()).relu()
        return self.attention_score(hidden.view(-1, x.shape[1])).tanh()  # Eq. 5
