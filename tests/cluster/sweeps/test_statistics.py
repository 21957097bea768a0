"""The statistics of sweeps, against textbook values and simulations."""

import numpy as np
import pytest
from scipy import stats

from cluster.sweeps.statistics import adjust_holm, compute_margin, compute_paired_p_value


def test_compute_margin_matches_t_interval():
    assert compute_margin([1, 2, 3, 4, 5]) == pytest.approx(2.776 * 1.5811 / 5**0.5, rel=1e-3)
    assert compute_margin([1]) is None


def test_adjust_holm_is_monotonic_and_clipped():
    assert adjust_holm([0.04, 0.01, 0.03, 0.005, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.025, 0.9])
    assert adjust_holm([0.6, 0.7]) == [1, 1]
    assert adjust_holm([]) == []


def test_paired_test_matches_t_test_with_one_variance_source():
    rng = np.random.default_rng(0)
    sequence_indices = [np.arange(50)] * 5
    user_effects = rng.normal(0.2, 1, 50)
    seed_effects = rng.normal(0.2, 0.3, 5)

    user_p_value = compute_paired_p_value([user_effects] * 5, sequence_indices)
    assert user_p_value == pytest.approx(stats.ttest_1samp(user_effects, 0).pvalue)
    seed_p_value = compute_paired_p_value([np.full(50, effect) for effect in seed_effects], sequence_indices)
    assert seed_p_value == pytest.approx(stats.ttest_1samp(seed_effects, 0).pvalue)
    assert compute_paired_p_value([np.zeros(50)] * 5, sequence_indices) == 1


@pytest.mark.parametrize(("seed_std", "user_std"), [(0.3, 0), (0, 1), (0.07, 1)])
def test_paired_test_false_positive_rate_and_power(seed_std, user_std):
    rng = np.random.default_rng(1)
    user_indices = np.repeat(np.arange(200), 3)

    def is_significant(effect_size):
        random_effects = rng.normal(0, user_std, 200)[user_indices] + rng.normal(0, seed_std, (5, 1))
        differences = effect_size + random_effects + rng.normal(0, 0.3, (5, 600))
        return compute_paired_p_value(list(differences), [user_indices] * 5) < 0.05

    assert np.mean([is_significant(0) for _ in range(600)]) < 0.07
    assert np.mean([is_significant(0.6) for _ in range(50)]) > 0.8
