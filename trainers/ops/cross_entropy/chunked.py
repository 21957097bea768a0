"""The logsumexp and its gradients in tiles of logits, with PyTorch operations.

Shapes: a chunk has R queries, and each of its tiles has C candidates.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from trainers.ops.cpu.onednn_linear import round_row_count
from trainers.ops.cross_entropy.kernel import (
    MIN_SUM_FRACTION,
    LogSumExpInputs,
    LogSumExpOutputs,
    add_extra_logit,
    is_at_lower_bound,
)
from trainers.ops.dispatch import LOG2_E
from trainers.ops.linear import accumulate_matmul, matmul

_CPU_TILE_SHAPE = (768, 512)  # large enough for a fast matmul, and small enough to stay in cache
_MAX_CHUNK_LOGITS = 1 << 27
_CACHE_LINE_FLOATS = 16
_MAX_UNSHIFTED_LOGSUMEXP = 40  # within this magnitude, exponentials and their products fit in float32


class _Tile(NamedTuple):
    exponentials: Tensor  # [R, C]: `exp2(logits - row_max)`
    row_max: Tensor  # [R, 1]: the running maximum up to this tile, in base 2


def chunked_logsumexp(inputs: LogSumExpInputs) -> LogSumExpOutputs:
    """Run the kernel. Subtracting the row maximum costs two passes, so a CPU first tries without."""
    if inputs.query_embeddings.is_cpu and (outputs := _ChunkedKernel(inputs, subtract_max=False).run()):
        return outputs
    outputs = _ChunkedKernel(inputs, subtract_max=True).run()
    assert outputs
    return outputs


def _choose_tile_shape(candidate_count: int, is_cpu: bool) -> tuple[int, int]:
    max_rows, max_columns = _CPU_TILE_SHAPE if is_cpu else (_MAX_CHUNK_LOGITS, candidate_count)
    memory_limit = 1 << max((_MAX_CHUNK_LOGITS // candidate_count).bit_length() - 1, 6)
    row_count = min(max_rows * max(max_columns // candidate_count, 1), memory_limit)
    tile_count = math.ceil(candidate_count / max_columns)
    column_count = math.ceil(candidate_count / tile_count / _CACHE_LINE_FLOATS) * _CACHE_LINE_FLOATS
    return row_count, column_count


class _ChunkedKernel:
    """One evaluation of the kernel."""

    def __init__(self, inputs: LogSumExpInputs, subtract_max: bool) -> None:
        self._inputs = inputs
        self._subtract_max = subtract_max
        queries = inputs.query_embeddings
        candidates = inputs.candidate_embeddings
        self._chunk_size, self._tile_size = _choose_tile_shape(len(candidates), queries.is_cpu)

        weights = inputs.loss_weights[:, None]
        extra_logit = inputs.extra_logit
        extra_weight = inputs.extra_logit_weight
        row_inputs = [
            queries,
            weights,
            torch.full_like(weights, -math.inf) if extra_logit is None else extra_logit[:, None],
            torch.ones_like(weights) if extra_weight is None else extra_weight[:, None],
        ]
        last_chunk_size = len(queries) % self._chunk_size
        if padding := round_row_count(last_chunk_size) - last_chunk_size:  # rows with a loss weight of 0
            row_inputs = [F.pad(tensor, (0, 0, 0, padding)) for tensor in row_inputs]
        self._queries, self._weights, self._extra_logit, self._extra_weight = row_inputs

        self._candidates = candidates.to(inputs.matmul_dtype).split(self._tile_size)
        self._biases: list[Tensor | None] = [None] * len(self._candidates)
        if inputs.logq_correction is not None:
            self._biases = list((inputs.logq_correction * LOG2_E).split(self._tile_size))
        row_count = min(self._chunk_size, len(self._queries))
        self._buffers = [queries.new_empty(row_count, len(tile)) for tile in self._candidates]

    def run(self) -> LogSumExpOutputs | None:
        """Return None if a logsumexp is too large in magnitude to compute without `subtract_max`."""
        inputs = self._inputs
        query_count = len(inputs.query_embeddings)
        logsumexp = torch.empty_like(self._weights)
        query_gradient = torch.zeros_like(self._queries)
        candidate_gradient = torch.zeros_like(inputs.candidate_embeddings)
        tile_gradients = candidate_gradient.split(self._tile_size)
        for start in range(0, query_count, self._chunk_size):
            rows = slice(start, start + self._chunk_size)
            tiles, row_sum = self._sum_exponentials(rows, query_gradient[rows])
            row_max = tiles[-1].row_max
            extra_term = (self._extra_logit[rows], self._extra_weight[rows])
            logsumexp[rows] = add_extra_logit(row_max / LOG2_E + row_sum.log(), *extra_term)
            if not (self._subtract_max or logsumexp[rows].abs().max() < _MAX_UNSHIFTED_LOGSUMEXP):
                return None

            # The logits' gradient is a tile times a scale for each row. It is cheaper to scale the queries.
            scale = (row_max / LOG2_E - logsumexp[rows]).exp() * self._weights[rows]
            if inputs.extra_logit_weight is not None:
                is_bounded = is_at_lower_bound(logsumexp[rows], *extra_term)
                scale = torch.where(is_bounded, scale * MIN_SUM_FRACTION, scale)
            query_gradient[rows].mul_(scale)
            scaled_queries = self._queries[rows] * scale
            # In reverse, since the last tiles are still in cache.
            for tile, gradient in zip(reversed(tiles), reversed(tile_gradients), strict=True):
                factor = scaled_queries
                if tile.row_max is not row_max:
                    factor = scaled_queries * (tile.row_max - row_max).exp2()
                accumulate_matmul(gradient, tile.exponentials.T, factor.to(inputs.matmul_dtype).T)
        return LogSumExpOutputs(logsumexp[:query_count, 0], query_gradient[:query_count], candidate_gradient)

    def _sum_exponentials(self, rows: slice, weighted_candidates: Tensor) -> tuple[list[_Tile], Tensor]:
        """Return the tiles and row sums, and add `exponentials @ candidates` to `weighted_candidates`."""
        matmul_dtype = self._inputs.matmul_dtype
        queries = (self._queries[rows] * LOG2_E).to(matmul_dtype)
        row_max = torch.full_like(self._weights[rows], -1e30 if self._subtract_max else 0)
        row_sum = torch.zeros_like(row_max)
        hit_indices = self._select_accidental_hits(rows)
        tiles = []
        for index, (candidates, bias) in enumerate(zip(self._candidates, self._biases, strict=True)):
            # The logits go to the last full-size buffer while it is unused, since reuse keeps it in cache.
            logit_buffer = self._buffers[max(index, len(self._buffers) - 2)]
            logits = matmul(queries, candidates, bias, logit_buffer[: len(queries)])
            if hit_indices is not None:
                _mask_logits(logits, hit_indices[0], hit_indices[1] - index * self._tile_size)
            if self._subtract_max:
                previous_max = row_max
                row_max = torch.maximum(previous_max, logits.amax(1, keepdim=True))
                rescale = (previous_max - row_max).exp2()
                logits.sub_(row_max)
                row_sum.mul_(rescale)
                weighted_candidates.mul_(rescale)
            exponentials = torch.exp2(logits, out=self._buffers[index][: len(queries)])
            row_sum += exponentials.sum(1, keepdim=True)
            tiles.append(_Tile(exponentials.to(matmul_dtype), row_max))
            accumulate_matmul(weighted_candidates, tiles[-1].exponentials, candidates.T)
        return tiles, row_sum

    def _select_accidental_hits(self, rows: slice) -> tuple[Tensor, Tensor] | None:
        """Return the row within the chunk and the candidate of each accidental hit in `rows`."""
        if self._inputs.accidental_hit_indices is None:
            return None
        query_indices, candidate_indices = self._inputs.accidental_hit_indices
        if len(self._queries) <= self._chunk_size:  # the usual case on a GPU, which then needs no host read
            return query_indices, candidate_indices
        bounds = query_indices.new_tensor([rows.start, rows.stop])
        selected = slice(*torch.searchsorted(query_indices, bounds).tolist())
        return query_indices[selected] - rows.start, candidate_indices[selected]


def _mask_logits(logits: Tensor, row_indices: Tensor, column_indices: Tensor) -> None:
    """Set the logits at the given indices to -inf. Column indices outside the tile are ignored."""
    column_count = logits.shape[1]
    clamped_indices = column_indices.clamp(0, column_count - 1)
    offsets = logits.new_zeros(len(row_indices)).masked_fill_(clamped_indices == column_indices, -math.inf)
    logits.view(-1).scatter_add_(0, clamped_indices.add_(row_indices, alpha=column_count), offsets)
