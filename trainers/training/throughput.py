"""The training metrics of one logging interval: loss, throughput, data wait time and peak memory."""

import resource
import sys
import time
from collections.abc import Iterator

import torch

from trainers.distributed import DistributedContext

_MAX_RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


class ThroughputMeter:
    """Accumulates the interval's totals. The trainer adds to `loss_sum`, `label_count` and `seconds`."""

    def __init__(self, distributed: DistributedContext) -> None:
        self._distributed = distributed
        self._reset()

    def measure_data_wait[Value](self, iterator: Iterator[Value]) -> Iterator[Value]:
        """Yield from `iterator`, and add the time that it blocks to the data wait time."""
        start_time = time.monotonic()
        for value in iterator:
            self._data_wait_seconds += time.monotonic() - start_time
            yield value
            start_time = time.monotonic()

    def collect_metrics(self) -> dict[str, float]:
        """Return the interval's metrics, and start the next interval. Every rank must call it.

        The data wait time and the peak memory are maxima over the ranks.
        """
        local_metrics = {
            "data_wait_seconds": self._data_wait_seconds,
            "peak_memory_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _MAX_RSS_UNIT_BYTES,
        }
        device = self._distributed.device
        if device.type == "cuda":
            local_metrics["peak_gpu_memory_bytes"] = torch.cuda.max_memory_allocated(device)
        per_rank_metrics = self._distributed.all_gather_object(local_metrics)
        metrics = {
            "loss": self.loss_sum / self.label_count,
            "targets_per_second": self.label_count / self.seconds,
            "seconds": self.seconds,
        }
        for name in local_metrics:
            metrics[name] = max(rank_metrics[name] for rank_metrics in per_rank_metrics)
        self._reset()
        return metrics

    def _reset(self) -> None:
        self.loss_sum = 0.0
        self.label_count = 0
        self.seconds = 0.0
        self._data_wait_seconds = 0.0
