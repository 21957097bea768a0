"""Float32 matmuls through oneDNN, for AMD cores with AVX-512.

PyTorch sends them to MKL, which does not use AVX-512 on those cores. oneDNN ships in the same wheel and does,
but spends milliseconds on each new shape, so row counts are rounded up. On Intel cores MKL is faster.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from trainers.ops.dispatch import should_use_cpu_kernel

IS_ENABLED = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and "Intel" not in torch.cpu.get_capabilities().get("cpu_name", "")
)
_MIN_MULTIPLICATIONS = 1 << 20  # below this, the call overhead exceeds the gain


def should_use_onednn(x: Tensor, weight: Tensor) -> bool:
    return (
        IS_ENABLED
        and should_use_cpu_kernel(x)
        and x.dtype == torch.float32
        and x.dim() == 2
        and len(x) * weight.numel() >= _MIN_MULTIPLICATIONS
    )


def round_row_count(row_count: int) -> int:
    """Round up to one of 16 values between successive powers of two, if oneDNN is enabled."""
    if not IS_ENABLED:
        return row_count
    multiple = max(16, 1 << max(row_count.bit_length() - 5, 0))
    return row_count + -row_count % multiple


def onednn_matmul(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `x @ weight.T + bias` outside autograd."""
    if not weight.T.is_contiguous():  # oneDNN is a thousand times slower on a strided weight
        weight = weight.contiguous()
    row_count = len(x)
    padding = round_row_count(row_count) - row_count
    padded = F.pad(x, (0, 0, 0, padding)) if padding else x
    output: Tensor = torch.ops.mkldnn._linear_pointwise.default(padded, weight, bias, "none", [], "")
    return output.resize_(row_count, len(weight))  # autograd forbids in-place changes to a slice


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `F.linear(x, weight, bias)`, which is also the reference."""
    if should_use_onednn(x, weight):
        return OneDnnLinearFunction.apply(x, weight, bias)
    return F.linear(x, weight, bias)


class OneDnnLinearFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return onednn_matmul(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        x, weight = ctx.saved_tensors
        gradient = output_gradients[0].contiguous()
        bias_gradient = gradient.sum(0) if ctx.needs_input_grad[2] else None
        return onednn_matmul(gradient, weight.T), gradient.T @ x, bias_gradient
