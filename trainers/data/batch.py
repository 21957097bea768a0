"""A batch: all the tensors that a model and its loss read in one step.

Shapes: T events, N queries, Y labels of one softmax, M negatives, H accidental hits, A auxiliary terms.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trainers.ops.jagged import JaggedLayout, LengthBuckets
from trainers.ops.transfer import DeviceBuffers


class TableLookup(NamedTuple):
    """All that a step reads from one embedding table. The result is a list of chunks."""

    indices: Tensor  # from the table's `collate_indices`
    inverse_indices: Tensor | None  # restores the requested order, if the table deduplicated `indices`
    chunk_sizes: tuple[int, ...]
    row_ranges: tuple[tuple[int, int], ...]  # (start, stop) of further chunks, which are contiguous rows


class LookupSlot(NamedTuple):
    """Identifies one chunk of one table's lookup."""

    table: str
    chunk_index: int


class SampledNegatives(NamedTuple):
    """The inputs of a sampled softmax, besides the negatives' embeddings."""

    logq_correction: Tensor  # [M]
    accidental_hit_indices: Tensor  # [2, H]: (label, negative) pairs that the in-window term already counts
    label_buckets: LengthBuckets | None  # the windows of labels; None if no window has two
    label_logit_mask: Tensor | None  # the argument `logit_mask` of `in_window_logsumexp`


class DomainLabels(NamedTuple):
    """The cross-entropy terms of one softmax, in window order."""

    query_indices: Tensor | None  # [Y]; None for 0, 1, ..., N - 1
    loss_weights: Tensor  # [Y]; 0 for padding
    label_slot: LookupSlot
    candidate_slot: LookupSlot
    negatives: SampledNegatives | None  # None for a full softmax


class AuxiliaryTerms(NamedTuple):
    """The inputs of `Model.compute_auxiliary_loss`."""

    slot: LookupSlot
    event_indices: Tensor  # [A]
    loss_weights: Tensor  # [A]; 0 for padding


@dataclass(frozen=True)
class Batch:
    """A pytree whose leaves are tensors, and Python values that describe their shapes."""

    layout: JaggedLayout
    features: dict[str, Tensor]  # [T] int64 for each of `Model.feature_names`
    target_behaviors: Tensor  # [N]: the behavior that each query predicts
    extras: dict[str, Any]  # from `Model.collate_extras`

    # Only a training batch has the following.
    lookups: dict[str, TableLookup] = field(default_factory=dict)
    labels: tuple[DomainLabels, ...] = ()
    label_count: Tensor | None = None  # a float32 scalar: this rank's queries, without padding
    auxiliary_terms: AuxiliaryTerms | None = None
    adjustment_inputs: Any = None  # from `LogitAdjustment.collate`
    has_static_shapes: bool = False

    def to(self, device: torch.device) -> "Batch":
        """Copy a host batch to `device` asynchronously, with one transfer for each dtype."""
        return self if device.type == "cpu" else self.allocate_copy(device)[0]

    def allocate_copy(self, device: torch.device) -> tuple["Batch", DeviceBuffers]:
        """Return a copy on `device`, and the buffers that hold its tensors."""
        leaves, spec = pytree.tree_flatten(self)
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        buffers = DeviceBuffers(tensors, device)
        buffers.copy_from(tensors)
        copies = iter(buffers.tensors)
        device_leaves = [next(copies) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        return pytree.tree_unflatten(device_leaves, spec), buffers


pytree.register_dataclass(Batch)
