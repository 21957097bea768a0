"""Computes the resources of each worker, and rejects a request that exceeds the cluster's capacity."""

from typing import TYPE_CHECKING, NamedTuple

from footfall_core.errors import ResourceError
from footfall_core.process import get_cpu_count
from trainers.settings import WorkerSettings

if TYPE_CHECKING:
    from ray.train.v2.api.config import ScalingConfig

_UNLIMITED_NODE_COUNT = 1 << 20
_RESOURCE_UNITS = 10_000  # Ray's resource quantities are multiples of 1 / 10,000


class NodeGroup(NamedTuple):
    resources: dict[str, float]  # of one node
    max_node_count: int


class Capacity(NamedTuple):
    worker_resources: dict[str, float]
    max_workers: int


def create_scaling_config(settings: WorkerSettings, is_private: bool) -> tuple["ScalingConfig", int]:
    """Return Ray Train's scaling config and the thread count of each worker."""
    from ray.train.v2.api.config import ScalingConfig

    default_thread_count = max(get_cpu_count() // settings.workers, 1) if is_private else 1
    thread_count = settings.threads or default_thread_count
    capacity = compute_capacity(settings, is_private, thread_count)
    world_size: int | tuple[int, int] = settings.workers
    if is_private:
        # A private cluster never gains or loses a node, so it needs no elastic range.
        world_size = min(capacity.max_workers, settings.workers)
    elif settings.min_workers and settings.min_workers < settings.workers:
        world_size = (settings.min_workers, settings.workers)
    config = ScalingConfig(
        num_workers=world_size,
        use_gpu="GPU" in capacity.worker_resources,
        resources_per_worker=capacity.worker_resources,
    )
    return config, thread_count


def compute_capacity(
    settings: WorkerSettings, is_private: bool, thread_count: int, workers_per_gpu: int = 1
) -> Capacity:
    """Return each worker's resources, and how many such workers the cluster can schedule at full size.

    Raises:
        ResourceError: If that is fewer than the minimum world size of `settings`.
    """
    node_groups = _list_node_groups()
    has_gpus = any(group.resources.get("GPU", 0) >= 1 for group in node_groups)
    worker_resources: dict[str, float] = {"CPU": thread_count}
    if settings.device == "cuda" or (settings.device == "auto" and has_gpus):
        worker_resources["GPU"] = _RESOURCE_UNITS // workers_per_gpu / _RESOURCE_UNITS
    max_workers = sum(
        group.max_node_count * _count_workers_per_node(group.resources, worker_resources)
        for group in node_groups
    )
    capacity = Capacity(worker_resources, max_workers)
    if max_workers < (settings.min_workers or settings.workers):
        raise _make_capacity_error(settings, capacity, is_private)
    return capacity


def _count_workers_per_node(node_resources: dict[str, float], worker_resources: dict[str, float]) -> int:
    # The epsilon keeps a quotient such as 2.9999999999999996 from being truncated to 2.
    return min(int(node_resources.get(name, 0) / amount + 1e-9) for name, amount in worker_resources.items())


def _make_capacity_error(settings: WorkerSettings, capacity: Capacity, is_private: bool) -> ResourceError:
    resources = capacity.worker_resources
    hints = []
    if capacity.max_workers:
        hints.append(f"set workers={capacity.max_workers} or min_workers={capacity.max_workers}")
    if resources["CPU"] > 1:
        hints.append("lower threads")
    if "GPU" in resources:
        hints.append("set device=cpu")
    hints.append("add nodes")
    setting = f"min_workers={settings.min_workers}" if settings.min_workers else f"workers={settings.workers}"
    amounts = ", ".join(f"{name}: {amount:g}" for name, amount in resources.items())
    location = "this machine" if is_private else "the cluster"
    unit = "worker" if capacity.max_workers == 1 else "workers"
    return ResourceError(
        f"Cannot schedule {setting} with {{{amounts}}} per worker: {location}'s capacity is "
        f"{capacity.max_workers} {unit}. {', or '.join(hints).capitalize()}."
    )


def _list_node_groups() -> list[NodeGroup]:
    """List the node groups that the autoscaler may start, and each live node as a group of one."""
    import ray

    from cluster.ray_compat import get_autoscaler_node_groups

    autoscaler_groups = {
        group.name: NodeGroup(
            dict(group.resources), _UNLIMITED_NODE_COUNT if group.max_count < 0 else group.max_count
        )
        for group in get_autoscaler_node_groups()
    }
    # A node that the autoscaler started is counted twice. An overestimate ends in the `wait_seconds` timeout.
    live_nodes = [NodeGroup(node["Resources"], 1) for node in ray.nodes() if node["Alive"]]
    return [*autoscaler_groups.values(), *live_nodes]
