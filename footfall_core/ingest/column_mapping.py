"""Map each role, such as `user` or `time`, to a column of a file."""

import re
from collections.abc import Mapping, Sequence

from footfall_core.errors import InputError, quote
from footfall_core.ingest.files import LogFile
from footfall_core.ingest.settings import ReadSettings
from footfall_core.ingest.sources import Source

MAX_LISTED_COLUMNS = 20  # in a message


def normalize_column_name(name: str) -> str:
    """Return `name` in lower case, without spaces, punctuation or RecBole's `:type` suffix."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.strip().lower())


def resolve_column_mapping(
    file: LogFile, column_names: Sequence[str], source: Source, settings: ReadSettings
) -> dict[str, int]:
    """Return each role's index in `column_names`.

    Raises:
        InputError: A required role has no column, or a role has several.
    """
    matches = match_columns(column_names, source, settings)
    if missing_roles := find_missing_roles(matches, source, settings):
        raise make_missing_column_error(file, column_names, missing_roles[0], settings)
    for role, indices in matches.items():
        if len(indices) > 1:
            names = " and ".join(quote(column_names[index]) for index in indices)
            raise InputError(f"{file.name} has more than one {role} column: {names}. Rename all but one.")
    return {role: indices[0] for role, indices in matches.items()}


def match_columns(
    column_names: Sequence[str], source: Source, settings: ReadSettings
) -> dict[str, list[int]]:
    """Return, for each role that has any, the indices of the columns with its most preferred name."""
    configured_names = settings.columns.model_dump(exclude_none=True)
    reserved_names = set(map(normalize_column_name, configured_names.values()))
    normalized_names = [normalize_column_name(name) for name in column_names]
    matches = {}
    for role, default_names in source.column_names.items():
        if role in configured_names:
            name = configured_names[role]
            indices = _find_first_name(column_names, [name])
            indices = indices or _find_first_name(normalized_names, [normalize_column_name(name)])
        else:
            accepted_names = [name for name in default_names if name not in reserved_names]
            indices = _find_first_name(normalized_names, accepted_names)
        if indices:
            matches[role] = indices
    return matches


def find_missing_roles(matches: Mapping[str, list[int]], source: Source, settings: ReadSettings) -> list[str]:
    """Return the roles without a column that `settings.columns` names or that `source` requires."""
    configured_roles = [role for role, name in settings.columns if name is not None and role not in matches]
    required_roles = [roles[0] for roles in source.required_roles if not matches.keys() & roles]
    return configured_roles + required_roles


def make_missing_column_error(
    file: LogFile, column_names: Sequence[str], role: str, settings: ReadSettings
) -> InputError:
    hint = f"Name the right one with columns.{role}=NAME"
    if role == "time":
        hint += ", or a column that orders the events with columns.order=NAME"
    if len(column_names) < 2:
        hint = "Check that it has a header, or set separator="
    expected_name = getattr(settings.columns, role, None) or role
    actual_names = ", ".join(map(quote, column_names[:MAX_LISTED_COLUMNS]))
    return InputError(
        f"{file.name} has no column {quote(expected_name)}. Its columns are {actual_names}. {hint}."
    )


def _find_first_name(column_names: Sequence[str], accepted_names: Sequence[str]) -> list[int]:
    """Return all indices in `column_names` of the first of `accepted_names` that occurs in it."""
    for accepted_name in accepted_names:
        if indices := [index for index, name in enumerate(column_names) if name == accepted_name]:
            return indices
    return []
