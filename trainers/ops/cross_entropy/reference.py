"""The logsumexp in plain PyTorch. It materializes the [N, M] logits."""

import math

import torch
from torch import Tensor

from trainers.ops.cross_entropy.kernel import LogSumExpInputs, add_extra_logit


def reference_logsumexp(inputs: LogSumExpInputs) -> Tensor:
    """Compute each query's logsumexp [N], differentiably."""
    dtype = inputs.query_embeddings.dtype
    queries = inputs.query_embeddings.to(inputs.matmul_dtype).to(dtype)
    candidates = inputs.candidate_embeddings.to(inputs.matmul_dtype).to(dtype)
    logits = queries @ candidates.T
    if inputs.logq_correction is not None:
        logits = logits + inputs.logq_correction
    if inputs.accidental_hit_indices is not None:
        logits = logits.index_put(inputs.accidental_hit_indices.unbind(), logits.new_full((), -math.inf))
    # If every logit of a row is masked, the gradient of its logsumexp must be 0 and not NaN.
    logsumexp = logits.clamp(min=-1e30).logsumexp(1)
    if inputs.extra_logit is None:
        return logsumexp
    weight = torch.ones_like(logsumexp) if inputs.extra_logit_weight is None else inputs.extra_logit_weight
    return add_extra_logit(logsumexp, inputs.extra_logit, weight)
