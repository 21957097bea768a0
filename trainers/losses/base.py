"""The base of both softmax losses: collating labels and lookups, and summing the terms.

Shapes: N queries, Y labels of one softmax, D the output table's dimension.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from trainers.data.batch import AuxiliaryTerms, Batch, DomainLabels, LookupSlot, SampledNegatives
from trainers.data.collate import Windows, to_float_tensor, to_index_tensor
from trainers.embeddings.collection import Embeddings, LookupBuilder, Tables
from trainers.models.base import INPUT_TABLE, Labels, Model
from trainers.models.logit_adjustment import AdjustmentLossTerms
from trainers.ops.cross_entropy.api import select_kernel
from trainers.settings import TrainSettings


class SoftmaxInputs(NamedTuple):
    """The differentiable inputs of one softmax."""

    query_embeddings: Tensor  # [Y, D]
    positive_embeddings: Tensor  # [Y, D]
    candidate_embeddings: Tensor
    positive_logits: Tensor  # [Y], with any adjustment
    adjustment: AdjustmentLossTerms | None


class Loss(ABC):
    """`collate` runs on the host. `compute` uses only tensors, and compiles to one graph."""

    is_sampled: ClassVar[bool]

    def __init__(self, model: Model, settings: TrainSettings, device: torch.device) -> None:
        self.model = model
        self._kernel = select_kernel(settings.softmax, model.table_dims[model.output_table], device)
        supports_bf16 = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
        # A logit adjustment subtracts exact terms from a full softmax's sum, which must then be as exact.
        tolerates_bf16 = model.logit_adjustment is None or self.is_sampled
        precision = settings.precision
        uses_bf16 = precision == "bf16" or (precision == "auto" and supports_bf16 and tolerates_bf16)
        self._matmul_dtype = torch.bfloat16 if uses_bf16 else None

    def collate(self, windows: Windows, tables: Tables, step: int) -> Batch:
        """Build the training batch of `step`: the model's input, the labels and the table lookups."""
        model = self.model
        lookups = LookupBuilder()
        lookups.add_indices(INPUT_TABLE, windows.shapes.events.pad(model.get_input_indices(windows)))
        auxiliary_terms = self._collate_auxiliary_terms(windows, lookups)
        labels = self._collate_labels(windows, lookups, step)
        adjustment_inputs = None
        if model.logit_adjustment is not None:
            adjustment_inputs = model.logit_adjustment.collate(
                windows, model.catalog.item_count, self.is_sampled
            )
        return replace(
            model.collate(windows),
            lookups=lookups.build(tables),
            labels=labels,
            label_count=to_float_tensor(np.array(len(windows.query_indices))),
            auxiliary_terms=auxiliary_terms,
            adjustment_inputs=adjustment_inputs,
        )

    def compute(self, batch: Batch, embeddings: Embeddings) -> Tensor:
        """Run the model, and return the scalar loss, summed over this rank's labels.

        Args:
            batch: From `collate`, on the model's device.
            embeddings: The results of `batch.lookups`.
        """
        model = self.model
        input_embeddings = embeddings[INPUT_TABLE][0]
        queries = model(input_embeddings, batch)
        losses = []
        if batch.auxiliary_terms is not None:
            auxiliary_embeddings = _get_chunk(embeddings, batch.auxiliary_terms.slot)
            losses.append(model.compute_auxiliary_loss(input_embeddings, auxiliary_embeddings, batch))
        adjustment = None
        if model.logit_adjustment is not None:
            adjustment = model.logit_adjustment.compute_loss_terms(queries, input_embeddings, batch)
        for labels in batch.labels:
            label_queries = queries
            if labels.query_indices is not None:
                label_queries = queries.index_select(0, labels.query_indices)
            positives = _get_chunk(embeddings, labels.label_slot)
            positive_logits = (label_queries * positives).sum(1)
            if adjustment is not None:
                positive_logits = positive_logits + adjustment.label_bias
            candidates = _get_chunk(embeddings, labels.candidate_slot)
            inputs = SoftmaxInputs(label_queries, positives, candidates, positive_logits, adjustment)
            losses.append(self._compute_softmax_loss(inputs, labels))
        return sum(losses[1:], losses[0])

    @abstractmethod
    def _collate_candidates(
        self, windows: Windows, labels: Labels, domain: int | None, lookups: LookupBuilder, step: int
    ) -> tuple[LookupSlot, SampledNegatives | None]:
        """Request the candidates of the softmax over `domain`."""

    @abstractmethod
    def _compute_softmax_loss(self, inputs: SoftmaxInputs, labels: DomainLabels) -> Tensor:
        """Return the weighted sum of one softmax's cross-entropy terms."""

    def _collate_auxiliary_terms(self, windows: Windows, lookups: LookupBuilder) -> AuxiliaryTerms | None:
        lookup = self.model.get_auxiliary_lookup(windows)
        if lookup is None:
            return None
        pad = windows.shapes.auxiliary_terms.pad
        return AuxiliaryTerms(
            slot=lookups.add_indices(lookup.table, pad(lookup.embedding_indices)),
            event_indices=to_index_tensor(pad(lookup.event_indices)),
            loss_weights=to_float_tensor(pad(np.ones(len(lookup.event_indices)))),
        )

    def _collate_labels(
        self, windows: Windows, lookups: LookupBuilder, step: int
    ) -> tuple[DomainLabels, ...]:
        model = self.model
        shapes = windows.shapes
        labels_by_domain = _split_by_domain(model.get_labels(windows), windows, model)
        # All labels are requested before any candidates, since a table's row ranges are its last chunks.
        label_slots = {
            domain: lookups.add_indices(
                model.output_table, shapes.get_label_capacity(domain).pad(labels.embedding_indices)
            )
            for domain, labels in labels_by_domain.items()
        }
        collated = []
        for domain, labels in labels_by_domain.items():
            pad = shapes.get_label_capacity(domain).pad
            is_identity = np.array_equal(labels.query_indices, np.arange(len(windows.query_indices)))
            query_indices = None
            if shapes.is_enabled or not is_identity:
                query_indices = to_index_tensor(pad(labels.query_indices))
            candidate_slot, negatives = self._collate_candidates(windows, labels, domain, lookups, step)
            loss_weights = to_float_tensor(pad(labels.loss_weights))
            collated.append(
                DomainLabels(query_indices, loss_weights, label_slots[domain], candidate_slot, negatives)
            )
        return tuple(collated)


def _split_by_domain(labels: Labels, windows: Windows, model: Model) -> dict[int | None, Labels]:
    """Return the labels of each softmax, in window order."""
    order = np.argsort(windows.query_window_indices[labels.query_indices], kind="stable")
    embedding_indices = labels.embedding_indices[order]
    labels_by_domain = {}
    for domain in model.softmax_domains:
        candidates = model.catalog.get_candidate_range(domain)
        selected = order[(embedding_indices >= candidates.start) & (embedding_indices < candidates.stop)]
        labels_by_domain[domain] = Labels(*(values[selected] for values in labels))
    return labels_by_domain


def _get_chunk(embeddings: Embeddings, slot: LookupSlot) -> Tensor:
    return embeddings[slot.table][slot.chunk_index]
