"""The grouped top-k against a full sort."""

import math

import torch
from hypothesis import given
from hypothesis import strategies as st

from trainers.ops.topk import topk


@given(
    row_count=st.integers(0, 5),
    column_count=st.integers(1, 3000) | st.integers(16_384, 20_000),
    k=st.integers(1, 30),
    distinct_count=st.sampled_from([3, 10**6]),
)
def test_topk_matches_sort(row_count, column_count, k, distinct_count):
    torch.manual_seed(column_count)
    scores = torch.randint(distinct_count, (row_count, column_count)).float().log()  # with ties and -inf
    scores[:1, column_count // 2] = math.nan
    values, indices = topk(scores, k)
    expected = scores.sort(descending=True).values[:, :k]
    torch.testing.assert_close(values, expected, equal_nan=True)
    torch.testing.assert_close(scores.gather(1, indices), expected, equal_nan=True)
    assert all(len(set(row)) == len(row) for row in indices.tolist())
