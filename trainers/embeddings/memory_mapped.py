"""A table that stays in its checkpoint files. The operating system reads its pages on demand."""

import contextlib
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor

from footfall_core.storage.integrity import StoredFile, read_verified, verify_file
from footfall_core.storage.path import StoragePath
from trainers.distributed import DistributedContext
from trainers.embeddings.base import EmbeddingReader
from trainers.embeddings.sharding import LocalShards


class MemoryMappedEmbeddingTable(EmbeddingReader):
    def __init__(self, shards: dict[int, Tensor]) -> None:
        """`shards` maps a first row index to the rows from there. Together they cover the table."""
        self.shard_group = DistributedContext(torch.device("cpu"))
        self._starts = np.array(sorted(shards))
        self._shards = [
            LocalShards(shards[start], [range(start, start + len(shards[start]))]) for start in sorted(shards)
        ]

    def iter_shards(self, start: int = 0, stop: int = sys.maxsize) -> Iterator[tuple[int, Tensor]]:
        for shard in self._shards:
            yield from shard.iter_shards(start, stop)

    def read(self, indices: np.ndarray) -> Tensor:
        if len(self._shards) == 1:
            return self._shards[0].values.index_select(0, torch.from_numpy(indices))
        shard_indices = self._starts.searchsorted(indices, "right") - 1
        embeddings = torch.empty(len(indices), self._shards[0].values.shape[1])
        for shard_index in np.unique(shard_indices):
            mask = shard_indices == shard_index
            local_indices = indices[mask] - self._starts[shard_index]
            embeddings.numpy()[mask] = self._shards[shard_index].values.numpy()[local_indices]
        return embeddings


def map_tensor_file(directory: StoragePath, file: StoredFile) -> dict[str, Tensor]:
    """Verify a safetensors file and map its tensors. A remote file is first copied to a temporary one."""
    with contextlib.ExitStack() as stack:
        if directory.is_local:
            verify_file(directory, file)
            path = Path((directory / file.name).path)
        else:
            path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="footfall-")), "weights")
            path.write_bytes(read_verified(directory, file))
        with safe_open(path, "pt") as tensor_file:  # the mapping remains valid after the file is deleted
            return {name: tensor_file.get_tensor(name) for name in tensor_file.keys()}  # noqa: SIM118
