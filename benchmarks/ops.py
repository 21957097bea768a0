"""Time each CPU kernel against its reference, forward and backward, on one thread.

python -m benchmarks.ops
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from footfall_core.text_table import format_table
from trainers.data.collate import Windows, collate
from trainers.data.jagged import JaggedSequences
from trainers.distributed import retain_freed_memory
from trainers.models.layers.relative_position_bias import RelativePositionBias
from trainers.ops import attention, in_window_logsumexp, repeat_scores
from trainers.ops.cpu import onednn_linear
from trainers.ops.cpu.dropout import PooledDropout
from trainers.ops.cross_entropy.api import softmax_cross_entropy
from trainers.ops.linear import linear
from trainers.ops.topk import topk

EMBEDDING_DIM = 64
WINDOW = 50
ROUND_COUNT = 41
Case = tuple[str, Callable[[], Tensor], Callable[[], Tensor]]  # a name, the kernel and its reference


def measure_seconds(function: Callable[[], Tensor]) -> float:
    start = time.process_time()
    output = function()
    if output.requires_grad:
        output.backward(output.detach())
    return time.process_time() - start


def create_cases() -> Iterator[Case]:
    """Yield the ops on 128 windows of geometric lengths, which is about a default step."""
    lengths = np.random.default_rng(0).geometric(1 / 18, 128).clip(max=WINDOW)
    event_count = int(lengths.sum())
    windows = Windows(JaggedSequences({}, lengths), np.arange(event_count), np.zeros(event_count))
    layout = collate(windows, (), {}).layout
    buckets = layout.buckets
    x, y = torch.randn(2, event_count, EMBEDDING_DIM).mul_(0.3).unbind()
    x.requires_grad_()
    y.requires_grad_()
    bias = RelativePositionBias(WINDOW).compute_causal_matrix(buckets.max_length).detach().requires_grad_()
    projection = nn.Linear(EMBEDDING_DIM, EMBEDDING_DIM)

    yield "dropout", partial(PooledDropout(0.2), x), partial(F.dropout, x, 0.2)
    yield (
        "jagged_to_padded",
        partial(buckets.jagged_to_padded, x),
        partial(x.index_select, 0, buckets.event_indices),
    )
    arguments = (x, layout, nn.Linear(EMBEDDING_DIM, 3 * EMBEDDING_DIM), projection, 1, 0.2, False)
    yield (
        "multi_head_attention, one head",
        partial(attention.multi_head_attention, *arguments),
        partial(attention.reference_multi_head_attention, *arguments),
    )
    arguments = (x, layout, projection, bias, False)
    yield (
        "shared_kv_attention",
        partial(attention.shared_kv_attention, *arguments),
        partial(attention.reference_shared_kv_attention, *arguments),
    )
    events = repeat_scores.RepeatEvents(*torch.zeros(4, event_count))
    arguments = (x, y, *torch.randn(2, event_count, 16).unbind(), bias, events, buckets)
    yield (
        "repeat_sums",
        partial(repeat_scores.repeat_sums, *arguments),
        partial(repeat_scores.reference_repeat_sums, *arguments),
    )
    yield (
        "in_window_logsumexp",
        partial(in_window_logsumexp.in_window_logsumexp, x, y, buckets.mask.log(), buckets),
        partial(in_window_logsumexp.reference_in_window_logsumexp, x, y, buckets.mask.log(), buckets),
    )
    candidates = torch.randn(4000, EMBEDDING_DIM, requires_grad=True)
    weights = torch.ones(event_count)
    labels = torch.zeros(event_count, dtype=torch.int64)
    yield (
        "softmax_cross_entropy, 4,000 candidates",
        partial(softmax_cross_entropy, x, candidates, weights, weights),
        lambda: F.cross_entropy(x @ candidates.T, labels, reduction="sum"),
    )
    for shape in ((8, 30_000), (1, 262_144)):
        scores = torch.randn(shape)
        yield (
            f"topk, {shape[0]} x {shape[1]:,}",
            lambda scores=scores: topk(scores, 10)[0],
            lambda scores=scores: scores.topk(10)[0],
        )
    if onednn_linear.IS_ENABLED:
        yield "linear", partial(linear, x, projection.weight, projection.bias), partial(projection, x)


def main() -> None:
    torch.set_num_threads(1)
    retain_freed_memory()
    rows = [("op", "kernel ms", "reference ms", "speedup")]
    for name, kernel, reference in create_cases():
        rounds = [(measure_seconds(kernel), measure_seconds(reference)) for _ in range(ROUND_COUNT)]
        kernel_ms, reference_ms = (1000 * median(seconds) for seconds in zip(*rounds, strict=True))
        rows.append((name, f"{kernel_ms:.2f}", f"{reference_ms:.2f}", f"{reference_ms / kernel_ms:.1f}x"))
    print(format_table(rows))


if __name__ == "__main__":
    main()
