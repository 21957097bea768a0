"""Subprocesses, polling and ports for tests."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
FOOTFALL_COMMAND = [sys.executable, "-m", "footfall"]
_GRPC_PORT_OFFSET = 10_000  # SeaweedFS also binds each of its ports plus this offset


@contextlib.contextmanager
def start_process(command, **options):
    """Start `command` in a new process group, and kill that group on exit."""
    process = subprocess.Popen(list(map(str, command)), start_new_session=True, **options)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_until(condition, timeout_seconds=300):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s"
        time.sleep(0.02)


def find_free_ports(count):
    """Return `count` free loopback ports whose SeaweedFS gRPC ports are also free."""
    ports = []
    for port in random.SystemRandom().sample(range(12_000, 22_000), 200):
        with contextlib.suppress(OSError), socket.socket() as http_socket, socket.socket() as grpc_socket:
            http_socket.bind(("127.0.0.1", port))
            grpc_socket.bind(("127.0.0.1", port + _GRPC_PORT_OFFSET))
            ports.append(port)
        if len(ports) == count:
            return ports
    raise AssertionError(f"expected {count} free ports, got {len(ports)}")
