"""The cross-entropy over all candidates of a replicated table."""

from torch import Tensor

from trainers.data.batch import DomainLabels, LookupSlot
from trainers.data.collate import Windows
from trainers.embeddings.collection import LookupBuilder
from trainers.losses.base import Loss, SoftmaxInputs
from trainers.models.base import Labels
from trainers.ops.cross_entropy.api import softmax_cross_entropy


class FullSoftmaxLoss(Loss):
    is_sampled = False

    def _collate_candidates(
        self, windows: Windows, labels: Labels, domain: int | None, lookups: LookupBuilder, step: int
    ) -> tuple[LookupSlot, None]:
        candidates = self.model.catalog.get_candidate_range(domain)
        return lookups.add_row_range(self.model.output_table, candidates), None

    def _compute_softmax_loss(self, inputs: SoftmaxInputs, labels: DomainLabels) -> Tensor:
        adjustment = inputs.adjustment
        return softmax_cross_entropy(
            inputs.query_embeddings,
            inputs.candidate_embeddings,
            inputs.positive_logits,
            labels.loss_weights,
            extra_logit=None if adjustment is None else adjustment.extra_logit,
            extra_logit_weight=None if adjustment is None else adjustment.extra_logit_weight,
            matmul_dtype=self._matmul_dtype,
            kernel=self._kernel,
        )
