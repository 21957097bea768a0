"""Builds and monitors `footfall` commands that start a private Ray cluster."""

import contextlib
import os
import subprocess
import time
import uuid
from pathlib import Path

import psutil
import yaml

from tests.helpers.processes import FOOTFALL_COMMAND, start_process

TIMEOUT_SECONDS = 900  # detects only a hang, so that an overloaded machine does not fail a test


class MonitoredCommand:
    """Runs a command with an empty home directory, and tracks its processes by an environment variable."""

    def __init__(self, directory):
        self.home_directory = directory / "home"
        self.home_directory.mkdir()
        self._directory = directory
        self._output_file = directory / "output"
        self._marker_variable = f"TEST_{uuid.uuid4().hex}"

    @contextlib.contextmanager
    def start(self, *arguments):
        environment = os.environ | {
            self._marker_variable: "1",
            "HOME": str(self.home_directory),
            "MPLCONFIGDIR": str(self._directory / "matplotlib"),  # its font cache would go into HOME
            "SPT_NOENV": "1",
        }
        with (
            self._output_file.open("w") as stream,
            start_process(
                [*FOOTFALL_COMMAND, *arguments],
                env=environment,
                cwd=self._directory,
                stdout=stream,
                stderr=subprocess.STDOUT,
            ) as process,
        ):
            yield process

    def read_output(self):
        return self._output_file.read_text()

    def find_processes(self):
        return [
            process
            for process in psutil.process_iter(["environ"])
            if self._marker_variable in (process.info["environ"] or {})
        ]

    def find_private_directory(self):
        """Return the directory with mode 700 that contains the raylet's temporary files, or None."""
        (raylet,) = (process for process in self.find_processes() if process.name() == "raylet")
        flags = dict(argument.partition("=")[::2] for argument in raylet.cmdline())
        directory = Path(flags["--temp_dir"])
        return next(
            (path for path in (directory, *directory.parents) if path.stat().st_mode & 0o77 == 0), None
        )

    def collect_ip_addresses(self, main_process):
        """Return the local and remote addresses of the command's sockets, polled until it exits."""
        addresses = set()
        while main_process.poll() is None:
            process_ids = {process.pid for process in self.find_processes()}
            # One system-wide call parses /proc/net once, instead of once for each process.
            for connection in psutil.net_connections():
                if connection.pid in process_ids:
                    addresses |= {address.ip for address in (connection.laddr, connection.raddr) if address}
            time.sleep(0.5)
        return addresses


def format_overrides(settings):
    return [f"{name}={value}" for name, value in settings.items()]


def write_study(directory, **study):
    study_file = directory / "custom.yaml"
    study_file.write_text(yaml.safe_dump(study))
    return study_file


def get_result_mtimes(sweep_directory):
    """Return the modification time of each trained trial's result file, by trial name."""
    result_files = sweep_directory.glob("trials/*/result.json")
    return {file.parent.name: file.stat().st_mtime_ns for file in result_files}
