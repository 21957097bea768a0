"""Negatives that all labels of a step share: half uniform, and half by training frequency."""

import numpy as np

from trainers.data.catalog import ItemCatalog
from trainers.seeding import RngStream, create_rng


class MixedNegativeSampler:
    def __init__(self, catalog: ItemCatalog, domain: int | None, negative_count: int, seed: int) -> None:
        """Sample from the items of `domain`, or from all items if it is None."""
        self._candidates = catalog.get_candidate_range(domain)
        self._negative_count = negative_count
        self._seed = seed
        self._cumulative_counts = catalog.cumulative_event_counts[
            self._candidates.start : self._candidates.stop + 1
        ]

    def sample(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        """Return sorted embedding indices, and the logQ correction that makes the partition sum unbiased.

        The first copy of a repeated index carries the weight of all copies. The others' correction is -inf.
        """
        cumulative_counts = self._cumulative_counts
        candidate_count = len(self._candidates)
        negative_count = self._negative_count
        event_count = cumulative_counts[-1] - cumulative_counts[0]
        # Stratified points in [0, 2) sample a popular item about equally often in every step.
        rng = create_rng(self._seed, RngStream.NEGATIVES, step, self._candidates.start)
        points = (np.arange(negative_count) + rng.random(negative_count)) * 2 / negative_count
        uniform_indices = (points[points < 1] * candidate_count).astype(np.int64)
        event_indices = cumulative_counts[0] + ((points[points >= 1] - 1) * event_count).astype(np.int64)
        frequency_indices = cumulative_counts.searchsorted(event_indices, "right") - 1
        indices = np.sort(np.append(uniform_indices, frequency_indices).clip(max=candidate_count - 1))

        unique_indices, first_copies, copy_counts = np.unique(indices, return_index=True, return_counts=True)
        item_event_counts = cumulative_counts[unique_indices + 1] - cumulative_counts[unique_indices]
        probabilities = 0.5 / candidate_count + 0.5 * item_event_counts / event_count
        logq_correction = np.full(negative_count, -np.inf, np.float32)
        logq_correction[first_copies] = np.log(copy_counts / (negative_count * probabilities))
        return indices + self._candidates.start, logq_correction

    def sample_or_enumerate(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the sample of step 0, or all candidates with no correction if they are no more."""
        if len(self._candidates) > self._negative_count:
            return self.sample(0)
        return np.array(self._candidates), np.zeros(len(self._candidates), np.float32)
