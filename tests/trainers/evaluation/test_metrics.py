"""Confidence intervals, compared with tabulated Wilson intervals."""

import numpy as np
import pytest

from trainers.evaluation.metrics import compute_confidence_intervals

RANKS = np.array([1.0] * 20 + [99.0] * 80)
WILSON_20_OF_100 = [0.1334, 0.2888]


def test_confidence_interval_matches_wilson():
    actual = compute_confidence_intervals(RANKS, np.arange(100))["hr@10"]
    assert actual == pytest.approx(WILSON_20_OF_100, abs=1e-4)


def test_confidence_interval_counts_identical_cases_of_sequence_once():
    actual = compute_confidence_intervals(RANKS.repeat(5), np.arange(100).repeat(5))["hr@10"]
    assert actual == pytest.approx(WILSON_20_OF_100, abs=1e-4)


def test_confidence_interval_has_positive_width_without_hits():
    actual = compute_confidence_intervals(RANKS[20:], np.arange(80))["hr@10"]
    assert actual == pytest.approx([0, 3.8415 / 83.8415], abs=1e-4)
