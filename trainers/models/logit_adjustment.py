"""The interface of a bias on the logits of a history's items. The loss, the ranker and the export use it.

Shapes: T events, N queries, D the embedding dimension, I distinct (history, item) pairs.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from torch import Tensor, nn

from trainers.data.batch import Batch
from trainers.data.collate import Windows


class AdjustmentLossTerms(NamedTuple):
    """The change in each query's cross-entropy, [N] each."""

    label_bias: Tensor  # added to the label's logit
    extra_logit: Tensor  # the partition function increases by `extra_logit_weight * exp(extra_logit)`
    extra_logit_weight: Tensor


class LogitAdjustment(nn.Module, ABC):
    """Each event of a history has a weight. An item's bias is a function of its events' summed weights."""

    @abstractmethod
    def compute_event_weights(
        self, queries: Tensor, query_indices: Tensor, embeddings: Tensor, behaviors: Tensor, distances: Tensor
    ) -> Tensor:
        """Compute each event's weight for inference.

        Args:
            queries: [N, D].
            query_indices: [T], the query of each event's history.
            embeddings: [T, D].
            behaviors: [T].
            distances: [T], the number of later events in the history.

        Returns:
            [T].
        """

    @abstractmethod
    def compute_item_biases(self, weight_sums: Tensor) -> Tensor:
        """Convert the summed event weights [I] to logit biases [I]."""

    @abstractmethod
    def collate(self, windows: Windows, item_count: int, is_sampled: bool) -> Any:
        """Return `Batch.adjustment_inputs`, a pytree of host tensors.

        Args:
            windows: With labels.
            item_count: The embedding indices below it are candidates.
            is_sampled: If true, the partition function has exact terms only for each window's labels, and
                none for its other input items. If false, it has the unadjusted term of every candidate.
        """

    @abstractmethod
    def compute_loss_terms(self, queries: Tensor, embeddings: Tensor, batch: Batch) -> AdjustmentLossTerms:
        """Compute the terms of all queries [N, D] at once, from the input embeddings [T, D]."""
