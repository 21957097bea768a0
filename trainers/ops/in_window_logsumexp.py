"""The logsumexp of each query's logits for all labels of its window.

Shapes: N labels in window order, D the embedding dimension, B windows in a bucket, L their padded length.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from trainers.ops.dispatch import should_use_cpu_kernel
from trainers.ops.jagged import LengthBuckets


def in_window_logsumexp(
    queries: Tensor, label_embeddings: Tensor, logit_mask: Tensor, buckets: LengthBuckets
) -> Tensor:
    """Compute `logsumexp(queries @ label_embeddings.T + logit_mask)` within each window.

    Args:
        queries: [N, D].
        label_embeddings: [N, D].
        logit_mask: [P, 1] in the padded order of `buckets`: -inf for padding and for duplicates, else 0.
        buckets: The windows of labels.

    Returns:
        [N].
    """
    if not should_use_cpu_kernel(queries):
        return reference_in_window_logsumexp(queries, label_embeddings, logit_mask, buckets)
    return _apply_to_buckets(_LogSumExp.apply, queries, label_embeddings, logit_mask, buckets)


def reference_in_window_logsumexp(
    queries: Tensor, label_embeddings: Tensor, logit_mask: Tensor, buckets: LengthBuckets
) -> Tensor:
    return _apply_to_buckets(reference_logsumexp, queries, label_embeddings, logit_mask, buckets)


def _apply_to_buckets(
    function: Callable[..., Tensor],
    queries: Tensor,
    label_embeddings: Tensor,
    logit_mask: Tensor,
    buckets: LengthBuckets,
) -> Tensor:
    tensors = (logit_mask, buckets.jagged_to_padded(queries), buckets.jagged_to_padded(label_embeddings))
    bucket_inputs = zip(*[buckets.split(tensor) for tensor in tensors], strict=True)
    outputs = [function(*inputs).flatten(0, 1) for inputs in bucket_inputs]
    return buckets.padded_to_jagged(torch.cat(outputs))[:, 0]


def reference_logsumexp(logit_mask: Tensor, queries: Tensor, label_embeddings: Tensor) -> Tensor:
    """Convert [B, L, 1], [B, L, D] and [B, L, D] to [B, L, 1]."""
    return (queries @ label_embeddings.mT + logit_mask.mT).logsumexp(2, keepdim=True)


class _LogSumExp(torch.autograd.Function):
    """`reference_logsumexp` through the softmax kernel, whose output the backward pass reuses."""

    @staticmethod
    def forward(ctx: Any, logit_mask: Tensor, queries: Tensor, label_embeddings: Tensor) -> Tensor:
        logits = torch.bmm(queries, label_embeddings.mT).add_(logit_mask.mT)
        probabilities = logits.softmax(2)
        ctx.save_for_backward(queries, label_embeddings, probabilities)
        return logits.amax(2, keepdim=True) - probabilities.amax(2, keepdim=True).log()

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[None, Tensor, Tensor]:
        queries, label_embeddings, probabilities = ctx.saved_tensors
        logit_gradient = probabilities * output_gradients[0]
        return None, logit_gradient @ label_embeddings, logit_gradient.mT @ queries
