"""Exact percentiles of event times. Spark's `approxQuantile` would depend on the partitioning."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from footfall_core.errors import InputError

_BINS_PER_RANGE = 4096


class _Search(NamedTuple):
    """The state of the search for one percentile."""

    min_time: int
    max_time: int
    offset: int  # of the percentile among the sorted times in [min_time, max_time]

    @property
    def is_finished(self) -> bool:
        return self.min_time == self.max_time


class _Bin(NamedTuple):
    min_time: int
    max_time: int
    event_count: int


def compute_time_percentiles(events: DataFrame, fractions: Sequence[float]) -> list[int]:
    """Return the time at index `floor(fraction * event_count)` in sorted order, for each fraction.

    Each pass over `events` computes a histogram, and narrows every search to one of its bins.
    """
    event_count, min_time, max_time = events.agg(F.count("*"), F.min("time"), F.max("time")).collect()[0]
    searches = [_Search(min_time, max_time, int(fraction * event_count)) for fraction in fractions]
    while time_ranges := {
        (search.min_time, search.max_time) for search in searches if not search.is_finished
    }:
        bins = _compute_bins(events, time_ranges)
        searches = [search if search.is_finished else _narrow_search(search, bins) for search in searches]
    return [search.min_time for search in searches]


def _compute_bins(events: DataFrame, time_ranges: Collection[tuple[int, int]]) -> list[_Bin]:
    """Return the non-empty histogram bins of disjoint, inclusive `time_ranges`, sorted by time."""
    time = F.col("time")
    bin_starts = []
    for min_time, max_time in time_ranges:
        bin_width = (max_time - min_time) // _BINS_PER_RANGE + 1
        bin_starts.append(F.when(time.between(min_time, max_time), time - (time - min_time) % bin_width))
    bin_start = F.coalesce(*bin_starts)
    histogram = (
        events.where(bin_start.isNotNull()).groupBy(bin_start).agg(F.min(time), F.max(time), F.count("*"))
    )
    return sorted(_Bin(*row[1:]) for row in histogram.collect())


def _narrow_search(search: _Search, bins: Sequence[_Bin]) -> _Search:
    offset = search.offset
    for time_bin in bins:
        if search.min_time <= time_bin.min_time <= search.max_time:
            if offset < time_bin.event_count:
                return _Search(time_bin.min_time, time_bin.max_time, offset)
            offset -= time_bin.event_count
    raise InputError("The log changed while it was read. Run again on a copy that is not being written.")
