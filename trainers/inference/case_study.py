"""The DS-HRNN paper's case study: two candidate next items for one history."""

from typing import TypedDict

import pyarrow as pa
import torch

from footfall_core.errors import InputError, quote
from trainers.data.jagged import JaggedSequences
from trainers.inference.ranker import Ranker
from trainers.inference.request import RankingOptions
from trainers.inference.scorer import ModelScorer


class CaseStudyResult(TypedDict):
    ranks: list[int]  # of each candidate within its domain
    similarities: list[float]  # the cosine of the history's state and each candidate's embedding
    relative_similarity: float  # the first similarity divided by the second


@torch.no_grad()
def compare_candidates(
    ranker: Ranker, history: JaggedSequences, item_ids: list[str], embedding_dim: int
) -> CaseStudyResult:
    """Rank two candidates for one history, and compare their embeddings with its state.

    Args:
        ranker: Of a trained model.
        history: One sequence.
        item_ids: The original ids of the two candidates.
        embedding_dim: The number of leading columns to compare. A table may have a bias after them.
    """
    catalog = ranker.catalog
    item_indices = catalog.lookup_ids(pa.chunked_array([item_ids]))
    for item_id, item_index in zip(item_ids, item_indices[:, None], strict=True):
        if item_index < 0 or catalog.to_embedding_indices(item_index) == catalog.item_count:
            raise InputError(
                f"Item {quote(item_id)} has no training events, so the model has no embedding for it."
            )
    labels = catalog.to_embedding_indices(item_indices)
    ranks = []
    similarities = []
    for label, domain in zip(labels[:, None], catalog.get_item_domains(item_indices).tolist(), strict=True):
        options = RankingOptions(catalog.target_behavior, domain)
        scorer = ranker.get_scorer(domain)
        events = scorer.transform_sequences(history)
        if not isinstance(scorer, ModelScorer) or not events.event_count:
            raise InputError(
                "The model has no state for this history. Use a trained model, and events that it reads."
            )
        ranks.append(int(ranker.rank(history, options, label).ranks[0]))
        state = scorer.encode_queries(events, options)[:, :embedding_dim]
        embedding = scorer.table.read(label)[:, :embedding_dim]
        similarities.append(torch.cosine_similarity(state, embedding).item())
    return CaseStudyResult(
        ranks=ranks, similarities=similarities, relative_similarity=similarities[0] / similarities[1]
    )
