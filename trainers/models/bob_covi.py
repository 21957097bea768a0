"""BoB and Covi, the DS-HRNN paper's two latent models. Each domain has one, which reads only that domain."""

from torch import Tensor, nn

from trainers.data.batch import Batch
from trainers.data.catalog import ItemCatalog
from trainers.data.jagged import JaggedSequences
from trainers.models.base import INPUT_TABLE, OUTPUT_TABLE, Model
from trainers.models.layers.embedding import append_bias_selector, get_padded_dim
from trainers.settings import DomainModelSettings, WindowLength


class BobSettings(DomainModelSettings):
    window: WindowLength = 1000  # long enough to approximate all earlier items


class Covi(Model):
    """The query is the embedding of the last item."""

    def __init__(self, settings: DomainModelSettings, catalog: ItemCatalog, domain: int) -> None:
        super().__init__(settings, catalog)
        self.domains = [domain]
        self.table_dims = {INPUT_TABLE: settings.width, OUTPUT_TABLE: get_padded_dim(settings.width)}
        self.dropout = nn.Dropout(settings.dropout)

    def transform_sequences(self, sequences: JaggedSequences) -> JaggedSequences:
        return super().transform_sequences(sequences.filter_events(self.get_domain_mask(sequences)))

    def forward(self, embeddings: Tensor, batch: Batch) -> Tensor:
        return append_bias_selector(self.dropout(batch.layout.gather_queries(embeddings)))


class Bob(Covi):
    """The query is the mean embedding of all items so far: a bag of behaviors."""

    def forward(self, embeddings: Tensor, batch: Batch) -> Tensor:
        sums = batch.layout.buckets.apply_padded(lambda padded: padded.cumsum(1), embeddings)
        return super().forward(sums / (batch.layout.positions[:, None] + 1), batch)
