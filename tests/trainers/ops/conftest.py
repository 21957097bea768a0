"""Fixtures that select among the implementations of an op."""

import platform

import pytest
import torch


@pytest.fixture(params=["mkl", "onednn", "reference"])
def backend(request, monkeypatch):
    """Select the CPU kernels with one of the matmul libraries, or the reference implementations.

    The processor determines the library, and both must be correct on any processor.
    """
    if request.param == "onednn" and platform.machine() != "x86_64":
        pytest.skip("oneDNN is only used on x86")
    monkeypatch.setattr("trainers.ops.cpu.onednn_linear.IS_ENABLED", request.param == "onednn")
    if request.param == "reference":
        monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
