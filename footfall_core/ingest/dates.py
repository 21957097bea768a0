"""Parse one date string, and report the field orders that it allows."""

import re
import warnings
from datetime import UTC, datetime, timedelta, timezone

from dateutil import parser as dateutil

from footfall_core.ingest.settings import ReadSettings
from footfall_core.ingest.time_formats import FormatTag

CURRENT_YEAR = datetime.now(UTC).year
_NUMERIC_DATE_PATTERN = re.compile(r"(?<![\d:/.+-])(\d\d?)([/.-])(\d\d?)\2(\d\d|\d{4})(?!\d)")
# dateutil fills missing fields from a default, so an incomplete date parses differently with these two.
_DEFAULT_DATES = (datetime(2000, 1, 1), datetime(2004, 3, 3))
_NAMED_OFFSET_PATTERN = re.compile(
    r"""\(?(?<![A-Za-z])
    (?:(?P<utc>(?i:UTC|GMT|UT|Z))\s*|(?!JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC)[A-Z]{3,5})
    (?P<sign>[-+\u2212])\s*(?P<offset>\d[\d:.]*)\)?
    (?:\s*\(.*\))?  # JavaScript appends the zone's full name""",
    re.VERBOSE,
)
_HOURS_AND_MINUTES_PATTERN = re.compile(r"(\d\d?)(?::?([0-5]\d))?")
_NAME_AFTER_OFFSET_PATTERN = re.compile(r"(\d:\d\d[\d:.]*\s*[-+]\d\d:?\d\d)\s*(?:\(.*\)|\[.*\]|[A-Z]{3,5})$")


def parse_date(text: str, settings: ReadSettings) -> tuple[datetime, list[FormatTag]]:
    """Return the time in `text`, and the tags that describe the order of its year, month and day.

    Raises:
        ValueError: `text` is not a complete date, or contradicts `day_first` or `year_first`.
    """
    text, zone = _extract_named_offset(_NAME_AFTER_OFFSET_PATTERN.sub(r"\1", text))
    time, tags = _parse_fields(text, settings)
    if zone is None:
        return time, tags
    if time.tzinfo and time.utcoffset() != zone.utcoffset(None):
        raise ValueError(text)
    return time.replace(tzinfo=zone), tags


def _extract_named_offset(text: str) -> tuple[str, timezone | None]:
    """Remove an offset such as `UTC+8` from `text`. dateutil would invert its sign, as POSIX's TZ does."""
    match = _NAMED_OFFSET_PATTERN.search(text)
    if not match:
        return text, None
    fields = _HOURS_AND_MINUTES_PATTERN.fullmatch(match["offset"])
    if not fields or not (match["utc"] or fields[2]):
        raise ValueError(text)  # `CST-8` is UTC+8 in POSIX, and UTC-8 elsewhere
    offset = timedelta(hours=int(fields[1]), minutes=int(fields[2] or 0))
    remainder = f"{text[: match.start()]} {text[match.end() :]}".strip()
    return remainder, timezone(offset if match["sign"] == "+" else -offset)


def _parse_fields(text: str, settings: ReadSettings) -> tuple[datetime, list[FormatTag]]:
    if re.match(r"\d{4}-", text):
        try:
            return datetime.fromisoformat(text), []
        except ValueError:
            pass
    if match := _NUMERIC_DATE_PATTERN.search(text):
        return _parse_numeric_date(match, settings)
    if not re.search(r"[^\W\d_]{3}|^\d{4}\D|^\d{8}T", text):
        raise ValueError(text)  # dateutil would parse "1,511,544" as a date
    return _parse_complete_date(text), []


def _parse_numeric_date(match: re.Match[str], settings: ReadSettings) -> tuple[datetime, list[FormatTag]]:
    """Parse a time whose date is three numbers, of which the first has at most two digits."""
    text = match.string
    first = int(match[1])
    second = int(match[3])
    allows_year_first = len(match[1]) == 2 and second <= 12 and 1 <= int(match[4]) <= 31
    allows_year_last = 1 <= first <= 31
    is_order_set = settings.year_first is not None or settings.day_first is not None
    if (settings.year_first and len(match[4]) == 2) or not (allows_year_last or is_order_set):
        if not allows_year_first:
            raise ValueError(text)
        return _parse_complete_date(text, year_first=True), [FormatTag.YEAR_FIRST]
    if not allows_year_last:
        raise ValueError(text)
    tags = [FormatTag.YEAR_FIRST_OR_LAST if allows_year_first else FormatTag.YEAR_LAST]
    if allows_year_first and 2000 + first > CURRENT_YEAR:
        tags.append(FormatTag.FUTURE_IF_YEAR_FIRST)
    if allows_year_first and 2000 + int(match[4]) > CURRENT_YEAR:
        tags.append(FormatTag.FUTURE_IF_YEAR_LAST)
    if first != second:
        tags.append(_classify_day_position(first, second, separator=match[2]))
    day_first = FormatTag.DAY_FIRST in tags if settings.day_first is None else settings.day_first
    month = second if day_first else first
    if month > 12:
        raise ValueError(text)
    return _parse_complete_date(text, day_first=day_first), tags


def _classify_day_position(first: int, second: int, separator: str) -> FormatTag:
    if first > 12:
        return FormatTag.DAY_FIRST
    if second > 12:
        return FormatTag.MONTH_FIRST
    # By convention, a date with dots never starts with the month.
    return FormatTag.DAY_FIRST if separator == "." else FormatTag.DAY_OR_MONTH_FIRST


def _parse_complete_date(text: str, *, day_first: bool = False, year_first: bool = False) -> datetime:
    with warnings.catch_warnings():
        warnings.simplefilter("error", dateutil.UnknownTimezoneWarning)
        try:
            time, other_time = (
                dateutil.parse(text, default=default, dayfirst=day_first, yearfirst=year_first)
                for default in _DEFAULT_DATES
            )
        except dateutil.UnknownTimezoneWarning:
            raise ValueError(text) from None
    if time != other_time:
        raise ValueError(text)  # the year, month or day is missing
    return time
