"""Training metrics, appended to a JSON Lines file and to a TensorBoard event file."""

import contextlib
import io
import json
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from footfall_core.storage.path import StoragePath

PROGRESS_FILENAME = "progress.jsonl"
TENSORBOARD_DIRECTORY = "tensorboard"


class MetricsLogger:
    """Writes in a background thread, so that slow storage never blocks a training step."""

    def __init__(self, run_directory: StoragePath, network: str, resumed_step: int) -> None:
        self._network = network
        self._progress_file = run_directory / PROGRESS_FILENAME
        event_directory = run_directory / TENSORBOARD_DIRECTORY / network
        self._event_file = event_directory / f"events.out.tfevents.{time.time_ns()}"
        self._executor = ThreadPoolExecutor(1)
        self._last_flush: Future[None] | None = None
        self._queue: SimpleQueue[tuple[StoragePath, bytes]] = SimpleQueue()
        # Only the background thread accesses these two.
        self._pending_data: dict[StoragePath, bytes] = {}
        self._is_progress_file_checked = False
        self._enqueue_event(Event(file_version="brain.Event:2"))
        # This event makes TensorBoard discard what a killed job logged after `resumed_step`.
        self._enqueue_event(Event(step=resumed_step + 1, session_log=SessionLog(status=SessionLog.START)))

    def log(self, group: str, step: int, metrics: Mapping[str, float]) -> None:
        """Record `metrics` under the TensorBoard tags `group/NAME`. `group` is `train` or `validation`."""
        values = [Summary.Value(tag=f"{group}/{name}", simple_value=value) for name, value in metrics.items()]
        self._enqueue_event(Event(step=step, summary=Summary(value=values)))
        if group == "train":  # validation metrics are in metrics.jsonl, which has each epoch once
            record = {"network": self._network, "step": step, "time": round(time.time(), 3), **metrics}
            self._queue.put((self._progress_file, json.dumps(record).encode() + b"\n"))
        if self._last_flush is None or self._last_flush.done():
            self._last_flush = self._executor.submit(self._flush)

    def close(self) -> None:
        """Wait for the remaining writes. A logger that received no metrics creates no file."""
        if self._last_flush is not None:
            self._executor.submit(self._flush)
        self._executor.shutdown()

    def _enqueue_event(self, event: Event) -> None:
        event.wall_time = time.time()
        buffer = io.BytesIO()
        RecordWriter(buffer).write(event.SerializeToString())
        self._queue.put((self._event_file, buffer.getvalue()))

    def _flush(self) -> None:
        while not self._queue.empty():
            file, data = self._queue.get()
            self._pending_data[file] = self._pending_data.get(file, b"") + data
        for file in list(self._pending_data):
            with contextlib.suppress(Exception):  # the next flush retries
                if not self._is_progress_file_checked:
                    self._remove_truncated_line()
                file.append(self._pending_data[file])
                del self._pending_data[file]

    def _remove_truncated_line(self) -> None:
        """Remove an unterminated last line from the progress file, since it would corrupt the next line."""
        data = self._progress_file.read_if_exists()
        if data and not data.endswith(b"\n"):
            self._progress_file.write(data[: data.rfind(b"\n") + 1])
        self._is_progress_file_checked = True
