"""The CPU kernels and the reference implementations of attention, against one window at a time."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers.models import create_layout
from tests.helpers.reference import Projection, assert_matches_formula, create_causal_bias
from trainers.ops import attention
from trainers.ops.cpu import attention as cpu_attention

DIM = 4
MAX_LENGTH = 120
LENGTHS = st.lists(st.integers(1, 4) | st.integers(1, MAX_LENGTH), min_size=1, max_size=25)
QUERY_MODES = st.sampled_from(["every event", "last events", "alternate events"])


def select_query_indices(lengths, query_mode):
    if query_mode == "last events":
        return np.cumsum(lengths) - 1
    return np.arange(0, sum(lengths), 1 if query_mode == "every event" else 2)


def attend_per_window(queries, keys, values, lengths, bias=None, dropout_mask=None):
    """Compute causal attention. `bias` and `dropout_mask` are [MAX_LENGTH, MAX_LENGTH]."""
    outputs = []
    for query, key, value in zip(
        queries.split(lengths), keys.split(lengths), values.split(lengths), strict=True
    ):
        length = len(key)
        logits = query @ key.T
        if bias is not None:
            logits = logits + bias[:length, :length]
        weights = logits.masked_fill(torch.ones(length, length).triu(1).bool(), -math.inf).softmax(1)
        if dropout_mask is not None:
            weights = weights * dropout_mask[:length, :length]
        outputs.append(weights @ value)
    return torch.cat(outputs)


@pytest.mark.parametrize("function", [attention.shared_kv_attention, attention.reference_shared_kv_attention])
@settings(max_examples=40)
@given(lengths=LENGTHS, query_mode=QUERY_MODES)
def test_shared_kv_attention_matches_formula(function, lengths, query_mode):
    torch.manual_seed(len(lengths))
    query_indices = select_query_indices(lengths, query_mode)
    layout = create_layout(lengths, query_indices)

    def compute(x, weight, bias, distance_biases):
        queries_only = query_mode != "every event"
        return function(
            x, layout, Projection(weight, bias), create_causal_bias(distance_biases), queries_only
        )

    def compute_expected(x, weight, bias, distance_biases):
        queries = (x @ weight.T + bias) / math.sqrt(DIM)
        return attend_per_window(queries, x, x, lengths, create_causal_bias(distance_biases))[query_indices]

    shapes = [(sum(lengths), DIM), (DIM, DIM), (DIM,), (max(lengths),)]
    assert_matches_formula(compute, compute_expected, [torch.randn(shape) for shape in shapes])


@settings(max_examples=40)
@given(lengths=LENGTHS)
def test_cpu_attention_applies_dropout_mask(monkeypatch, lengths):
    torch.manual_seed(0)
    dropout_mask = (torch.rand(MAX_LENGTH, MAX_LENGTH) >= 0.3) / 0.7  # depends only on the two positions

    def slice_dropout_mask(weights, probability):
        return dropout_mask[: weights.shape[1], : weights.shape[1]]

    def compute(x, weight, bias):
        causal_bias = create_causal_bias(torch.zeros(max(lengths)))
        return cpu_attention.shared_kv_attention(
            x, create_layout(lengths), weight, bias, causal_bias, 0.3, False
        )

    def compute_expected(x, weight, bias):
        return attend_per_window(x @ weight.T + bias, x, x, lengths, dropout_mask=dropout_mask)

    monkeypatch.setattr(cpu_attention, "sample_dropout_mask", slice_dropout_mask)
    inputs = [torch.randn(sum(lengths), DIM), torch.randn(DIM, DIM) / math.sqrt(DIM), torch.randn(DIM)]
    assert_matches_formula(compute, compute_expected, inputs)


@pytest.mark.parametrize(
    ("function", "head_count"),
    [
        (attention.multi_head_attention, 1),
        (attention.reference_multi_head_attention, 1),
        (attention.reference_multi_head_attention, 2),
    ],
)
@settings(max_examples=20)
@given(lengths=LENGTHS, query_mode=QUERY_MODES)
def test_multi_head_attention_matches_formula(function, head_count, lengths, query_mode):
    torch.manual_seed(len(lengths))
    query_indices = select_query_indices(lengths, query_mode)
    layout = create_layout(lengths, query_indices)

    def compute(x, qkv_weight, qkv_bias, out_weight, out_bias):
        qkv_proj = Projection(qkv_weight, qkv_bias)
        out_proj = Projection(out_weight, out_bias)
        return function(x, layout, qkv_proj, out_proj, head_count, 0, query_mode != "every event")

    def compute_expected(x, qkv_weight, qkv_bias, out_weight, out_bias):
        projections = (x @ qkv_weight.T + qkv_bias).chunk(3, 1)
        heads = zip(*[projection.chunk(head_count, 1) for projection in projections], strict=True)
        scale = math.sqrt(head_count / DIM)
        outputs = [attend_per_window(query * scale, key, value, lengths) for query, key, value in heads]
        return (torch.cat(outputs, 1) @ out_weight.T + out_bias)[query_indices]

    shapes = [(sum(lengths), DIM), (3 * DIM, DIM), (3 * DIM,), (DIM, DIM), (DIM,)]
    assert_matches_formula(compute, compute_expected, [torch.randn(shape) / 2 for shape in shapes])
