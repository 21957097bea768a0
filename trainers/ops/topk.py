"""Row-wise top-k. On a CPU, `topk` is much slower for each element than `amax`."""

import math

import torch
from torch import Tensor

_MIN_GROUP_SIZE = 4
_MIN_COLUMN_COUNT = 16_384  # on narrower rows, `Tensor.topk` is as fast


def topk(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Compute `scores.topk(k)`, which is also the reference.

    The k largest elements of a row lie in the k groups of columns with the largest maxima.

    Args:
        scores: [N, M].
        k: Reduced to M if it is larger.

    Returns:
        The values in descending order and their column indices, [N, k] each.
    """
    row_count, column_count = scores.shape
    group_size = math.isqrt(column_count // k)
    if column_count < _MIN_COLUMN_COUNT or group_size < _MIN_GROUP_SIZE:
        return scores.topk(min(k, column_count))
    group_count = column_count // group_size
    grouped_count = group_size * group_count
    # Group g has the columns g, g + group_count, g + 2 * group_count, and so on.
    group_maxima = scores[:, :grouped_count].unflatten(1, (group_size, group_count)).amax(1)
    top_groups = group_maxima.topk(k, sorted=False).indices
    columns = torch.arange(column_count, device=scores.device)
    group_columns = top_groups[:, None] + columns[:grouped_count:group_count, None]
    remaining_columns = columns[grouped_count:].expand(row_count, -1)
    candidate_columns = torch.cat([group_columns.flatten(1), remaining_columns], 1)
    values, indices = scores.gather(1, candidate_columns).topk(k)
    return values, candidate_columns.gather(1, indices)
