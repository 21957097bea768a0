"""Contains every use of Ray's private APIs. Check this module when upgrading Ray.

Ray reads its environment variables on import, so import this module only after they are set.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from ray._private import ray_constants
from ray._private.state import state
from ray.train.v2._internal.execution.callback import ControllerCallback
from ray.train.v2._internal.execution.controller.state import (
    InitializingState,
    ReschedulingState,
    RestartingState,
    RunningState,
    TrainControllerState,
)

__all__ = [
    "ControllerCallback",
    "InitializingState",
    "ReschedulingState",
    "RestartingState",
    "RunningState",
    "TrainControllerState",
    "get_autoscaler_node_groups",
    "restrict_to_loopback",
]


def get_autoscaler_node_groups() -> Sequence[Any]:
    """Return the `NodeGroupConfig` messages of the connected cluster. They are empty with no autoscaler."""
    config = state.get_cluster_config()
    return config.node_group_configs if config else ()


@contextlib.contextmanager
def restrict_to_loopback() -> Iterator[None]:
    """Make Ray listen on loopback only, even if the caller imported it with another environment."""
    previous_value = ray_constants.ENABLE_RAY_CLUSTER
    ray_constants.ENABLE_RAY_CLUSTER = False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = previous_value
