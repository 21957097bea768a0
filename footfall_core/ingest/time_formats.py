"""Check that the time formats of a complete log have only one interpretation.

The parsers label each time with format tags: a `FormatTag`, a key of `UNIX_UNIT_NAMES`, or a tag of one of
`AMBIGUOUS_FORMATS`. One value rarely determines the format, so the tags of all rows are checked together.
"""

from collections.abc import Mapping
from enum import StrEnum, auto

from footfall_core.errors import InputError
from footfall_core.ingest.numeric_times import AMBIGUOUS_FORMATS
from footfall_core.ingest.settings import ReadSettings

UNIX_UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


class FormatTag(StrEnum):
    """A property of one time value that is evidence for the log's time format."""

    AWARE = auto()  # has a time zone
    NAIVE = auto()
    YEAR_FIRST = auto()
    YEAR_LAST = auto()
    YEAR_FIRST_OR_LAST = auto()
    FUTURE_IF_YEAR_FIRST = auto()
    FUTURE_IF_YEAR_LAST = auto()
    DAY_FIRST = auto()
    MONTH_FIRST = auto()
    DAY_OR_MONTH_FIRST = auto()


def resolve_time_format(examples: Mapping[str, str], settings: ReadSettings) -> ReadSettings:
    """Return the settings to read a log's times with. They differ from `settings` if the day comes first.

    Args:
        examples: For each format tag in the log, an example such as `log.csv line 2 has "01/02/2024"`.
        settings: The settings that the times were parsed with.

    Raises:
        InputError: The times are ambiguous or inconsistent. The message names the setting to use.
    """
    _check_numeric_formats(examples)
    units = [unit for unit in UNIX_UNIT_NAMES if unit in examples]
    if settings.time_unit is None:
        _check_units(examples, units)
    if settings.timezone is None:
        _check_timezones(examples, units)
    if settings.day_first is not None:
        return settings
    if settings.year_first is None:
        _check_year_position(examples)
    if _infer_day_first(examples):
        return settings.model_copy(update={"day_first": True})
    return settings


def _check_numeric_formats(examples: Mapping[str, str]) -> None:
    for candidate in AMBIGUOUS_FORMATS:
        if candidate.match_tag in examples and candidate.mismatch_tag not in examples:
            raise InputError(
                f"{examples[candidate.match_tag]}, which could be {candidate.description} or Unix "
                f"{UNIX_UNIT_NAMES[candidate.unix_unit]}. "
                f"Set {candidate.setting} or time_unit={candidate.unix_unit}."
            )


def _check_units(examples: Mapping[str, str], units: list[str]) -> None:
    if len(units) > 1:
        _check_conflict(
            examples,
            (units[0], units[1]),
            f"{UNIX_UNIT_NAMES[units[0]]} and {UNIX_UNIT_NAMES[units[1]]}",
            "Set time_unit=mixed to read each by its magnitude, or one of s, ms, us and ns for all",
        )


def _check_timezones(examples: Mapping[str, str], units: list[str]) -> None:
    for aware_tag in (FormatTag.AWARE, *units):
        _check_conflict(
            examples,
            (aware_tag, FormatTag.NAIVE),
            "times with and without a zone",
            "Name the zone of those that have none, such as timezone=UTC",
        )


def _check_year_position(examples: Mapping[str, str]) -> None:
    tags = (FormatTag.YEAR_FIRST, FormatTag.YEAR_LAST)
    _check_conflict(examples, tags, "year-first and year-last dates", "Make the dates agree")
    if FormatTag.YEAR_FIRST_OR_LAST in examples and not _is_year_last(examples):
        raise InputError(
            f"{examples[FormatTag.YEAR_FIRST_OR_LAST]}, which could start or end with the year. "
            "Set year_first=true (year/month/day), day_first=true (day/month/year) or day_first=false "
            "(month/day/year)."
        )


def _is_year_last(examples: Mapping[str, str]) -> bool:
    """Return whether a date rules out the year-first order, or only that order gives future dates."""
    if FormatTag.YEAR_FIRST in examples:
        return False
    if FormatTag.YEAR_LAST in examples:
        return True
    return FormatTag.FUTURE_IF_YEAR_FIRST in examples and FormatTag.FUTURE_IF_YEAR_LAST not in examples


def _infer_day_first(examples: Mapping[str, str]) -> bool:
    """Return whether the ambiguous dates, which were parsed month first, start with the day."""
    tags = (FormatTag.DAY_FIRST, FormatTag.MONTH_FIRST)
    _check_conflict(examples, tags, "day/month and month/day", "Make the dates agree")
    if FormatTag.DAY_OR_MONTH_FIRST not in examples or FormatTag.MONTH_FIRST in examples:
        return False
    if FormatTag.DAY_FIRST in examples:
        return True
    raise InputError(
        f"{examples[FormatTag.DAY_OR_MONTH_FIRST]}, which could start with the day or the month. "
        "Set day_first=true or day_first=false."
    )


def _check_conflict(examples: Mapping[str, str], tags: tuple[str, str], description: str, hint: str) -> None:
    """Raise if the log has both `tags`."""
    first_tag, second_tag = tags
    if first_tag in examples and second_tag in examples:
        raise InputError(
            f"The log mixes {description}: {examples[first_tag]}, but {examples[second_tag]}. {hint}."
        )
