"""A learned bias for the distance between two events, in logarithmic buckets."""

import math

import numpy as np
import torch
from torch import Tensor, nn

# Adam moves a weight by about the learning rate in a step, and a bias must reach several units.
_BIAS_SCALE = 4
_BUCKETS_PER_DOUBLING = 3


class RelativePositionBias(nn.Module):
    def __init__(self, window: int) -> None:
        super().__init__()
        log_distances = (_BUCKETS_PER_DOUBLING * np.log2(np.arange(window) + 1)).astype(int)
        _, bucket_indices = np.unique(log_distances, return_inverse=True)
        self.bucket_indices: Tensor
        self.register_buffer("bucket_indices", torch.from_numpy(bucket_indices), persistent=False)
        self.weight = nn.Parameter(torch.zeros(bucket_indices[-1] + 1))

    def forward(self, distances: Tensor) -> Tensor:
        """Convert distances [T] to biases [T]. A distance beyond the window uses the last bucket."""
        bucket_indices = self.bucket_indices[distances.clamp(max=len(self.bucket_indices) - 1)]
        return _BIAS_SCALE * self.weight.index_select(0, bucket_indices)

    def compute_causal_matrix(self, length: int) -> Tensor:
        """Return [L, L]: the bias from each row's event to each column's, or -inf for a later one."""
        positions = torch.arange(length, device=self.weight.device)
        biases = torch.cat([self.weight.new_full((1,), -math.inf), self(positions)])
        indices = (positions[:, None] + 1 - positions).clamp(min=0)
        return biases.index_select(0, indices.flatten()).view(length, length)
