"""The default model. docs/models.md explains each component, and docs/results.md measures its effect.

item + behavior + time gap -> attention blocks -> scaled for the target behavior -> query and repeat head
"""

import math
from typing import Any, Literal

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn import functional as F

from trainers.data.batch import Batch
from trainers.data.catalog import ItemCatalog
from trainers.data.jagged import NO_TIME, JaggedSequences
from trainers.models.base import INPUT_TABLE, Model
from trainers.models.layers.embedding import create_embedding_parameter
from trainers.models.layers.relative_position_bias import RelativePositionBias
from trainers.models.layers.repeat_head import RepeatHead
from trainers.ops.attention import shared_kv_attention
from trainers.ops.jagged import JaggedLayout
from trainers.settings import BlockCount, TrainSettings, WindowLength

# In microseconds: from 0.6 seconds to about a year, each 1.6 times the previous one.
_GAP_BOUNDARIES = (600_000 * 1.6 ** np.arange(39)).astype(np.int64)


class FootfallSettings(TrainSettings):
    window: WindowLength = 100
    learning_rate: PositiveFloat = 0.004
    averaging: NonNegativeFloat = 0.5
    patience: PositiveInt = 5
    blocks: BlockCount = 2
    """The number of attention blocks."""
    without: Literal["behaviors", "gaps", "distances", "gate", "repeats", "averaging"] | None = None
    """A component to remove, for an ablation."""

    @model_validator(mode="before")
    @classmethod
    def _disable_averaging(cls, values: dict[str, Any]) -> dict[str, Any]:
        return values | {"averaging": 0} if values.get("without") == "averaging" else values


class Footfall(Model):
    dataset_columns = ("item", "behavior", "time")
    feature_names = ("behavior", "time", "previous_time")

    def __init__(self, settings: FootfallSettings, catalog: ItemCatalog) -> None:
        super().__init__(settings, catalog)
        dim = settings.width
        behavior_count = len(catalog.behaviors)
        self.without = settings.without
        self.table_dims = {INPUT_TABLE: dim}
        self.is_behavior_conditioned = self.without != "behaviors"
        self.behavior_embeddings = create_embedding_parameter(behavior_count, dim)
        self.gap_embeddings = create_embedding_parameter(len(_GAP_BOUNDARIES) + 1, dim)
        self.scale = nn.Parameter(torch.ones(behavior_count, dim))
        self.shift = nn.Parameter(torch.zeros(behavior_count, dim))
        self.dropout = nn.Dropout(settings.dropout, inplace=True)
        self.blocks = nn.ModuleList(Block(settings) for _ in range(settings.blocks))
        self.norm = nn.LayerNorm(dim)
        self.gap_boundaries: Tensor
        self.register_buffer("gap_boundaries", torch.from_numpy(_GAP_BOUNDARIES), persistent=False)
        if self.without != "repeats":
            repeat_behavior_count = behavior_count if self.is_behavior_conditioned else 1
            self.logit_adjustment = RepeatHead(dim, repeat_behavior_count, settings.window)

    def transform_sequences(self, sequences: JaggedSequences) -> JaggedSequences:
        events = super().transform_sequences(sequences)
        times = events["time"] if "time" in events.columns else np.full(events.event_count, NO_TIME)
        previous_times = np.append(NO_TIME, times)[:-1]
        previous_times[events.starts[events.lengths > 0]] = NO_TIME
        return events.with_columns(time=times, previous_time=previous_times)

    def forward(self, embeddings: Tensor, batch: Batch) -> Tensor:
        # The constant factors set the effective learning rate of each kind of embedding.
        x = embeddings * math.sqrt(embeddings.shape[1])
        if self.without != "behaviors":
            x = torch.add(x, self.behavior_embeddings.index_select(0, batch.features["behavior"]), alpha=2)
        if self.without != "gaps":
            gap_embeddings = F.pad(self.gap_embeddings, (0, 0, 1, 0))
            x = torch.add(x, gap_embeddings.index_select(0, self._bucketize_gaps(batch)), alpha=2)
        x = self.dropout(x)
        for index, block in enumerate(self.blocks, 1):
            x = block(x, batch.layout, queries_only=index == len(self.blocks))
        queries = self.norm(x)
        if self.without == "behaviors" or len(self.scale) == 1:
            return queries
        shift = self.shift.index_select(0, batch.target_behaviors)
        return torch.addcmul(shift, queries, self.scale.index_select(0, batch.target_behaviors))

    def _bucketize_gaps(self, batch: Batch) -> Tensor:
        """Return the bucket of the time since each event's predecessor, or 0 where it is unknown."""
        times = batch.features["time"]
        previous_times = batch.features["previous_time"]
        is_known = (times != NO_TIME) & (previous_times != NO_TIME)
        buckets = ((times - previous_times)[:, None] >= self.gap_boundaries).sum(1)  # ONNX has no bucketize
        return (buckets + 1) * is_known


class Block(nn.Module):
    """One attention head whose keys are its values, and then a gated feed-forward network (SwiGLU)."""

    def __init__(self, settings: FootfallSettings) -> None:
        super().__init__()
        dim = settings.width
        self.is_gated = settings.without != "gate"
        self.attention_norm = nn.LayerNorm(dim)
        self.ffn_norm = nn.LayerNorm(dim)
        self.query_proj = nn.Linear(dim, dim)
        self.out_proj = nn.Linear(dim, dim)
        self.gate_proj = nn.Linear(dim, dim)
        self.up_proj = nn.Linear(dim, dim)
        self.down_proj = nn.Linear(dim, dim)
        self.position_bias = RelativePositionBias(settings.window)
        self.position_bias.requires_grad_(settings.without != "distances")
        self.dropout = nn.Dropout(settings.dropout, inplace=True)

    def forward(self, x: Tensor, layout: JaggedLayout, queries_only: bool) -> Tensor:
        """Convert [T, D] to [T, D], or to [N, D] if `queries_only`."""
        normalized = self.attention_norm(x)
        bias = self.position_bias.compute_causal_matrix(layout.buckets.max_length)
        attended = shared_kv_attention(normalized, layout, self.query_proj, bias, queries_only)
        x = self.dropout(self.out_proj(attended)) + (layout.gather_queries(x) if queries_only else x)
        normalized = self.ffn_norm(x)
        hidden = self.up_proj(normalized)
        hidden = hidden * F.silu(self.gate_proj(normalized)) if self.is_gated else hidden.relu()
        return self.dropout(self.down_proj(hidden)) + x
