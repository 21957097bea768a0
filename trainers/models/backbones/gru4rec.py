"""GRU4Rec: Hidasi and Karatzoglou, "Recurrent Neural Networks with Top-k Gains" (CIKM 2018).

One GRU layer over item embeddings, trained with the full softmax, as the BAR paper uses it.
"""

from torch import Tensor, nn

from trainers.data.batch import Batch
from trainers.models.base import Backbone
from trainers.settings import TrainSettings


class Gru4Rec(Backbone):
    def __init__(self, settings: TrainSettings) -> None:
        super().__init__()
        self.dropout = nn.Dropout(settings.dropout)
        self.gru = nn.GRU(settings.width, settings.width, batch_first=True)

    def forward(self, x: Tensor, batch: Batch) -> Tensor:
        states = batch.layout.buckets.apply_padded(lambda padded: self.gru(padded)[0], self.dropout(x))
        return self.dropout(batch.layout.gather_queries(states))
