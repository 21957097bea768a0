"""The exact terms of a window's labels in a sampled partition function."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils import _pytree as pytree

from tests.helpers.reference import DEVICES, assert_matches_formula
from trainers.data.negative_sampler import MixedNegativeSampler
from trainers.losses.in_window_negatives import collate_negatives, compute_in_window_logsumexp
from trainers.ops.cross_entropy.api import softmax_cross_entropy

ITEM_COUNT = 40
CATALOG = SimpleNamespace(
    cumulative_event_counts=np.arange(ITEM_COUNT + 1) ** 2,
    get_candidate_range=lambda domain: range(ITEM_COUNT),
)


@pytest.mark.parametrize("backend", ["mkl", "reference"], indirect=True)
@pytest.mark.parametrize("device", DEVICES)
@settings(max_examples=25)
@given(
    lengths=st.lists(st.integers(1, 3) | st.integers(1, 120), min_size=1, max_size=25),
    seed=st.integers(0, 99),
)
def test_window_labels_count_once_and_mask_accidental_hits(backend, device, lengths, seed):
    rng = np.random.default_rng(seed)
    window_indices = np.repeat(np.arange(len(lengths)) * 3, lengths)
    labels = rng.integers(ITEM_COUNT, size=len(window_indices))
    negative_indices, logq_correction = MixedNegativeSampler(CATALOG, None, 16, seed).sample(0)
    # The weight of each item in each label's partition function.
    item_weights = np.tile(
        np.bincount(negative_indices, np.exp(logq_correction), ITEM_COUNT), (len(labels), 1)
    )
    for row, window_index in enumerate(window_indices):
        item_weights[row, labels[window_indices == window_index]] = 1
    negatives = collate_negatives(window_indices, labels, negative_indices, logq_correction)
    negatives = pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), negatives)

    def compute(queries, table):
        return softmax_cross_entropy(
            queries,
            table[negative_indices],
            positive_logits=queries.new_zeros(len(labels)),
            loss_weights=queries.new_ones(len(labels)),
            logq_correction=negatives.logq_correction,
            extra_logit=compute_in_window_logsumexp(queries, table[labels], negatives),
            accidental_hit_indices=negatives.accidental_hit_indices,
        )

    def compute_expected(queries, table):
        return ((queries @ table.T).exp() * queries.new_tensor(item_weights)).sum(1).log().sum()

    inputs = [
        torch.tensor(rng.normal(size=(row_count, 8)), dtype=torch.float32, device=device)
        for row_count in (len(labels), ITEM_COUNT)
    ]
    assert_matches_formula(compute, compute_expected, inputs)
