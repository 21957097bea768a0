"""Capacity on simulated node groups."""

import pytest

from cluster import resources
from cluster.resources import NodeGroup, compute_capacity
from footfall_core.errors import ResourceError
from trainers.settings import WorkerSettings


@pytest.fixture(autouse=True)
def node_groups(monkeypatch):
    """Simulate a head node without a GPU, and two nodes with two GPUs each."""
    groups = [NodeGroup({"CPU": 4}, 1), NodeGroup({"CPU": 16, "GPU": 2}, 2)]
    monkeypatch.setattr(resources, "_list_node_groups", lambda: groups)


@pytest.mark.parametrize(
    ("device", "thread_count", "workers_per_gpu", "expected_resources", "expected_max_workers"),
    [
        ("auto", 1, 1, {"CPU": 1, "GPU": 1}, 4),
        ("auto", 1, 4, {"CPU": 1, "GPU": 0.25}, 16),
        ("auto", 1, 3, {"CPU": 1, "GPU": 0.3333}, 12),
        ("auto", 4, 4, {"CPU": 4, "GPU": 0.25}, 8),
        ("cpu", 1, 4, {"CPU": 1}, 36),
    ],
)
def test_compute_capacity_is_limited_by_gpus_and_cpus(
    device, thread_count, workers_per_gpu, expected_resources, expected_max_workers
):
    capacity = compute_capacity(WorkerSettings(device=device), False, thread_count, workers_per_gpu)
    assert capacity == (expected_resources, expected_max_workers)


def test_compute_capacity_rejects_more_workers_than_gpus():
    with pytest.raises(ResourceError, match=r"workers=5 with \{CPU: 1, GPU: 1\} per worker.*is 4 workers"):
        compute_capacity(WorkerSettings(workers=5), False, 1)
