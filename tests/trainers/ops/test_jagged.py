"""The conversion between jagged windows and padded buckets."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.models import create_layout
from tests.helpers.reference import assert_matches_formula


@pytest.mark.parametrize("backend", ["mkl", "reference"], indirect=True)
@given(lengths=st.lists(st.integers(1, 4) | st.integers(1, 200), min_size=1, max_size=60))
def test_apply_padded_matches_separate_windows(backend, lengths):
    buckets = create_layout(lengths).buckets
    assert_matches_formula(
        lambda x: buckets.apply_padded(lambda padded: padded.cumsum(1), x),
        lambda x: torch.cat([window.cumsum(0) for window in x.split(lengths)]),
        [torch.randn(sum(lengths), 2)],
    )
