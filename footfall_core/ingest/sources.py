"""The schemas of the supported kinds of log. A source only parses; recipes filter and split."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from typing import Any

CHINA_TIMEZONE = timezone(timedelta(hours=8))
DEFAULT_BEHAVIOR = "event"  # the behavior's name if a log or a recipe has only one

DEFAULT_COLUMN_NAMES: Mapping[str, tuple[str, ...]] = {
    "user": ("user", "userid"),
    "item": ("item", "itemid"),
    "time": ("time", "timestamp"),
    "order": (),  # requires `columns.order`: in an e-commerce log, "order" is more likely a purchase id
    "behavior": ("behavior", "behaviour", "behaviortype", "behaviourtype"),
    "session": ("session", "sessionid"),
    "domain": ("domain",),
    "category": ("category", "categoryid", "catid"),
}

_UB_BEHAVIORS = {"pv": "view", "cart": "cart", "fav": "fav", "buy": "buy"}
_TMALL_BEHAVIORS = {"0": "view", "1": "cart", "2": "buy", "3": "fav"}
_TMALL_YEAR = 2014  # the log has no year, and was released in 2015
_ROLES_WITH_BEHAVIOR = (("item",), ("user",), ("time",), ("behavior",))


@dataclass(frozen=True)
class Source:
    """The schema of one kind of log. A column's role is its meaning, such as `user` or `time`.

    Attributes:
        column_names: The accepted header names of each role, in order of preference, as
            `normalize_column_name` returns them.
        required_roles: Groups of alternative roles. A file needs one role of each group.
        separators: The separators to try unless the `separator` setting is set.
        filename_patterns: Glob patterns that select the publisher's log files in a directory or an archive.
        headerless_schemas: The roles of the fields in each file that is published without a header. An
            empty role is an unused field.
        parse_behavior: Converts a field to a behavior, or to None if the field is invalid.
        behavior_description: Describes the valid behavior fields in error messages.
        get_file_behavior: Returns the behavior of all rows in a file that has the given roles and no
            behavior column.
        parse_day: Converts a field to a date, for a log with dates but no times. Each day is a session.
        time_range: The start and exclusive end of the published period.
        sale_days: The days that the BAR paper drops.
        default_settings: Default settings by recipe name. Those under "" apply to every recipe.
    """

    column_names: Mapping[str, tuple[str, ...]] = field(default_factory=lambda: DEFAULT_COLUMN_NAMES)
    required_roles: tuple[tuple[str, ...], ...] = (("item",), ("user", "session"), ("time", "order"))
    separators: tuple[str, ...] = (",", "\t", ";", "|", "::")
    filename_patterns: tuple[str, ...] = ()
    headerless_schemas: tuple[tuple[str, ...], ...] = ()
    parse_behavior: Callable[[str], str | None] = str.lower
    behavior_description: str = "a behavior"
    get_file_behavior: Callable[[Collection[str]], str] = lambda roles: DEFAULT_BEHAVIOR
    parse_day: Callable[[str], datetime] | None = None
    time_range: tuple[datetime, datetime] | None = None
    sale_days: tuple[datetime, ...] = ()
    default_settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)


def _parse_movielens_behavior(text: str) -> str | None:
    try:
        rating = float(text.replace(",", "."))
    except ValueError:
        return None
    if rating == 5:
        return "buy"
    return "view" if 0 < rating < 5 else None


def _parse_ub_behavior(text: str) -> str | None:
    return _UB_BEHAVIORS.get(text.lower())


def _parse_tmall_behavior(text: str) -> str | None:
    return _TMALL_BEHAVIORS.get(text.removesuffix(".0"))


def _parse_tmall_day(text: str) -> datetime:
    month, day = divmod(int(text.removesuffix(".0")), 100)
    return datetime(_TMALL_YEAR, month, day, tzinfo=CHINA_TIMEZONE)


def _get_rec15_behavior(roles: Collection[str]) -> str:
    return "buy" if "price" in roles else "view"


SOURCES = {
    "events": Source(),
    "movielens": Source(
        column_names={
            **DEFAULT_COLUMN_NAMES,
            "item": ("movieid", "movie", *DEFAULT_COLUMN_NAMES["item"]),
            "behavior": ("rating",),
        },
        required_roles=_ROLES_WITH_BEHAVIOR,
        filename_patterns=("ratings.dat", "ratings.csv", "u.data"),
        headerless_schemas=(("user", "item", "behavior", "time"),),
        parse_behavior=_parse_movielens_behavior,
        behavior_description="a rating up to 5",
    ),
    "ub": Source(
        required_roles=_ROLES_WITH_BEHAVIOR,
        filename_patterns=("UserBehavior*",),
        headerless_schemas=(("user", "item", "category", "behavior", "time"),),
        parse_behavior=_parse_ub_behavior,
        behavior_description="pv, cart, fav or buy",
        time_range=(
            datetime(2017, 11, 25, tzinfo=CHINA_TIMEZONE),
            datetime(2017, 12, 4, tzinfo=CHINA_TIMEZONE),
        ),
        default_settings={
            "": {"time_unit": "s", "timezone": "Asia/Shanghai"},
            "bar": {"behaviors": ["view", "buy"], "min_item_purchases": 10},
        },
    ),
    "tmall": Source(
        column_names={**DEFAULT_COLUMN_NAMES, "behavior": ("actiontype",)},
        required_roles=_ROLES_WITH_BEHAVIOR,
        filename_patterns=("user_log*",),
        parse_behavior=_parse_tmall_behavior,
        behavior_description="0, 1, 2 or 3",
        parse_day=_parse_tmall_day,
        sale_days=(_parse_tmall_day("1111"),),
        default_settings={
            "bar": {"behaviors": ["view", "buy"], "min_item_purchases": 20, "min_user_purchases": 10}
        },
    ),
    "rec15": Source(
        column_names={**DEFAULT_COLUMN_NAMES, "price": ("price",)},
        required_roles=(("item",), ("session",), ("time",)),
        filename_patterns=("*clicks*", "*buys*"),
        headerless_schemas=(
            ("session", "time", "item", "category"),
            ("session", "time", "item", "price", ""),
        ),
        get_file_behavior=_get_rec15_behavior,
        default_settings={
            "": {"domains": {"map": {"S": "Special"}, "other": "Normal", "prefer": ["Special"]}},
            "ds-hrnn": {"behaviors": ["view"]},
        },
    ),
}

# These files are not logs, but use the same reader.
ITEM_LIST = Source(column_names={"item": DEFAULT_COLUMN_NAMES["item"]}, required_roles=(("item",),))
HISTORIES = Source(required_roles=(("item",), ("user", "session")))
DOMAIN_MAP = Source(
    column_names={role: DEFAULT_COLUMN_NAMES[role] for role in ("item", "category", "domain")},
    required_roles=(("domain",), ("item", "category")),
)
