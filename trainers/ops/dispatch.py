"""The choice between an op's CPU kernel and its reference implementation."""

import math

import torch
from torch import Tensor

LOG2_E = 1 / math.log(2)  # kernels keep logits in base 2, since exp2 is several times faster than exp


def should_use_cpu_kernel(tensor: Tensor) -> bool:
    """Return False on a GPU, and while `torch.compile` or the ONNX exporter traces."""
    return tensor.is_cpu and not torch.compiler.is_compiling()
