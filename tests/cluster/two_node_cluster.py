"""A Ray cluster of two one-CPU nodes on loopback, with token authentication and a job server."""

import contextlib
import subprocess
import sys
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

import fsspec
import psutil

from footfall_core.storage.path import StoragePath
from tests.cluster.commands import TIMEOUT_SECONDS, format_overrides
from tests.helpers.processes import REPOSITORY_ROOT, find_free_ports, start_process, wait_until

RAY_EXECUTABLE = Path(sys.executable).parent / "ray"
JOB_SETTINGS = {"width": 8, "window": 8, "batch": 64, "negatives": 16, "tables": "sharded", "epochs": 2}


@dataclass(frozen=True)
class SubmittedJob:
    process: subprocess.Popen  # of `ray job submit`, which exits with the job
    log_file: Path

    def read_log(self):
        return self.log_file.read_text()

    def is_running(self):
        return self.process.poll() is None

    def wait_for_exit(self):
        return self.process.wait(TIMEOUT_SECONDS)


class TwoNodeCluster:
    def __init__(self, directory):
        from ray.cluster_utils import Cluster

        (port,) = find_free_ports(1)
        head_node_arguments = {
            "include_dashboard": True,
            "dashboard_host": "127.0.0.1",
            "dashboard_port": port,
            "dashboard_agent_listen_port": 0,
            # By default Ray takes about 20 s to detect a dead node.
            "_system_config": {"health_check_period_ms": 1000, "health_check_initial_delay_ms": 1000},
        }
        self.address = f"http://127.0.0.1:{port}"
        self._directory = directory
        self._cluster = Cluster(
            initialize_head=True, head_node_args=head_node_arguments, shutdown_at_exit=False
        )
        self.add_worker_node()

    def close(self):
        self._cluster.shutdown()

    def add_worker_node(self):
        # The nodes use one disk. With one directory, each would unpack a job's code over the other's.
        self._worker_node = self._cluster.add_node(runtime_env_dir_name=uuid.uuid4().hex)

    def kill_worker_node(self):
        (raylet,) = self._worker_node.all_processes["raylet"]
        for process in psutil.Process(raylet.process.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self._cluster.remove_node(self._worker_node, allow_graceful=False)

    def find_processes(self, command_substring):
        """Return the processes of this cluster whose command line contains `command_substring`."""
        return [
            process
            for process in psutil.process_iter(["environ", "cmdline"])
            if (process.info["environ"] or {}).get("RAY_TMPDIR") == str(self._directory)
            and command_substring in " ".join(process.info["cmdline"] or [])
        ]

    def find_train_workers(self):
        return self.find_processes("ray::RayTrainWorker")

    @contextlib.contextmanager
    def submit_job(self, *arguments):
        """Submit `python -m footfall ARGUMENTS`, and yield a `SubmittedJob`."""
        log_file = self._directory / f"{uuid.uuid4().hex}.log"
        submit_command = [RAY_EXECUTABLE, "job", "submit", "--address", self.address, "--working-dir", "."]
        command = [*submit_command, "--", "python", "-m", "footfall", *arguments]
        with (
            log_file.open("w") as stream,
            start_process(command, cwd=REPOSITORY_ROOT, stdout=stream, stderr=subprocess.STDOUT) as process,
        ):
            yield SubmittedJob(process, log_file)

    def run_job(self, *arguments, expected_exit_code=0):
        """Run `python -m footfall ARGUMENTS` as a job, and return its log."""
        with self.submit_job(*arguments) as job:
            assert job.wait_for_exit() == expected_exit_code, job.read_log()
        return job.read_log()


class S3TrainingRun:
    """A two-worker run on S3 that writes a checkpoint after every step. The constructor uploads the data."""

    def __init__(self, s3_uri, dataset_directory, model, **overrides):
        from trainers.runs.checkpoints import CheckpointStore

        dataset_uri = f"{s3_uri}/data"
        fsspec.filesystem("s3").put(str(dataset_directory), dataset_uri, recursive=True)
        self.uri = f"{s3_uri}/run"
        self.checkpoints = CheckpointStore(
            StoragePath.from_uri(f"{self.uri}/checkpoints/main").with_retries()
        )
        settings = format_overrides(JOB_SETTINGS | overrides | {"checkpoint_seconds": 0})
        self.arguments = [
            "train",
            dataset_uri,
            "--model",
            model,
            "--out",
            self.uri,
            "--workers",
            2,
            *settings,
        ]

    def wait_for_step(self, job, step):
        def has_reached_step():
            assert job.is_running(), job.read_log()
            time.sleep(0.1)
            return max(self.checkpoints.list_steps(), default=0) >= step

        wait_until(has_reached_step, TIMEOUT_SECONDS)
