"""The sampled softmax, for sharded tables.

A window's other labels are the hardest negatives, and a sample from a large catalog rarely contains them. So
they enter the partition function exactly, and the sampled negatives estimate the sum over all other items.
"""

import torch
from torch import Tensor

from trainers.data.batch import DomainLabels, LookupSlot, SampledNegatives
from trainers.data.collate import Windows
from trainers.data.negative_sampler import MixedNegativeSampler
from trainers.embeddings.collection import LookupBuilder
from trainers.losses.base import Loss, SoftmaxInputs
from trainers.losses.in_window_negatives import collate_negatives, compute_in_window_logsumexp
from trainers.models.base import Labels, Model
from trainers.ops.cross_entropy.api import softmax_cross_entropy
from trainers.ops.cross_entropy.kernel import add_extra_logit
from trainers.settings import TrainSettings


class SampledSoftmaxLoss(Loss):
    is_sampled = True

    def __init__(self, model: Model, settings: TrainSettings, device: torch.device) -> None:
        super().__init__(model, settings, device)
        self._samplers = {
            domain: MixedNegativeSampler(model.catalog, domain, settings.negatives, settings.seed)
            for domain in model.softmax_domains
        }

    def _collate_candidates(
        self, windows: Windows, labels: Labels, domain: int | None, lookups: LookupBuilder, step: int
    ) -> tuple[LookupSlot, SampledNegatives]:
        assert not windows.shapes.is_enabled, "the sampled softmax does not support static shapes"
        negative_indices, logq_correction = self._samplers[domain].sample(step)
        negatives = collate_negatives(
            windows.query_window_indices[labels.query_indices],
            labels.embedding_indices,
            negative_indices,
            logq_correction,
            # A logit adjustment adds the exact terms of the input items, so those are accidental hits too.
            inputs=None if self.model.logit_adjustment is None else windows.events,
        )
        return lookups.add_indices(self.model.output_table, negative_indices), negatives

    def _compute_softmax_loss(self, inputs: SoftmaxInputs, labels: DomainLabels) -> Tensor:
        negatives = labels.negatives
        assert negatives is not None
        exact_logsumexp = compute_in_window_logsumexp(
            inputs.query_embeddings, inputs.positive_embeddings, negatives
        )
        adjustment = inputs.adjustment
        if adjustment is not None:
            exact_logsumexp = add_extra_logit(
                exact_logsumexp, adjustment.extra_logit, adjustment.extra_logit_weight
            )
        return softmax_cross_entropy(
            inputs.query_embeddings,
            inputs.candidate_embeddings,
            inputs.positive_logits,
            labels.loss_weights,
            logq_correction=negatives.logq_correction,
            extra_logit=exact_logsumexp,
            accidental_hit_indices=negatives.accidental_hit_indices,
            matmul_dtype=self._matmul_dtype,
            kernel=self._kernel,
        )
