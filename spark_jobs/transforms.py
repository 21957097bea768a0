"""The transforms that recipes apply. Each maps a DataFrame of events to a DataFrame of events.

Events have the columns `user`, `item`, `behavior` and `row`, and some of `time`, `order` and `session`.
Times are Unix microseconds. `sequence_keys` are the columns that identify a sequence. A recipe's last
transform adds `period`: 0 for training, 1 for validation and 2 for test.
"""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame, Window, WindowSpec
from pyspark.sql import functions as F

from footfall_core.dataset.schema import EVENT_ORDER
from footfall_core.errors import InputError
from spark_jobs.percentiles import compute_time_percentiles


def keep_between(events: DataFrame, start_time: int, stop_time: int) -> DataFrame:
    """Keep the events in `[start_time, stop_time)`."""
    return events.where((F.col("time") >= start_time) & (F.col("time") < stop_time))


def drop_between(events: DataFrame, start_time: int, stop_time: int) -> DataFrame:
    """Drop the events in `[start_time, stop_time)`."""
    return events.where((F.col("time") < start_time) | (F.col("time") >= stop_time))


def keep_behaviors(events: DataFrame, behaviors: Sequence[str]) -> DataFrame:
    return events.where(F.col("behavior").isin(*behaviors))


def merge_behaviors(events: DataFrame, behavior: str) -> DataFrame:
    """Replace every event's behavior with `behavior`."""
    return events.withColumn("behavior", F.lit(behavior))


def assign_sessions(events: DataFrame, gap_microseconds: int) -> DataFrame:
    """Add a `session` column. A gap longer than `gap_microseconds` starts a user's next session."""
    if "time" not in events.columns:
        return events.withColumn("session", F.lit("0"))
    user_window = _create_ordered_window(events, ["user"])
    is_session_start = F.col("time") - F.lag("time").over(user_window) > gap_microseconds
    events = events.withColumn("session", is_session_start.cast("int"))
    session_index = F.coalesce(F.sum("session").over(_limit_to_current_row(user_window)), F.lit(0))
    return events.withColumn("session", session_index.cast("string"))


def drop_duplicate_events(events: DataFrame, sequence_keys: Sequence[str]) -> DataFrame:
    """Keep the first event of each (sequence, item, behavior)."""
    occurrence = F.row_number().over(_create_ordered_window(events, [*sequence_keys, "item", "behavior"]))
    return events.withColumn("occurrence", occurrence).where("occurrence = 1").drop("occurrence")


def drop_rare_items(events: DataFrame, behavior: str, min_count: int) -> DataFrame:
    """Drop the items with fewer than `min_count` events of `behavior`."""
    item_counts = events.groupBy("item").agg(_count_events(behavior).alias("event_count"))
    frequent_items = item_counts.where(F.col("event_count") >= min_count)
    return events.join(frequent_items, "item", "left_semi")


def drop_short_sequences(
    events: DataFrame, sequence_keys: Sequence[str], behavior: str | None, min_count: int
) -> DataFrame:
    """Drop the sequences with fewer than `min_count` events of `behavior`. None counts every behavior."""
    event_count = _count_events(behavior).over(Window.partitionBy(*sequence_keys))
    events = events.withColumn("event_count", event_count)
    return events.where(F.col("event_count") >= min_count).drop("event_count")


def hold_out_last_two(events: DataFrame, sequence_keys: Sequence[str], behavior: str) -> DataFrame:
    """Start validation and test at a sequence's last two events of `behavior`, if it has at least three."""
    total_count, running_count = _count_sequence_events(events, sequence_keys, behavior)
    period = F.when(total_count < 3, 0).otherwise(F.greatest(running_count - total_count + 2, F.lit(0)))
    return events.withColumn("period", period.cast("byte"))


def hold_out_last(events: DataFrame, sequence_keys: Sequence[str], event_count: int) -> DataFrame:
    """Assign a sequence's last `event_count` events to period 1."""
    total_count, running_count = _count_sequence_events(events, sequence_keys, behavior=None)
    return events.withColumn("period", (total_count - running_count < event_count).cast("byte"))


def split_by_time(events: DataFrame, validation_cut: float, test_cut: float) -> DataFrame:
    """Start validation and test at two percentiles of time. An event at a cut is in the later period."""
    time = F.col("time")
    validation_start, test_start = compute_time_percentiles(events, [validation_cut, test_cut])
    if validation_start == test_start:
        # One timestamp can cover both percentiles, such as a sale day in a log with daily resolution.
        validation_start = events.where(time < test_start).agg(F.max(time)).collect()[0][0]
    if validation_start is None or events.where(time < validation_start).isEmpty():
        raise InputError(
            f"The log has too few distinct times to split at validation_cut={validation_cut} and "
            f"test_cut={test_cut}: no training event remains. Use --recipe next-item, or increase the cuts."
        )
    period = (time >= validation_start).cast("byte") + (time >= test_start).cast("byte")
    return events.withColumn("period", period)


def _count_events(behavior: str | None) -> Column:
    """Return the aggregate that counts the events of `behavior`. None counts every behavior."""
    return F.count_if(F.lit(True) if behavior is None else F.col("behavior") == behavior)


def _count_sequence_events(
    events: DataFrame, sequence_keys: Sequence[str], behavior: str | None
) -> tuple[Column, Column]:
    """Return a sequence's total and running counts of `behavior`. Both window frames take linear time."""
    window = _create_ordered_window(events, sequence_keys)
    unbounded_window = window.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing)
    event_count = _count_events(behavior)
    return event_count.over(unbounded_window), event_count.over(_limit_to_current_row(window))


def _create_ordered_window(events: DataFrame, partition_keys: Sequence[str]) -> WindowSpec:
    sort_keys = [name for name in EVENT_ORDER if name in events.columns]
    return Window.partitionBy(*partition_keys).orderBy(*sort_keys)


def _limit_to_current_row(window: WindowSpec) -> WindowSpec:
    return window.rowsBetween(Window.unboundedPreceding, Window.currentRow)
