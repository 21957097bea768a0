"""SASRec: Kang and McAuley, "Self-Attentive Sequential Recommendation" (ICDM 2018)."""

import math
from typing import Annotated, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from trainers.data.batch import Batch
from trainers.models.base import Backbone
from trainers.models.layers.embedding import create_embedding_parameter
from trainers.ops.attention import multi_head_attention
from trainers.ops.jagged import JaggedLayout
from trainers.settings import BlockCount, TrainSettings


class SasRecSettings(TrainSettings):
    blocks: BlockCount = 2
    """The number of attention blocks."""
    heads: Annotated[int, Field(gt=0, le=256)] = 1
    """The number of attention heads, which must divide `width`."""

    @model_validator(mode="after")
    def _validate_head_count(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width={self.width} must be a multiple of heads={self.heads}")
        return self


class SasRec(Backbone):
    settings_class = SasRecSettings
    tie_embeddings = True

    def __init__(self, settings: SasRecSettings) -> None:
        super().__init__()
        self.position_embeddings = create_embedding_parameter(settings.window, settings.width)
        self.dropout = nn.Dropout(settings.dropout, inplace=True)
        self.blocks = nn.ModuleList(Block(settings) for _ in range(settings.blocks))
        self.norm = nn.LayerNorm(settings.width)

    def forward(self, x: Tensor, batch: Batch) -> Tensor:
        positions = self.position_embeddings.index_select(0, batch.layout.positions)
        x = self.dropout(torch.add(positions, x, alpha=math.sqrt(x.shape[1])))
        for index, block in enumerate(self.blocks, 1):
            x = block(x, batch.layout, queries_only=index == len(self.blocks))
        return self.norm(x)


class Block(nn.Module):
    """Self-attention and then a feed-forward network, each as x + Dropout(g(LayerNorm(x)))."""

    def __init__(self, settings: SasRecSettings) -> None:
        super().__init__()
        dim = settings.width
        self.head_count = settings.heads
        self.attention_norm = nn.LayerNorm(dim)
        self.ffn_norm = nn.LayerNorm(dim)
        self.qkv_proj = nn.Linear(dim, 3 * dim)
        self.out_proj = nn.Linear(dim, dim)
        self.dropout = nn.Dropout(settings.dropout, inplace=True)
        self.feed_forward = nn.Sequential(
            nn.Linear(dim, dim), self.dropout, nn.ReLU(True), nn.Linear(dim, dim)
        )

    def forward(self, x: Tensor, layout: JaggedLayout, queries_only: bool) -> Tensor:
        """Convert [T, D] to [T, D], or to [N, D] if `queries_only`."""
        attended = multi_head_attention(
            self.attention_norm(x),
            layout,
            self.qkv_proj,
            self.out_proj,
            self.head_count,
            self.dropout.p if self.training else 0,
            queries_only,
        )
        x = self.dropout(attended) + (layout.gather_queries(x) if queries_only else x)
        return self.dropout(self.feed_forward(self.ffn_norm(x))) + x
