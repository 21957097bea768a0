"""Find a log's files, and stage those that do not support range reads as uncompressed UTF-8."""

import codecs
import contextlib
import fnmatch
import glob
import logging
import posixpath
import shutil
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO

from fsspec.compression import compr
from fsspec.utils import infer_compression

from footfall_core.errors import FootfallError, InputError
from footfall_core.ingest.sources import Source
from footfall_core.storage.path import StoragePath
from footfall_core.types import Uri

logger = logging.getLogger(__name__)

_BUFFER_BYTES = 1 << 24
_UNSUPPORTED_FORMAT_MESSAGES = {
    (".7z",): "is a 7z archive. Extract it with `7z x`, and give the files or their directory",
    (".tar", ".tar.gz", ".tgz"): "is a tar archive. Extract it with `tar xf`, and give the directory",
    (".xlsx", ".xls", ".ods"): "is a spreadsheet. Save it as CSV, and give that file",
}


@dataclass(frozen=True)
class LogFile:
    """One input file.

    Attributes:
        name: The name in messages and in the manifest.
        path: The file itself, its zip archive, or its staged copy.
        size: The size in bytes.
        member: The file's name inside the zip archive at `path`.
        is_staged: Whether Footfall wrote `path`, which is then uncompressed UTF-8 text or Parquet.
    """

    name: str
    path: StoragePath
    size: int
    member: str | None = None
    is_staged: bool = False

    @property
    def compression(self) -> str | None:
        return None if self.is_staged else infer_compression(self.member or self.name)

    @property
    def suffix(self) -> str:
        """The lower-case extension that identifies the format, such as `.csv` for `log.CSV.gz`."""
        name = self.name.lower()
        if infer_compression(name):
            name = posixpath.splitext(name)[0]
        return posixpath.splitext(name)[1]

    def needs_staging(self, encoding: str) -> bool:
        return not self.is_staged and bool(self.member or self.compression or encoding != "utf-8")


def find_files(inputs: Sequence[Uri], source: Source) -> list[LogFile]:
    """Return the files of `inputs` in the given order, sorted by name within a directory, glob or zip."""
    if not inputs:
        raise InputError("No input was given. Name a file, a directory or a glob.")
    files_by_name: dict[str, LogFile] = {}
    for uri in inputs:
        for file in _expand_path(StoragePath.from_uri(uri), source):
            _require_supported_format(file)
            for member in _expand_archive(file, source):
                if member.name in files_by_name:
                    raise InputError(f"{member.name} is in the input twice. Name each file once.")
                files_by_name[member.name] = member
    for name, file in files_by_name.items():
        if file.compression and posixpath.splitext(name)[0] in files_by_name:
            raise InputError(f"{name} is in the input both compressed and uncompressed. Name one of the two.")
    return list(files_by_name.values())


def stage_file(file: LogFile, destination: StoragePath, encoding: str) -> LogFile:
    """Write `file` to `destination` as uncompressed UTF-8, whose splits can be read in parallel."""
    try:
        with _open_decompressed(file) as input_stream, destination.open_atomic() as output_stream:
            if encoding == "utf-8" or file.suffix == ".parquet":
                shutil.copyfileobj(input_stream, output_stream, _BUFFER_BYTES)
            else:
                output_stream.writelines(text.encode() for text in _decode_stream(input_stream, encoding))
            size = output_stream.tell()
    except UnicodeError as error:
        raise InputError(f"{file.name} is not {encoding} text ({error}). Check encoding=.") from None
    except FootfallError:
        raise
    except Exception as error:  # each compression codec has different exception classes
        raise _make_decompression_error(file, error) from None
    return LogFile(file.name, destination, size, is_staged=True)


def is_utf8(file: LogFile) -> bool:
    """Return whether `file` is valid UTF-8 without NUL characters, which UTF-16 has."""
    try:
        with _open_decompressed(file) as stream:
            return not any("\0" in text for text in _decode_stream(stream, "utf-8"))
    except Exception:  # `stage_file` reports a corrupt archive
        return False


@contextlib.contextmanager
def _open_decompressed(file: LogFile) -> Iterator[IO[bytes]]:
    with contextlib.ExitStack() as stack:
        stream = stack.enter_context(file.path.open())
        if file.member:
            stream = stack.enter_context(zipfile.ZipFile(stream).open(file.member))
        if file.compression:
            stream = stack.enter_context(compr[file.compression](stream, mode="rb"))
        yield stream


def _decode_stream(stream: IO[bytes], encoding: str) -> Iterator[str]:
    blocks = iter(lambda: stream.read(_BUFFER_BYTES), b"")
    return codecs.iterdecode(blocks, encoding)


def _require_supported_format(file: LogFile) -> None:
    for suffixes, message in _UNSUPPORTED_FORMAT_MESSAGES.items():
        if file.name.lower().endswith(suffixes):
            raise InputError(f"{file.name} {message}.")


def _expand_path(path: StoragePath, source: Source) -> list[LogFile]:
    """Return the files of `path`, which is a file, a directory or a glob."""
    info = path.get_info()
    if not info:
        return _expand_glob(path, source)
    if info["type"] == "directory":
        return _expand_directory(path, source)
    return [LogFile(str(path), path, info["size"])]


def _expand_glob(pattern: StoragePath, source: Source) -> list[LogFile]:
    matches = sorted(pattern.fs.glob(pattern.path)) if glob.has_magic(pattern.path) else []
    paths = [StoragePath(pattern.fs, match) for match in matches if not _is_hidden(posixpath.basename(match))]
    if not paths:
        raise InputError(f"{pattern} does not exist. Check the path.")
    return [file for path in paths for file in _expand_path(path, source)]


def _expand_directory(directory: StoragePath, source: Source) -> list[LogFile]:
    entries = directory.fs.find(directory.path, detail=True)
    paths_by_name = {posixpath.relpath(path, directory.path): path for path in entries}
    files = []
    for name in _select_log_names(list(paths_by_name), source, str(directory)):
        path = StoragePath(directory.fs, paths_by_name[name])
        entry = entries[path.path]
        # A listing has the size of a symbolic link, not of its target.
        size = int(path.fs.size(path.path)) if entry.get("islink") else entry["size"]
        files.append(LogFile(str(path), path, size))
    if not files:
        raise InputError(f"The directory {directory} has no files. Check the path.")
    return files


def _expand_archive(file: LogFile, source: Source) -> list[LogFile]:
    """Return the members of a zip archive, or any other file itself."""
    if file.compression != "zip":
        return [file]
    try:
        with file.path.open() as stream:
            members = zipfile.ZipFile(stream).infolist()
    except zipfile.BadZipFile as error:
        raise _make_decompression_error(file, error) from None
    sizes = {member.filename: member.file_size for member in members if not member.is_dir()}
    names = _select_log_names(list(sizes), source, file.name)
    return [LogFile(f"{file.name}/{name}", file.path, sizes[name], member=name) for name in names]


def _select_log_names(names: list[str], source: Source, parent_name: str) -> list[str]:
    """Return the sorted `names` that match `source.filename_patterns`, or all if none does."""
    names = sorted(name for name in names if not _is_hidden(name))
    matching_names = [
        name
        for name in names
        if any(fnmatch.fnmatch(posixpath.basename(name), pattern) for pattern in source.filename_patterns)
    ]
    if not matching_names:
        return names
    if skipped_count := len(names) - len(matching_names):
        logger.info(
            f"In {parent_name}, reading {', '.join(matching_names)} and skipping {skipped_count} other files."
        )
    return matching_names


def _is_hidden(path: str) -> bool:
    """Return whether `path` is a marker or metadata, such as `_SUCCESS`, `.part-0.crc` or `__MACOSX/`."""
    return any(component.startswith((".", "_")) for component in path.split("/"))


def _make_decompression_error(file: LogFile, cause: Exception) -> InputError:
    return InputError(f"{file.name} cannot be decompressed: {cause}. Check that the file is complete.")
