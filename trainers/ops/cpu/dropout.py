"""Dropout whose masks are slices of one fixed array of draws. Fresh draws would take a tenth of a step."""

from functools import cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from trainers.ops.dispatch import should_use_cpu_kernel

_OFFSET_COUNT = 1 << 18  # a mask starts at one of this many offsets
_MIN_LOG2_SIZE = 20


class PooledDropout(nn.Dropout):
    """A replacement for `nn.Dropout`."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return x
        if not should_use_cpu_kernel(x):
            return F.dropout(x, self.p)  # one GPU kernel, whereas the in-place form needs several
        mask = sample_dropout_mask(x, self.p)
        return x.mul_(mask) if self.inplace else x * mask


def sample_dropout_mask(x: Tensor, probability: float) -> Tensor:
    """Return a read-only mask with the shape and dtype of `x`, of zeros and `1 / (1 - probability)`."""
    offset = int(torch.randint(_OFFSET_COUNT, ()))
    pool = _create_mask_pool(probability, max(x.numel().bit_length(), _MIN_LOG2_SIZE), x.dtype)
    return pool[offset : offset + x.numel()].view(x.shape)


@cache
def _create_mask_pool(probability: float, log2_size: int, dtype: torch.dtype) -> Tensor:
    is_retained = np.random.default_rng(0).random(_OFFSET_COUNT + (1 << log2_size), np.float32) >= probability
    return torch.from_numpy(is_retained).to(dtype).div_(1 - probability)
