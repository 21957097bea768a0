"""RIB: Zhou et al., "Micro Behaviors: A New Perspective in E-commerce Recommender Systems" (WSDM 2018),
without dwell times.
"""

import math

import torch
from torch import Tensor, nn

from trainers.data.batch import Batch
from trainers.data.catalog import ItemCatalog
from trainers.models.base import INPUT_TABLE, OUTPUT_TABLE, Model
from trainers.models.layers.embedding import append_bias_selector, create_embedding_parameter, get_padded_dim
from trainers.settings import TrainSettings


class Rib(Model):
    def __init__(self, settings: TrainSettings, catalog: ItemCatalog) -> None:
        super().__init__(settings, catalog)
        dim = settings.width
        self.table_dims = {INPUT_TABLE: dim, OUTPUT_TABLE: get_padded_dim(dim)}
        self.behavior_embeddings = create_embedding_parameter(len(catalog.behaviors), dim)
        self.gru = nn.GRU(2 * dim, dim, batch_first=True)
        self.attention_score = nn.Sequential(nn.Linear(dim, dim), nn.Tanh(), nn.Linear(dim, 1, bias=False))
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, embeddings: Tensor, batch: Batch) -> Tensor:
        x = torch.cat([embeddings, self.behavior_embeddings.index_select(0, batch.features["behavior"])], 1)
        states = batch.layout.buckets.apply_padded(self._encode_padded, self.dropout(x))
        return append_bias_selector(self.dropout(batch.layout.gather_queries(states)))

    def _encode_padded(self, x: Tensor) -> Tensor:
        """Convert [B, L, 2 * D] to [B, L, D]: at each position, attention over the GRU states so far."""
        states, _ = self.gru(x)
        causal_bias = x.new_full((x.shape[1], x.shape[1]), -math.inf).triu(1)
        return (self.attention_score(states).mT + causal_bias).softmax(-1) @ states
