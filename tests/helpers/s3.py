"""A SeaweedFS S3 server on loopback. Its gateway is a separate process, so that a test can stop it."""

import contextlib
import os
import subprocess
import time

import fsspec

from tests.helpers.processes import find_free_ports, start_process

_STARTUP_TIMEOUT_SECONDS = 90


class S3Server(contextlib.ExitStack):
    def __init__(self, weed_path, data_directory, host="127.0.0.1"):
        super().__init__()
        master_port, volume_port, filer_port, gateway_port = find_free_ports(4)
        self.url = f"http://{host}:{gateway_port}"
        # A restarted gateway must not inherit the marker variable of a later `terminate_child_processes`.
        self._environment = dict(os.environ)
        self._server_command = [
            weed_path,
            "server",
            f"-dir={data_directory}",
            f"-ip={host}",
            f"-ip.bind={host}",
            "-master.telemetry=false",
            f"-master.port={master_port}",
            "-master.volumeSizeLimitMB=256",
            f"-volume.port={volume_port}",
            "-volume.max=100",
            "-volume.minFreeSpace=100MiB",
            "-volume.preStopSeconds=0",
            "-filer",
            f"-filer.port={filer_port}",
        ]
        self._gateway_command = [
            weed_path,
            "s3",
            f"-filer={host}:{filer_port}",
            f"-ip.bind={host}",
            f"-port={gateway_port}",
            "-port.iceberg=0",
        ]

    def __enter__(self):
        self._start(self._server_command)
        self._gateway_process = self._start(self._gateway_command)
        filesystem = fsspec.filesystem("s3", endpoint_url=self.url, skip_instance_cache=True)
        deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
        while True:
            try:
                filesystem.makedirs("tests", exist_ok=True)
                filesystem.pipe("tests/ready", b"yes")
                return self
            except Exception:
                if time.monotonic() > deadline:
                    self.close()
                    raise
                time.sleep(0.5)

    @contextlib.contextmanager
    def simulate_outage(self):
        """Kill the gateway, and restart it on exit."""
        self._gateway_process.kill()
        self._gateway_process.wait()
        try:
            yield
        finally:
            self._gateway_process = self._start(self._gateway_command)

    def _start(self, command):
        return self.enter_context(
            start_process(
                command, env=self._environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
        )
