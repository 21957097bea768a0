"""Matmuls through MKL and through oneDNN."""

import pytest
import torch
from torch.nn import functional as F

from tests.helpers.reference import assert_matches_formula
from trainers.ops.linear import linear, matmul


@pytest.mark.parametrize("backend", ["mkl", "onednn"], indirect=True)
@pytest.mark.parametrize("row_count", [3, 777, 1024])
def test_linear_matches_pytorch(backend, row_count):
    inputs = [torch.randn(row_count, 64), torch.randn(48, 64), torch.randn(48)]
    assert_matches_formula(linear, F.linear, inputs)


@pytest.mark.parametrize("backend", ["onednn"], indirect=True)
def test_matmul_avoids_onednn_reference_kernel_for_strided_weight(backend, capfd):
    x = torch.randn(256, 64)
    weight = torch.randn(256, 65)[:, :64]
    with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
        output = matmul(x, weight)
    kernels = [line for line in capfd.readouterr().out.splitlines() if ",inner_product," in line]
    assert kernels
    assert not [line for line in kernels if ",ref" in line]
    torch.testing.assert_close(output, x @ weight.T, atol=1e-4, rtol=1e-4)
