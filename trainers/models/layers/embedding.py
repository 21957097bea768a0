"""Small dense embeddings, and output biases that are stored as extra columns of a table."""

import torch
from torch import Tensor, nn


def create_embedding_parameter(row_count: int, embedding_dim: int) -> nn.Parameter:
    """Create embeddings for behaviors or positions."""
    return nn.Parameter(torch.randn(row_count, embedding_dim).mul_(0.01))


def get_padded_dim(query_dim: int, bias_count: int = 1) -> int:
    """Return the dimension of an output table with bias columns. TorchRec needs a multiple of 4."""
    dim = query_dim + bias_count
    return dim + -dim % 4


def append_bias_selector(*queries: Tensor, bias_indices: Tensor | None = None, bias_count: int = 1) -> Tensor:
    """Append a one-hot vector, so that the dot product with a table row includes one of the row's biases.

    Args:
        queries: [N, *] each. They are concatenated.
        bias_indices: [N], the bias column of each query. By default the first.
        bias_count: The number of bias columns.

    Returns:
        [N, get_padded_dim(total dimension, bias_count)].
    """
    query_dim = sum(query.shape[1] for query in queries)
    one_hot = queries[0].new_zeros(len(queries[0]), get_padded_dim(query_dim, bias_count) - query_dim)
    if bias_indices is None:
        one_hot[:, 0].fill_(1)
    else:
        one_hot.scatter_(1, bias_indices[:, None], 1)
    return torch.cat([*queries, one_hot], 1)
