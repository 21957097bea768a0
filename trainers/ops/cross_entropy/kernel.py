"""The interface of a logsumexp kernel, and the extra logit's arithmetic.

Shapes: N queries, M candidates, D the embedding dimension. `softmax_cross_entropy` documents the inputs.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

MIN_SUM_FRACTION = 1e-3  # of a sum remains after a subtraction, whatever the rounding error


class LogSumExpInputs(NamedTuple):
    query_embeddings: Tensor
    candidate_embeddings: Tensor
    loss_weights: Tensor
    logq_correction: Tensor | None
    extra_logit: Tensor | None
    extra_logit_weight: Tensor | None
    accidental_hit_indices: Tensor | None
    matmul_dtype: torch.dtype


class LogSumExpOutputs(NamedTuple):
    logsumexp: Tensor  # [N]
    query_gradient: Tensor  # [N, D], of `logsumexp @ loss_weights`
    candidate_gradient: Tensor  # [M, D], of the same


LogSumExpKernel = Callable[[LogSumExpInputs], LogSumExpOutputs]


def add_extra_logit(logsumexp: Tensor, extra_logit: Tensor, weight: Tensor) -> Tensor:
    """Compute `log(exp(logsumexp) + weight * exp(extra_logit))`, bounded below by `MIN_SUM_FRACTION`."""
    maximum = torch.maximum(logsumexp, extra_logit)
    scaled_sum = (logsumexp - maximum).exp()
    total = scaled_sum + weight * (extra_logit - maximum).exp()
    return maximum + torch.maximum(total, MIN_SUM_FRACTION * scaled_sum).log()


def is_at_lower_bound(logsumexp: Tensor, extra_logit: Tensor, weight: Tensor) -> Tensor:
    """Return where `logsumexp`, a result of `add_extra_logit`, is its bound and so ignores `extra_logit`."""
    return -weight * (extra_logit - logsumexp).exp() > 1 / MIN_SUM_FRACTION - 1
