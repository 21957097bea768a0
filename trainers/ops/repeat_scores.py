"""The repeat head's sums over each event and the earlier events of its window.

Shapes: T events, D the embedding dimension, R the repeat head's dimension, L a bucket's padded length.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from trainers.ops.cpu.repeat_scores import MAX_REPEAT_LOGIT, MIN_MAX_LOGIT, RepeatSumsFunction
from trainers.ops.dispatch import should_use_cpu_kernel
from trainers.ops.jagged import LengthBuckets

__all__ = ["MAX_REPEAT_LOGIT", "RepeatEvents", "reference_repeat_sums", "repeat_sums"]


class RepeatEvents(NamedTuple):
    """Properties of the input events, [T] float32 each."""

    item_keys: Tensor  # equal for the events of one item in one window
    label_keys: Tensor  # the item key of the event's label, or -1 if the label is not a repeat
    weight_offsets: Tensor  # added to the event's `exp(repeat_logit)`
    logit_offsets: Tensor  # -inf if the event's item is not a candidate, else 0


def repeat_sums(
    queries: Tensor,
    embeddings: Tensor,
    repeat_queries: Tensor,
    repeat_keys: Tensor,
    bias: Tensor,
    events: RepeatEvents,
    buckets: LengthBuckets,
) -> Tensor:
    """Sum the repeat weights of each event's history.

    For an event and one in its history, `logit = query @ embedding + logit_offset`, and
    `weight = exp(min(repeat_query @ repeat_key + bias, MAX_REPEAT_LOGIT))`.

    Args:
        queries: [T, D].
        embeddings: [T, D].
        repeat_queries: [T, R].
        repeat_keys: [T, R].
        bias: [L, L] for the longest bucket. It must be -inf above the diagonal.
        events: The events' items and labels.
        buckets: The windows.

    Returns:
        [T, 3]: the sum of the weights of the label's events; `max_logit`, which has no gradient; and the sum
        of `exp(logit - max_logit) * (weight + weight_offset)`.
    """
    inputs = (queries, embeddings, repeat_queries, repeat_keys)
    if not should_use_cpu_kernel(queries):
        return reference_repeat_sums(*inputs, bias, events, buckets)
    padded = map(buckets.jagged_to_padded, (*inputs, torch.stack(events, 1)))
    return buckets.padded_to_jagged(RepeatSumsFunction.apply(buckets, bias, *padded))


def reference_repeat_sums(
    queries: Tensor,
    embeddings: Tensor,
    repeat_queries: Tensor,
    repeat_keys: Tensor,
    bias: Tensor,
    events: RepeatEvents,
    buckets: LengthBuckets,
) -> Tensor:
    def sum_bucket(
        query: Tensor, embedding: Tensor, repeat_query: Tensor, key: Tensor, event: Tensor
    ) -> Tensor:
        item_keys, label_keys, weight_offsets, logit_offsets = event.unbind(2)
        length = query.shape[1]
        causal_bias = query.new_full((length, length), -math.inf).triu(1)
        logits = query @ embedding.mT + causal_bias + logit_offsets[:, None]
        max_logits = logits.detach().amax(2).clamp(min=MIN_MAX_LOGIT)
        weights = (repeat_query @ key.mT + bias[:length, :length]).clamp(max=MAX_REPEAT_LOGIT).exp()
        label_weights = (weights * (label_keys[..., None] == item_keys[:, None])).sum(2)
        scaled_sums = ((logits - max_logits[..., None]).exp() * (weights + weight_offsets[:, None])).sum(2)
        return torch.stack([label_weights, max_logits, scaled_sums], 2)

    event_properties = torch.stack(list(events), 1)
    return buckets.apply_padded(
        sum_bucket, queries, embeddings, repeat_queries, repeat_keys, event_properties
    )
