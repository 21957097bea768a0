"""The cases that a long evaluation has ranked so far, saved so that it can resume."""

import contextlib
import re
import time

import safetensors.numpy
from safetensors import SafetensorError

from footfall_core.errors import FootfallError
from footfall_core.storage.path import StoragePath
from trainers.evaluation.protocols import Cases, concat_cases

SAVE_INTERVAL_SECONDS = 20.0
_FILENAME_PATTERN = re.compile(r"(?P<start>[0-9]{12})-(?P<stop>[0-9]{12})\.safetensors")


class PartialResults:
    """A directory of files, each named by the range of sequence indices that it covers.

    Write errors are ignored, so that a read-only run can be evaluated.
    """

    def __init__(self, directory: StoragePath) -> None:
        self._directory = directory
        self._unsaved_chunks: list[Cases] = []
        self._saved_sequence_count = 0
        self._last_save_time = time.monotonic()

    def load(self) -> tuple[int, list[Cases]]:
        """Return the number of sequences ranked so far, and their cases."""
        chunks = []
        for name in self._directory.list_names():
            match = _FILENAME_PATTERN.fullmatch(name)
            if match and int(match["start"]) == self._saved_sequence_count:
                with contextlib.suppress(SafetensorError, FootfallError):  # its range is ranked again
                    chunks.append(safetensors.numpy.load((self._directory / name).read()))
                    self._saved_sequence_count = int(match["stop"])
        return self._saved_sequence_count, [chunk for chunk in chunks if chunk]

    def add(self, stop: int, chunks: list[Cases]) -> None:
        """Add the cases up to the sequence index `stop`, and save them if the save interval has elapsed."""
        self._unsaved_chunks += chunks
        if time.monotonic() - self._last_save_time < SAVE_INTERVAL_SECONDS:
            return
        file = self._directory / f"{self._saved_sequence_count:012}-{stop:012}.safetensors"
        with contextlib.suppress(OSError):
            file.write(safetensors.numpy.save(concat_cases(self._unsaved_chunks)))
            self._unsaved_chunks = []
            self._saved_sequence_count = stop
        self._last_save_time = time.monotonic()

    def remove(self) -> None:
        """Delete the result files, including damaged ones, and no other file."""
        with contextlib.suppress(OSError):
            self._directory.remove_matching_files(_FILENAME_PATTERN.fullmatch)
