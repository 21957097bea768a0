"""The statistics of dropout masks that are slices of one pool."""

import math

import pytest
import torch

from trainers.ops.cpu.dropout import PooledDropout


@pytest.mark.parametrize("probability", [0.01, 0.2, 0.5])
def test_dropout_has_its_probability_in_every_column(probability):
    torch.manual_seed(0)
    output = PooledDropout(probability)(torch.ones(100_001, 8))
    dropped_fractions = (output == 0).float().mean(0)
    torch.testing.assert_close(dropped_fractions, torch.full([8], probability), atol=0.006, rtol=0)
    assert output.max().item() == pytest.approx(1 / (1 - probability), rel=1e-4)
    assert PooledDropout(probability).eval()(output) is output


def test_dropout_masks_are_uncorrelated():
    torch.manual_seed(0)
    dropout = PooledDropout(0.2)
    is_dropped = torch.stack([dropout(torch.ones(50, 64)).flatten() == 0 for _ in range(2000)]).float()
    assert (is_dropped.mean(0) - 0.2).std().item() == pytest.approx(math.sqrt(0.2 * 0.8 / 2000), rel=0.1)
    assert (is_dropped[1:] * is_dropped[:-1]).mean().item() == pytest.approx(0.2**2, rel=0.03)
