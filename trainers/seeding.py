"""Every random draw is a function of the run's seed, a stream and counters, so no RNG state is saved."""

import zlib
from enum import StrEnum

import numpy as np
import torch


class RngStream(StrEnum):
    """The values are hashed into seeds. Changing one changes the results of stored runs."""

    ROW_GROUP_ASSIGNMENT = "deal"
    WINDOWS = "windows"
    NEGATIVES = "negatives"
    DROPOUT = "dropout"
    PARAMETERS = "layers"
    TABLE = "table"  # followed by a space and the table's name
    VALIDATION_SPLIT = "halves"


def create_rng(seed: int, stream: str, *counters: int) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(stream.encode()), *counters])


def derive_seed(seed: int, stream: str, *counters: int) -> int:
    """Return a seed for a PyTorch generator."""
    return int(create_rng(seed, stream, *counters).integers(1 << 63))


def seed_device(device: torch.device, seed: int) -> None:
    """Seed one device. `torch.manual_seed` seeds every device type, which takes longer than a small step."""
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
    else:
        torch.default_generator.manual_seed(seed)
