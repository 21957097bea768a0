"""The tests' float64 formulas, and the comparison of an op with its formula."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


class Projection(NamedTuple):
    """A substitute for `nn.Linear` whose weight and bias are inputs of the test."""

    weight: Tensor
    bias: Tensor

    def __call__(self, x):
        return x @ self.weight.T + self.bias


def compute_expected_cross_entropy(
    queries, candidates, positive_logits, loss_weights, logq_correction=0, extra_logit=None, hit_mask=None
):
    logits = queries @ candidates.T + logq_correction
    if hit_mask is not None:
        logits = logits.masked_fill(hit_mask, -math.inf)
    if extra_logit is not None:
        logits = torch.cat([logits, extra_logit[:, None]], 1)
    return (logits.logsumexp(1) - positive_logits) @ loss_weights.double()


def create_causal_mask(lengths):
    """Return [T, T]: whether the column's event is the row's event, or an earlier one of its window."""
    return torch.block_diag(*[torch.ones(length, length, dtype=torch.bool) for length in lengths]).tril()


def compute_distances(event_count, max_length):
    """Return [T, T]: the row's index minus the column's, clamped to `[0, max_length)`."""
    indices = torch.arange(event_count)
    return (indices[:, None] - indices).clamp(0, max_length - 1)


def create_causal_bias(distance_biases):
    """Convert a bias for each distance [L] to [L, L], with -inf above the diagonal."""
    length = len(distance_biases)
    return distance_biases[compute_distances(length, length)].masked_fill(
        ~create_causal_mask([length]), -math.inf
    )


def assert_matches_formula(function, formula, inputs, tolerance=1e-5):
    """Compare the outputs and the gradients of `function` in float32 with those of `formula` in float64.

    `tolerance` is relative to the largest magnitude in each tensor, or absolute if that is below 1.
    """
    float64_inputs = [tensor.detach().double().requires_grad_() for tensor in inputs]
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    output = function(*inputs)
    expected_output = formula(*float64_inputs)
    output_gradient = torch.randn_like(expected_output)
    gradients = torch.autograd.grad(output, inputs, output_gradient.float())
    expected_gradients = torch.autograd.grad(expected_output, float64_inputs, output_gradient)
    for actual, expected in zip([output, *gradients], [expected_output, *expected_gradients], strict=True):
        scale = max(expected.abs().max().item(), 1) if expected.numel() else 1
        torch.testing.assert_close(actual.double(), expected, rtol=0, atol=tolerance * scale)
