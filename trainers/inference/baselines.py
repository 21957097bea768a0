"""The scorers of the models that have nothing to train."""

import numpy as np
import torch
from torch import Tensor

from trainers.data.catalog import ItemCatalog
from trainers.data.jagged import JaggedSequences
from trainers.distributed import DistributedContext
from trainers.embeddings.base import EmbeddingTable
from trainers.embeddings.sharding import RowShardingPlan
from trainers.inference.request import RankingOptions
from trainers.inference.scorer import ScoreAdjustments, Scorer


class PopularScorer(Scorer):
    """Ranks items by their number of training events with the target behavior, for any history."""

    def __init__(self, catalog: ItemCatalog) -> None:
        self.catalog = catalog
        popularity = torch.from_numpy(catalog.popularity)[:, None]
        plan = RowShardingPlan(len(popularity))
        self.table = EmbeddingTable(popularity, plan, DistributedContext(popularity.device))

    def encode_queries(self, events: JaggedSequences, options: RankingOptions) -> Tensor:
        return torch.ones(len(events), 1, dtype=torch.float64)


class RecentScorer(PopularScorer):
    """Ranks the history's items first, latest first, and then the other items by popularity."""

    def compute_adjustments(self, events: JaggedSequences, queries: Tensor) -> ScoreAdjustments:
        embedding_indices = self.catalog.to_embedding_indices(events["item"])
        event_keys = events.sequence_indices << 32 | embedding_indices
        _, reversed_indices = np.unique(event_keys[::-1], return_index=True)
        last_occurrences = events.event_count - 1 - reversed_indices
        # One position outweighs any difference in popularity.
        values = (events.positions[last_occurrences] + 1) * (self.catalog.popularity.max() + 1)
        return ScoreAdjustments(
            events.sequence_indices[last_occurrences], embedding_indices[last_occurrences], values
        )


BASELINES = {"popular": PopularScorer, "recent": RecentScorer}
