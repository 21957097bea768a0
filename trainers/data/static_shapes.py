"""Padded sizes of a batch's dimensions, so that one captured or compiled step serves many batches."""

import math
from functools import cached_property

import numpy as np


class Capacity:
    """The padded size of one dimension. It never decreases, and an increase forces a recapture."""

    def __init__(self, is_enabled: bool, has_headroom: bool = True) -> None:
        self._is_enabled = is_enabled
        self._has_headroom = has_headroom
        self._size = 0

    def reserve(self, required_size: int) -> int:
        """Return a multiple of 8 greater than `required_size`, so at least one padding slot exists."""
        if not self._is_enabled:
            return required_size
        if self._size <= required_size:
            headroom = required_size // 16 + 4 * math.isqrt(required_size) if self._has_headroom else 0
            self._size = (required_size + headroom) // 8 * 8 + 8
        return self._size

    def pad(self, values: np.ndarray, fill_value: int = 0) -> np.ndarray:
        """Pad the first axis of `values` to the capacity."""
        if not self._is_enabled:
            return values
        padded = np.full((self.reserve(len(values)), *values.shape[1:]), fill_value, values.dtype)
        padded[: len(values)] = values
        return padded


class StaticShapes:
    """The capacity of each batch dimension. If `is_enabled` is false, nothing is padded."""

    def __init__(self, is_enabled: bool = True) -> None:
        self.is_enabled = is_enabled
        self.events = Capacity(is_enabled)
        self.windows = Capacity(is_enabled)
        self.window_length = Capacity(is_enabled, has_headroom=False)  # most batches reach its upper bound
        self.queries = Capacity(is_enabled)
        self.auxiliary_terms = Capacity(is_enabled)
        self._labels: dict[int | None, Capacity] = {}

    def get_label_capacity(self, domain: int | None) -> Capacity:
        return self._labels.setdefault(domain, Capacity(self.is_enabled))

    @cached_property
    def nested(self) -> "StaticShapes":
        """The shapes of a second batch that a model derives from this one, for the same queries."""
        shapes = StaticShapes(self.is_enabled)
        shapes.queries = self.queries
        return shapes


DYNAMIC_SHAPES = StaticShapes(is_enabled=False)
