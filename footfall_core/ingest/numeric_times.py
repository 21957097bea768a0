"""Parse numbers that are not Unix times: compact dates such as 202401311259, and spreadsheet days."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_SPREADSHEET_EPOCH_DAY = 25_569  # 1970-01-01
_MAX_SPREADSHEET_DAY = 60_000  # in 2064
_MAX_RELATIVE_DIGITS = 8  # as Unix seconds, such numbers are before 1974, so are counters or relative times
# A smaller fraction of a batch is treated as outliers, which are no evidence for or against a format.
_MIN_EVIDENCE_FRACTION = 0.1


class AmbiguousFormat(NamedTuple):
    """A format whose numbers are also valid Unix times."""

    setting: str  # selects this format
    description: str
    digit_count: int | None  # of a compact date
    unix_unit: str = "s"
    has_century: bool = True

    @property
    def match_tag(self) -> str:
        """The format tag of numbers that are valid in this format."""
        return self.setting

    @property
    def mismatch_tag(self) -> str:
        """The format tag of invalid numbers of a similar magnitude, which make the matches coincidences."""
        return f"not {self.setting}"


AMBIGUOUS_FORMATS = (
    AmbiguousFormat("time_unit=spreadsheet", "a spreadsheet's day number", None),
    AmbiguousFormat("time_format=%Y%m%d", "a date", 8),
    AmbiguousFormat("time_format=%Y%m%d%H", "a date and an hour", 10),
    AmbiguousFormat("time_format=%Y%m%d%H%M", "a date and a time", 12, "ms"),
    AmbiguousFormat("time_format=%y%m%d", "a date", 6, has_century=False),
    AmbiguousFormat("time_format=%y%m%d%H%M%S", "a date and a time", 12, "ms", has_century=False),
)
# As Unix times of the unit that their size implies, these are after the year 2500.
UNAMBIGUOUS_DIGIT_COUNTS = (14, 17)


def parse_spreadsheet_days(days: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the `days` that are in range, and their local times in microseconds."""
    indices = np.flatnonzero((days > 0) & (days < 1e6))
    # Spreadsheets keep milliseconds. Further digits are the rounding error of the decimal fraction.
    milliseconds = np.rint((days[indices].astype(np.float64) - _SPREADSHEET_EPOCH_DAY) * 86_400_000)
    return indices, milliseconds.astype(np.int64) * 1000


def parse_compact_dates(
    numbers: np.ndarray, digit_count: int, has_century: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the `numbers` that are compact dates, and their local times in microseconds.

    A compact date is the first `digit_count` digits of yyyymmddHHMMSSfff, or of yymmddHHMMSS for the years
    2010 to 2039.
    """
    min_prefix, max_prefix = (19, 22) if has_century else (10, 40)
    prefix_scale = np.int64(10 ** (digit_count - 2))
    indices = np.flatnonzero((numbers >= min_prefix * prefix_scale) & (numbers < max_prefix * prefix_scale))
    indices = indices[numbers[indices] % 1 == 0]
    digits = numbers[indices].astype(np.int64)
    if not has_century:
        digits += 20 * 10**digit_count
        digit_count += 2
    digits *= 10 ** (17 - digit_count)
    month, day, hour, minute, second = (digits // 10**power % 100 for power in (11, 9, 7, 5, 3))
    months = ((digits // 10**13 - 1970) * 12 + month - 1).astype("datetime64[M]")
    dates = months + (day - 1).astype("timedelta64[D]")
    is_date = (month >= 1) & (month <= 12) & (dates.astype("datetime64[M]") == months)
    is_valid = is_date & (hour < 24) & (minute < 60) & (second < 60)
    seconds = dates.astype(np.int64) * 86_400 + hour * 3600 + minute * 60 + second
    microseconds = seconds * 1_000_000 + digits % 1000 * 1000
    return indices[is_valid], microseconds[is_valid]


def find_format_evidence(numbers: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the tags of `AMBIGUOUS_FORMATS` that apply, each with the indices of its `numbers`."""
    if not len(numbers):
        return
    min_number = numbers.min()
    max_number = numbers.max()
    for candidate in AMBIGUOUS_FORMATS:
        digit_count = candidate.digit_count
        if digit_count is None or digit_count <= _MAX_RELATIVE_DIGITS:
            lower_bound, upper_bound = np.array([1, 10**_MAX_RELATIVE_DIGITS])
        else:
            lower_bound, upper_bound = np.array([10 ** (digit_count - 1), 10**digit_count])
        if max_number < lower_bound or min_number >= upper_bound:
            continue
        if digit_count is None:
            matches = np.flatnonzero((numbers >= _SPREADSHEET_EPOCH_DAY) & (numbers < _MAX_SPREADSHEET_DAY))
        else:
            matches, _ = parse_compact_dates(numbers, digit_count, candidate.has_century)
        is_mismatch = (numbers >= lower_bound) & (numbers < upper_bound)
        is_mismatch[matches] = False
        if len(matches) >= _MIN_EVIDENCE_FRACTION * len(numbers):
            yield candidate.match_tag, matches
        mismatch_count = np.count_nonzero(is_mismatch)
        if mismatch_count > _MIN_EVIDENCE_FRACTION * (mismatch_count + len(matches)):
            yield candidate.mismatch_tag, np.flatnonzero(is_mismatch)
