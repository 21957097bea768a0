"""Tensor operations. Each dispatches between a reference in plain PyTorch and a faster kernel."""
