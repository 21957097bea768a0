"""Matmuls through the device's fastest library.

Shapes: N rows, which may vary between calls; K the inner dimension; M columns.
"""

import torch
from torch import Tensor

from trainers.ops.cpu.onednn_linear import linear, onednn_matmul, should_use_onednn

__all__ = ["accumulate_matmul", "linear", "matmul"]


def matmul(x: Tensor, weight: Tensor, bias: Tensor | None = None, buffer: Tensor | None = None) -> Tensor:
    """Compute `x @ weight.T + bias` outside autograd.

    Args:
        x: [N, K].
        weight: [M, K], in the dtype of `x`.
        bias: [M].
        buffer: [N, M] memory that the result may use.

    Returns:
        [N, M]. Inputs in bf16 are accumulated and returned in float32.
    """
    if x.dtype == torch.bfloat16:
        if x.is_cpu:
            return matmul(x.float(), weight.float(), bias)  # the same values as on a GPU, without the speed
        output = torch.mm(x, weight.T, out_dtype=torch.float32)
        return output if bias is None else output.add_(bias)
    if should_use_onednn(x, weight):
        return onednn_matmul(x, weight, bias)
    if bias is None:
        return torch.mm(x, weight.T, out=buffer)
    return torch.addmm(bias, x, weight.T, out=buffer)


def accumulate_matmul(total: Tensor, x: Tensor, weight: Tensor) -> None:
    """Compute `total += x @ weight.T` outside autograd.

    Args:
        total: [N, M].
        x: [N, K], where K is constant or a result of `round_row_count`.
        weight: [M, K].
    """
    if x.dtype == total.dtype and not should_use_onednn(x, weight):
        total.addmm_(x, weight.T)
    elif x.is_contiguous():
        total += matmul(x, weight)
    else:
        total += matmul(weight, x).T
