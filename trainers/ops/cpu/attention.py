"""Single-head causal attention with fewer projections and temporaries. See `trainers.ops.attention`.

Shapes: T events, D the embedding dimension, B windows in a bucket, L their padded length.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from trainers.ops.cpu.dropout import sample_dropout_mask
from trainers.ops.cpu.onednn_linear import linear
from trainers.ops.jagged import JaggedLayout, LengthBuckets


def single_head_attention(
    x: Tensor,
    layout: JaggedLayout,
    qkv_proj: nn.Linear,
    out_proj: nn.Linear,
    dropout_probability: float,
    queries_only: bool,
) -> Tensor:
    """Compute one head with two projections instead of four.

    Q K' equals X (Wq' Wk) X', and Wv merges into the output projection. The key bias adds a constant to each
    query's logits, so it cancels.
    """
    query_weight, key_weight, value_weight = qkv_proj.weight.chunk(3)
    query_bias, _, value_bias = qkv_proj.bias.chunk(3)
    key_weight = key_weight * x.shape[1] ** -0.5
    max_length = layout.buckets.max_length
    causal_bias = x.new_full((max_length, max_length), -math.inf).triu_(1)
    output = shared_kv_attention(
        x,
        layout,
        key_weight.T @ query_weight,
        query_bias @ key_weight,
        causal_bias,
        dropout_probability,
        queries_only,
    )
    return linear(output, out_proj.weight @ value_weight, out_proj.bias + out_proj.weight @ value_bias)


def shared_kv_attention(
    x: Tensor,
    layout: JaggedLayout,
    query_weight: Tensor,
    query_bias: Tensor,
    bias: Tensor,
    dropout_probability: float,
    queries_only: bool,
) -> Tensor:
    """Compute `dropout(softmax(linear(x, query_weight, query_bias) @ x.T + bias)) @ x` in each window."""
    buckets = layout.buckets
    if queries_only and layout.has_query_per_window:
        queries = linear(layout.gather_queries(x), query_weight, query_bias)
        return _attend_from_last_events(queries, x, buckets, bias, dropout_probability)
    queries = buckets.jagged_to_padded(linear(x, query_weight, query_bias))
    padded_output = _Attention.apply(queries, buckets.jagged_to_padded(x), bias, buckets, dropout_probability)
    output = buckets.padded_to_jagged(padded_output)
    return layout.gather_queries(output) if queries_only else output


def _attend_from_last_events(
    queries: Tensor, keys: Tensor, buckets: LengthBuckets, bias: Tensor, dropout_probability: float
) -> Tensor:
    """Attend with one query for each window, at its last event."""
    window_counts = [window_count for window_count, _ in buckets.shapes]
    query_buckets = queries.index_select(0, buckets.window_indices)[:, None].split(window_counts)
    key_buckets = buckets.split(buckets.jagged_to_padded(keys))
    outputs = []
    for query, key, mask in zip(query_buckets, key_buckets, buckets.split(buckets.mask), strict=True):
        last_positions = mask.sum(1).long() - 1
        weights = (query @ key.mT + bias[last_positions, : key.shape[1]]).softmax(2)
        if dropout_probability:
            weights = weights * sample_dropout_mask(weights, dropout_probability)
        outputs.append(weights @ key)
    return torch.cat(outputs)[:, 0].index_select(0, buckets.window_indices.argsort())


class _Attention(torch.autograd.Function):
    """Attention over padded [P, D] tensors, one bucket at a time."""

    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        keys: Tensor,
        bias: Tensor,
        buckets: LengthBuckets,
        dropout_probability: float,
    ) -> Tensor:
        outputs = torch.empty_like(keys)
        ctx.buckets = buckets
        ctx.attention_weights = []
        ctx.save_for_backward(queries, keys, bias)
        for query, key, output in zip(*map(buckets.split, (queries, keys, outputs)), strict=True):
            length = key.shape[1]
            weights = torch.bmm(query, key.mT).add_(bias[:length, :length]).softmax(2)
            masked_weights = weights
            if dropout_probability:
                masked_weights = weights * sample_dropout_mask(weights, dropout_probability)
            torch.bmm(masked_weights, key, out=output)
            ctx.attention_weights.append((weights, masked_weights))
        return outputs

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        queries, keys, bias = ctx.saved_tensors
        query_gradients = torch.empty_like(queries)
        key_gradients = torch.empty_like(keys)
        bias_gradient = torch.zeros_like(bias) if ctx.needs_input_grad[2] else None
        tensors = (queries, keys, output_gradients[0], query_gradients, key_gradients)
        for (weights, masked_weights), query, key, output_gradient, query_gradient, key_gradient in zip(
            ctx.attention_weights, *map(ctx.buckets.split, tensors), strict=True
        ):
            logit_gradient = torch.bmm(output_gradient, key.mT).mul_(masked_weights)
            logit_gradient.addcmul_(weights, logit_gradient.sum(2, keepdim=True), value=-1)
            torch.bmm(logit_gradient, key, out=query_gradient)
            torch.bmm(masked_weights.mT, output_gradient, out=key_gradient)
            key_gradient.baddbmm_(logit_gradient.mT, query)
            if bias_gradient is not None:
                length = key.shape[1]
                bias_gradient[:length, :length] += logit_gradient.sum(0)
        return query_gradients, key_gradients, bias_gradient, None, None
