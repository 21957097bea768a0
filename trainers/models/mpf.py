"""MPF: Yang et al., "Multi-site User Behavior Modeling and Its Application in Video Recommendation"
(SIGIR 2017). Matrix factorization with a shared user embedding, plus one for each domain.

The input table has a row for each training sequence, which holds all of that sequence's user embeddings.
Shapes: S domains.
"""

from typing import Any

import numpy as np
import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn import functional as F

from trainers.data.batch import Batch
from trainers.data.catalog import ItemCatalog
from trainers.data.collate import Windows, to_index_tensor
from trainers.data.negative_sampler import MixedNegativeSampler
from trainers.models.base import INPUT_TABLE, OUTPUT_TABLE, AuxiliaryLookup, Model, ReadEmbeddings
from trainers.models.bob_covi import BobSettings
from trainers.models.layers.embedding import append_bias_selector, get_padded_dim
from trainers.ops.linear import matmul
from trainers.ops.transfer import to_device

_FOLD_IN_STEPS = 20


class MpfSettings(BobSettings):
    l2: NonNegativeFloat = 0.1
    """The coefficient, for each label, of half the squared norm of its user and item embeddings."""
    weight_decay: NonNegativeFloat = 0


class Mpf(Model):
    supports_cuda_graphs = False
    supports_export = False

    def __init__(self, settings: MpfSettings, catalog: ItemCatalog) -> None:
        super().__init__(settings, catalog)
        self.domains = catalog.trained_domains
        self.dim = settings.width
        self.l2 = settings.l2
        self.table_dims = {
            INPUT_TABLE: (1 + len(catalog.domains)) * self.dim,
            OUTPUT_TABLE: get_padded_dim(self.dim),
        }
        self._fold_in_negatives = {
            domain: MixedNegativeSampler(
                catalog, domain, settings.negatives, settings.seed
            ).sample_or_enumerate()
            for domain in self.domains
        }

    @property
    def item_tables(self) -> list[str]:
        return [OUTPUT_TABLE]

    def get_input_indices(self, windows: Windows) -> np.ndarray:
        return windows.events["sequence"]

    def collate_extras(self, windows: Windows) -> dict[str, Any]:
        domains = self.catalog.get_embedding_domains(windows.gather_queries("label"))
        return {"label_domains": to_index_tensor(domains)}

    def forward(self, embeddings: Tensor, batch: Batch) -> Tensor:
        shared, domain_specific = self._get_user_embeddings(embeddings, batch)
        return append_bias_selector(shared + domain_specific)

    def get_auxiliary_lookup(self, windows: Windows) -> AuxiliaryLookup:
        return AuxiliaryLookup(OUTPUT_TABLE, windows.gather_queries("label"), windows.query_indices)

    def compute_auxiliary_loss(
        self, embeddings: Tensor, auxiliary_embeddings: Tensor, batch: Batch
    ) -> Tensor:
        factors = torch.cat(
            [*self._get_user_embeddings(embeddings, batch), auxiliary_embeddings[:, : self.dim]], 1
        )
        return self.l2 / 2 * factors.square().sum()

    def encode_queries(self, read: ReadEmbeddings, windows: Windows, domain: int | None) -> Tensor:
        """Fold each history in: minimize its mean loss over its user embeddings, with the items fixed."""
        assert domain is not None
        domain_count = len(self.catalog.domains)
        events = windows.events.filter_events(windows.events["embedding_index"] < self.catalog.item_count)
        items = read(OUTPUT_TABLE, events["embedding_index"])[:, : self.dim]
        pair_indices = events.sequence_indices * domain_count + self.catalog.get_item_domains(events["item"])
        sums = items.new_zeros(len(events) * domain_count, self.dim + 1)
        sums.index_add_(0, to_device(pair_indices, items.device), F.pad(items, (0, 1), value=1))
        lengths = to_device(events.lengths.clip(1), items.device)
        means = sums.view(len(events), domain_count, -1) / lengths[:, None, None]
        candidates = {
            candidate_domain: (read(OUTPUT_TABLE, indices), items.new_tensor(logq_correction))
            for candidate_domain, (indices, logq_correction) in self._fold_in_negatives.items()
        }
        users = self._fit_users(means[..., :-1], means[..., -1:], candidates)
        return append_bias_selector(users[:, 0] + users[:, 1 + domain])

    def _fit_users(
        self, observed: Tensor, fractions: Tensor, candidates: dict[int, tuple[Tensor, Tensor]]
    ) -> Tensor:
        """Run Adagrad with momentum, with one step size for each history.

        Args:
            observed: [N, S, D], the sum of a history's item embeddings in each domain, over its length.
            fractions: [N, S, 1], the fraction of its events in each domain.
            candidates: Each domain's candidate embeddings and logQ correction.

        Returns:
            [N, 1 + S, D].
        """
        users = observed.new_zeros(len(observed), 1 + observed.shape[1], self.dim)
        accumulator = observed.new_full((len(observed), 1, 1), 1e-6)
        velocity = torch.zeros_like(users)
        for _ in range(_FOLD_IN_STEPS):
            expected = torch.zeros_like(observed)
            for domain, (embeddings, logq_correction) in candidates.items():
                queries = append_bias_selector(users[:, 0] + users[:, 1 + domain])
                probabilities = matmul(queries, embeddings, logq_correction).softmax(1)
                expected[:, domain] = matmul(probabilities, embeddings.T)[:, : self.dim]
            error = fractions * expected - observed
            shared_gradient = error.sum(1, keepdim=True) + self.l2 * users[:, :1]
            gradient = torch.cat([shared_gradient, error + self.l2 * fractions * users[:, 1:]], 1)
            accumulator += gradient.square().sum((1, 2), keepdim=True)
            velocity = velocity / 2 + gradient / accumulator.sqrt()
            users -= velocity
        return users

    def _get_user_embeddings(self, embeddings: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return each query's shared embedding and the one for its label's domain, [N, D] each."""
        users = batch.layout.gather_queries(embeddings).unflatten(1, (-1, self.dim))
        query_indices = torch.arange(len(users), device=users.device)
        return users[:, 0], users[query_indices, 1 + batch.extras["label_domains"]]
