"""Softmax cross-entropy, with its gradients computed in the forward pass.

Shapes: N queries, M candidates, D the embedding dimension.
"""

from typing import Any

import torch
from torch import Tensor

from trainers.ops.cross_entropy.chunked import chunked_logsumexp
from trainers.ops.cross_entropy.kernel import LogSumExpInputs, LogSumExpKernel, is_at_lower_bound
from trainers.ops.cross_entropy.reference import reference_logsumexp


def softmax_cross_entropy(
    query_embeddings: Tensor,
    candidate_embeddings: Tensor,
    positive_logits: Tensor,
    loss_weights: Tensor,
    *,
    logq_correction: Tensor | None = None,
    extra_logit: Tensor | None = None,
    extra_logit_weight: Tensor | None = None,
    accidental_hit_indices: Tensor | None = None,
    matmul_dtype: torch.dtype | None = None,
    kernel: LogSumExpKernel = chunked_logsumexp,
) -> Tensor:
    """Compute the weighted softmax cross-entropy without materializing the [N, M] logits.

    Under `torch.compile` the reference implementation runs instead, which does materialize them.

    Args:
        query_embeddings: [N, D].
        candidate_embeddings: [M, D].
        positive_logits: [N], the logit of each query's label.
        loss_weights: [N], 0 for padding.
        logq_correction: [M], added to the candidates' logits.
        extra_logit: [N]. Adds `extra_logit_weight * exp(extra_logit)` to the partition function.
        extra_logit_weight: [N], 1 by default. A negative weight removes terms from the partition function.
        accidental_hit_indices: [2, H], distinct (query, candidate) pairs to mask, sorted by query.
        matmul_dtype: A narrower dtype for the inputs of the matmuls. All else keeps its precision.
        kernel: The implementation.

    Returns:
        The scalar `(logsumexp - positive_logits) @ loss_weights`. The caller divides by the label count.
    """
    inputs = LogSumExpInputs(
        query_embeddings,
        candidate_embeddings,
        loss_weights,
        logq_correction,
        extra_logit,
        extra_logit_weight,
        accidental_hit_indices,
        matmul_dtype or query_embeddings.dtype,
    )
    if torch.compiler.is_compiling():
        return (reference_logsumexp(inputs) - positive_logits) @ loss_weights
    return _CrossEntropy.apply(
        kernel,
        inputs,
        query_embeddings,
        candidate_embeddings,
        positive_logits,
        extra_logit,
        extra_logit_weight,
    )


def select_kernel(name: str, embedding_dim: int, device: torch.device) -> LogSumExpKernel:
    """Return the kernel of the setting `softmax`, or the chunked one where the fused one does not apply."""
    if device.type != "cuda" or name == "chunked":
        return chunked_logsumexp
    from trainers.ops.cross_entropy import triton_kernels  # only PyTorch's GPU builds include Triton

    if embedding_dim > triton_kernels.MAX_EMBEDDING_DIM:
        return chunked_logsumexp
    return triton_kernels.triton_logsumexp


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        kernel: LogSumExpKernel,
        inputs: LogSumExpInputs,
        _query_embeddings: Tensor,  # these two are in `inputs`, and are passed for autograd
        _candidate_embeddings: Tensor,
        positive_logits: Tensor,
        extra_logit: Tensor | None,
        extra_logit_weight: Tensor | None,
    ) -> Tensor:
        logsumexp, query_gradient, candidate_gradient = kernel(inputs)
        extra_logit_gradient = None
        weight_gradient = None
        if extra_logit is not None:
            extra_logit_gradient = (extra_logit - logsumexp).exp() * inputs.loss_weights
            if extra_logit_weight is not None:
                is_bounded = is_at_lower_bound(logsumexp, extra_logit, extra_logit_weight)
                weight_gradient = extra_logit_gradient.masked_fill(is_bounded, 0)
                extra_logit_gradient = weight_gradient * extra_logit_weight
        ctx.gradients = (
            query_gradient,
            candidate_gradient,
            -inputs.loss_weights,
            extra_logit_gradient,
            weight_gradient,
        )
        return (logsumexp - positive_logits) @ inputs.loss_weights

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        gradients = (
            None if gradient is None else gradient * output_gradients[0] for gradient in ctx.gradients
        )
        return None, None, *gradients
