"""Environment variables, child processes, and the CPU and memory limits of this process."""

import contextlib
import os
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path

import psutil

_EXIT_TIMEOUT_SECONDS = 5


@contextlib.contextmanager
def set_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables, and restore their previous values on exit."""
    previous_values = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in previous_values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextlib.contextmanager
def terminate_child_processes() -> Iterator[None]:
    """On exit, kill every process that was started inside the context, including orphans."""
    # An orphan leaves the process tree, but keeps the environment that it inherited.
    marker_variable = f"FOOTFALL_{uuid.uuid4().hex}"
    try:
        with set_environment({marker_variable: "1"}):
            yield
    finally:
        children = [
            process
            for process in psutil.process_iter(["environ"])
            if marker_variable in (process.info["environ"] or {})
        ]
        for process in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(children, timeout=_EXIT_TIMEOUT_SECONDS)


def get_python_path() -> str:
    """Return a PYTHONPATH with which a child process imports this installation of Footfall."""
    package_root = str(Path(__file__).parents[1])
    return os.pathsep.join(filter(None, [package_root, os.environ.get("PYTHONPATH")]))


def get_cpu_count() -> int:
    """Return the number of CPUs that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def get_memory_limit(root: Path = Path("/")) -> int:
    """Return the bytes of host memory, or the lowest limit of this process's cgroups and their ancestors."""
    limits = [psutil.virtual_memory().total]
    membership_file = root / "proc/self/cgroup"
    memberships = membership_file.read_text().splitlines() if membership_file.exists() else []
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        filename = "memory.limit_in_bytes" if controllers else "memory.max"  # cgroup v1, or v2
        cgroup = Path(path.lstrip("/"))
        for directory in (cgroup, *cgroup.parents):
            limit_file = root / "sys/fs/cgroup" / controllers / directory / filename
            # Other controllers have no such file, and "max" means no limit.
            with contextlib.suppress(OSError, ValueError):
                limits.append(int(limit_file.read_text()))
    return min(limits)
