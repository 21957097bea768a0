"""Relays progress and log records from Ray's processes to the driver.

`ray.train.report` is a barrier for all workers, so the updates go through a queue instead.
"""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from footfall_core.logs import LOGGER_NAME
from footfall_core.progress import ProgressReporter, ProgressUpdate

_POLL_INTERVAL_SECONDS = 0.25
_JOIN_TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class LogMessage:
    logger_name: str
    level: int
    text: str


SendUpdate = Callable[[ProgressUpdate | LogMessage], None]


@contextlib.contextmanager
def open_relay(reporter: ProgressReporter) -> Iterator[SendUpdate]:
    """Yield a picklable function that sends an update to this process, which logs or displays it."""
    import ray
    from ray.util.queue import Queue
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    # On the driver's node, the queue survives the loss of any other node.
    driver_node = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    queue = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": driver_node})
    stop_event = threading.Event()

    def receive_updates() -> None:
        with contextlib.suppress(ray.exceptions.RayError):
            is_stopping = False
            while not is_stopping:
                is_stopping = stop_event.wait(_POLL_INTERVAL_SECONDS)
                for update in queue.get_nowait_batch(queue.size()):
                    if isinstance(update, LogMessage):
                        reporter.close()  # the message would otherwise overwrite a progress bar
                        logging.getLogger(update.logger_name).log(update.level, "%s", update.text)
                    else:
                        reporter(update)

    thread = threading.Thread(target=receive_updates, daemon=True)
    thread.start()
    try:
        yield queue.put
    finally:
        stop_event.set()
        thread.join(_JOIN_TIMEOUT_SECONDS)
        queue.shutdown(force=True)


@contextlib.contextmanager
def forward_logs(send_update: SendUpdate) -> Iterator[None]:
    """Send Footfall's log records in this worker process to the driver."""
    package_logger = logging.getLogger(LOGGER_NAME)
    handler = _ForwardingHandler(send_update)
    package_logger.addHandler(handler)
    try:
        yield
    finally:
        package_logger.removeHandler(handler)


class _ForwardingHandler(logging.Handler):
    def __init__(self, send_update: SendUpdate) -> None:
        super().__init__()
        self._send_update = send_update

    def emit(self, record: logging.LogRecord) -> None:
        self._send_update(LogMessage(record.name, record.levelno, record.getMessage()))
