"""The model interface: embeddings in, queries out. A model owns no embedding table and ignores ranks.

Shapes in this package: T events, N queries, B windows, L their length, D the embedding dimension and
K behaviors.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import Tensor, nn

from trainers.data.batch import Batch
from trainers.data.catalog import ItemCatalog
from trainers.data.collate import Windows, collate
from trainers.data.jagged import JaggedSequences
from trainers.embeddings.base import TableConfig
from trainers.models.logit_adjustment import LogitAdjustment
from trainers.settings import TrainSettings

INPUT_TABLE = "input"
OUTPUT_TABLE = "output"
ReadEmbeddings = Callable[[str, np.ndarray], Tensor]  # maps a table's name and indices to its rows


class Labels(NamedTuple):
    """The terms of the cross-entropy. A query may have several."""

    query_indices: np.ndarray
    embedding_indices: np.ndarray
    loss_weights: np.ndarray


class AuxiliaryLookup(NamedTuple):
    """The terms of an auxiliary loss: an embedding and an event for each."""

    table: str
    embedding_indices: np.ndarray
    event_indices: np.ndarray


class Model(nn.Module):
    """Most models set `table_dims` and define `forward`.

    Methods that take `JaggedSequences` or `Windows` run on the host, in NumPy. Methods that take a `Batch`
    use only tensors.
    """

    table_dims: dict[str, int]  # by table name. The candidates come from `OUTPUT_TABLE` if there is one.
    domains: list[int] | None = None  # the domains that it scores, with one softmax each
    dataset_columns: tuple[str, ...] = ("item", "behavior")
    feature_names: tuple[str, ...] = ("behavior",)  # the event columns in `Batch.features`
    is_behavior_conditioned = False  # whether the queries depend on `Batch.target_behaviors`
    supports_export = True  # requires causality, since the export pads the window on the right
    supports_cuda_graphs = True  # requires that `collate_extras` pads to `Windows.shapes`

    def __init__(self, settings: TrainSettings, catalog: ItemCatalog) -> None:
        super().__init__()
        self.catalog = catalog
        self.behaviors = catalog.select_behaviors(settings.behavior_count)  # those that it reads and predicts
        self.logit_adjustment: LogitAdjustment | None = None  # requires one table and one softmax

    @property
    def output_table(self) -> str:
        return OUTPUT_TABLE if OUTPUT_TABLE in self.table_dims else INPUT_TABLE

    @property
    def softmax_domains(self) -> Sequence[int | None]:
        """The domain of each softmax, where None means all items."""
        return self.domains or (None,)

    @property
    def item_tables(self) -> Sequence[str]:
        """The tables with a row for each item. Any other table has a row for each sequence."""
        return list(self.table_dims)

    @property
    def table_configs(self) -> list[TableConfig]:
        catalog = self.catalog
        return [
            TableConfig(
                name,
                catalog.item_count + 1 if name in self.item_tables else catalog.sequence_count,
                embedding_dim,
                catalog.domain_offsets.tolist(),
            )
            for name, embedding_dim in self.table_dims.items()
        ]

    def forward(self, embeddings: Tensor, batch: Batch) -> Tensor:
        """Encode the windows. A query must not depend on any later event.

        Args:
            embeddings: [T, table_dims[INPUT_TABLE]], the rows of `get_input_indices`.
            batch: The windows' layout and features.

        Returns:
            [N, table_dims[output_table]]. An item's logit is the dot product of a query and the item's row.
        """
        raise NotImplementedError

    def transform_sequences(self, sequences: JaggedSequences) -> JaggedSequences:
        """Filter complete sequences and add columns, before they are cut into windows.

        The result must have `embedding_index`. It may have `is_label`, which is false for an event that is
        only an input.
        """
        if len(self.behaviors) < len(self.catalog.behaviors):
            sequences = sequences.filter_events(np.isin(sequences["behavior"], self.behaviors))
        return sequences.with_columns(embedding_index=self.catalog.to_embedding_indices(sequences["item"]))

    def collate_extras(self, windows: Windows) -> dict[str, Any]:
        """Return `Batch.extras`: a pytree of the further host tensors that `forward` needs."""
        return {}

    def collate(self, windows: Windows) -> Batch:
        return collate(windows, self.feature_names, self.collate_extras(windows))

    def get_input_indices(self, windows: Windows) -> np.ndarray:
        """Return each event's row in `INPUT_TABLE`, [T]."""
        return windows.events["embedding_index"]

    def get_labels(self, windows: Windows) -> Labels:
        query_count = len(windows.query_indices)
        return Labels(np.arange(query_count), windows.gather_queries("label"), np.ones(query_count))

    def get_auxiliary_lookup(self, windows: Windows) -> AuxiliaryLookup | None:
        """Return the embeddings that `compute_auxiliary_loss` needs, or None if there is no such loss."""
        return None

    def compute_auxiliary_loss(
        self, embeddings: Tensor, auxiliary_embeddings: Tensor, batch: Batch
    ) -> Tensor:
        """Return a scalar that is added to the summed cross-entropy.

        Args:
            embeddings: As in `forward`.
            auxiliary_embeddings: [A, *], the rows of `get_auxiliary_lookup`.
            batch: Its `auxiliary_terms` have each row's event and loss weight.
        """
        raise NotImplementedError

    def encode_queries(self, read: ReadEmbeddings, windows: Windows, domain: int | None) -> Tensor:
        """Return the queries [N, *] for ranking `domain`. Training may not have seen these windows."""
        embeddings = read(INPUT_TABLE, self.get_input_indices(windows))
        return self(embeddings, self.collate(windows).to(embeddings.device))

    def get_domain_mask(self, events: JaggedSequences) -> np.ndarray:
        """Return which events are in `domains`."""
        return np.isin(self.catalog.get_item_domains(events["item"]), self.domains or [])


class Backbone(nn.Module):
    """A sequence encoder that ignores behaviors: the BAR paper's representation module."""

    settings_class: ClassVar[type[TrainSettings]] = TrainSettings
    tie_embeddings: ClassVar[bool] = False  # whether its paper takes the candidates from the input table
    supports_export: ClassVar[bool] = True  # see `Model`
    supports_cuda_graphs: ClassVar[bool] = True

    def forward(self, x: Tensor, batch: Batch) -> Tensor:
        """Convert [T, D] to a state for each query [N, D], which must not depend on any later event."""
        raise NotImplementedError

    def collate_extras(self, windows: Windows) -> dict[str, Any]:
        """See `Model.collate_extras`."""
        return {}
