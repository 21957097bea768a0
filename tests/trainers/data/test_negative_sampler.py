"""The logQ correction of the mixed negative sampler."""

from types import SimpleNamespace

import numpy as np
import pytest

from trainers.data.negative_sampler import MixedNegativeSampler


def test_corrected_sample_is_unbiased():
    event_counts = np.arange(1, 31) ** 2
    values = np.random.default_rng(0).random(30)
    catalog = SimpleNamespace(
        cumulative_event_counts=np.cumsum([0, *event_counts]), get_candidate_range=lambda domain: range(5, 30)
    )
    sampler = MixedNegativeSampler(catalog, domain=0, negative_count=16, seed=0)
    samples = map(sampler.sample, range(4000))
    estimates = [values[indices] @ np.exp(logq_correction) for indices, logq_correction in samples]
    assert np.mean(estimates) == pytest.approx(values[5:].sum(), rel=0.02)
