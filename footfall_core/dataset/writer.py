"""The encoding of sequences and items as Parquet files."""

from typing import Any, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from footfall_core.dataset.schema import ITEM_SCHEMA

# Training assigns entire row groups to 24 lanes, which are balanced with 16 or more row groups each.
_TARGET_ROW_GROUP_COUNT = 384
_MIN_ROW_GROUP_EVENTS = 16
_MAX_ROW_GROUP_EVENTS = 32_768


class RowGroupCounts(TypedDict):
    """The fields of `Shard` that have one count for each row group."""

    sequences: list[int]
    targets: list[int]


def encode_parquet(table: pa.Table, **options: Any) -> bytes:
    """Encode `table` as a zstd-compressed Parquet file. `options` are passed to `pq.write_table`."""
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd", **options)
    return bytes(sink.getvalue())


def encode_items(items: pa.Table) -> bytes:
    table = items.select(ITEM_SCHEMA.names).cast(ITEM_SCHEMA).combine_chunks()
    return encode_parquet(table, use_dictionary=[name for name in ITEM_SCHEMA.names if name != "id"])


def encode_sequences(sequences: pa.Table, dataset_event_count: int) -> tuple[bytes, RowGroupCounts]:
    """Encode one shard. The event count of the entire dataset determines the size of its row groups."""
    starts = _find_row_group_starts(sequences, dataset_event_count)
    sequence_counts = np.diff(starts, append=len(sequences))
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink,
        sequences.schema,
        compression="zstd",
        use_dictionary=False,
        column_encoding={f"{name}.list.element": "DELTA_BINARY_PACKED" for name in ("time", "session")},
        write_statistics=False,
        write_page_checksum=True,
    ) as writer:
        for start, sequence_count in zip(starts, sequence_counts, strict=True):
            writer.write_table(sequences.slice(start, sequence_count), row_group_size=sequence_count)
    label_counts = np.maximum(sequences["train_end"].to_numpy() - 1, 0)
    counts = RowGroupCounts(
        sequences=sequence_counts.tolist(), targets=np.add.reduceat(label_counts, starts).tolist()
    )
    return sink.getvalue().to_pybytes(), counts


def _find_row_group_starts(sequences: pa.Table, dataset_event_count: int) -> np.ndarray:
    """Return the index of each row group's first sequence. A row group starts only at a new user."""
    events_per_group = dataset_event_count // _TARGET_ROW_GROUP_COUNT
    events_per_group = int(np.clip(events_per_group, _MIN_ROW_GROUP_EVENTS, _MAX_ROW_GROUP_EVENTS))
    lengths = pc.list_value_length(sequences["item"]).to_numpy()
    user_indices = sequences["user"].combine_chunks().dictionary_encode().indices
    user_starts = np.flatnonzero(np.diff(user_indices, prepend=-1))
    user_event_offsets = (np.cumsum(lengths) - lengths)[user_starts]
    _, first_user_indices = np.unique(user_event_offsets // events_per_group, return_index=True)
    return np.asarray(user_starts[first_user_indices])
