"""Parse a log's files on the executors into a DataFrame of events."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark import AccumulatorParam, StorageLevel, TaskContext
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from footfall_core.errors import FootfallError, InputError
from footfall_core.ingest.files import LogFile
from footfall_core.ingest.format_detection import FileFormat
from footfall_core.ingest.reader import ParseSummary, count_behaviors, validate_parse_results
from footfall_core.ingest.splits import InputSplit, compute_splits
from footfall_core.ingest.validation import EventReader, ParseReport
from footfall_core.storage.integrity import StoredFile
from footfall_core.storage.path import StoragePath
from spark_jobs.committer import DatasetCommitter
from spark_jobs.session import create_parallel_map

# A split with this many more bad rows than allowed fails the job before the other splits are parsed.
_MAX_EXTRA_BAD_ROWS = 10_000
_MIN_SPLIT_BYTES = 2 << 20  # a smaller task takes longer to start than to run
_MAX_BATCH_ROWS = 1 << 16

_Task = list[tuple[int, InputSplit]]  # splits with their indices


@dataclass(frozen=True)
class ParsedLog:
    events: DataFrame  # persisted; the caller unpersists it
    row_count: int
    blank_row_count: int
    bad_row_count: int
    behavior_counts: Counter[str]
    bad_row_files: list[StoredFile]

    @property
    def event_count(self) -> int:
        return self.row_count - self.blank_row_count - self.bad_row_count


@dataclass(frozen=True)
class BadRowPolicy:
    """The number of bad rows to allow, and the committer that saves them."""

    max_bad_rows: int
    committer: DatasetCommitter


class _SplitResult(NamedTuple):
    summary: ParseSummary
    bad_row_file: StoredFile | None


class _SplitResultAccumulator(AccumulatorParam[dict[int, _SplitResult]]):
    """Collects results by split index, so that a retried task counts once."""

    def zero(self, value: Any) -> dict[int, _SplitResult]:
        return {}

    def addInPlace(
        self, value1: dict[int, _SplitResult], value2: dict[int, _SplitResult]
    ) -> dict[int, _SplitResult]:
        value1.update(value2)
        return value1


def read_events(
    spark: SparkSession,
    file_formats: Sequence[FileFormat],
    reader: EventReader,
    max_split_bytes: int,
    bad_row_policy: BadRowPolicy | None,
) -> ParsedLog:
    """Parse every row. Raise InputError if there are too many bad rows, or if the times are ambiguous.

    With `bad_row_policy=None`, no bad row is allowed and the error does not suggest `max_bad_rows`.
    """
    total_bytes = sum(file_format.file.size for file_format in file_formats)
    bytes_per_core = total_bytes // spark.sparkContext.defaultParallelism + 1
    split_bytes = min(max_split_bytes, max(bytes_per_core, _MIN_SPLIT_BYTES))
    tasks = _pack_splits(compute_splits(file_formats, split_bytes, create_parallel_map(spark)), split_bytes)
    max_bad_rows = bad_row_policy.max_bad_rows if bad_row_policy else None
    while True:
        events, results = _run_tasks(spark, tasks, reader, bad_row_policy)
        summaries = [result.summary for result in results]
        try:
            resolved_settings = validate_parse_results(summaries, reader.settings, max_bad_rows)
        except FootfallError:
            events.unpersist()
            raise
        if resolved_settings == reader.settings:
            break
        # The rows resolved an ambiguous time format, so parse them again with that format.
        events.unpersist()
        reader = replace(reader, settings=resolved_settings)
    return ParsedLog(
        events,
        row_count=sum(summary.report.row_count for summary in summaries),
        blank_row_count=sum(summary.report.blank_row_count for summary in summaries),
        bad_row_count=sum(summary.bad_row_count for summary in summaries),
        behavior_counts=count_behaviors(summaries),
        bad_row_files=[result.bad_row_file for result in results if result.bad_row_file],
    )


def stage_dataframe(frame: DataFrame, staging_directory: StoragePath) -> list[LogFile]:
    """Write the caller's DataFrame as Parquet, so that it is computed once and its row order is fixed."""

    def write_partition(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        task_context = TaskContext.get()
        batches = iter(batches)
        first_batch = next(batches, None)
        if task_context is None or first_batch is None:
            return
        partition_index = task_context.partitionId()
        filename = f"frame-{partition_index}-{task_context.taskAttemptId()}.parquet"
        with (staging_directory / filename).open_atomic() as file:
            with pq.ParquetWriter(file, first_batch.schema) as writer:
                writer.write_batch(first_batch)
                for batch in batches:
                    writer.write_batch(batch)
            size = file.tell()
        yield pa.record_batch({"partition_index": [partition_index], "filename": [filename], "size": [size]})

    partitions = frame.mapInArrow(
        write_partition, "partition_index long, filename string, size long"
    ).collect()
    return [
        LogFile(
            f"partition {partition_index} of the frame", staging_directory / filename, size, is_staged=True
        )
        for partition_index, filename, size in sorted(partitions)
    ]


def _pack_splits(splits: Sequence[InputSplit], max_task_bytes: int) -> list[_Task]:
    """Pack consecutive splits into tasks, so that many small files do not create as many tasks."""
    tasks: list[_Task] = [[]]
    task_bytes = 0
    for split_index, split in enumerate(splits):
        if task_bytes and task_bytes + split.size_bytes > max_task_bytes:
            tasks.append([])
            task_bytes = 0
        tasks[-1].append((split_index, split))
        task_bytes += split.size_bytes
    return tasks


def _run_tasks(
    spark: SparkSession, tasks: list[_Task], reader: EventReader, bad_row_policy: BadRowPolicy | None
) -> tuple[DataFrame, list[_SplitResult]]:
    """Return the persisted events, and the result of each split in order."""
    results = spark.sparkContext.accumulator({}, _SplitResultAccumulator())

    def parse_partition(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        task_indices = [task_index for batch in batches for task_index in batch["id"].to_pylist()]
        for task_index in task_indices:
            for split_index, split in tasks[task_index]:
                report = ParseReport()
                for event_batch in reader.read(split, split_index, report):
                    yield from pa.Table.from_batches([event_batch]).to_batches(_MAX_BATCH_ROWS)
                bad_row_file = _handle_bad_rows(report, split_index, bad_row_policy)
                results.add({split_index: _SplitResult(ParseSummary.from_report(report), bad_row_file)})

    task_partitions = spark.range(len(tasks), numPartitions=len(tasks))
    events = task_partitions.mapInArrow(parse_partition, from_arrow_schema(reader.schema))
    events = events.persist(StorageLevel.DISK_ONLY)
    try:
        events.count()
    except PySparkException:
        events.unpersist()
        raise
    return events, [results.value[split_index] for task in tasks for split_index, _ in task]


def _handle_bad_rows(report: ParseReport, split_index: int, policy: BadRowPolicy | None) -> StoredFile | None:
    """Save a split's bad rows if `policy` allows that many. Raise InputError if there are far more."""
    bad_rows = report.bad_rows
    max_bad_rows = policy.max_bad_rows if policy else 0
    if len(bad_rows) > max_bad_rows + _MAX_EXTRA_BAD_ROWS:
        raise InputError(
            f"{bad_rows[0]}. It is one of {len(bad_rows):,} bad rows in this input split alone. "
            "Check --source and the settings, or increase max_bad_rows."
        )
    if policy is None or not 0 < len(bad_rows) <= max_bad_rows:
        return None
    lines = [json.dumps(row._asdict(), ensure_ascii=False) + "\n" for row in bad_rows]
    return policy.committer.write_file(f"bad-rows-{split_index:05}.jsonl", "".join(lines).encode())
