"""Causal self-attention over jagged windows.

Shapes: T events, N queries, D the embedding dimension, B windows in a bucket, L their padded length.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from trainers.ops.cpu import attention as cpu_attention
from trainers.ops.dispatch import should_use_cpu_kernel
from trainers.ops.jagged import JaggedLayout


def multi_head_attention(
    x: Tensor,
    layout: JaggedLayout,
    qkv_proj: nn.Linear,
    out_proj: nn.Linear,
    head_count: int,
    dropout_probability: float,
    queries_only: bool,
) -> Tensor:
    """Compute standard causal multi-head self-attention.

    Args:
        x: [T, D].
        layout: The windows. An event attends to itself and to the earlier events of its window.
        qkv_proj: D to 3 * D: the queries, keys and values.
        out_proj: D to D.
        head_count: A divisor of D.
        dropout_probability: Of the attention weights. Pass 0 in evaluation mode.
        queries_only: Whether only the outputs at `layout.query_indices` are needed.

    Returns:
        [N, D] if `queries_only`, else [T, D].
    """
    if head_count == 1 and should_use_cpu_kernel(x):
        return cpu_attention.single_head_attention(
            x, layout, qkv_proj, out_proj, dropout_probability, queries_only
        )
    return reference_multi_head_attention(
        x, layout, qkv_proj, out_proj, head_count, dropout_probability, queries_only
    )


def reference_multi_head_attention(
    x: Tensor,
    layout: JaggedLayout,
    qkv_proj: nn.Linear,
    out_proj: nn.Linear,
    head_count: int,
    dropout_probability: float,
    queries_only: bool,
) -> Tensor:
    def attend(qkv: Tensor) -> Tensor:
        heads = qkv.unflatten(2, (3, head_count, -1)).unbind(2)
        query, key, value = [tensor.transpose(1, 2) for tensor in heads]
        output = F.scaled_dot_product_attention(query, key, value, None, dropout_probability, is_causal=True)
        return output.transpose(1, 2).flatten(2)

    output = layout.buckets.apply_padded(attend, qkv_proj(x))
    return out_proj(layout.gather_queries(output) if queries_only else output)


def shared_kv_attention(
    x: Tensor, layout: JaggedLayout, query_proj: nn.Linear, bias: Tensor, queries_only: bool
) -> Tensor:
    """Compute one head of causal attention whose keys and values are both `x`.

    Args:
        x: [T, D].
        layout: The windows.
        query_proj: D to D.
        bias: [L, L] for the longest bucket, added to the logits. It must be -inf above the diagonal.
        queries_only: Whether only the outputs at `layout.query_indices` are needed.

    Returns:
        `softmax(query_proj(x) @ x.T / sqrt(D) + bias) @ x`: [N, D] if `queries_only`, else [T, D].
    """
    if not should_use_cpu_kernel(x):
        return reference_shared_kv_attention(x, layout, query_proj, bias, queries_only)
    scale = x.shape[1] ** -0.5
    return cpu_attention.shared_kv_attention(
        x, layout, query_proj.weight * scale, query_proj.bias * scale, bias, 0, queries_only
    )


def reference_shared_kv_attention(
    x: Tensor, layout: JaggedLayout, query_proj: nn.Linear, bias: Tensor, queries_only: bool
) -> Tensor:
    def attend(query: Tensor, key: Tensor) -> Tensor:
        length = key.shape[1]
        logits = query @ key.mT * x.shape[1] ** -0.5 + bias[:length, :length]
        return torch.softmax(logits, 2) @ key

    output = layout.buckets.apply_padded(attend, query_proj(x), x)
    return layout.gather_queries(output) if queries_only else output
