"""Percentiles on Spark, compared with sorting."""

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from spark_jobs.percentiles import compute_time_percentiles


@settings(max_examples=5)
@given(st.lists(st.integers(-(10**15), 10**16) | st.integers(0, 9), min_size=1, max_size=200))
def test_time_percentiles_are_exact(spark, times):
    fractions = [0.3, 0.95]
    events = spark.createDataFrame(pa.table({"time": times}))
    expected = [sorted(times)[int(fraction * len(times))] for fraction in fractions]
    assert compute_time_percentiles(events, fractions) == expected
