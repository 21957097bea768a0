"""Progress updates from rank 0, and their output as a progress bar or as log records."""

import logging
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

from tqdm import tqdm

from footfall_core.logs import is_progress_enabled

logger = logging.getLogger(__name__)

_LOG_INTERVAL_SECONDS = 60


@dataclass(frozen=True)
class Progress:
    """The state of a task. A new `title` starts a new task."""

    title: str
    completed: int
    total: int
    detail: str = ""


ProgressUpdate = Progress | str  # a string is a message that ends the current task
ProgressCallback = Callable[[ProgressUpdate], None]


def ignore_progress(update: ProgressUpdate) -> None:
    pass


class ProgressReporter:
    """Shows progress and the remaining time: as a bar on a terminal, or else as periodic log records."""

    def __init__(self) -> None:
        self._bar: tqdm | None = None
        self._initial_progress: Progress | None = None  # of the current task
        self._start_time = 0.0
        self._last_log_time = 0.0

    def __call__(self, update: ProgressUpdate) -> None:
        if isinstance(update, str):
            self.close()
            logger.info(update)
            return
        if self._initial_progress is None or self._initial_progress.title != update.title:
            self._start_task(update)
        elif self._bar is None:
            self._log_progress(update, update.completed - self._initial_progress.completed)
        if self._bar is not None:
            self._bar.set_postfix_str(update.detail, refresh=False)
            self._bar.update(update.completed - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None
        self._initial_progress = None

    def _start_task(self, progress: Progress) -> None:
        self.close()
        self._initial_progress = progress
        self._start_time = time.monotonic()
        self._last_log_time = self._start_time
        if sys.stderr.isatty() and is_progress_enabled():
            self._bar = tqdm(
                desc=progress.title, total=progress.total, initial=progress.completed, leave=False, delay=0.5
            )

    def _log_progress(self, progress: Progress, completed_since_start: int) -> None:
        now = time.monotonic()
        if now - self._last_log_time < _LOG_INTERVAL_SECONDS or completed_since_start <= 0:
            return
        self._last_log_time = now
        seconds_per_unit = (now - self._start_time) / completed_since_start
        remaining_time = tqdm.format_interval(seconds_per_unit * (progress.total - progress.completed))
        fraction = progress.completed / progress.total
        logger.info(f"{progress.title}: {fraction:.0%}, {remaining_time} left  {progress.detail}".rstrip())
