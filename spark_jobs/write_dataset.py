"""Write the sequence shards and the item table on the executors."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa
from pyspark import TaskContext
from pyspark.serializers import CloudPickleSerializer
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from footfall_core.dataset.manifest import Shard
from footfall_core.dataset.reader import find_items, read_items
from footfall_core.dataset.writer import encode_items, encode_sequences
from footfall_core.storage.integrity import StoredFile
from spark_jobs.build_sequences import (
    MAX_USER_EVENTS,
    SequenceOptions,
    build_sequences,
    check_user_event_counts,
)
from spark_jobs.committer import DatasetCommitter
from spark_jobs.shard_statistics import ShardStatistics, compute_histogram

_ITEMS_PER_FILE = 1_000_000


def write_items(
    items: DataFrame, item_count: int, committer: DatasetCommitter
) -> tuple[list[StoredFile], Counter[int]]:
    """Write the item table. Return its files, and the number of items with each event count."""

    def write_file(file_index: int, table: pa.Table) -> tuple[StoredFile, Counter[int]]:
        data = encode_items(table.sort_by("index").rename_columns({"item": "id"}))
        file = committer.write_file(f"items-{file_index:05}.parquet", data)
        return file, compute_histogram(table["events"].to_numpy())

    file_count = math.ceil(item_count / _ITEMS_PER_FILE)
    partition_column = F.floor(F.col("index") / _ITEMS_PER_FILE).cast("int")
    results = _map_partitions(items.repartitionById(file_count, partition_column), write_file)
    files = [file for file, _ in results]
    return files, sum((histogram for _, histogram in results), Counter())


def write_sequences(
    events: DataFrame,
    committer: DatasetCommitter,
    options: SequenceOptions,
    *,
    event_count: int,
    events_per_shard: int,
    item_files: list[StoredFile],
    lookup_item_indices: bool,
) -> tuple[list[Shard], ShardStatistics]:
    """Write the shards. Each is a range of user hashes, so the shard count does not affect the order.

    Args:
        events: The output of a recipe, with `behavior` as an index.
        committer: Writes the files.
        options: The definition of sequences, sessions and cases.
        event_count: The number of rows in `events`.
        events_per_shard: The average shard size.
        item_files: The result of `write_items`.
        lookup_item_indices: True if `item` holds ids, which each task looks up in `item_files`.
            False if it already holds indices.

    Returns:
        The non-empty shards in order, and their merged statistics.
    """

    def write_shard(shard_index: int, table: pa.Table) -> tuple[Shard, ShardStatistics]:
        if lookup_item_indices:
            item_ids = read_items(committer.output_directory, item_files, ["id"])["id"]
            item_indices = find_items(table["item"], item_ids)
            table = table.set_column(table.column_names.index("item"), "item", [item_indices])
        sequences, statistics = build_sequences(table, options)
        data, row_group_counts = encode_sequences(sequences, event_count)
        file = committer.write_file(f"sequences-{shard_index:05}.parquet", data)
        return Shard(**file.model_dump(), **row_group_counts), statistics

    shard_count = math.ceil(event_count / events_per_shard)
    user_hash = F.xxhash64("user")
    # Map the hash's top 31 bits to [0, 2**31), then scale that range to [0, shard_count).
    unsigned_hash_prefix = F.shiftright(user_hash, 33) + 2**30
    partition_column = F.shiftright(unsigned_hash_prefix * shard_count, 31).cast("int")
    partitioned_events = events.repartitionById(shard_count, partition_column).withColumn("hash", user_hash)
    shards = []
    merged_statistics = ShardStatistics()
    for shard, shard_statistics in _map_partitions(partitioned_events, write_shard):
        shards.append(shard)
        merged_statistics.merge(shard_statistics)
    return shards, merged_statistics


def _map_partitions[Result](frame: DataFrame, function: Callable[[int, pa.Table], Result]) -> list[Result]:
    """Call `function(partition_index, table)` on each non-empty partition. Return the results in order."""
    serializer = CloudPickleSerializer()

    def map_partition(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        buffered_batches = []
        row_count = 0
        check_threshold = MAX_USER_EVENTS
        for batch in batches:
            buffered_batches.append(batch)
            row_count += len(batch)
            # Reject a user with too many events before the partition exhausts the executor's memory.
            if row_count > check_threshold and "user" in batch.column_names:
                check_user_event_counts(pa.Table.from_batches(buffered_batches)["user"])
                check_threshold *= 2
        task_context = TaskContext.get()
        if task_context and row_count:
            partition_index = task_context.partitionId()
            result = function(partition_index, pa.Table.from_batches(buffered_batches))
            yield pa.record_batch(
                {"partition_index": [partition_index], "result": [serializer.dumps(result)]}
            )

    rows = frame.mapInArrow(map_partition, "partition_index long, result binary").collect()
    return [serializer.loads(row.result) for row in sorted(rows, key=lambda row: row.partition_index)]
