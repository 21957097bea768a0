"""Divide files into input splits of complete rows, which can be read in parallel.

A quoted field may contain line breaks, so not every line ends a row. Each byte range of a file is scanned
independently for both initial states, inside and outside a quoted field. The driver then propagates the
true state from the start of the file.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from footfall_core.ingest.format_detection import MAX_LINE_BYTES, FileFormat, make_line_too_long_error

# The built-in `map`, or a parallel equivalent on Spark.
MapFunction = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]

QUOTED_FIELD_PATTERN = rb'"(?:[^"]++|"")*+"'
_LINE_END_PATTERN = rb"\r\n?|\n"
_PARQUET_ROW_BYTES = 32  # about a row's size as text, so that one setting sizes both kinds of split


@dataclass(frozen=True)
class InputSplit:
    """A range of one file: byte offsets for text, and row group indices for Parquet."""

    file_format: FileFormat
    start: int
    stop: int
    first_line: int  # the 1-based number of the first line, or of the first Parquet row

    @property
    def size_bytes(self) -> int:
        """The size of the range as text. For Parquet it is an estimate."""
        if self.file_format.kind == "parquet":
            return _PARQUET_ROW_BYTES * sum(self.file_format.row_group_sizes[self.start : self.stop])
        return self.stop - self.start


class _ByteRange(NamedTuple):
    file_format: FileFormat
    start: int
    stop: int


class _RowBoundary(NamedTuple):
    """The start of a row, relative to the first line of a byte range."""

    byte_offset: int
    line_offset: int


@dataclass(frozen=True)
class _ScanResult:
    """A summary of the lines that start within a byte range.

    Attributes:
        start: The file offset of the first of the lines.
        ends_quoted: Whether they end inside a quoted field, indexed by whether they start inside one.
        first_row_if_quoted: Their first row boundary if they start inside a quoted field.
    """

    start: int
    line_count: int
    ends_quoted: tuple[bool, bool]
    first_row_if_quoted: _RowBoundary | None


def compute_splits(
    file_formats: Sequence[FileFormat], split_bytes: int, map_function: MapFunction = map
) -> list[InputSplit]:
    """Return the splits of all files in order, each of about `split_bytes`."""
    ranges_by_file = [_list_byte_ranges(file_format, split_bytes) for file_format in file_formats]
    scan_results = iter(map_function(_scan_range, list(itertools.chain.from_iterable(ranges_by_file))))
    splits: list[InputSplit] = []
    for file_format, byte_ranges in zip(file_formats, ranges_by_file, strict=True):
        if file_format.kind == "parquet":
            splits += _compute_parquet_splits(file_format, split_bytes)
        else:
            file_results = list(itertools.islice(scan_results, len(byte_ranges)))
            splits += _compute_text_splits(file_format, file_results, split_bytes)
    return splits


def compile_row_pattern(separator: bytes, *, single_row: bool) -> re.Pattern[bytes]:
    """Compile a pattern for text whose quoted fields are all closed: one row, or as much as possible.

    A quote opens a field only at the field's start. Anywhere else it is a literal character.
    """
    unquoted_text = rb'[^"\r\n]++' if single_row else rb'[^"]++'
    literal_quote = rb"(?<=[^\r\n])(?<!" + re.escape(separator) + rb')"'
    terminator = rb"(?:%b)" % _LINE_END_PATTERN if single_row else b""
    return re.compile(rb"(?:%b|%b|%b)*+%b" % (unquoted_text, literal_quote, QUOTED_FIELD_PATTERN, terminator))


def _list_byte_ranges(file_format: FileFormat, split_bytes: int) -> list[_ByteRange]:
    """Return the ranges to scan. Parquet files and files that fit in one split need no scan."""
    file_size = file_format.file.size
    if file_format.kind == "parquet" or file_size - file_format.data_offset <= split_bytes:
        return []
    starts = range(file_format.data_offset, file_size, split_bytes)
    return [_ByteRange(file_format, start, start + split_bytes) for start in starts]


def _compute_parquet_splits(file_format: FileFormat, split_bytes: int) -> Iterator[InputSplit]:
    start = 0
    first_row = 1
    row_count = 0
    for stop, row_group_size in enumerate(file_format.row_group_sizes, 1):
        row_count += row_group_size
        if row_count * _PARQUET_ROW_BYTES >= split_bytes or stop == len(file_format.row_group_sizes):
            yield InputSplit(file_format, start, stop, first_row)
            start = stop
            first_row += row_count
            row_count = 0


def _compute_text_splits(
    file_format: FileFormat, scan_results: list[_ScanResult], split_bytes: int
) -> list[InputSplit]:
    file_size = file_format.file.size
    line_number = file_format.first_line
    splits = [InputSplit(file_format, file_format.data_offset, file_size, line_number)]
    is_quoted = False
    for result in scan_results:
        boundary = result.first_row_if_quoted if is_quoted else _RowBoundary(0, 0)
        if boundary is not None:
            start = result.start + boundary.byte_offset
            if splits[-1].start < start < file_size:
                splits[-1] = replace(splits[-1], stop=start)
                splits.append(InputSplit(file_format, start, file_size, line_number + boundary.line_offset))
        line_number += result.line_count
        is_quoted = result.ends_quoted[is_quoted]
    if any(split.size_bytes > split_bytes + 2 * MAX_LINE_BYTES for split in splits):
        raise make_line_too_long_error(file_format.file)
    return [split for split in splits if split.size_bytes]


def _scan_range(byte_range: _ByteRange) -> _ScanResult:
    start, text = _read_complete_lines(byte_range)
    file_format = byte_range.file_format
    if file_format.kind == "json" or b'"' not in text:
        return _ScanResult(start, _count_lines(text), ends_quoted=(False, True), first_row_if_quoted=None)
    separator = file_format.separator.encode()
    closed_pattern = compile_row_pattern(separator, single_row=False)
    quoted_text = b'"' + text  # simulates a start inside a quoted field
    row_match = compile_row_pattern(separator, single_row=True).match(quoted_text)
    boundary = _RowBoundary(row_match.end() - 1, _count_lines(row_match[0])) if row_match else None
    ends_quoted = (not closed_pattern.fullmatch(text), not closed_pattern.fullmatch(quoted_text))
    return _ScanResult(start, _count_lines(text), ends_quoted, boundary)


def _read_complete_lines(byte_range: _ByteRange) -> tuple[int, bytes]:
    """Return the file offset and the text of the lines that start within `byte_range`."""
    file = byte_range.file_format.file
    data_offset = byte_range.file_format.data_offset
    buffer_offset = max(byte_range.start - 1, data_offset)
    buffer = file.path.read(buffer_offset, min(byte_range.stop + MAX_LINE_BYTES + 1, file.size))

    def find_line_start(file_offset: int) -> int:
        """Return the index in `buffer` of the first line that starts at or after `file_offset`."""
        if file_offset == data_offset:
            return 0
        if line_end := re.compile(_LINE_END_PATTERN).search(buffer, file_offset - 1 - buffer_offset):
            return line_end.end()
        if buffer_offset + len(buffer) < file.size:
            raise make_line_too_long_error(file)
        return len(buffer)

    start = find_line_start(byte_range.start)
    return buffer_offset + start, buffer[start : find_line_start(byte_range.stop)]


def _count_lines(text: bytes) -> int:
    line_count = text.count(b"\n")
    if b"\r" in text:
        line_count += text.count(b"\r") - text.count(b"\r\n")
    return line_count
