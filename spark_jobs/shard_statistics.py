"""Statistics that executors compute for each shard, and that the driver merges into the manifest's counts."""

from collections import Counter
from dataclasses import dataclass, field, fields

import numpy as np
import pyarrow.compute as pc

from footfall_core.dataset.manifest import Counts, Domain, SplitTimes
from footfall_core.types import SPLITS

_QUANTILES = {"min": 0, "median": 0.5, "p90": 0.9, "p99": 0.99, "max": 1}


@dataclass
class ShardStatistics:
    """The statistics of one or more shards. Every field merges with `update`."""

    totals: Counter[str] = field(default_factory=Counter)  # "users", "sessions" and each split's cases
    behaviors: Counter[int] = field(default_factory=Counter)
    train_behaviors: Counter[int] = field(default_factory=Counter)
    sequence_lengths: Counter[int] = field(default_factory=Counter)
    # The keys are `domain * domain_count + next_domain`.
    domain_transitions: Counter[int] = field(default_factory=Counter)
    # Each shard's minimum and maximum time.
    train_time_bounds: set[int] = field(default_factory=set)
    held_out_time_bounds: set[int] = field(default_factory=set)
    test_time_bounds: set[int] = field(default_factory=set)

    def merge(self, other: "ShardStatistics") -> None:
        for statistic in fields(self):
            getattr(self, statistic.name).update(getattr(other, statistic.name))


def compute_histogram(values: np.ndarray) -> Counter[int]:
    distinct_values, counts = pc.value_counts(values).flatten()
    return Counter(dict(zip(distinct_values.to_pylist(), counts.to_pylist(), strict=True)))


def compute_time_bounds(times: np.ndarray) -> set[int]:
    """Return the minimum and maximum of `times`, or an empty set if it is empty."""
    return {int(times.min()), int(times.max())} if len(times) else set()


def compute_counts(
    statistics: ShardStatistics,
    item_event_histogram: Counter[int],
    behaviors: list[str],
    domains: list[Domain],
) -> Counts:
    """Return a manifest's counts. `item_event_histogram` maps an event count to its number of items."""
    return Counts(
        users=statistics.totals["users"],
        items=domains[-1].stop,
        events=statistics.behaviors.total(),
        sessions=statistics.totals["sessions"],
        sequences=statistics.sequence_lengths.total(),
        train_events={name: statistics.train_behaviors[index] for index, name in enumerate(behaviors)},
        behavior_events={name: statistics.behaviors[index] for index, name in enumerate(behaviors)},
        cases={split: statistics.totals[split] for split in SPLITS},
        sequence_length=_summarize_histogram(statistics.sequence_lengths),
        item_events=_summarize_histogram(item_event_histogram),
        domain_switches=_decode_domain_transitions(statistics.domain_transitions, domains),
        times=_merge_time_bounds(statistics),
    )


def _summarize_histogram(histogram: Counter[int]) -> dict[str, float]:
    values, counts = np.array(sorted(histogram.items())).T
    quantiles = np.quantile(values, list(_QUANTILES.values()), weights=counts, method="inverted_cdf")
    return {
        "mean": float(np.average(values, weights=counts)),
        **dict(zip(_QUANTILES, quantiles.tolist(), strict=True)),
    }


def _decode_domain_transitions(transitions: Counter[int], domains: list[Domain]) -> dict[str, dict[str, int]]:
    return {
        domain.name: {
            next_domain.name: transitions[domain_index * len(domains) + next_index]
            for next_index, next_domain in enumerate(domains)
        }
        for domain_index, domain in enumerate(domains)
    }


def _merge_time_bounds(statistics: ShardStatistics) -> SplitTimes | None:
    if not statistics.train_time_bounds or not statistics.held_out_time_bounds:
        return None
    return SplitTimes(
        trained_until=max(statistics.train_time_bounds),
        held_out_from=min(statistics.held_out_time_bounds),
        test_from=min(statistics.test_time_bounds, default=None),
        last=max(statistics.train_time_bounds | statistics.held_out_time_bounds),
    )
