"""Footfall's exception hierarchy. Each class takes only a message, so it can be pickled across processes."""

import difflib
from collections.abc import Iterable

from footfall_core.redaction import redact

_MAX_QUOTED_LENGTH = 60


class FootfallError(Exception):
    """An error that the user can fix. The message names the cause and the fix, and has no credentials."""

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


class InputError(FootfallError):
    """A log, a history, an item list or a path is invalid."""


class SettingsError(FootfallError):
    """A setting or an argument is invalid."""


class OutputError(FootfallError):
    """The output path is occupied by other files."""


class CorruptionError(FootfallError):
    """A stored file is damaged, missing or of another kind."""


class FormatVersionError(FootfallError):
    """A stored file has a format version that this release cannot read."""


class StorageError(FootfallError):
    """The storage system failed."""


class StorageUnavailableError(StorageError):
    """The storage is unreachable or denies access, so the state of the file is unknown."""


class StorageFullError(StorageError, OSError):
    """A write failed for lack of space."""


class LeaseError(FootfallError):
    """This job does not hold the lease on its output directory."""


class LeaseHeldError(LeaseError):
    """Another job holds the lease and is sending heartbeats."""


class RunStateError(FootfallError):
    """A run does not support the operation: it is unfinished, is a final fit, or leaks held-out events."""


class DivergenceError(FootfallError):
    """A loss, a weight or a score is not finite."""


class ResourceError(FootfallError):
    """Memory, a GPU, Java or cluster capacity is missing or insufficient."""


class WorkerError(FootfallError):
    """A worker process failed."""


def quote(value: object) -> str:
    """Format a user's value for a message: quoted, truncated, and with control characters escaped."""
    text = redact(str(value))  # before truncation, which could cut a URI before its "@"
    escaped_text = repr(text[:_MAX_QUOTED_LENGTH])[1:-1]
    ellipsis = "..." if len(text) > _MAX_QUOTED_LENGTH else ""
    return f'"{escaped_text}{ellipsis}"'


def make_unknown_name_error(kind: str, name: str, choices: Iterable[str]) -> SettingsError:
    """Return the error for a `name` that is not in `choices`. It suggests the closest match."""
    choices = list(choices)
    matches = difflib.get_close_matches(name.lower(), choices, n=1)
    hint = f'Did you mean "{matches[0]}"?' if matches else f"Choose from: {', '.join(choices)}."
    return SettingsError(f"Unknown {kind} {quote(name)}. {hint}")
