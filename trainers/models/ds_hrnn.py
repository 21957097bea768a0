"""DS-HRNN, from "Domain Switch-Aware Holistic Recurrent Neural Network for Modeling Multi-Domain User
Behavior" (WSDM 2019), and the three baseline RNNs of its section 3.2.
"""

from typing import Literal

import numpy as np
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from trainers.data.batch import Batch
from trainers.data.catalog import ItemCatalog
from trainers.data.collate import Windows
from trainers.data.domain_switches import find_domain_returns
from trainers.data.jagged import JaggedSequences
from trainers.models.base import INPUT_TABLE, OUTPUT_TABLE, AuxiliaryLookup, Labels, Model
from trainers.models.layers.embedding import append_bias_selector, get_padded_dim
from trainers.settings import DomainModelSettings


class RnnSettings(DomainModelSettings):
    cell: Literal["gru", "lstm"] = "gru"
    """The recurrent cell."""


class DsHrnnSettings(RnnSettings):
    supplementary: NonNegativeFloat = 0.1
    """The weight of the supplementary loss, lambda_s in the paper."""
    regularizer: NonNegativeFloat = 0.1
    """The weight of the behavior regularizer, lambda_r in the paper."""


class RnnMs(Model):
    """One network that reads every domain's events, with a softmax for each domain."""

    def __init__(self, settings: RnnSettings, catalog: ItemCatalog, domain: int | None = None) -> None:
        super().__init__(settings, catalog)
        dim = settings.width
        self.domains = catalog.trained_domains if domain is None else [domain]
        self.table_dims = {INPUT_TABLE: dim, OUTPUT_TABLE: get_padded_dim(dim)}
        rnn_class = nn.GRU if settings.cell == "gru" else nn.LSTM
        self.rnn = rnn_class(dim, dim, batch_first=True)
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, embeddings: Tensor, batch: Batch) -> Tensor:
        states = batch.layout.buckets.apply_padded(
            lambda padded: self.rnn(padded)[0], self.dropout(embeddings)
        )
        return append_bias_selector(self.dropout(batch.layout.gather_queries(states)))


class RnnMm(RnnMs):
    """One domain's network, which reads every event and predicts only that domain's."""

    def transform_sequences(self, sequences: JaggedSequences) -> JaggedSequences:
        events = super().transform_sequences(sequences)
        return events.with_columns(is_label=self.get_domain_mask(events))


class RnnSm(RnnMs):
    """One domain's network, which reads only that domain's events."""

    def transform_sequences(self, sequences: JaggedSequences) -> JaggedSequences:
        return super().transform_sequences(sequences.filter_events(self.get_domain_mask(sequences)))


class DsHrnn(RnnMs):
    """RNN-MS with two more loss terms at each switch: an input that another domain's event follows."""

    def __init__(self, settings: DsHrnnSettings, catalog: ItemCatalog) -> None:
        super().__init__(settings, catalog)
        self.supplementary_weight = settings.supplementary
        self.regularizer_weight = settings.regularizer

    def transform_sequences(self, sequences: JaggedSequences) -> JaggedSequences:
        """Add the embedding indices of each switch's two terms, or -1. Both may be outside its window."""
        events = super().transform_sequences(sequences)
        embedding_indices = events["embedding_index"]
        exit_indices, return_indices = find_domain_returns(events, self.catalog)
        supplementary_labels, regularizer_indices = np.full((2, events.event_count), -1)
        # The next event in the input's domain, and the last event in the domain that follows the input.
        supplementary_labels[exit_indices] = embedding_indices[return_indices]
        regularizer_indices[return_indices - 1] = embedding_indices[exit_indices]
        return events.with_columns(
            supplementary_label=supplementary_labels, regularizer_index=regularizer_indices
        )

    def get_labels(self, windows: Windows) -> Labels:
        """Return the terms of L and of lambda_s L_s."""
        labels = windows.gather_queries("supplementary_label")
        query_indices = np.flatnonzero((labels >= 0) & (self.supplementary_weight > 0))
        weights = np.full(len(query_indices), self.supplementary_weight)
        supplementary = Labels(query_indices, labels[query_indices], weights)
        return Labels(*map(np.concatenate, zip(super().get_labels(windows), supplementary, strict=True)))

    def get_auxiliary_lookup(self, windows: Windows) -> AuxiliaryLookup | None:
        if not self.regularizer_weight:
            return None
        indices = windows.gather_queries("regularizer_index")
        return AuxiliaryLookup(INPUT_TABLE, indices[indices >= 0], windows.query_indices[indices >= 0])

    def compute_auxiliary_loss(
        self, embeddings: Tensor, auxiliary_embeddings: Tensor, batch: Batch
    ) -> Tensor:
        """Return lambda_r L_r."""
        terms = batch.auxiliary_terms
        assert terms is not None
        distances = (auxiliary_embeddings - embeddings.index_select(0, terms.event_indices)).norm(dim=1)
        return self.regularizer_weight * distances @ terms.loss_weights
