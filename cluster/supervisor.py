"""Decides in Ray Train's controller when a job fails. By default Ray waits for workers with no timeout."""

import logging
import time
from collections.abc import Iterator

from cluster.ray_compat import (
    ControllerCallback,
    InitializingState,
    ReschedulingState,
    RestartingState,
    RunningState,
    TrainControllerState,
)
from cluster.relay import LogMessage, SendUpdate
from footfall_core.errors import FootfallError, ResourceError, WorkerError
from trainers.settings import WorkerSettings

_WAIT_MESSAGE_DELAY_SECONDS = 15
_MAX_CAUSE_LENGTH = 200


class Supervisor(ControllerCallback):
    """Logs restarts and enforces `wait_seconds`. An exception in the callback ends the job."""

    def __init__(self, settings: WorkerSettings, send_update: SendUpdate) -> None:
        self._settings = settings
        self._send_update = send_update
        self._wait_start_time: float | None = None
        self._has_logged_wait = False

    def after_controller_state_update(
        self, previous_state: TrainControllerState, current_state: TrainControllerState
    ) -> None:
        if isinstance(current_state, RunningState):
            self._wait_start_time = None
            self._has_logged_wait = False
            return
        if self._wait_start_time is None:
            self._wait_start_time = time.monotonic()
        failure = getattr(current_state, "training_failed_error", None)
        if isinstance(current_state, RestartingState) and current_state is not previous_state and failure:
            if error := _find_footfall_error(failure):
                raise error  # it is deterministic, so a restart would repeat it
            self._log(logging.WARNING, f"A worker failed ({_format_cause(failure)}). Restarting the workers.")
        elif isinstance(current_state, InitializingState | RestartingState | ReschedulingState):
            scheduling_failure = failure if isinstance(current_state, ReschedulingState) else None
            self._check_timeout(time.monotonic() - self._wait_start_time, scheduling_failure)

    def _check_timeout(self, elapsed_seconds: float, scheduling_failure: BaseException | None) -> None:
        timeout_seconds = self._settings.wait_seconds
        min_workers = self._settings.min_workers or self._settings.workers
        if elapsed_seconds >= timeout_seconds:
            cause = f" ({_format_cause(scheduling_failure)})" if scheduling_failure else ""
            raise ResourceError(
                f"The cluster did not start {min_workers} workers in {timeout_seconds:.0f} s{cause}. Free or "
                "add nodes, lower min_workers or raise wait_seconds, and run the same command again."
            )
        if elapsed_seconds >= _WAIT_MESSAGE_DELAY_SECONDS and not self._has_logged_wait:
            self._has_logged_wait = True
            self._log(
                logging.INFO, f"Waiting up to {timeout_seconds:.0f} s to schedule {min_workers} workers."
            )

    def _log(self, level: int, text: str) -> None:
        self._send_update(LogMessage(__name__, level, text))


def translate_failure(failure: BaseException, settings: WorkerSettings) -> FootfallError:
    """Return the `FootfallError` that Ray wrapped in `failure`, or else a `WorkerError`."""
    return _find_footfall_error(failure) or WorkerError(
        f"The workers failed, with restarts={settings.restarts}. Run the same command again to resume.\n"
        f"{failure}"
    )


def _iter_root_errors(failure: BaseException) -> Iterator[BaseException]:
    """Yield the innermost errors that Ray wrapped in `failure`, or `failure` itself if it wraps none."""
    wrapped_errors = list(getattr(failure, "worker_failures", {}).values())
    if controller_failure := getattr(failure, "controller_failure", None):
        wrapped_errors.append(controller_failure)
    if not wrapped_errors:
        yield failure
    for error in wrapped_errors:
        yield from _iter_root_errors(error)


def _find_footfall_error(failure: BaseException) -> FootfallError | None:
    return next((error for error in _iter_root_errors(failure) if isinstance(error, FootfallError)), None)


def _format_cause(failure: BaseException) -> str:
    """Describe `failure` in one line. A dead worker takes precedence over its peers' connection errors."""
    errors = list(_iter_root_errors(failure))
    health_check_failures = (
        error.health_check_failure for error in errors if hasattr(error, "health_check_failure")
    )
    cause = next(health_check_failures, errors[0])
    lines = str(cause).strip().splitlines() or [""]
    # An actor error has its reason in the last line.
    line = lines[-1] if hasattr(cause, "actor_id") else lines[0]
    return f"{type(cause).__name__}: {line[:_MAX_CAUSE_LENGTH]}"
