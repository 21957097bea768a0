"""Parse a column of times to Unix microseconds, and record the formats that it uses."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from footfall_core.ids import normalize_ids
from footfall_core.ingest.dates import parse_date
from footfall_core.ingest.numeric_times import (
    UNAMBIGUOUS_DIGIT_COUNTS,
    find_format_evidence,
    parse_compact_dates,
    parse_spreadsheet_days,
)
from footfall_core.ingest.settings import ReadSettings
from footfall_core.ingest.time_formats import UNIX_UNIT_NAMES, FormatTag

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNIX_UNITS = tuple(UNIX_UNIT_NAMES)
_MICROSECONDS_PER_UNIT = np.array([1e6, 1e3, 1, 1e-3])
# The upper bound of each unit but the last. 1e11 is the year 5138 in seconds, and 1973 in milliseconds.
_UNIT_UPPER_BOUNDS = np.array([1e11, 1e14, 1e17])
_ISO_PATTERN = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?"
_DECIMAL_COMMA_PATTERN = r"^\d{4,},\d+$"  # a thousands separator follows at most three digits
# The formats that Arrow casts in bulk. None means only digits, which Arrow tests without a regex.
_VECTORIZED_FORMATS = (
    (None, pa.int64()),
    (_ISO_PATTERN + r"(Z|[+-]\d\d(:?\d\d)?)$", pa.timestamp("us", "UTC")),
    (_ISO_PATTERN + "$", pa.timestamp("us")),
    (r"^-\d{1,18}$", pa.int64()),
    (r"^-?\d+\.\d*$", pa.float64()),
    (_DECIMAL_COMMA_PATTERN, pa.float64()),
)


def to_microseconds(time: datetime) -> int:
    """Return the Unix time of a timezone-aware `time` in microseconds."""
    return (time - _EPOCH) // timedelta(microseconds=1)


_MIN_TIME = to_microseconds(datetime(1900, 1, 1, tzinfo=UTC))
_MAX_TIME = to_microseconds(datetime(2200, 1, 1, tzinfo=UTC))  # exclusive


@dataclass
class ParsedTimes:
    """The times of a column with N rows.

    Attributes:
        values: [N] int64 Unix microseconds.
        is_valid: [N] whether the row has a time from 1900 to 2199.
        format_masks: [N] for each format tag, the rows that have it. See `resolve_time_format`.
    """

    values: np.ndarray
    is_valid: np.ndarray
    format_masks: dict[str, np.ndarray] = field(default_factory=dict)

    def set_values(self, rows: np.ndarray, values: np.ndarray, tag: str) -> None:
        self.values[rows] = values
        self.is_valid[rows] = True
        self.add_tag(rows, tag)

    def add_tag(self, rows: np.ndarray, tag: str) -> None:
        if len(rows):
            self.format_masks.setdefault(tag, np.zeros(len(self.values), bool))[rows] = True


def parse_times(
    column: pa.Array, settings: ReadSettings, parse_day: Callable[[str], datetime] | None = None
) -> ParsedTimes:
    """Parse `column`, which has a string, temporal or numeric type.

    `parse_day` replaces all other formats, for a source whose log has only dates.
    """
    times = ParsedTimes(np.zeros(len(column), np.int64), np.zeros(len(column), bool))
    rows = np.arange(len(column))
    if column.null_count:
        rows = rows[to_numpy_mask(column.is_valid())]
        column = column.drop_null()
    if parse_day or settings.time_format:
        strings = _cast_to_strings(column, settings.time_format)
        _parse_distinct_strings(times, rows, strings, settings, parse_day)
    elif pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        timezone = getattr(column.type, "tz", None)
        _parse_timestamps(times, rows, column.cast(pa.timestamp("us", timezone), safe=False), settings)
    elif pa.types.is_floating(column.type) or pa.types.is_signed_integer(column.type):
        _parse_numbers(times, rows, column.to_numpy(), settings)
    else:
        _parse_strings(times, rows, column.cast(pa.string()), settings)
    times.is_valid &= (times.values >= _MIN_TIME) & (times.values < _MAX_TIME)
    return times


def to_numpy_mask(booleans: pa.Array) -> np.ndarray:
    """Convert an Arrow boolean array to NumPy, with nulls as false."""
    return np.asarray(booleans.fill_null(False))


def _cast_to_strings(column: pa.Array, time_format: str | None) -> pa.Array:
    """Convert `column` to strings, with integers that were saved as floats written as integers."""
    if "." in (time_format or ""):
        return column.cast(pa.string())
    if pa.types.is_floating(column.type):
        column = column.cast(pa.decimal128(38, 6), safe=False)  # a float would be cast to 2.024e+11
    return normalize_ids(column.cast(pa.string()))


# Each function below parses one value for each of the indices in `rows`, and writes the results to `times`.


def _parse_strings(times: ParsedTimes, rows: np.ndarray, strings: pa.Array, settings: ReadSettings) -> None:
    """Cast the common formats with Arrow, and parse the remaining strings in Python."""
    if pc.any(pc.ends_with(strings, " UTC")).as_py():  # BigQuery's export format
        has_utc_suffix = pc.match_substring_regex(strings, _ISO_PATTERN + " UTC$")
        strings = pc.if_else(has_utc_suffix, pc.binary_replace_slice(strings, -4, 1 << 30, "Z"), strings)
    for pattern, arrow_type in _VECTORIZED_FORMATS:
        is_match = to_numpy_mask(
            pc.match_substring_regex(strings, pattern) if pattern else pc.ascii_is_decimal(strings)
        )
        matches = strings.filter(is_match)
        if pattern == _DECIMAL_COMMA_PATTERN:
            matches = pc.replace_substring(matches, ",", ".")
        try:
            values = matches.cast(arrow_type)
        except pa.ArrowInvalid:
            continue  # one invalid value, such as 30 February, fails the cast of all
        if pa.types.is_timestamp(arrow_type):
            _parse_timestamps(times, rows[is_match], values, settings)
        else:
            _parse_numbers(times, rows[is_match], values.to_numpy(), settings)
        rows = rows[~is_match]
        strings = strings.filter(~is_match)
    _parse_distinct_strings(times, rows, strings, settings, parse_day=None)


def _parse_numbers(times: ParsedTimes, rows: np.ndarray, numbers: np.ndarray, settings: ReadSettings) -> None:
    if settings.time_unit == "spreadsheet":
        indices, local_times = parse_spreadsheet_days(numbers)
        _parse_timestamps(times, rows[indices], pa.array(local_times, pa.timestamp("us")), settings)
        return
    if settings.time_unit not in _UNIX_UNITS:
        for digit_count in UNAMBIGUOUS_DIGIT_COUNTS:
            indices, local_times = parse_compact_dates(numbers, digit_count)
            if len(indices):
                _parse_timestamps(times, rows[indices], pa.array(local_times, pa.timestamp("us")), settings)
                rows = np.delete(rows, indices)
                numbers = np.delete(numbers, indices)
    if settings.time_unit is None:
        for tag, indices in find_format_evidence(numbers):
            times.add_tag(rows[indices], tag)
    _parse_unix_times(times, rows, numbers, settings)


def _parse_unix_times(
    times: ParsedTimes, rows: np.ndarray, numbers: np.ndarray, settings: ReadSettings
) -> None:
    magnitudes = np.abs(numbers.astype(np.float64))
    if settings.time_unit in _UNIX_UNITS:
        unit_indices = np.full(len(rows), _UNIX_UNITS.index(settings.time_unit))
    else:
        unit_indices = _UNIT_UPPER_BOUNDS.searchsorted(magnitudes, "right")
    for unit_index in np.flatnonzero(np.bincount(unit_indices)):
        scale = _MICROSECONDS_PER_UNIT[unit_index]
        mask = (unit_indices == unit_index) & (magnitudes * scale < 2.0**62)  # excludes overflow and NaN
        values = numbers[mask]
        if values.dtype.kind == "f":
            microseconds = np.rint(values.astype(np.float64) * scale)
        elif scale >= 1:
            microseconds = values.astype(np.int64) * int(scale)
        else:
            microseconds = values // 1000
        times.set_values(rows[mask], microseconds, _UNIX_UNITS[unit_index])


def _parse_timestamps(
    times: ParsedTimes, rows: np.ndarray, timestamps: pa.Array, settings: ReadSettings
) -> None:
    tag = FormatTag.AWARE if timestamps.type.tz else FormatTag.NAIVE
    if tag == FormatTag.NAIVE and settings.timezone:
        timestamps = pc.assume_timezone(
            timestamps, settings.timezone, ambiguous="earliest", nonexistent="latest"
        )
    times.set_values(rows, timestamps.cast(pa.int64()).to_numpy(), tag)


def _parse_distinct_strings(
    times: ParsedTimes,
    rows: np.ndarray,
    strings: pa.Array,
    settings: ReadSettings,
    parse_day: Callable[[str], datetime] | None,
) -> None:
    """Parse each distinct string once, in Python."""
    encoded = strings.dictionary_encode()
    codes = encoded.indices.to_numpy()
    values = np.zeros(len(encoded.dictionary), np.int64)
    kinds = np.zeros(len(values), "U6")  # "number", "aware", "naive", or "" for an invalid string
    codes_by_tag = defaultdict(list)
    for code, text in enumerate(encoded.dictionary.to_pylist()):
        try:
            if parse_day:
                time = parse_day(text)
            elif settings.time_format:
                time = datetime.strptime(text, settings.time_format)
            elif re.fullmatch(r"\d{1,19}", text) and int(text) < 1 << 63:
                values[code] = int(text)
                kinds[code] = "number"
                continue
            else:
                time, tags = parse_date(text, settings)
                for tag in tags:
                    codes_by_tag[tag].append(code)
        except (ValueError, OverflowError):
            continue
        kinds[code] = "aware" if time.tzinfo else "naive"
        values[code] = to_microseconds(time if time.tzinfo else time.replace(tzinfo=UTC))
    for kind in set(kinds) - {""}:
        mask = (kinds == kind)[codes]
        if kind == "number":
            _parse_numbers(times, rows[mask], values[codes[mask]], settings)
        else:
            arrow_type = pa.timestamp("us", "UTC" if kind == "aware" else None)
            _parse_timestamps(times, rows[mask], pa.array(values[codes[mask]], arrow_type), settings)
    for tag, tag_codes in codes_by_tag.items():
        times.add_tag(rows[np.isin(codes, tag_codes)], tag)
