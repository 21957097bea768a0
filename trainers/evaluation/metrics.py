"""Ranking metrics and their confidence intervals."""

import numpy as np

from trainers.evaluation.results import ConfidenceIntervals, Metrics

CUTOFFS = (5, 10, 20)
_Z_SCORE = 1.959964  # for 95%
_MIN_VARIANCE = 1e-20


def compute_case_metrics(ranks: np.ndarray) -> dict[str, np.ndarray]:
    """Compute each case's metrics. A case has one label, so recall is the hit ratio. MRR has no cutoff."""
    hits = {k: ranks <= k for k in CUTOFFS}
    return {
        **{f"hr@{k}": is_hit for k, is_hit in hits.items()},
        **{f"ndcg@{k}": is_hit / np.log2(ranks + 1) for k, is_hit in hits.items()},
        **{f"recall@{k}": is_hit for k, is_hit in hits.items()},
        "mrr": 1 / ranks,
    }


METRIC_NAMES = tuple(compute_case_metrics(np.ones(1)))


def compute_metrics(ranks: np.ndarray) -> Metrics:
    """Compute each metric's mean over the cases."""
    return {name: float(values.mean()) for name, values in compute_case_metrics(ranks).items()}


def compute_confidence_intervals(ranks: np.ndarray, sequence_indices: np.ndarray) -> ConfidenceIntervals:
    """Compute 95% Wilson intervals at the effective sample size.

    The cases of one sequence are correlated, so the variance of the mean is clustered by sequence.
    """
    _, cluster_indices = np.unique(sequence_indices, return_inverse=True)
    cluster_count = int(cluster_indices.max()) + 1
    intervals = {}
    for name, values in compute_case_metrics(ranks).items():
        mean = values.mean()
        variance = np.square(np.bincount(cluster_indices, values - mean)).sum() / len(values) ** 2
        sample_size = mean * (1 - mean) / variance if variance > _MIN_VARIANCE else cluster_count
        intervals[name] = _compute_wilson_interval(mean, sample_size)
    return intervals


def _compute_wilson_interval(mean: float, sample_size: float) -> list[float]:
    shrinkage = _Z_SCORE**2 / sample_size
    center = mean + shrinkage / 2
    half_width = np.sqrt(shrinkage * mean * (1 - mean) + shrinkage**2 / 4)
    bounds = (center - half_width, center + half_width)
    return [float(np.clip(bound / (1 + shrinkage), 0, 1)) for bound in bounds]
