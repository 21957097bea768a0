"""The memory limit and the import path of a process."""

import os

import psutil
import pytest

from footfall_core.process import get_memory_limit, get_python_path
from tests.helpers.processes import REPOSITORY_ROOT


@pytest.mark.parametrize(
    ("membership", "limit_files", "expected"),
    [
        ("0::/pod/job", {"pod/job/memory.max": "max", "pod/memory.max": "5000"}, 5000),
        ("4:memory:/docker/id\n1:cpu:/", {"memory/memory.limit_in_bytes": "7000"}, 7000),
        ("4:memory:/", {"memory/memory.limit_in_bytes": str(2**63 - 4096)}, psutil.virtual_memory().total),
    ],
)
def test_get_memory_limit_reads_cgroups(membership, limit_files, expected, tmp_path):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in limit_files.items()}
    contents["proc/self/cgroup"] = membership
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert get_memory_limit(tmp_path) == expected


def test_get_python_path_prepends_package_root(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "/other")
    assert get_python_path().split(os.pathsep) == [str(REPOSITORY_ROOT), "/other"]
