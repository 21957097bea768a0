"""The logsumexp and its gradients in Triton kernels, which write no logits to memory.

One kernel iterates over the candidates with a running maximum, as FlashAttention does, for the logsumexp and
the query gradient. Another recomputes the logits and iterates over the queries, for the candidate gradient.
With few blocks, each loop is split. The splits are summed in a fixed order, so there are no atomics.

Shapes: N queries and M candidates, padded to full blocks. A block's dimension must be a power of two, so an
embedding is loaded as a head and a tail: 64 values and a bias take 64 + 16 columns instead of 128.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from trainers.ops.cross_entropy.kernel import MIN_SUM_FRACTION, LogSumExpInputs, LogSumExpOutputs

MAX_EMBEDDING_DIM = 320
_ROW_ALIGNMENT = 128  # a multiple of every block size
_PROGRAM_COUNT = 512  # about four for each multiprocessor of a large GPU
_REDUCE_BLOCK_SIZE = 8
_LOG2_E = tl.constexpr(1 / math.log(2))  # logits are kept in base 2
_MIN_SUM_FRACTION = tl.constexpr(MIN_SUM_FRACTION)


def triton_logsumexp(inputs: LogSumExpInputs) -> LogSumExpOutputs:
    query_count, embedding_dim = inputs.query_embeddings.shape
    candidate_count = len(inputs.candidate_embeddings)
    device = inputs.query_embeddings.device
    config = get_kernel_config(embedding_dim, inputs.matmul_dtype)
    row_count = max(triton.cdiv(query_count, _ROW_ALIGNMENT), 1) * _ROW_ALIGNMENT
    column_count = max(triton.cdiv(candidate_count, _ROW_ALIGNMENT), 1) * _ROW_ALIGNMENT
    padded_dim = config["HEAD_DIM"] + config["TAIL_DIM"]
    sizes = (candidate_count, row_count, column_count)

    def pad_embeddings(embeddings: Tensor, length: int) -> Tensor:
        if embeddings.shape == (length, padded_dim):
            return embeddings.to(inputs.matmul_dtype).contiguous()
        padded = embeddings.new_zeros(length, padded_dim, dtype=inputs.matmul_dtype)
        padded[: len(embeddings), :embedding_dim] = embeddings
        return padded

    hit_indices = inputs.accidental_hit_indices
    logit_inputs = (
        pad_embeddings(inputs.query_embeddings, row_count),
        pad_embeddings(inputs.candidate_embeddings, column_count),
        inputs.logq_correction,
        None if hit_indices is None else _pack_hit_mask(hit_indices, row_count, column_count),
    )

    grid, split_size = _compute_grid(row_count, column_count, config["BLOCK_M"])
    row_maxima, row_sums = torch.empty(2, grid[1], row_count, device=device)
    weighted_candidates = torch.empty(grid[1], row_count, padded_dim, device=device)
    partial_results = (row_maxima, row_sums, weighted_candidates)
    partial_logsumexp_kernel[grid](*logit_inputs, *partial_results, *sizes, split_size, **config)

    logsumexp, padded_weights = torch.empty(2, row_count, device=device)
    query_gradient = torch.empty(query_count, embedding_dim, device=device)
    reduce_splits_kernel[(row_count // _REDUCE_BLOCK_SIZE,)](
        *partial_results,
        None if inputs.extra_logit is None else inputs.extra_logit.contiguous(),
        None if inputs.extra_logit_weight is None else inputs.extra_logit_weight.contiguous(),
        inputs.loss_weights.contiguous(),
        logsumexp,
        padded_weights,
        query_gradient,
        query_count,
        row_count,
        grid[1],
        embedding_dim,
        padded_dim,
        triton.next_power_of_2(padded_dim),
        _REDUCE_BLOCK_SIZE,
    )

    grid, split_size = _compute_grid(column_count, row_count, config["BLOCK_M"])
    gradients = torch.empty(grid[1], column_count, padded_dim, device=device)
    candidate_gradient_kernel[grid](
        *logit_inputs, logsumexp, padded_weights, gradients, *sizes, split_size, **config
    )
    candidate_gradient = gradients.sum(0) if len(gradients) > 1 else gradients[0]
    return LogSumExpOutputs(
        logsumexp[:query_count], query_gradient, candidate_gradient[:candidate_count, :embedding_dim]
    )


def get_kernel_config(embedding_dim: int, matmul_dtype: torch.dtype) -> dict[str, Any]:
    """Return the compile-time arguments. A program holds BLOCK_M embeddings, and loads BLOCK_N at a time."""
    head_dim = max(1 << (embedding_dim.bit_length() - 1), 16)
    tail_dim = max(triton.next_power_of_2(embedding_dim - head_dim), 16) if embedding_dim > head_dim else 0
    if tail_dim == head_dim:
        head_dim *= 2
        tail_dim = 0
    is_large = (head_dim + tail_dim) * matmul_dtype.itemsize > 320  # pipelining would exceed shared memory
    return {
        "HEAD_DIM": head_dim,
        "TAIL_DIM": tail_dim,
        "BLOCK_M": 64,
        "BLOCK_N": 64,
        "num_warps": 8 if is_large else 4,
        "num_stages": 1 if is_large else 3,
    }


def _compute_grid(outer_size: int, inner_size: int, block_size: int) -> tuple[tuple[int, int], int]:
    """Return the grid of (block, split), and the size of a split of the inner loop."""
    block_count = outer_size // block_size
    max_split_count = triton.cdiv(_PROGRAM_COUNT, block_count)
    split_size = triton.cdiv(inner_size // _ROW_ALIGNMENT, max_split_count) * _ROW_ALIGNMENT
    return (block_count, triton.cdiv(inner_size, split_size)), split_size


def _pack_hit_mask(hit_indices: Tensor, row_count: int, column_count: int) -> Tensor:
    """Return [N * M / 8] bytes with a bit for each logit to mask. Hits are distinct, so a sum is an OR."""
    flat_indices = hit_indices[0] * column_count + hit_indices[1]
    mask = torch.zeros(row_count * column_count // 8, dtype=torch.uint8, device=hit_indices.device)
    return mask.index_add_(0, flat_indices // 8, (1 << flat_indices % 8).to(torch.uint8))


@triton.jit
def partial_logsumexp_kernel(
    queries: tl.tensor,
    candidates: tl.tensor,
    logq_correction: tl.tensor,
    hit_mask: tl.tensor,
    row_maxima: tl.tensor,
    row_sums: tl.tensor,
    weighted_candidates: tl.tensor,
    candidate_count: tl.tensor,
    row_count: tl.tensor,
    column_count: tl.tensor,
    split_size: tl.tensor,
    HEAD_DIM: tl.constexpr,
    TAIL_DIM: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    """Compute the maximum logit and the sums scaled by it, for a block of queries and a candidate split."""
    row = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    split = tl.program_id(1)
    query_head, query_tail = _load_embeddings(queries, row, HEAD_DIM, TAIL_DIM)
    row_max = tl.full([BLOCK_M], -1e30, tl.float32)  # finite, in case every logit is masked
    row_sum = tl.zeros([BLOCK_M], tl.float32)
    head_sum = tl.zeros(query_head.shape, tl.float32)
    tail_sum = tl.zeros(query_tail.shape, tl.float32)
    for start in range(split * split_size, tl.minimum((split + 1) * split_size, column_count), BLOCK_N):
        column = start + tl.arange(0, BLOCK_N)
        head, tail = _load_embeddings(candidates, column, HEAD_DIM, TAIL_DIM)
        logits = _compute_logits(query_head, query_tail, head, tail, TAIL_DIM)
        logits += _load_logit_bias(logq_correction, column, candidate_count)[None, :]
        if hit_mask is not None:
            logits = _mask_hits(logits, hit_mask, row[:, None], column[None, :], column_count)
        new_max = tl.maximum(row_max, tl.max(logits, 1))
        exponentials = tl.exp2(logits - new_max[:, None])
        rescale = tl.exp2(row_max - new_max)
        row_max = new_max
        row_sum = row_sum * rescale + tl.sum(exponentials, 1)
        factors = exponentials.to(head.dtype)
        head_sum = tl.dot(factors, head, head_sum * rescale[:, None], input_precision="ieee")
        if TAIL_DIM:
            tail_sum = tl.dot(factors, tail, tail_sum * rescale[:, None], input_precision="ieee")
    tl.store(row_maxima + split * row_count + row, row_max)
    tl.store(row_sums + split * row_count + row, row_sum)
    _store_embeddings(weighted_candidates, split * row_count + row, head_sum, tail_sum, HEAD_DIM, TAIL_DIM)


@triton.jit(do_not_specialize=["query_count", "split_count"])
def reduce_splits_kernel(
    row_maxima: tl.tensor,
    row_sums: tl.tensor,
    weighted_candidates: tl.tensor,
    extra_logit: tl.tensor,
    extra_logit_weight: tl.tensor,
    loss_weights: tl.tensor,
    logsumexp: tl.tensor,
    padded_weights: tl.tensor,
    query_gradient: tl.tensor,
    query_count: tl.tensor,
    row_count: tl.tensor,
    split_count: tl.tensor,
    EMBEDDING_DIM: tl.constexpr,
    PADDED_DIM: tl.constexpr,
    BLOCK_DIM: tl.constexpr,
    BLOCK_M: tl.constexpr,
) -> None:
    """Compute the logsumexp and gradient of a block of queries. BLOCK_DIM is a power of two >= PADDED_DIM."""
    row = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    dim = tl.arange(0, BLOCK_DIM)[None, :]
    row_mask = row < query_count
    row_max = tl.full([BLOCK_M], -1e30, tl.float32)
    row_sum = tl.zeros([BLOCK_M], tl.float32)
    if extra_logit is not None:
        logit = tl.load(extra_logit + row, row_mask, 0) * _LOG2_E
        row_max = tl.maximum(row_max, logit)
    weighted_sum = tl.zeros([BLOCK_M, BLOCK_DIM], tl.float32)
    for split in range(split_count):
        index = split * row_count + row
        split_max = tl.load(row_maxima + index)
        new_max = tl.maximum(row_max, split_max)
        rescale = tl.exp2(row_max - new_max)
        split_scale = tl.exp2(split_max - new_max)
        pointers = weighted_candidates + index[:, None].to(tl.int64) * PADDED_DIM + dim
        split_sum = tl.load(pointers, dim < EMBEDDING_DIM, 0)
        row_max = new_max
        row_sum = row_sum * rescale + tl.load(row_sums + index) * split_scale
        weighted_sum = weighted_sum * rescale[:, None] + split_sum * split_scale[:, None]
    weight = tl.load(loss_weights + row, row_mask, 0)
    if extra_logit is not None:
        extra_term = tl.exp2(logit - row_max)
        if extra_logit_weight is not None:
            extra_term *= tl.load(extra_logit_weight + row, row_mask, 1)
        lower_bound = row_sum * _MIN_SUM_FRACTION
        weight = tl.where(row_sum + extra_term < lower_bound, weight * _MIN_SUM_FRACTION, weight)
        row_sum = tl.maximum(row_sum + extra_term, lower_bound)
    tl.store(logsumexp + row, tl.where(row_mask, (row_max + tl.log2(row_sum)) / _LOG2_E, float("inf")))
    tl.store(padded_weights + row, weight)
    gradient = weighted_sum * (weight / row_sum)[:, None]
    gradient_mask = row_mask[:, None] & (dim < EMBEDDING_DIM)
    tl.store(query_gradient + row[:, None].to(tl.int64) * EMBEDDING_DIM + dim, gradient, gradient_mask)


@triton.jit
def candidate_gradient_kernel(
    queries: tl.tensor,
    candidates: tl.tensor,
    logq_correction: tl.tensor,
    hit_mask: tl.tensor,
    logsumexp: tl.tensor,
    loss_weights: tl.tensor,
    gradients: tl.tensor,
    candidate_count: tl.tensor,
    row_count: tl.tensor,
    column_count: tl.tensor,
    split_size: tl.tensor,
    HEAD_DIM: tl.constexpr,
    TAIL_DIM: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    """Compute the gradient of a block of candidates from a split of the queries."""
    column = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    split = tl.program_id(1)
    candidate_head, candidate_tail = _load_embeddings(candidates, column, HEAD_DIM, TAIL_DIM)
    logit_bias = _load_logit_bias(logq_correction, column, candidate_count)
    head_gradient = tl.zeros(candidate_head.shape, tl.float32)
    tail_gradient = tl.zeros(candidate_tail.shape, tl.float32)
    for start in range(split * split_size, tl.minimum((split + 1) * split_size, row_count), BLOCK_N):
        row = start + tl.arange(0, BLOCK_N)
        head, tail = _load_embeddings(queries, row, HEAD_DIM, TAIL_DIM)
        logits = _compute_logits(candidate_head, candidate_tail, head, tail, TAIL_DIM) + logit_bias[:, None]
        if hit_mask is not None:
            logits = _mask_hits(logits, hit_mask, row[None, :], column[:, None], column_count)
        probabilities = tl.exp2(logits - tl.load(logsumexp + row)[None, :] * _LOG2_E)
        logit_gradient = (probabilities * tl.load(loss_weights + row)[None, :]).to(head.dtype)
        head_gradient = tl.dot(logit_gradient, head, head_gradient, input_precision="ieee")
        if TAIL_DIM:
            tail_gradient = tl.dot(logit_gradient, tail, tail_gradient, input_precision="ieee")
    index = split * column_count + column
    _store_embeddings(gradients, index, head_gradient, tail_gradient, HEAD_DIM, TAIL_DIM)


@triton.jit
def _load_embeddings(
    matrix: tl.tensor, row: tl.tensor, HEAD_DIM: tl.constexpr, TAIL_DIM: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Load a head and a tail. If TAIL_DIM is 0, the tail is an unused alias of the head."""
    pointers = matrix + row[:, None].to(tl.int64) * (HEAD_DIM + TAIL_DIM)
    head = tl.load(pointers + tl.arange(0, HEAD_DIM)[None, :])
    tail = head
    if TAIL_DIM:
        tail = tl.load(pointers + HEAD_DIM + tl.arange(0, TAIL_DIM)[None, :])
    return head, tail


@triton.jit
def _store_embeddings(
    matrix: tl.tensor,
    row: tl.tensor,
    head: tl.tensor,
    tail: tl.tensor,
    HEAD_DIM: tl.constexpr,
    TAIL_DIM: tl.constexpr,
) -> None:
    pointers = matrix + row[:, None].to(tl.int64) * (HEAD_DIM + TAIL_DIM)
    tl.store(pointers + tl.arange(0, HEAD_DIM)[None, :], head)
    if TAIL_DIM:
        tl.store(pointers + HEAD_DIM + tl.arange(0, TAIL_DIM)[None, :], tail)


@triton.jit
def _load_logit_bias(logq_correction: tl.tensor, column: tl.tensor, candidate_count: tl.tensor) -> tl.tensor:
    """Load the base-2 logQ correction, with -inf for padding candidates."""
    bias = tl.where(column < candidate_count, 0.0, -float("inf"))
    if logq_correction is not None:
        bias += tl.load(logq_correction + column, column < candidate_count, 0) * _LOG2_E
    return bias


@triton.jit
def _compute_logits(
    head: tl.tensor, tail: tl.tensor, other_head: tl.tensor, other_tail: tl.tensor, TAIL_DIM: tl.constexpr
) -> tl.tensor:
    logits = tl.dot(head, tl.trans(other_head), input_precision="ieee")
    if TAIL_DIM:
        logits = tl.dot(tail, tl.trans(other_tail), logits, input_precision="ieee")
    return logits * _LOG2_E


@triton.jit
def _mask_hits(
    logits: tl.tensor, hit_mask: tl.tensor, row: tl.tensor, column: tl.tensor, column_count: tl.tensor
) -> tl.tensor:
    bits = tl.load(hit_mask + row.to(tl.int64) * (column_count // 8) + column // 8)
    return tl.where((bits.to(tl.int32) >> column % 8) & 1 == 1, -float("inf"), logits)
