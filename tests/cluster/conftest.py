"""Ray clusters for tests, and an in-process replacement for Tune's grid runs."""

import contextlib
import os
import sys
import tempfile
from pathlib import Path

import pytest

from cluster import connection
from footfall_core.process import set_environment, terminate_child_processes
from tests.cluster.two_node_cluster import TwoNodeCluster

# Each of these features starts an actor or a thread in every Ray Train job, and no test depends on it.
RAY_TRAIN_ENVIRONMENT = {"RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0", "RAY_TRAIN_METRICS_ENABLED": "0"}


@pytest.fixture(scope="module")
def private_ray(multi_behavior_dataset):
    """Connect this process to Footfall's private cluster with two CPUs, and yield the `ray` module.

    The dataset is requested first, since the teardown would kill a Spark JVM that started later.
    """
    with contextlib.ExitStack() as stack:
        stack.enter_context(set_environment(RAY_TRAIN_ENVIRONMENT))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(connection, "get_cpu_count", lambda: 2)
            stack.enter_context(connection.connect_to_ray(2))
        yield sys.modules["ray"]


@pytest.fixture(scope="module")
def two_node_cluster(s3_server, multi_behavior_dataset, multi_domain_dataset):
    """Start a `TwoNodeCluster`. The other fixtures come first, so that its teardown does not kill them."""
    # Ray creates Unix sockets in this directory, and their paths have a length limit.
    with tempfile.TemporaryDirectory(prefix="ff-", dir="/tmp", ignore_cleanup_errors=True) as directory:
        # Ray queries cloud metadata addresses unless this file exists in its home directory.
        Path(directory, "ray_bootstrap_config.yaml").write_text("{}")
        environment = {
            **RAY_TRAIN_ENVIRONMENT,
            "HOME": directory,
            "RAY_TMPDIR": directory,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
            "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "15",
            "SPT_NOENV": "1",
            "PYTHONUNBUFFERED": "1",
        }
        with set_environment(environment), terminate_child_processes():
            from cluster.ray_compat import restrict_to_loopback

            with restrict_to_loopback(), contextlib.closing(TwoNodeCluster(Path(directory))) as cluster:
                yield cluster


@pytest.fixture
def in_process_grids(monkeypatch):
    """Execute grid and seed trials in this process, which saves Tune's startup. Searches still use Tune."""
    from cluster.sweeps.tune_executor import TuneExecutor

    run_tuner = TuneExecutor.run_tuner

    def run_grid_in_process(executor, function, search_space, callback, **tune_options):
        if "task_index" not in search_space:
            run_tuner(executor, function, search_space, callback, **tune_options)
            return
        for task_index in search_space["task_index"]["grid_search"]:
            list(function({"task_index": task_index}, {"threads": 1, "device": "cpu"}))

    monkeypatch.setattr(TuneExecutor, "run_tuner", run_grid_in_process)
