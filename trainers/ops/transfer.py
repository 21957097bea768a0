"""Host-to-device copies that do not wait for the work queued on the device."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def to_device(values: np.ndarray, device: torch.device, dtype: torch.dtype = torch.int64) -> Tensor:
    """Copy one array. Inference uses it; a training step copies its `Batch` at once."""
    tensor = torch.as_tensor(values, dtype=dtype)
    if device.type != "cuda":
        return tensor
    # PyTorch does not reuse a pinned block until its copy has finished.
    return tensor.pin_memory().to(device, non_blocking=True)


class DeviceBuffers:
    """Device tensors with the shapes of `tensors`. Each dtype has one allocation, and so needs one copy."""

    def __init__(self, tensors: Sequence[Tensor], device: torch.device) -> None:
        self._buffers = {}
        chunks = {}
        for dtype in {tensor.dtype for tensor in tensors}:
            sizes = [tensor.numel() for tensor in tensors if tensor.dtype == dtype]
            self._buffers[dtype] = torch.empty(sum(sizes), dtype=dtype, device=device)
            chunks[dtype] = iter(self._buffers[dtype].split(sizes))
        self.tensors = [next(chunks[tensor.dtype]).view(tensor.shape) for tensor in tensors]

    def copy_from(self, tensors: Sequence[Tensor]) -> None:
        """Overwrite the device tensors with host `tensors` of the same shapes and dtypes."""
        for dtype, buffer in self._buffers.items():
            staging_buffer = torch.empty(len(buffer), dtype=dtype, pin_memory=buffer.is_cuda)
            torch.cat([tensor.flatten() for tensor in tensors if tensor.dtype == dtype], out=staging_buffer)
            buffer.copy_(staging_buffer, non_blocking=True)
