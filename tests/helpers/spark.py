"""A standalone Spark cluster on loopback, and JVM options for tests."""

import contextlib
import importlib.util
import os
import socket
import subprocess
import sys
import sysconfig
from pathlib import Path

from tests.helpers.processes import find_free_ports, start_process, wait_until

# The optimizing JIT compiler costs more CPU time than it saves in a JVM that runs only small jobs.
SHORT_LIVED_JVM_ENVIRONMENT = {"JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1"}


def get_spark_home():
    return Path(importlib.util.find_spec("pyspark").origin).parent


@contextlib.contextmanager
def start_standalone_cluster(directory):
    """Start a master and a worker whose Python cannot import Footfall.

    Yields the master's URL and the environment for spark-submit. The worker's files are in `directory/work`.
    """
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment |= SHORT_LIVED_JVM_ENVIRONMENT
    environment |= {
        "SPARK_HOME": str(get_spark_home()),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "localhost",
        "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false",
        "PYSPARK_PYTHON": str(_create_isolated_python(directory)),
        "PYSPARK_DRIVER_PYTHON": sys.executable,
    }
    for package in ("spark_jobs", "footfall_core"):
        import_command = [environment["PYSPARK_PYTHON"], "-c", f"import {package}"]
        result = subprocess.run(import_command, env=environment, cwd=directory, capture_output=True)
        assert b"ModuleNotFoundError" in result.stderr

    (port,) = find_free_ports(1)
    master_url = f"spark://127.0.0.1:{port}"
    spark_class = get_spark_home() / "bin/spark-class"
    loopback_arguments = ["--host", "127.0.0.1", "--webui-port", 0]
    master_command = [
        spark_class,
        "org.apache.spark.deploy.master.Master",
        *loopback_arguments,
        "--port",
        port,
    ]
    worker_command = [spark_class, "org.apache.spark.deploy.worker.Worker", *loopback_arguments]
    worker_command += ["--cores", 2, "--work-dir", directory / "work", master_url]
    process_options = {"env": environment, "cwd": directory, "stderr": subprocess.DEVNULL}
    with start_process(master_command, **process_options):
        wait_until(lambda: _is_listening(port))
        with start_process(worker_command, **process_options):
            yield master_url, environment


def _create_isolated_python(directory):
    """Create an interpreter that finds the installed libraries. `-S` skips the .pth link to the checkout."""
    script = directory / "python"
    site_packages = sysconfig.get_path("purelib")
    script.write_text(
        f'#!/bin/sh\nPYTHONPATH="$PYTHONPATH:{site_packages}" exec {sys.executable} -S -P "$@"\n'
    )
    script.chmod(0o755)
    return script


def _is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
