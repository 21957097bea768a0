"""Read a complete log: list and stage its files, detect their formats, and validate the parse results."""

import logging
import tempfile
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from footfall_core.errors import InputError
from footfall_core.ingest.files import LogFile, find_files, stage_file
from footfall_core.ingest.format_detection import FileFormat, detect_format
from footfall_core.ingest.settings import ReadSettings
from footfall_core.ingest.sources import Source
from footfall_core.ingest.splits import InputSplit, MapFunction, compute_splits
from footfall_core.ingest.time_formats import resolve_time_format
from footfall_core.ingest.validation import EventReader, ParseReport, check_behavior_count
from footfall_core.storage.path import StoragePath

logger = logging.getLogger(__name__)

_SPLIT_BYTES = 32 << 20
_FRAME_ROW_GROUP_SIZE = 1 << 18
_DETECTION_THREAD_COUNT = 16  # detection takes a request or two per file on object storage


@dataclass(frozen=True)
class ParseSummary:
    """A split's report with only its first bad row, which is small enough to send to the driver."""

    report: ParseReport
    bad_row_count: int

    @classmethod
    def from_report(cls, report: ParseReport) -> Self:
        return cls(replace(report, bad_rows=report.bad_rows[:1]), len(report.bad_rows))


def is_frame(log: Any) -> bool:
    """Return whether `log` is an in-memory table, such as a pandas, Polars or Arrow one."""
    return hasattr(log, "__arrow_c_stream__")


def list_files(log: Any, source: Source, staging_directory: StoragePath) -> list[LogFile]:
    """Return the files of a path or a list of paths. A frame is written to `staging_directory` as Parquet."""
    if not is_frame(log):
        return find_files(log if isinstance(log, list | tuple) else [log], source)
    try:
        table = pa.table(log)
    except (pa.ArrowException, OverflowError) as error:
        raise InputError(
            f"The frame does not convert to Arrow: {error}. Give each column one type."
        ) from None
    path = staging_directory / "frame.parquet"
    with path.open_atomic() as stream:
        pq.write_table(table, stream, row_group_size=_FRAME_ROW_GROUP_SIZE)
        return [LogFile("the frame", path, stream.tell(), is_staged=True)]


def stage_files(
    files: Sequence[LogFile], staging_directory: StoragePath, encoding: str, map_function: MapFunction = map
) -> list[LogFile]:
    """Return `files`, with each compressed or non-UTF-8 one replaced by a copy in `staging_directory`."""
    tasks = [
        (file, staging_directory / f"unpacked-{index}")
        for index, file in enumerate(files)
        if file.needs_staging(encoding)
    ]

    def run_task(task: tuple[LogFile, StoragePath]) -> LogFile:
        file, destination = task
        return stage_file(file, destination, encoding)

    staged_files = {file.name: file for file in map_function(run_task, tasks)}
    return [staged_files.get(file.name, file) for file in files]


def detect_formats(files: Sequence[LogFile], source: Source, settings: ReadSettings) -> list[FileFormat]:
    """Return the formats of the `files` that are not empty."""
    with ThreadPoolExecutor(_DETECTION_THREAD_COUNT) as executor:
        file_formats = executor.map(lambda file: detect_format(file, source, settings), files)
        return [file_format for file_format in file_formats if file_format]


def validate_parse_results(
    summaries: Sequence[ParseSummary], settings: ReadSettings, max_bad_rows: int | None
) -> ReadSettings:
    """Check the conditions that apply to the log's splits together.

    Args:
        summaries: The summary of each split, in input order.
        settings: The settings that the splits were read with.
        max_bad_rows: The number of allowed bad rows. None allows none, and omits the setting from the error.

    Returns:
        The settings to read the log with. If they differ from `settings`, it must be read again.

    Raises:
        InputError: The log has too many bad rows or behaviors, or ambiguous times.
    """
    _check_bad_rows(summaries, max_bad_rows)
    check_behavior_count(len(count_behaviors(summaries)), "The log")
    time_format_examples: dict[str, str] = {}
    for summary in reversed(summaries):  # so that the earliest example is kept
        time_format_examples |= summary.report.time_format_examples
    return resolve_time_format(time_format_examples, settings)


def count_behaviors(summaries: Sequence[ParseSummary]) -> Counter[str]:
    return sum((summary.report.behavior_counts for summary in summaries), Counter())


def read_table(log: Any, source: Source, settings: ReadSettings) -> tuple[pa.Table, set[str]]:
    """Read a small log in this process.

    Args:
        log: A path, a list of paths or a frame.
        source: The log's schema.
        settings: The log's format.

    Returns:
        The events in `EventReader.schema`, and the roles that the first file has columns for.
    """
    with tempfile.TemporaryDirectory(prefix="footfall-") as temporary_directory:
        staging_directory = StoragePath.from_uri(temporary_directory)
        files = stage_files(list_files(log, source, staging_directory), staging_directory, settings.encoding)
        file_formats = detect_formats(files, source, settings)
        if not file_formats:
            raise InputError(f"{files[0].name} is empty. It needs a header and rows.")
        splits = compute_splits(file_formats, _SPLIT_BYTES)
        reader = EventReader.from_formats(file_formats, source, settings, unused_roles=("domain", "category"))
        logger.info(file_formats[0].describe_columns(reader.roles))
        table, resolved_settings = _read_splits(splits, reader)
        if resolved_settings != settings:
            table, _ = _read_splits(splits, replace(reader, settings=resolved_settings))
        return table, set(file_formats[0].column_mapping)


def _check_bad_rows(summaries: Sequence[ParseSummary], max_bad_rows: int | None) -> None:
    bad_row_count = sum(summary.bad_row_count for summary in summaries)
    if bad_row_count <= (max_bad_rows or 0):
        return
    first_bad_row = next(row for summary in summaries for row in summary.report.bad_rows)
    hint = "Fix the row" if bad_row_count == 1 else f"It is the first of {bad_row_count:,} bad rows. Fix them"
    if max_bad_rows is not None:
        pronoun = "it" if bad_row_count == 1 else "them"
        hint += f", or allow {pronoun} with max_bad_rows={bad_row_count}"
    raise InputError(f"{first_bad_row}. {hint}.")


def _read_splits(splits: Sequence[InputSplit], reader: EventReader) -> tuple[pa.Table, ReadSettings]:
    batches: list[pa.RecordBatch] = []
    summaries = []
    for split_index, split in enumerate(splits):
        report = ParseReport()
        batches += reader.read(split, split_index, report)
        summaries.append(ParseSummary.from_report(report))
    resolved_settings = validate_parse_results(summaries, reader.settings, max_bad_rows=None)
    return pa.Table.from_batches(batches, reader.schema), resolved_settings
