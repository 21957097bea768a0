"""Connects to an existing Ray cluster, or starts a private local one that is removed on exit."""

import contextlib
import logging
import os
import secrets
import site
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from footfall_core.errors import ResourceError
from footfall_core.process import get_cpu_count, get_python_path, set_environment, terminate_child_processes

logger = logging.getLogger(__name__)

_OBJECT_STORE_BYTES = 200 << 20  # no tensors or datasets go through Ray
_PRIVATE_CLUSTER_VARIABLE = "FOOTFALL_PRIVATE_RAY"  # tells a Tune trial that it runs on the private cluster
_AUTH_TOKEN = secrets.token_hex(32)  # Ray reads the token once per process


def has_cluster() -> bool:
    """Return whether this process is connected to Ray, or has a `RAY_ADDRESS` as under `ray job submit`."""
    return _is_connected() or os.environ.get("RAY_ADDRESS", "local") != "local"


@contextlib.contextmanager
def connect_to_ray(cpu_count: int) -> Iterator[bool]:
    """Connect, and yield whether the cluster is private. A new private one has at least `cpu_count` CPUs."""
    if _is_connected():
        yield _PRIVATE_CLUSTER_VARIABLE in os.environ
    elif has_cluster():
        with _connect_to_existing_cluster():
            yield False
    else:
        with _start_private_cluster(cpu_count):
            yield True


def _is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


@contextlib.contextmanager
def _connect_to_existing_cluster() -> Iterator[None]:
    import ray

    try:
        ray.init(logging_level=logging.ERROR, log_to_driver=False)
    except ConnectionError as error:
        raise ResourceError(
            f"Cannot reach Ray: {error} Fix RAY_ADDRESS, or unset it to run on this machine."
        ) from None
    try:
        yield
    finally:
        ray.shutdown()


@contextlib.contextmanager
def _start_private_cluster(cpu_count: int) -> Iterator[None]:
    logger.info("Starting Ray on this machine")
    # Ray creates Unix sockets in this directory, and their paths have a length limit.
    with (
        tempfile.TemporaryDirectory(prefix="ff-", dir="/tmp", ignore_cleanup_errors=True) as directory,
        set_environment(_get_private_environment()),
        terminate_child_processes(),
    ):
        import ray

        from cluster.ray_compat import restrict_to_loopback

        # Ray queries cloud metadata addresses unless this file exists in its home directory.
        Path(directory, "ray_bootstrap_config.yaml").write_text("{}")
        user_home = str(Path.home())
        with restrict_to_loopback():
            try:
                with set_environment({"HOME": directory}):
                    ray.init(
                        "local",
                        num_cpus=max(cpu_count, get_cpu_count()),
                        include_dashboard=False,
                        object_store_memory=_OBJECT_STORE_BYTES,
                        log_to_driver=False,
                        logging_level=logging.ERROR,
                        runtime_env={"env_vars": {"HOME": user_home}},
                        # Ray sets this directory to mode 777, so it must be inside the one with mode 700.
                        _temp_dir=os.path.join(directory, "ray"),
                    )
                yield
            finally:
                ray.shutdown()


def _get_private_environment() -> dict[str, str]:
    return {
        _PRIVATE_CLUSTER_VARIABLE: "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # listen on loopback, and do not probe for another address
        "RAY_AUTH_MODE": "token",  # otherwise any user of this machine could execute code through Ray
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or _AUTH_TOKEN,
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
        # Otherwise setproctitle overwrites the variable by which `terminate_child_processes` finds a worker.
        "SPT_NOENV": "1",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "PYTHONPATH": get_python_path(),
        "PYTHONUSERBASE": site.getuserbase(),  # keeps user site packages importable with another HOME
    }
