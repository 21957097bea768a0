"""Computes confidence intervals over seeds, a paired test over seeds and sequences, and Holm's correction."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

SIGNIFICANCE_LEVEL = 0.05


def compute_margin(values: Sequence[float]) -> float | None:
    """Return the half-width of Student's 95% interval for the mean, or None for fewer than two values."""
    if len(values) < 2:
        return None
    return float(stats.t.ppf(1 - SIGNIFICANCE_LEVEL / 2, len(values) - 1) * stats.sem(values))


def compute_paired_p_value(
    differences: Sequence[np.ndarray], sequence_indices: Sequence[np.ndarray]
) -> float:
    """Return the two-sided p-value of the hypothesis that two models have the same mean metric.

    The variance is the sum of that between seeds and that between sequences, since both are random samples.
    The degrees of freedom are Satterthwaite's.

    Args:
        differences: For each seed, [cases] the first model's metric minus the second's.
        sequence_indices: For each seed, [cases] the sequence of each case.
    """
    seed_count = len(differences)
    seed_means = np.array([values.mean() for values in differences])
    residuals = np.concatenate([(values - values.mean()) / len(values) for values in differences])
    _, cluster_indices = np.unique(np.concatenate(sequence_indices), return_inverse=True)
    sequence_residuals = np.bincount(cluster_indices, residuals)
    sequence_count = len(sequence_residuals)
    if sequence_count < 2:
        return 1.0
    seed_variance = seed_means.var(ddof=1) / seed_count
    sequence_variance = np.square(sequence_residuals / seed_count).sum() / (1 - 1 / sequence_count)
    variances = np.array([seed_variance, sequence_variance])
    total_variance = variances.sum()
    absolute_mean = abs(seed_means.mean())
    if total_variance < 1e-24:
        return float(absolute_mean < 1e-12)
    degrees_of_freedom = total_variance**2 / (variances**2 / [seed_count - 1, sequence_count - 1]).sum()
    return float(2 * stats.t.sf(absolute_mean / np.sqrt(total_variance), degrees_of_freedom))


def adjust_holm(p_values: Sequence[float]) -> list[float]:
    """Return `p_values` after Holm's step-down correction, in their original order."""
    order = np.argsort(p_values)
    remaining_counts = np.arange(len(p_values), 0, -1)
    adjusted = np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * remaining_counts)
    return list(adjusted.clip(max=1).tolist())
