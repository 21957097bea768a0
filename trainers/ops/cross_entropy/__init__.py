"""Softmax cross-entropy over many candidates: the op, its reference and its two kernels."""
