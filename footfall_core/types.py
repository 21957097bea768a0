"""Type aliases that several packages use."""

import os
from typing import Any, Literal, get_args

from footfall_core.errors import make_unknown_name_error

Split = Literal["test", "validation"]
Exclude = Literal["none", "targets", "seen"]
Device = Literal["auto", "cpu", "cuda"]
Uri = str | os.PathLike[str]

SPLITS: tuple[Split, ...] = ("validation", "test")  # in chronological order


def check_choice(name: str, value: str, literal_type: Any) -> None:
    """Raise SettingsError unless `value`, the argument `name`, is a member of `literal_type`."""
    choices = get_args(literal_type)
    if value not in choices:
        raise make_unknown_name_error(name, value, choices)
