"""`trainers.ops.repeat_scores.repeat_sums` with in-place updates, base-2 logits and a manual backward."""

import math
from typing import Any

import torch
from torch import Tensor

from trainers.ops.dispatch import LOG2_E
from trainers.ops.jagged import LengthBuckets

MAX_REPEAT_LOGIT = 20.0  # so that the sums cannot overflow
MIN_MAX_LOGIT = -1e4 / LOG2_E  # keeps the maximum finite where no event of the history is a candidate


class RepeatSumsFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, buckets: LengthBuckets, bias: Tensor, *padded: Tensor) -> Tensor:
        *inputs, event_properties = padded
        ctx.save_for_backward(*inputs)
        ctx.buckets = buckets
        ctx.terms = []
        causal_bias = torch.full_like(bias, -math.inf).triu_(1)
        bias = bias * LOG2_E
        outputs = inputs[0].new_empty(3, len(inputs[0]))
        tensors = (*inputs, *event_properties.T.contiguous(), *outputs)
        for bucket in zip(*map(buckets.split, tensors), strict=True):
            query, embedding, repeat_query, repeat_key = bucket[:4]
            item_keys, label_keys, weight_offsets, logit_offsets = bucket[4:8]
            label_sums, max_logits, scaled_sums = bucket[8:]
            length = query.shape[1]

            logits = torch.baddbmm(causal_bias[:length, :length], query, embedding.mT, alpha=LOG2_E)
            logits.add_(logit_offsets[:, None])
            torch.amax(logits, 2, out=max_logits).clamp_(min=MIN_MAX_LOGIT * LOG2_E)
            exponentials = logits.sub_(max_logits[..., None]).exp2_()

            repeat_logits = torch.baddbmm(bias[:length, :length], repeat_query, repeat_key.mT, alpha=LOG2_E)
            is_clamped = None
            if not repeat_logits.max() <= MAX_REPEAT_LOGIT * LOG2_E:
                is_clamped = repeat_logits > MAX_REPEAT_LOGIT * LOG2_E
                repeat_logits.clamp_(max=MAX_REPEAT_LOGIT * LOG2_E)
            weights = repeat_logits.exp2_()

            label_terms = torch.eq(label_keys[..., None], item_keys[:, None], out=torch.empty_like(weights))
            label_terms.mul_(weights)
            weighted_terms = weights.mul_(exponentials)
            terms = torch.addcmul(weighted_terms, exponentials, weight_offsets[:, None], out=exponentials)
            torch.sum(label_terms, 2, out=label_sums)
            torch.sum(terms, 2, out=scaled_sums)
            if is_clamped is not None:  # a clamped repeat logit has no gradient
                label_terms.masked_fill_(is_clamped, 0)
                weighted_terms.masked_fill_(is_clamped, 0)
            ctx.terms.append((label_terms, weighted_terms, terms))
        outputs[1] /= LOG2_E
        return outputs.T

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        gradients = [torch.empty_like(tensor) for tensor in ctx.saved_tensors]
        bias_gradient = output_gradients[0].new_zeros(ctx.buckets.max_length, ctx.buckets.max_length)
        tensors = (output_gradients[0], *ctx.saved_tensors, *gradients)
        for saved_terms, *bucket in zip(ctx.terms, *map(ctx.buckets.split, tensors), strict=True):
            label_terms, weighted_terms, terms = saved_terms
            output_gradient, query, embedding, repeat_query, repeat_key = bucket[:5]
            query_gradient, embedding_gradient, repeat_query_gradient, repeat_key_gradient = bucket[5:]

            logit_gradient = terms * output_gradient[..., 2:]
            torch.bmm(logit_gradient, embedding, out=query_gradient)
            torch.bmm(logit_gradient.mT, query, out=embedding_gradient)

            repeat_gradient = weighted_terms * output_gradient[..., 2:]
            repeat_gradient.addcmul_(label_terms, output_gradient[..., :1])
            torch.bmm(repeat_gradient, repeat_key, out=repeat_query_gradient)
            torch.bmm(repeat_gradient.mT, repeat_query, out=repeat_key_gradient)
            length = query.shape[1]
            bias_gradient[:length, :length] += repeat_gradient.sum(0)
        return None, bias_gradient, *gradients, None
