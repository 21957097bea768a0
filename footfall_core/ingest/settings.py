"""The settings for reading a log. docs/settings.md is generated from their docstrings."""

import codecs
import zoneinfo
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, field_validator

from footfall_core.settings import Settings


def _normalize_encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name.removesuffix("-sig")
    except LookupError:
        raise ValueError("use a name such as utf-8, utf-16, cp1252 or gb18030") from None


Encoding = Annotated[str, AfterValidator(_normalize_encoding)]


class Columns(Settings):
    """The names of the log's columns, where they differ from the default names."""

    user: str | None = None
    """The column of user ids. By default `user` or `user_id`."""
    item: str | None = None
    """The column of item ids. By default `item` or `item_id`."""
    time: str | None = None
    """The column of event times. By default `time` or `timestamp`."""
    order: str | None = None
    """An integer column that orders events with equal or no times. It has no default name."""
    behavior: str | None = None
    """The column of behaviors. By default `behavior` or `behaviour`, either with `_type`."""
    session: str | None = None
    """The column of session ids. By default `session` or `session_id`."""
    domain: str | None = None
    """The column of the items' domains. By default `domain`."""
    category: str | None = None
    """The column of the items' categories. By default `category`, `category_id` or `cat_id`."""


class ReadSettings(Settings):
    """The format of a log or a history file."""

    columns: Columns = Columns()
    """The names of the log's columns."""
    separator: Annotated[str, Field(min_length=1)] | None = None
    """The field separator. By default a comma, tab, semicolon, pipe or `::`, detected from the header."""
    encoding: Encoding = "utf-8"
    """The text encoding, such as `cp1252` or `utf-16`."""
    time_unit: Literal["s", "ms", "us", "ns", "mixed", "spreadsheet"] | None = None
    """The unit of numeric times. By default inferred from their magnitude; `mixed` allows several units."""
    time_format: str | None = None
    """A `strptime` pattern, such as `%Y%m%d%H%M` for `202401311259`."""
    timezone: str | None = None
    """The time zone of times that have none, such as `Europe/Berlin`. By default UTC."""
    day_first: bool | None = None
    """Whether `01/02/2024` starts with the day. By default inferred from any day above 12."""
    year_first: bool | None = None
    """Whether `24/01/31` starts with the year. By default inferred if the dates allow only one order."""

    @field_validator("timezone")
    @classmethod
    def _validate_timezone(cls, name: str | None) -> str | None:
        if name is not None and name not in zoneinfo.available_timezones():
            raise ValueError("use a name such as UTC or Europe/Berlin")
        return name

    @field_validator("separator")
    @classmethod
    def _unescape_tab(cls, separator: str | None) -> str | None:
        return "\t" if separator in ("\\t", "tab") else separator
