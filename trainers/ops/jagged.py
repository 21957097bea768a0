"""Jagged tensors: windows of events concatenated without padding, and their conversion to padded form.

Shapes: T events, N queries, B windows, L a padded length, P padded positions in all buckets.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils import _pytree as pytree


@dataclass(frozen=True)
class LengthBuckets:
    """Groups of windows of similar length, each right-padded to its longest window.

    A padding position repeats an event. It must not affect any unpadded output, and so has no gradient.
    """

    shapes: tuple[tuple[int, int], ...]  # (B, L) of each bucket, longest first
    window_indices: Tensor  # [B]: the windows in bucket order
    event_indices: Tensor  # [P]: the event at each padded position
    mask: Tensor  # [P, 1] float32: 0 for padding
    padded_indices: Tensor  # [T]: the padded position of each event
    is_identity: bool  # whether the jagged and padded orders are equal

    @property
    def max_length(self) -> int:
        return self.shapes[0][1]

    def jagged_to_padded(self, values: Tensor) -> Tensor:
        """Convert [T, D] to [P, D]."""
        if self.is_identity:
            return values
        return _permute(values, self.event_indices, self.padded_indices, None)

    def padded_to_jagged(self, padded: Tensor) -> Tensor:
        """Convert [P, D] to [T, D]."""
        if self.is_identity:
            return padded
        return _permute(padded, self.padded_indices, self.event_indices, self.mask)

    def split(self, padded: Tensor) -> list[Tensor]:
        """Split [P, *] into a [B, L, *] view for each bucket."""
        sizes = [window_count * length for window_count, length in self.shapes]
        chunks = padded.split(sizes) if len(sizes) > 1 else [padded]
        return [chunk.unflatten(0, shape) for chunk, shape in zip(chunks, self.shapes, strict=True)]

    def apply_padded(self, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        """Apply `function` to each bucket.

        Args:
            function: Maps one [B, L, *] tensor for each input to [B, L, D]. It must be causal, or mask the
                padding itself.
            inputs: [T, *] each.

        Returns:
            [T, D].
        """
        buckets = zip(*[self.split(self.jagged_to_padded(values)) for values in inputs], strict=True)
        outputs = [function(*bucket).flatten(0, 1) for bucket in buckets]
        return self.padded_to_jagged(torch.cat(outputs) if len(outputs) > 1 else outputs[0])


@dataclass(frozen=True)
class JaggedLayout:
    """The windows of a jagged tensor, and the events that a query follows.

    With static shapes, padding events and queries point to event 0, and no unpadded one points to padding.
    """

    offsets: Tensor  # [B + 1]: window b has the events `offsets[b]` to `offsets[b + 1]`
    positions: Tensor  # [T]: counted from the start of each window
    buckets: LengthBuckets
    query_indices: Tensor  # [N]: the event that each query follows
    query_window_indices: Tensor  # [N]
    event_query_indices: Tensor  # [T]: 1 + the query that follows each event, or 0
    has_query_per_event: bool  # whether `query_indices` is 0, 1, ..., T - 1
    has_query_per_window: bool  # whether `query_indices` is the last event of each window

    def gather_queries(self, values: Tensor) -> Tensor:
        """Convert [T, *] to [N, *]."""
        return values if self.has_query_per_event else values.index_select(0, self.query_indices)

    def scatter_queries(self, values: Tensor) -> Tensor:
        """Convert [N, D] to [T, D], with zeros for an event that no query follows."""
        return values if self.has_query_per_event else _gather_or_zero(values, self.event_query_indices)

    def gather_query_windows(self, values: Tensor) -> Tensor:
        """Convert [B, *] to [N, *]. It is causal only if every query is at the end of its window."""
        return values.index_select(0, self.query_window_indices)

    def gather_lags(self, values: Tensor, lags: range) -> Tensor:
        """Convert [T, D] to [T, len(lags) * D]: the earlier events, or zeros before the window's start."""
        distances = torch.arange(lags.start, lags.stop, lags.step, device=values.device)
        indices = torch.arange(1, len(values) + 1, device=values.device)[:, None] - distances
        return _gather_or_zero(values, indices * (self.positions[:, None] >= distances)).flatten(1)

    def pad_left(self, values: Tensor, length: int) -> Tensor:
        """Convert [T, D] to [B, length, D], with zeros before each window."""
        indices = self.offsets[1:, None] + torch.arange(-length, 0, device=values.device)
        return _gather_or_zero(values, (indices + 1) * (indices >= self.offsets[:-1, None]))


pytree.register_dataclass(LengthBuckets)
pytree.register_dataclass(JaggedLayout)


def _gather_or_zero(values: Tensor, indices: Tensor) -> Tensor:
    """Gather rows by one-based `indices`, where 0 gives zeros."""
    return F.pad(values, (0, 0, 1, 0)).index_select(0, indices.flatten()).unflatten(0, indices.shape)


def _permute(values: Tensor, indices: Tensor, inverse_indices: Tensor, mask: Tensor | None) -> Tensor:
    if torch.compiler.is_compiling():
        return values.index_select(0, indices)
    return _Permute.apply(values, indices, inverse_indices, mask)


class _Permute(torch.autograd.Function):
    """`index_select` whose backward is also a gather, which is faster than an `index_add` into zeros."""

    @staticmethod
    def forward(
        ctx: Any, values: Tensor, indices: Tensor, inverse_indices: Tensor, mask: Tensor | None
    ) -> Tensor:
        ctx.inverse_indices = inverse_indices
        ctx.mask = mask
        return values.index_select(0, indices)

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[Tensor, None, None, None]:
        gradient = output_gradients[0].index_select(0, ctx.inverse_indices)
        if ctx.mask is not None:
            gradient.mul_(ctx.mask)
        return gradient, None, None, None
