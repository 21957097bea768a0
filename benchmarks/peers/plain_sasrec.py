"""A conventional SASRec for a GPU: padded windows, PyTorch's built-in layers, and full logits."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class PlainSasRec(nn.Module):
    """Windows are padded on the right with the index 0."""

    def __init__(self, item_count: int, embedding_dim: int = 64, window: int = 50) -> None:
        super().__init__()
        self.item_embedding = nn.Embedding(item_count + 1, embedding_dim)
        self.position_embedding = nn.Embedding(window, embedding_dim)
        nn.init.normal_(self.item_embedding.weight, std=0.01)
        layer = nn.TransformerEncoderLayer(
            embedding_dim,
            nhead=1,
            dim_feedforward=embedding_dim,
            dropout=0.2,
            batch_first=True,
            norm_first=True,
        )
        self.encoder = nn.TransformerEncoder(
            layer, num_layers=2, norm=nn.LayerNorm(embedding_dim), enable_nested_tensor=False
        )
        self.dropout = nn.Dropout(0.2)
        self.register_buffer("causal_mask", nn.Transformer.generate_square_subsequent_mask(window))

    def forward(self, inputs: Tensor, labels: Tensor, use_bf16: bool) -> Tensor:
        """Return the mean cross-entropy of `inputs` and `labels`, which are both [batch, window]."""
        with torch.autocast("cuda", torch.bfloat16, enabled=use_bf16):
            embeddings = self.item_embedding(inputs) * self.item_embedding.embedding_dim**0.5
            hidden_states = self.dropout(embeddings + self.position_embedding.weight)
            hidden_states = self.encoder(hidden_states, self.causal_mask, is_causal=True)
            logits = hidden_states @ self.item_embedding.weight.T
            return F.cross_entropy(logits.flatten(0, 1), labels.flatten(), ignore_index=0)
