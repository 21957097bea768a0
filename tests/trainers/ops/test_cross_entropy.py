"""The chunked kernel and the reference implementation of the cross-entropy, in values and gradients."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from tests.helpers.reference import DEVICES, assert_matches_formula, compute_expected_cross_entropy
from trainers.ops.cross_entropy.api import softmax_cross_entropy

pytestmark = [pytest.mark.parametrize("device", DEVICES), pytest.mark.usefixtures("backend")]


@settings(max_examples=25)
@given(
    query_count=st.integers(0, 1300),
    item_count=st.sampled_from([1, 7, 300, 2100]),  # a tile has at most 768 queries and 512 items
    embedding_dim=st.sampled_from([4, 68]),
    query_std=st.sampled_from([0.1, 5.0]),
)
def test_cross_entropy_matches_pytorch(device, query_count, item_count, embedding_dim, query_std):
    torch.manual_seed(query_count)
    if item_count == 1:
        query_std = 0.1  # the loss is 0, so only the logits' rounding error remains
    labels = torch.randint(item_count, (query_count,), device=device)
    loss_weights = torch.rand(query_count, device=device)

    def compute(queries, table):
        return softmax_cross_entropy(queries, table, (queries * table[labels]).sum(1), loss_weights)

    def compute_expected(queries, table):
        return (F.cross_entropy(queries @ table.T, labels, reduction="none") * loss_weights).sum()

    queries = torch.randn(query_count, embedding_dim, device=device) * query_std
    table = torch.randn(item_count, embedding_dim, device=device)
    assert_matches_formula(compute, compute_expected, [queries, table], tolerance=3e-5)


@pytest.mark.parametrize(("query_count", "item_count"), [(700, 50), (700, 4100), (1000, 600)])
def test_cross_entropy_applies_logq_extra_logit_and_hits(device, query_count, item_count):
    torch.manual_seed(0)
    logq_correction = torch.randn(item_count, device=device)
    logq_correction[: item_count // 2] = -math.inf
    loss_weights = torch.rand(query_count, device=device)
    hit_probabilities = torch.linspace(0, 1.1, query_count, device=device)  # the last rows are fully masked
    hit_mask = torch.rand(query_count, item_count, device=device) < hit_probabilities[:, None]

    def compute(queries, table, positive_logits, extra_logit):
        return softmax_cross_entropy(
            queries,
            table,
            positive_logits,
            loss_weights,
            logq_correction=logq_correction,
            extra_logit=extra_logit,
            accidental_hit_indices=hit_mask.nonzero().T.contiguous(),
        )

    def compute_expected(queries, table, positive_logits, extra_logit):
        return compute_expected_cross_entropy(
            queries, table, positive_logits, loss_weights, logq_correction, extra_logit, hit_mask
        )

    shapes = [(query_count, 8), (item_count, 8), (query_count,), (query_count,)]
    assert_matches_formula(compute, compute_expected, [torch.randn(shape, device=device) for shape in shapes])
