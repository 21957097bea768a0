"""Parse a split of delimited text, JSON Lines or Parquet into columns, keeping each row's line number."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.csv as pa_csv
import pyarrow.parquet as pq

from footfall_core.errors import InputError
from footfall_core.ingest.column_mapping import normalize_column_name
from footfall_core.ingest.format_detection import (
    MAX_LINE_BYTES,
    UNIT_SEPARATOR,
    make_invalid_parquet_error,
    make_line_too_long_error,
)
from footfall_core.ingest.splits import QUOTED_FIELD_PATTERN, InputSplit, compile_row_pattern

_PARQUET_BATCH_ROWS = 1 << 20


@dataclass
class ParsedRows:
    """A batch of parsed rows. Row indices are relative to the start of the split.

    Attributes:
        columns: The values of the well-formed rows, by role.
        row_indices: The index of each row in `columns`.
        get_line_number: Returns the line number in the file for a row index.
        get_text: Returns the original text for a row index.
        malformed_rows: The cause for each row that could not be parsed, by row index.
        is_utf8: False if invalid bytes in the split were replaced with U+FFFD.
    """

    columns: dict[str, pa.Array]
    row_indices: np.ndarray
    get_line_number: Callable[[int], int]
    get_text: Callable[[int], str]
    malformed_rows: dict[int, str] = field(default_factory=dict)
    is_utf8: bool = True


@dataclass(frozen=True)
class _SplitText:
    """The contents of a text split.

    Attributes:
        data: Valid UTF-8, in which every line ends with a line feed.
        line_offsets: [line_count + 1] the offset of each line in `data`, and the length of `data`.
        row_offsets: [row_count + 1] the same for rows, which may span several lines.
        is_utf8: False if invalid bytes were replaced with U+FFFD.
    """

    data: bytes
    first_line: int
    line_offsets: np.ndarray
    row_offsets: np.ndarray
    is_utf8: bool

    def get_line_number(self, row_index: int) -> int:
        return self.first_line + int(self.line_offsets.searchsorted(self.row_offsets[row_index]))

    def get_row_text(self, row_index: int) -> str:
        return self.data[self.row_offsets[row_index] : self.row_offsets[row_index + 1] - 1].decode()

    def create_rows(self, columns: dict[str, pa.Array], malformed_rows: dict[int, str]) -> ParsedRows:
        row_indices = np.delete(np.arange(len(self.row_offsets) - 1), list(malformed_rows))
        return ParsedRows(
            columns, row_indices, self.get_line_number, self.get_row_text, malformed_rows, self.is_utf8
        )


def parse_split(split: InputSplit, roles: Collection[str]) -> Iterator[ParsedRows]:
    """Yield the rows of `split`, with a column for each of `roles` that its file has."""
    file_format = split.file_format
    column_mapping = {}
    partition_values = {}
    for role, column_index in file_format.column_mapping.items():
        if role not in roles:
            continue
        name = file_format.column_names[column_index]
        if name in file_format.partition_values:
            partition_values[role] = file_format.partition_values[name]
        else:
            column_mapping[role] = column_index
    for rows in _PARSERS[file_format.kind](split, column_mapping):
        for role, value in partition_values.items():
            rows.columns[role] = pa.repeat(value, len(rows.row_indices))
        yield rows


def _read_text(split: InputSplit) -> _SplitText:
    file = split.file_format.file
    raw_data = file.path.read(split.start, split.stop)
    if len(raw_data) != split.size_bytes:
        raise InputError(
            f"{file.name} changed while it was read. Run again on a copy that is not being written."
        )
    if b"\r" in raw_data:
        raw_data = raw_data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if not raw_data.endswith(b"\n"):
        raw_data += b"\n"
    data = raw_data if raw_data.isascii() else raw_data.decode(errors="replace").encode()
    line_offsets = np.append(0, np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1)
    has_quoted_fields = split.file_format.kind == "text" and b'"' in data
    row_offsets = _find_quoted_row_offsets(split, data) if has_quoted_fields else line_offsets
    text = _SplitText(data, split.first_line, line_offsets, row_offsets, is_utf8=data == raw_data)
    is_too_long = np.diff(row_offsets) > MAX_LINE_BYTES
    if is_too_long.any():
        raise make_line_too_long_error(file, text.get_line_number(int(is_too_long.argmax())))
    return text


def _find_quoted_row_offsets(split: InputSplit, data: bytes) -> np.ndarray:
    separator = split.file_format.separator.encode()
    row_pattern = compile_row_pattern(separator, single_row=True)
    separator_pattern = re.escape(separator)
    field_pattern = rb'(?:%b|(?!")(?:(?!%b)[^\n])*+)' % (QUOTED_FIELD_PATTERN, separator_pattern)
    # Two unmatched quotes would silently join all rows between them, so a multiline row must be strict CSV.
    strict_pattern = re.compile(rb"%b(?:%b%b)*+\n" % (field_pattern, separator_pattern, field_pattern))
    offsets = [0]
    while (start := offsets[-1]) < len(data):
        match = row_pattern.match(data, start)
        is_multiline = match and data.index(b"\n", start) + 1 < match.end()
        if not match or (is_multiline and not strict_pattern.match(data, start)):
            line_number = split.first_line + data.count(b"\n", 0, start)
            raise InputError(
                f"{split.file_format.file.name} line {line_number}: a quote opens a field and does not "
                "close it. Close it, or remove it."
            )
        offsets.append(match.end())
    return np.array(offsets)


def _parse_delimited_text(split: InputSplit, column_mapping: dict[str, int]) -> Iterator[ParsedRows]:
    file_format = split.file_format
    text = _read_text(split)
    data = text.data
    separator = file_format.separator
    if len(separator.encode()) > 1:
        data = data.replace(separator.encode(), UNIT_SEPARATOR.encode())
        separator = UNIT_SEPARATOR
    malformed_rows = {}

    def skip_row(row: pa_csv.InvalidRow) -> str:
        malformed_rows[row.number - 1] = f"it has {row.actual_columns} fields, not {row.expected_columns}"
        return "skip"

    # Columns are named by index, because a header may repeat a name.
    field_count = len(file_format.column_names) - len(file_format.partition_values)
    names = [str(index) for index in range(field_count)]
    selected_names = sorted({names[index] for index in column_mapping.values()})
    table = pa_csv.read_csv(
        pa.py_buffer(data),
        pa_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text.data) + 1),
        pa_csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=skip_row,
        ),
        pa_csv.ConvertOptions(
            column_types=dict.fromkeys(selected_names, pa.string()),
            include_columns=selected_names,
            check_utf8=False,
        ),
    )
    columns = {role: table[names[index]].combine_chunks() for role, index in column_mapping.items()}
    yield text.create_rows(columns, malformed_rows)


def _parse_json_lines(split: InputSplit, column_mapping: dict[str, int]) -> Iterator[ParsedRows]:
    text = _read_text(split)
    # Numbers stay strings, so that a 20-digit id keeps all its digits.
    decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None).decode
    column_names = split.file_format.column_names
    selected_names = [normalize_column_name(column_names[index]) for index in column_mapping.values()]

    @cache
    def resolve_keys(record_keys: tuple[str, ...]) -> list[str | None]:
        """Return a record's key for each of `selected_names`. Records may differ in case and spacing."""
        keys_by_name = {normalize_column_name(key): key for key in record_keys}
        return [keys_by_name.get(name) for name in selected_names]

    rows = []
    malformed_rows = {}
    for row_index, line in enumerate(text.data.decode().split("\n")[:-1]):
        try:
            record = decode(line)
            values = list(map(record.get, resolve_keys(tuple(record))))
            # Raises for a value that is not a string, or that contains a lone surrogate.
            "".join(value for value in values if value is not None).encode()
        except (ValueError, AttributeError, RecursionError, TypeError):
            malformed_rows[row_index] = "it is not a JSON object with text or numbers in the log's columns"
        else:
            rows.append(values)
    columns = {
        role: pa.array([row[index] for row in rows], pa.string()) for index, role in enumerate(column_mapping)
    }
    yield text.create_rows(columns, malformed_rows)


def _parse_parquet(split: InputSplit, column_mapping: dict[str, int]) -> Iterator[ParsedRows]:
    file_format = split.file_format
    names_by_role = {role: file_format.column_names[index] for role, index in column_mapping.items()}
    first_row_index = 0
    try:
        with file_format.file.path.open() as stream:
            batches = pq.ParquetFile(stream).iter_batches(
                batch_size=_PARQUET_BATCH_ROWS,
                row_groups=range(split.start, split.stop),
                columns=sorted(set(names_by_role.values())),
                use_threads=False,
            )
            for batch in batches:
                yield _convert_record_batch(batch, names_by_role, first_row_index, split.first_line)
                first_row_index += len(batch)
    except (pa.ArrowException, OSError) as error:
        raise make_invalid_parquet_error(file_format.file, error) from None


def _convert_record_batch(
    batch: pa.RecordBatch, names_by_role: dict[str, str], first_row_index: int, first_line: int
) -> ParsedRows:
    def get_text(row_index: int) -> str:
        record = batch.slice(row_index - first_row_index, 1).to_pylist()[0]
        return json.dumps(record, default=str, ensure_ascii=False)

    return ParsedRows(
        columns={role: batch[name] for role, name in names_by_role.items()},
        row_indices=first_row_index + np.arange(len(batch)),
        get_line_number=lambda row_index: first_line + row_index,
        get_text=get_text,
    )


_PARSERS = {"text": _parse_delimited_text, "json": _parse_json_lines, "parquet": _parse_parquet}
