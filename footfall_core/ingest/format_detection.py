"""Detect a file's format, separator, header and column mapping."""

import codecs
import csv
import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from footfall_core.errors import InputError, quote
from footfall_core.ingest.column_mapping import (
    MAX_LISTED_COLUMNS,
    find_missing_roles,
    make_missing_column_error,
    match_columns,
    normalize_column_name,
    resolve_column_mapping,
)
from footfall_core.ingest.files import LogFile
from footfall_core.ingest.settings import ReadSettings
from footfall_core.ingest.sources import Source

MAX_LINE_BYTES = 1 << 20
MAX_HEADER_LINE = 50  # title lines may precede the header
# Replaces a separator of several bytes, which neither `csv` nor Arrow supports.
UNIT_SEPARATOR = "\x1f"
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_MAX_JSON_SAMPLE_LINES = 10_000


@dataclass(frozen=True)
class FileFormat:
    """Everything that a parser needs to know about one file.

    Attributes:
        column_names: The file's columns, followed by the keys of `partition_values`.
        column_mapping: Each role's index in `column_names`.
        data_offset: The offset of the first byte after the header.
        first_line: The 1-based line number at `data_offset`.
        row_group_sizes: The row count of each Parquet row group.
        partition_values: The columns that a partitioned table stores as `name=value/` directories.
    """

    file: LogFile
    kind: Literal["text", "json", "parquet"]
    column_names: Sequence[str]
    column_mapping: dict[str, int]
    separator: str = ","
    data_offset: int = 0
    first_line: int = 1
    row_group_sizes: Sequence[int] = ()
    partition_values: dict[str, str] = field(default_factory=dict)

    def describe_columns(self, used_roles: Collection[str]) -> str:
        """List each column's role and the unused columns, so that the user notices an undetected one."""
        roles_by_index = {index: role for role, index in self.column_mapping.items() if role in used_roles}
        description = "Columns: " + ", ".join(
            f"{role} is {quote(self.column_names[index])}" for index, role in sorted(roles_by_index.items())
        )
        unused_names = [
            name for index, name in enumerate(self.column_names) if name and index not in roles_by_index
        ]
        if unused_names:
            description += "; not used: " + ", ".join(map(quote, unused_names[:MAX_LISTED_COLUMNS]))
        return description


class _SplitLine(NamedTuple):
    """A line's fields under one candidate separator."""

    line_number: int
    separator: str
    fields: list[str]


def detect_format(file: LogFile, source: Source, settings: ReadSettings) -> FileFormat | None:
    """Return the format of `file`, or None if it is empty."""
    head = file.path.read(0, min(file.size, 2 * MAX_LINE_BYTES)) if file.size else b""
    if head.startswith(b"PAR1") or file.suffix == ".parquet":
        return _detect_parquet_format(file, source, settings)
    if b"\0" in head[:1024]:
        raise InputError(f"{file.name} is not UTF-8 text. If it is UTF-16, set encoding=utf-16.")
    bom_size = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    text = head[bom_size:]
    if not text.strip() and len(head) == file.size:
        return None
    lines = text.splitlines(keepends=True)
    for line_number, line in enumerate(lines[:MAX_HEADER_LINE], 1):
        if len(line) > MAX_LINE_BYTES:
            raise make_line_too_long_error(file, line_number)
    if file.suffix in _JSON_SUFFIXES or text.lstrip().startswith(b'{"'):
        return _detect_json_format(file, lines[:_MAX_JSON_SAMPLE_LINES], bom_size, source, settings)
    return _detect_text_format(file, lines[:MAX_HEADER_LINE], bom_size, source, settings)


def make_line_too_long_error(file: LogFile, line_number: int | None = None) -> InputError:
    location = f"{file.name} line {line_number}" if line_number else f"A row of {file.name}"
    return InputError(
        f"{location} is longer than the limit of {MAX_LINE_BYTES:,} bytes. A log has one event per line: "
        "check the line endings, and look for a quote that is never closed."
    )


def make_invalid_parquet_error(file: LogFile, cause: Exception) -> InputError:
    return InputError(f"{file.name} is not a valid Parquet file: {cause}")


def _detect_parquet_format(file: LogFile, source: Source, settings: ReadSettings) -> FileFormat:
    try:
        with file.path.open() as stream:
            parquet_file = pq.ParquetFile(stream)
    except (pa.ArrowException, OSError) as error:
        raise make_invalid_parquet_error(file, error) from None
    stored_names = parquet_file.schema_arrow.names
    partition_values = _parse_partition_values(file, stored_names)
    column_names = [*stored_names, *partition_values]
    metadata = parquet_file.metadata
    return FileFormat(
        file,
        "parquet",
        column_names,
        resolve_column_mapping(file, column_names, source, settings),
        row_group_sizes=[metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)],
        partition_values=partition_values,
    )


def _detect_json_format(
    file: LogFile, lines: list[bytes], bom_size: int, source: Source, settings: ReadSettings
) -> FileFormat:
    keys_by_normalized_name: dict[str, str] = {}
    for line in lines:
        try:
            keys = json.loads(line.decode(errors="replace")).keys()
        except (ValueError, AttributeError, RecursionError):
            continue  # the parser reports it as a bad row
        keys_by_normalized_name |= {normalize_column_name(key): key for key in keys}
    if not keys_by_normalized_name:
        raise InputError(f"{file.name} is not JSON Lines. Write one object per line, with no enclosing list.")
    partition_values = _parse_partition_values(file, list(keys_by_normalized_name))
    column_names = [*keys_by_normalized_name.values(), *partition_values]
    return FileFormat(
        file,
        "json",
        column_names,
        resolve_column_mapping(file, column_names, source, settings),
        data_offset=bom_size,
        partition_values=partition_values,
    )


def _detect_text_format(
    file: LogFile, lines: list[bytes], bom_size: int, source: Source, settings: ReadSettings
) -> FileFormat:
    """Use the first line that has all required columns as the header."""
    separators = [settings.separator] if settings.separator else source.separators
    split_lines = [
        _SplitLine(line_number, separator, _split_fields(line.decode(errors="replace"), separator))
        for line_number, line in enumerate(lines, 1)
        for separator in separators
    ]
    best_column_names: list[str] = []
    best_score = (-1, 0)
    for line_number, separator, fields in split_lines:
        partition_values = _parse_partition_values(file, fields)
        column_names = [*fields, *partition_values]
        matches = match_columns(column_names, source, settings)
        if not find_missing_roles(matches, source, settings):
            return FileFormat(
                file,
                "text",
                column_names,
                resolve_column_mapping(file, column_names, source, settings),
                separator=separator,
                data_offset=bom_size + sum(map(len, lines[:line_number])),
                first_line=line_number + 1,
                partition_values=partition_values,
            )
        score = (len(matches), len(fields))
        if score > best_score:
            best_column_names = column_names
            best_score = score
    if source.headerless_schemas:
        return _detect_headerless_format(file, split_lines, bom_size, source)
    missing_roles = find_missing_roles(match_columns(best_column_names, source, settings), source, settings)
    raise make_missing_column_error(file, best_column_names, missing_roles[0], settings)


def _detect_headerless_format(
    file: LogFile, split_lines: Sequence[_SplitLine], bom_size: int, source: Source
) -> FileFormat:
    """Select the schema and the separator by majority vote. The other lines become bad rows."""
    schemas_by_length = {len(schema): schema for schema in source.headerless_schemas}
    votes = []
    for _, separator, fields in split_lines:
        if schema := schemas_by_length.get(_count_fields_without_trailing_blanks(fields)):
            votes.append((separator, schema, len(fields)))
    if not votes:
        expected_fields = " or ".join(
            f"({', '.join(role or '...' for role in schema)})" for schema in schemas_by_length.values()
        )
        raise InputError(f"{file.name} does not have this source's fields {expected_fields}. Check --source.")
    separator, schema, field_count = max(votes, key=votes.count)
    column_names = [*schema, *[""] * (field_count - len(schema))]
    column_mapping = {role: index for index, role in enumerate(schema) if role}
    return FileFormat(file, "text", column_names, column_mapping, separator=separator, data_offset=bom_size)


def _split_fields(line: str, separator: str) -> list[str]:
    if len(separator.encode()) > 1:
        line = line.replace(separator, UNIT_SEPARATOR)
        separator = UNIT_SEPARATOR
    try:
        return next(csv.reader([line], delimiter=separator), [])
    except (csv.Error, ValueError):
        return []


def _count_fields_without_trailing_blanks(fields: list[str]) -> int:
    return max((count for count, text in enumerate(fields, 1) if text.strip()), default=0)


def _parse_partition_values(file: LogFile, stored_names: Sequence[str]) -> dict[str, str]:
    """Return the Hive partition columns in the path of `file` that are not among `stored_names`."""
    return {
        name: unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "")
        for name, value in re.findall(r"(?<=/)(\w+)=([^/]*)(?=/)", file.name)
        if normalize_column_name(name) not in map(normalize_column_name, stored_names)
    }
