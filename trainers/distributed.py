"""The process group of a job's workers. A single worker needs none."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from footfall_core.errors import ResourceError


@dataclass(frozen=True)
class DistributedContext:
    """This process's device and rank. Every rank must call the collectives in the same order."""

    device: torch.device
    rank: int = 0
    world_size: int = 1

    @classmethod
    def single_process(cls, device: str = "auto") -> "DistributedContext":
        """Create the context of one worker. `device` is `auto`, `cpu` or `cuda`."""
        if device == "cuda" and not torch.cuda.is_available():
            raise ResourceError("Got device=cuda, and PyTorch finds no GPU. Set device=cpu.")
        if device == "cpu" or not torch.cuda.is_available():
            return cls(torch.device("cpu"))
        return cls(torch.device("cuda", torch.cuda.current_device()))

    @classmethod
    def from_process_group(cls, thread_count: int) -> "DistributedContext":
        """Create the context of this process in the default process group, and set PyTorch's threads."""
        torch.set_num_threads(thread_count)
        device = cls.single_process("cuda" if dist.get_backend() == "nccl" else "cpu").device
        return cls(device, dist.get_rank(), dist.get_world_size())

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    def all_reduce(self, tensor: torch.Tensor) -> torch.Tensor:
        """Sum `tensor` over the ranks in place, and return it."""
        if self.world_size > 1:
            dist.all_reduce(tensor)
        return tensor

    def all_gather_object[Value](self, value: Value) -> list[Value]:
        """Return every rank's `value`, in rank order."""
        if self.world_size == 1:
            return [value]
        values: list[Any] = [None] * self.world_size
        dist.all_gather_object(values, value)
        return values

    def broadcast_object[Value](self, value: Value) -> Value:
        """Return rank 0's `value`."""
        values = [value]
        if self.world_size > 1:
            dist.broadcast_object_list(values, src=0)
        return values[0]

    def barrier(self) -> None:
        """Block until every rank has called."""
        if self.world_size > 1:
            dist.barrier()

    def broadcast_time(self) -> float:
        """Return rank 0's monotonic time, so that all ranks make the same time-based decisions."""
        return self.broadcast_object(time.monotonic())


def init_process_group(init_method: str, rank: int, world_size: int) -> None:
    """Create a gloo process group where no launcher has. `init_method` is a URI that all ranks reach."""
    dist.init_process_group("gloo", init_method, world_size=world_size, rank=rank)


def retain_freed_memory() -> None:
    """Stop glibc from unmapping the memory that a step frees, which the next step would map again.

    After one block of nearly 32 MB is freed, glibc retains up to twice that size for reuse.
    """
    torch.empty(31 << 20, dtype=torch.uint8)


@contextlib.contextmanager
def limit_threads(thread_count: int | None) -> Iterator[None]:
    """Set PyTorch's thread count, and restore the caller's on exit."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count or previous_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)
