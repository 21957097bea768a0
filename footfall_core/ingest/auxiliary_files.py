"""Apply a log's read settings to an auxiliary file, such as a domain file or an item list.

Another program often writes that file, so the default format stays accepted beside the log's.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from footfall_core.ingest.column_mapping import normalize_column_name
from footfall_core.ingest.files import LogFile, is_utf8
from footfall_core.ingest.settings import ReadSettings
from footfall_core.ingest.sources import Source


def adapt_to_log_settings(
    source: Source, files: Sequence[LogFile], log_settings: ReadSettings, encoding: str | None = None
) -> tuple[Source, ReadSettings]:
    """Return the source and the settings to read auxiliary `files` with.

    Args:
        source: The default schema of the files.
        files: The auxiliary files. Empty for an in-memory frame.
        log_settings: The settings of the log or history that the files accompany.
        encoding: The files' encoding. By default UTF-8 if they are valid UTF-8, else the log's encoding.

    Returns:
        A source that also accepts the log's separator and column names, and settings with only the encoding.
    """
    # The join key is the log's column, but the file's `domain` column overrides the log's.
    source = prefer_column_names(source, log_settings.columns.model_dump(exclude={"domain"}))
    if log_settings.columns.domain and "domain" in source.column_names:
        domain_names = (*source.column_names["domain"], normalize_column_name(log_settings.columns.domain))
        source = replace(source, column_names={**source.column_names, "domain": domain_names})
    if log_settings.separator:
        source = replace(source, separators=(log_settings.separator, *source.separators))
    return source, ReadSettings(encoding=encoding or _select_encoding(files, log_settings.encoding))


def prefer_column_names(source: Source, column_names: Mapping[str, str | None]) -> Source:
    """Return `source` with each role's entry in `column_names` ahead of its other header names."""
    accepted_names = dict(source.column_names)
    for role, name in column_names.items():
        if name and role in accepted_names:
            accepted_names[role] = (normalize_column_name(name), *accepted_names[role])
    return replace(source, column_names=accepted_names)


def _select_encoding(files: Sequence[LogFile], log_encoding: str) -> str:
    if log_encoding == "utf-8" or all(map(is_utf8, files)):
        return "utf-8"
    return log_encoding
