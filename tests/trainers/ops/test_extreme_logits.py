"""Every manual backward pass and every reference implementation, with logits from 1 to about 100,000."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from tests.helpers.models import create_layout
from tests.helpers.reference import Projection, compute_distances, create_causal_bias, create_causal_mask
from trainers.losses.in_window_negatives import collate_negatives, compute_in_window_logsumexp
from trainers.ops import attention
from trainers.ops.cpu import onednn_linear
from trainers.ops.cross_entropy.api import softmax_cross_entropy
from trainers.ops.repeat_scores import RepeatEvents, reference_repeat_sums, repeat_sums

LENGTHS = [9, 1, 30, 4]
EVENT_COUNT = sum(LENGTHS)
CAUSAL_MASK = create_causal_mask(LENGTHS)
DISTANCES = compute_distances(EVENT_COUNT, max(LENGTHS))
LAYOUT = create_layout(LENGTHS)
pytestmark = pytest.mark.parametrize("scale", [1, 3, 30, 300])


def assert_matches_autograd(function, formula, shapes, scale):
    """Compare outputs and gradients in float64, on normal inputs with the standard deviation `scale`."""
    torch.manual_seed(0)
    inputs = [(torch.randn(shape, dtype=torch.float64) * scale).requires_grad_() for shape in shapes]
    actual = function(*inputs)
    expected = formula(*inputs)
    output_gradient = torch.randn_like(expected)
    torch.testing.assert_close(actual, expected, rtol=1e-6, atol=1e-6)
    torch.testing.assert_close(
        torch.autograd.grad(actual, inputs, output_gradient),
        torch.autograd.grad(expected, inputs, output_gradient),
        rtol=1e-6,
        atol=1e-5,
    )


@pytest.mark.parametrize("function", [repeat_sums, reference_repeat_sums])
@pytest.mark.parametrize("non_candidate_probability", [0, 0.3])
def test_repeat_sums_gradient_is_zero_above_clamp(function, non_candidate_probability, scale):
    rng = np.random.default_rng(0)
    items, labels = torch.from_numpy(rng.integers(5, size=(2, EVENT_COUNT)))
    weight_offsets = torch.from_numpy(rng.choice([0, 0.01], EVENT_COUNT))
    is_candidate = torch.from_numpy(rng.random(EVENT_COUNT) >= non_candidate_probability)
    events = RepeatEvents(items.double(), labels.double(), weight_offsets, is_candidate.double().log())

    def compute(queries, embeddings, repeat_queries, keys, distance_biases):
        bias = create_causal_bias(distance_biases)
        sums = function(queries, embeddings, repeat_queries, keys, bias, events, LAYOUT.buckets)
        label_sums, max_logits, scaled_sums = sums.unbind(1)
        return torch.stack([(label_sums + 0.01).log(), max_logits.detach() + (scaled_sums + 1e-9).log()])

    def compute_expected(queries, embeddings, repeat_queries, keys, distance_biases):
        weights = (repeat_queries @ keys.T + distance_biases[DISTANCES]).clamp(max=20).exp() * CAUSAL_MASK
        logits = (queries @ embeddings.T).masked_fill(~(CAUSAL_MASK & is_candidate), -math.inf)
        max_logits = logits.amax(1).detach().clamp(min=-1e4 * math.log(2))
        label_sums = (weights * (labels[:, None] == items)).sum(1)
        scaled_sums = ((logits - max_logits[:, None]).exp() * (weights + weight_offsets)).sum(1)
        return torch.stack([(label_sums + 0.01).log(), max_logits + (scaled_sums + 1e-9).log()])

    assert_matches_autograd(compute, compute_expected, [(EVENT_COUNT, 4)] * 4 + [(max(LENGTHS),)], scale)


@pytest.mark.parametrize("function", [attention.shared_kv_attention, attention.reference_shared_kv_attention])
def test_shared_kv_attention_gradient(function, scale):
    def compute(x, weight, bias, distance_biases):
        query_proj = Projection(weight / scale, bias)
        return function(x, LAYOUT, query_proj, create_causal_bias(distance_biases), False)

    def compute_expected(x, weight, bias, distance_biases):
        logits = (x @ weight.T / scale + bias) @ x.T / 2 + distance_biases[DISTANCES]
        return logits.masked_fill(~CAUSAL_MASK, -math.inf).softmax(1) @ x

    shapes = [(EVENT_COUNT, 4), (4, 4), (4,), (max(LENGTHS),)]
    assert_matches_autograd(compute, compute_expected, shapes, scale)


@pytest.mark.parametrize(
    "function", [attention.multi_head_attention, attention.reference_multi_head_attention]
)
def test_multi_head_attention_gradient(function, scale):
    def compute(x, qkv_weight, qkv_bias, out_weight, out_bias):
        qkv_proj = Projection(qkv_weight / scale, qkv_bias)
        return function(x, LAYOUT, qkv_proj, Projection(out_weight / scale, out_bias), 1, 0, False)

    def compute_expected(x, qkv_weight, qkv_bias, out_weight, out_bias):
        queries, keys, values = (x @ qkv_weight.T / scale + qkv_bias).chunk(3, 1)
        weights = (queries @ keys.T / 2).masked_fill(~CAUSAL_MASK, -math.inf).softmax(1)
        return weights @ values @ out_weight.T / scale + out_bias

    shapes = [(EVENT_COUNT, 4), (12, 4), (12,), (4, 4), (4,)]
    assert_matches_autograd(compute, compute_expected, shapes, scale)


@pytest.mark.parametrize("backend", ["mkl", "reference"], indirect=True)
def test_in_window_logsumexp_gradient(backend, scale):
    window_indices = np.repeat(np.arange(len(LENGTHS)), LENGTHS)
    is_same_window = torch.from_numpy(window_indices[:, None] == window_indices)
    negatives = collate_negatives(window_indices, np.arange(EVENT_COUNT), np.array([0]), np.zeros(1))
    assert_matches_autograd(
        lambda queries, labels: compute_in_window_logsumexp(queries, labels, negatives),
        lambda queries, labels: (queries @ labels.T).masked_fill(~is_same_window, -math.inf).logsumexp(1),
        [(EVENT_COUNT, 4)] * 2,
        scale,
    )


@pytest.mark.parametrize("backend", ["mkl", "reference"], indirect=True)
def test_cross_entropy_gradient_beyond_lower_bound(backend, scale):
    loss_weights = torch.linspace(0.5, 1, EVENT_COUNT, dtype=torch.float64)
    # Each query adds this fraction of its partition function to it.
    fractions = torch.linspace(-3, 1, EVENT_COUNT, dtype=torch.float64)

    def compute_extra_terms(queries, candidates, perturbation):
        zero = perturbation - perturbation.detach()
        return (queries @ candidates.T).logsumexp(1).detach() + zero[0], fractions + zero[1]

    def compute(queries, candidates, positive_logits, perturbation):
        extra_logit, weight = compute_extra_terms(queries, candidates, perturbation)
        return softmax_cross_entropy(
            queries,
            candidates,
            positive_logits,
            loss_weights,
            extra_logit=extra_logit,
            extra_logit_weight=weight,
        )

    def compute_expected(queries, candidates, positive_logits, perturbation):
        extra_logit, weight = compute_extra_terms(queries, candidates, perturbation)
        logsumexp = (queries @ candidates.T).logsumexp(1)
        ratio = (1 + weight * (extra_logit - logsumexp).exp()).clamp(min=1e-3)
        return (logsumexp + ratio.log() - positive_logits) @ loss_weights

    shapes = [(EVENT_COUNT, 4), (600, 4), (EVENT_COUNT,), (2, EVENT_COUNT)]
    assert_matches_autograd(compute, compute_expected, shapes, scale)


def test_onednn_linear_gradient(monkeypatch, scale):
    monkeypatch.setattr(onednn_linear, "onednn_matmul", F.linear)  # oneDNN has no float64 kernel
    shapes = [(EVENT_COUNT, 4), (3, 4), (3,)]
    assert_matches_autograd(onednn_linear.OneDnnLinearFunction.apply, F.linear, shapes, scale)
