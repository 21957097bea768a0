"""The columns of a dataset's Parquet files."""

import pyarrow as pa

# The sort keys of a user's events. `row` is the position in the input files, so ties keep file order.
EVENT_ORDER = ("time", "order", "row")

SEQUENCE_SCHEMA = pa.schema(
    {
        "user": pa.string(),
        "item": pa.list_(pa.int32()),  # index into the item table
        "behavior": pa.list_(pa.int8()),  # index into Manifest.behaviors
        "time": pa.list_(pa.int64()),  # Unix microseconds; null for a log without times
        "session": pa.list_(pa.int32()),  # 0, 1, ... in order of first appearance
        "session_ids": pa.list_(pa.string()),  # the id of each session in the log, or null
        "train_end": pa.int32(),  # events[:train_end] are for training
        # A case predicts events[target] from events[:input]. Both are -1 where there is no case.
        "validation_input": pa.int32(),
        "validation_target": pa.int32(),
        "test_input": pa.int32(),
        "test_target": pa.int32(),
    }
)
ITEM_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "domain": pa.string(),
        "events": pa.int64(),
        "train_events": pa.int64(),
        "train_targets": pa.int64(),  # training events with the target behavior
    }
)
