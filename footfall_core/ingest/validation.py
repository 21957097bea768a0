"""Convert parsed rows to validated events. Every row is kept, counted as blank, or reported as bad."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from footfall_core.errors import InputError, quote
from footfall_core.ids import normalize_ids
from footfall_core.ingest.format_detection import FileFormat
from footfall_core.ingest.parsers import ParsedRows, parse_split
from footfall_core.ingest.settings import ReadSettings
from footfall_core.ingest.sources import Source
from footfall_core.ingest.splits import InputSplit
from footfall_core.ingest.timestamps import parse_times, to_numpy_mask

MAX_ID_BYTES = 1024
MAX_BEHAVIORS = 32
_INTEGER_ROLES = ("time", "order")
_NULLABLE_ROLES = ("domain", "category")
_MAX_EXACT_FLOAT32 = 1 << 24
_BLANK_ROW_CHARACTERS = ' \t"\x1a'  # \x1a is the DOS end-of-file marker


class BadRow(NamedTuple):
    """A rejected row. The field names are the JSON keys of a dataset's bad-rows files."""

    file: str
    line: int
    cause: str
    text: str
    unit: str = "line"  # or "row", in a Parquet file

    def __str__(self) -> str:
        return f"{self.file} {self.unit} {self.line}: {self.cause}"


@dataclass
class ParseReport:
    """The statistics and the bad rows of one split.

    Attributes:
        row_count: All rows, including blank and bad ones.
        time_format_examples: The location and value of the first time with each format tag.
    """

    row_count: int = 0
    blank_row_count: int = 0
    bad_rows: list[BadRow] = field(default_factory=list)
    behavior_counts: Counter[str] = field(default_factory=Counter)
    time_format_examples: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class EventReader:
    """Reads splits into one schema: a column for each role, and `row`, which preserves the input order."""

    source: Source
    settings: ReadSettings
    roles: tuple[str, ...]

    @classmethod
    def from_formats(
        cls,
        file_formats: Sequence[FileFormat],
        source: Source,
        settings: ReadSettings,
        unused_roles: Sequence[str] = (),
    ) -> Self:
        """Create a reader for the roles of the files, except `unused_roles`.

        Raises:
            InputError: Only some of the files have a role that is not nullable.
        """
        roles = {role for file_format in file_formats for role in file_format.column_mapping}
        roles -= {*unused_roles, "price"}  # `price` only identifies rec15's purchase file
        for role in sorted(roles.difference(_NULLABLE_ROLES)):
            for file_format in file_formats:
                if role not in file_format.column_mapping:
                    raise InputError(
                        f"{file_format.file.name} has no {role} column, and other files do. Make them agree."
                    )
        if "behavior" not in unused_roles:
            roles.add("behavior")
        if "session" in roles:
            roles.add("user")
        if source.parse_day:
            roles.add("session")
        return cls(source, settings, tuple(sorted(roles)))

    @property
    def schema(self) -> pa.Schema:
        types = {role: pa.int64() if role in _INTEGER_ROLES else pa.string() for role in self.roles}
        return pa.schema({**types, "row": pa.int64()})

    def read(self, split: InputSplit, split_index: int, report: ParseReport) -> Iterator[pa.RecordBatch]:
        """Yield the valid events of `split`, and record its statistics and bad rows in `report`."""
        file_format = split.file_format
        for rows in parse_split(split, self.roles):
            validator = RowValidator(rows, file_format, self.source, self.settings)
            arrays = self._build_arrays(rows, file_format, validator)
            row_ids = pa.array((split_index << 32) + rows.row_indices)
            events = pa.record_batch([*arrays, row_ids], self.schema)
            if not validator.is_valid.all():
                events = events.filter(validator.is_valid)
            validator.update_report(report)
            if "behavior" in self.roles:
                report.behavior_counts.update(_count_behaviors(events["behavior"], file_format.file.name))
            yield events

    def _build_arrays(
        self, rows: ParsedRows, file_format: FileFormat, validator: "RowValidator"
    ) -> list[pa.Array]:
        """Return an array for each of `self.roles`, deriving those that the file lacks."""
        row_count = len(rows.row_indices)
        columns = {role: validator.parse_column(role) for role in rows.columns}
        if self.source.parse_day:
            days = pc.replace_substring(validator.parse_strings("time"), ".0", "")
            columns["session"] = pc.ascii_lpad(days, 4, "0")  # MMDD
        columns.setdefault("user", columns.get("session"))
        if "behavior" not in columns:
            behavior = self.source.get_file_behavior(file_format.column_mapping)
            columns["behavior"] = pa.repeat(behavior, row_count)
        return [columns[role] if role in columns else pa.nulls(row_count, pa.string()) for role in self.roles]


class RowValidator:
    """Converts the columns of one `ParsedRows`, and records the first error of each row."""

    def __init__(
        self, rows: ParsedRows, file_format: FileFormat, source: Source, settings: ReadSettings
    ) -> None:
        self.is_valid = np.ones(len(rows.row_indices), bool)
        self._rows = rows
        self._file_format = file_format
        self._source = source
        self._settings = settings
        self._causes_by_row = dict(rows.malformed_rows)
        self._time_format_masks: dict[str, np.ndarray] = {}

    def parse_column(self, role: str) -> pa.Array:
        """Return the column of `role` with its type in `EventReader.schema`."""
        if role == "time":
            return self._parse_times()
        strings = self._validate_strings(self.parse_strings(role), role)
        if role == "order":
            return self._parse_order(strings)
        if role == "behavior":
            return self._parse_behaviors(strings)
        return normalize_ids(strings)

    def parse_strings(self, role: str) -> pa.Array:
        """Return the column of `role` as strings, without surrounding whitespace."""
        column = self._rows.columns[role]
        if pa.types.is_floating(column.type):
            return self._format_floats(column, role)
        try:
            return pc.ascii_trim_whitespace(column.cast(pa.string()))
        except pa.ArrowException:
            raise self._make_type_error(role, "text or numbers") from None

    def update_report(self, report: ParseReport) -> None:
        rows = self._rows
        filename = self._file_format.file.name
        unit = "row" if self._file_format.kind == "parquet" else "line"
        report.row_count += len(rows.row_indices) + len(rows.malformed_rows)
        for row_index, cause in sorted(self._causes_by_row.items()):
            text = rows.get_text(row_index)
            if text.replace(self._file_format.separator, "").strip(_BLANK_ROW_CHARACTERS):
                report.bad_rows.append(BadRow(filename, rows.get_line_number(row_index), cause, text, unit))
            else:
                report.blank_row_count += 1
        for tag, format_mask in self._time_format_masks.items():
            valid_mask = format_mask & self.is_valid
            if valid_mask.any():
                index = int(valid_mask.argmax())
                line_number = rows.get_line_number(int(rows.row_indices[index]))
                example = f"{filename} {unit} {line_number} has {quote(rows.columns['time'][index])}"
                report.time_format_examples.setdefault(tag, example)

    def _validate_strings(self, strings: pa.Array, role: str) -> pa.Array:
        """Reject empty, oversized and undecodable values. For a nullable role, empty ones become null."""
        is_empty = ~to_numpy_mask(pc.not_equal(strings, ""))
        if role in _NULLABLE_ROLES:
            strings = pc.if_else(is_empty, None, strings)
        else:
            self._mark_invalid(is_empty, role, "is empty")
        is_too_long = to_numpy_mask(pc.greater(pc.binary_length(strings), MAX_ID_BYTES))
        self._mark_invalid(is_too_long, role, f"is over {MAX_ID_BYTES:,} bytes")
        if not self._rows.is_utf8:
            is_undecodable = to_numpy_mask(pc.match_substring(strings, "\ufffd"))
            cause = "is not UTF-8 (for another encoding, set one such as encoding=cp1252)"
            self._mark_invalid(is_undecodable, role, cause)
        return strings

    def _parse_order(self, strings: pa.Array) -> pa.Array:
        is_integer = pc.match_substring_regex(strings, r"^-?\d{1,18}(\.0*)?$")
        self._mark_invalid(~to_numpy_mask(is_integer), "order", "is not an integer")
        integers = pc.replace_substring_regex(pc.if_else(is_integer, strings, "0"), r"\.0*$", "")
        return integers.cast(pa.int64())

    def _parse_behaviors(self, strings: pa.Array) -> pa.Array:
        encoded = strings.fill_null("").dictionary_encode()
        names = [self._source.parse_behavior(text) for text in encoded.dictionary.to_pylist()]
        behaviors = pa.array(names, pa.string()).take(encoded.indices)
        cause = f"is not {self._source.behavior_description}"
        self._mark_invalid(to_numpy_mask(behaviors.is_null()), "behavior", cause)
        return behaviors

    def _parse_times(self) -> pa.Array:
        column = self._rows.columns["time"]
        if column.type == pa.float32() and (np.abs(np.asarray(column)) > _MAX_EXACT_FLOAT32).any():
            raise self._make_type_error(
                "time", "integers or float64: float32 has already rounded these times"
            )
        if not (pa.types.is_temporal(column.type) or pa.types.is_floating(column.type)):
            column = self.parse_strings("time")
        times = parse_times(column, self._settings, self._source.parse_day)
        self._mark_invalid(~times.is_valid, "time", "is not a time between 1900 and 2200")
        self._time_format_masks = times.format_masks
        return pa.array(times.values)

    def _format_floats(self, column: pa.Array, role: str) -> pa.Array:
        # pandas converts integer ids to floats if one is missing, and large ones then lose digits.
        numbers = np.asarray(column)
        is_inexact = np.abs(numbers) >= 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
        cause = "is a float too large to be exact (store ids as text or integers)"
        self._mark_invalid(is_inexact, role, cause)
        is_nan = np.isnan(numbers)
        integers = np.where(is_nan | is_inexact, 0, numbers).astype(np.int64)
        integer_strings = pa.array(integers).cast(pa.string())
        strings = pc.if_else(integers == numbers, integer_strings, column.cast(pa.string()))
        return pc.if_else(is_nan, None, strings)

    def _mark_invalid(self, mask: np.ndarray, role: str, cause: str) -> None:
        indices = np.flatnonzero(mask & self.is_valid)
        if not len(indices):
            return
        self.is_valid[indices] = False
        values = self._rows.columns[role].take(indices).to_pylist()
        for row_index, value in zip(self._rows.row_indices[indices].tolist(), values, strict=True):
            is_nan = value != value
            if value is None or is_nan or not str(value).strip():
                self._causes_by_row[row_index] = f"{role} is empty"
            else:
                self._causes_by_row[row_index] = f"{role} {quote(value)} {cause}"

    def _make_type_error(self, role: str, expected_type: str) -> InputError:
        filename = self._file_format.file.name
        actual_type = self._rows.columns[role].type
        return InputError(
            f"{filename}: the {role} column has type {actual_type}. Store it as {expected_type}."
        )


def check_behavior_count(behavior_count: int, input_name: str) -> None:
    if behavior_count > MAX_BEHAVIORS:
        raise InputError(
            f"{input_name} has more than {MAX_BEHAVIORS} behaviors, the limit. Check columns.behavior."
        )


def _count_behaviors(behaviors: pa.Array, filename: str) -> dict[str, int]:
    value_counts = behaviors.value_counts()
    check_behavior_count(len(value_counts), filename)
    names, counts = value_counts.flatten()
    return dict(zip(names.to_pylist(), counts.to_pylist(), strict=True))
