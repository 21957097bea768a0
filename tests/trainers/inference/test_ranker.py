"""Ranks and top-k, compared with a reference sort."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.logs import ITEM_COUNT, open_dataset
from tests.helpers.models import CPU, create_sequences
from trainers.data.catalog import ItemCatalog
from trainers.embeddings.base import EmbeddingTable
from trainers.embeddings.sharding import RowShardingPlan
from trainers.inference import ranker as ranker_module
from trainers.inference.ranker import Ranker
from trainers.inference.request import RankingOptions
from trainers.inference.scorer import Scorer

CANDIDATES_BY_DOMAIN = {None: range(96), 0: range(32), 1: range(32, 96)}  # of `multi_domain_dataset`


class ConstantQueryScorer(Scorer):
    def __init__(self, dataset_directory, embeddings, query):
        self.catalog = ItemCatalog.from_dataset(open_dataset(dataset_directory))
        self.table = EmbeddingTable(embeddings, RowShardingPlan(len(embeddings)), CPU)
        self.query = query
        self.transform_count = 0

    def transform_sequences(self, histories):
        self.transform_count += 1
        return histories

    def encode_queries(self, events, options):
        return self.query.expand(len(events), -1)


def find_masked_items(history, exclude, target_behavior):
    if exclude == "none":
        return set()
    return {item for item, behavior in history if exclude == "seen" or behavior == target_behavior}


@given(
    scores=st.lists(st.integers(-3, 9), min_size=96, max_size=96),
    histories=st.lists(
        st.lists(st.tuples(st.integers(0, 40), st.integers(0, 1)), min_size=1), min_size=1, max_size=5
    ),
    exclude=st.sampled_from(["none", "targets", "seen"]),
    domain=st.sampled_from([None, 0, 1]),
    label=st.integers(28, 35),
)
def test_rank_matches_reference_sort(multi_domain_dataset, scores, histories, exclude, domain, label):
    sequences = create_sequences(
        [[item for item, _ in history] for history in histories],
        [[behavior for _, behavior in history] for history in histories],
    )
    scorer = ConstantQueryScorer(multi_domain_dataset, torch.tensor([*scores, 99.0])[:, None], torch.ones(1))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranker_module, "_CPU_TILE_SHAPE", (2, 7))
        ranker = Ranker([scorer])
    options = RankingOptions(1, domain, exclude)
    ranking = ranker.rank(sequences, options, np.full(len(histories), label), k=30)
    for history, rank, top_indices, top_scores in zip(histories, *ranking, strict=True):
        masked_items = find_masked_items(history, exclude, options.behavior)
        candidates = [index for index in CANDIDATES_BY_DOMAIN[domain] if index not in masked_items]
        candidate_scores = sorted((scores[index] for index in candidates), reverse=True)
        expected_rank = sum(score >= scores[label] for score in candidate_scores)
        assert rank == (expected_rank if label in candidates else math.inf)
        top_candidates = top_indices[top_scores > -math.inf].tolist()
        assert [scores[index] for index in top_candidates] == candidate_scores[:30]
        assert len(set(top_candidates) & set(candidates)) == len(top_candidates)


@pytest.mark.parametrize("scale", [0.0, 0.37, math.nan])
def test_rank_puts_label_last_for_constant_or_nan_scores(multi_behavior_dataset, scale):
    torch.manual_seed(0)
    embeddings = (torch.randn(64) * scale).repeat(ITEM_COUNT + 1, 1)
    ranker = Ranker([ConstantQueryScorer(multi_behavior_dataset, embeddings, torch.randn(64))])
    ranking = ranker.rank(create_sequences([[0]] * 600), RankingOptions(0), np.arange(600) % ITEM_COUNT)
    assert set(ranking.ranks) == {ITEM_COUNT}


def test_rank_transforms_sequences_once(multi_behavior_dataset):
    scorer = ConstantQueryScorer(multi_behavior_dataset, torch.ones(ITEM_COUNT + 1, 1), torch.ones(1))
    Ranker([scorer]).rank(create_sequences([[0], []] * 600), RankingOptions(0, exclude="seen"), k=3)
    assert scorer.transform_count == 1
