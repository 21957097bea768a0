"""The logger hierarchy, its default output and the redaction of log records.

The loggers of all Footfall packages are descendants of the logger `footfall`. Their records go to standard
error until the host application adds a handler to that logger or to the root logger. Setting the level of
either one silences them.
"""

import functools
import logging
import sys
from typing import Any

from footfall_core.redaction import redact

LOGGER_NAME = "footfall"
_CHILD_PACKAGES = ("cluster", "trainers", "spark_jobs", "footfall_core")


class _DefaultHandler(logging.Handler):
    """Forwards a record to the host application's root handlers, or else writes it to standard error."""

    def __init__(self) -> None:
        super().__init__()
        self.forces_stderr = False

    def get_threshold(self) -> int:
        """Return the lowest level that is output."""
        package_level = logging.getLogger(LOGGER_NAME).level
        if package_level != logging.NOTSET:
            return package_level
        return logging.root.level if self._forwards_to_root() else logging.INFO

    def emit(self, record: logging.LogRecord) -> None:
        if self._forwards_to_root():
            if record.levelno >= self.get_threshold():
                logging.root.callHandlers(record)
        elif self.forces_stderr or not logging.getLogger(LOGGER_NAME).handlers:
            print(self.format(record), file=sys.stderr, flush=True)

    def _forwards_to_root(self) -> bool:
        return bool(logging.root.handlers) and not self.forces_stderr


_default_handler = _DefaultHandler()


@functools.cache
def install_default_logging() -> None:
    """Build the logger hierarchy, once in a process. Importing `footfall_core` calls this."""
    # The defaults are on an unregistered parent, so the level and handlers of `footfall` are the host's.
    default_logger = logging.Logger(LOGGER_NAME, logging.INFO)
    default_logger.addHandler(_default_handler)
    package_logger = logging.getLogger(LOGGER_NAME)
    package_logger.parent = default_logger
    for package in _CHILD_PACKAGES:
        logging.getLogger(package).parent = package_logger
    _install_redaction()


def configure_logging() -> None:
    """Write all records to standard error, even if a library has configured the root logger.

    Call this in the processes that Footfall controls: the CLI, a Spark driver and a Ray worker.
    """
    _default_handler.forces_stderr = True


def is_progress_enabled() -> bool:
    """Return whether INFO records are output."""
    return _default_handler.get_threshold() <= logging.INFO


def _install_redaction() -> None:
    """Redact records at creation. A logger's filter would not apply to the records of its descendants."""
    create_record = logging.getLogRecordFactory()

    def create_redacted_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = create_record(*args, **kwargs)
        if str(record.name).partition(".")[0] in (LOGGER_NAME, *_CHILD_PACKAGES):
            record.msg = redact(record.getMessage())
            record.args = ()
        return record

    logging.setLogRecordFactory(create_redacted_record)
