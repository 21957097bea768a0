"""Runs the command line in the test's process."""

import contextlib
import io
import signal
import sys
from collections.abc import Sequence
from typing import NamedTuple

import pytest

from footfall.cli import main


class CliResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str


def run_cli(arguments: Sequence[object]) -> CliResult:
    """Run `footfall ARGUMENTS`, and restore the signal handler that it changes."""
    stdout = io.StringIO()
    stderr = io.StringIO()
    with (
        pytest.MonkeyPatch.context() as patch,
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
    ):
        patch.setattr(sys, "argv", ["footfall", *map(str, arguments)])
        sigterm_handler = signal.getsignal(signal.SIGTERM)
        try:
            with pytest.raises(SystemExit) as exit_info:
                main()
        finally:
            signal.signal(signal.SIGTERM, sigterm_handler)
    return CliResult(exit_info.value.code, stdout.getvalue(), stderr.getvalue())
