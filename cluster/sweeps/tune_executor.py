"""Executes trials on Ray Tune. All persistent state is in the trials' run directories, and none in Tune's."""

import contextlib
import io
import logging
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from tqdm import tqdm

from cluster.connection import connect_to_ray
from cluster.launcher import require_visible
from cluster.resources import compute_capacity
from cluster.sweeps.plan import SweepPlan
from cluster.sweeps.trial import Trial, TrialTask
from footfall_core.errors import FootfallError, ResourceError
from footfall_core.logs import configure_logging
from footfall_core.process import set_environment

logger = logging.getLogger(__name__)

TuneConfig = dict[str, Any]
# Executes a trial, given Tune's config and the worker settings, and yields the metrics to report to Tune.
TrialFunction = Callable[[TuneConfig, Mapping[str, Any]], Iterator[dict[str, float]]]

_TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1000000",
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S_AUTOSCALER": "1000000",
}
_MAX_TRIAL_RESTARTS = 2  # after a crash of the trial's process


@dataclass(frozen=True)
class TrialResources:
    bundle: dict[str, float]  # what Tune reserves for each trial
    max_concurrent_trials: int
    worker_overrides: dict[str, Any]


class TuneExecutor(contextlib.ExitStack):
    """Connects to Ray on first use, so that a finished sweep starts no cluster."""

    def __init__(self, plan: SweepPlan) -> None:
        super().__init__()
        self._worker_settings = plan.worker_settings
        self._trials_per_gpu = plan.study.trials_per_gpu
        self._output_directory = plan.output_directory.with_retries()
        self.errors: dict[str, str] = {}  # by trial name

    def run_trials(self, title: str, tasks: Sequence[TrialTask]) -> None:
        """Execute the tasks whose trials are neither done nor failed. `title` names them in the log."""
        unique_tasks = _deduplicate_tasks(tasks)
        if not unique_tasks:
            return
        pending_tasks = [
            task
            for task in unique_tasks
            if task.trial.name not in self.errors and not task.trial.is_done(task.with_test)
        ]
        done_count = len(unique_tasks) - len(pending_tasks)
        logger.info("%s: %d of %d trials are done", title, done_count, len(unique_tasks))
        if not pending_tasks:
            return

        def run_task(config: TuneConfig, worker_overrides: Mapping[str, Any]) -> Iterator[dict[str, float]]:
            task = pending_tasks[config["task_index"]]
            run = task.trial.train(worker_overrides)
            if task.with_test:
                task.trial.evaluate_test_split(run, worker_overrides)
            yield {}

        callback = TrialProgressCallback(
            lambda config: pending_tasks[config["task_index"]].trial, done_count, len(unique_tasks)
        )
        self.run_tuner(run_task, {"task_index": tune.grid_search(range(len(pending_tasks)))}, callback)

    def run_tuner(
        self,
        function: TrialFunction,
        search_space: TuneConfig,
        callback: "TrialProgressCallback",
        **tune_options: Any,
    ) -> None:
        """Call `function` on each config that Tune generates, and add the failures to `errors`."""
        # Tune pickles `trainable`, so it must not reference `self`.
        resources = self._trial_resources
        output_directory = self._output_directory
        callback.start_timer(self._worker_settings.wait_seconds)

        def trainable(config: TuneConfig) -> None:
            configure_logging()
            try:
                require_visible(output_directory)
                for metrics in function(config, resources.worker_overrides):
                    tune.report(metrics)
            except Exception as error:
                # Reported instead of raised: a retry would repeat it, and the actor stays reusable.
                cause = str(error) if isinstance(error, FootfallError) else f"{type(error).__name__}: {error}"
                tune.report({"error": cause, "score": 0.0, "epochs": 0})

        with (
            tempfile.TemporaryDirectory(prefix="footfall-") as temporary_directory,
            set_environment(_TUNE_ENVIRONMENT),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            tune.Tuner(
                tune.with_resources(trainable, tune.PlacementGroupFactory([resources.bundle])),
                param_space=search_space,
                tune_config=tune.TuneConfig(
                    reuse_actors=True, max_concurrent_trials=resources.max_concurrent_trials, **tune_options
                ),
                run_config=tune.RunConfig(
                    name="footfall",
                    storage_path=temporary_directory,
                    verbose=0,
                    callbacks=[callback],
                    failure_config=tune.FailureConfig(max_failures=_MAX_TRIAL_RESTARTS),
                ),
            ).fit()
        if callback.timeout_error:
            raise callback.timeout_error
        self.errors |= callback.errors

    @cached_property
    def _trial_resources(self) -> TrialResources:
        settings = self._worker_settings
        thread_count = settings.threads or 1
        is_private = self.enter_context(connect_to_ray(settings.workers * thread_count))
        workers_per_gpu = self._trials_per_gpu if settings.workers == 1 else 1
        capacity = compute_capacity(settings, is_private, thread_count, workers_per_gpu)
        worker_overrides = settings.model_dump() | {
            "threads": thread_count,
            "device": settings.device if "GPU" in capacity.worker_resources else "cpu",
        }
        if settings.workers == 1:
            return TrialResources(capacity.worker_resources, capacity.max_workers, worker_overrides)
        # The trial is only a Ray Train driver. If drivers reserved CPUs, they could starve their workers.
        max_concurrent_trials = max(capacity.max_workers // settings.workers, 1)
        return TrialResources({"memory": 1 << 20}, max_concurrent_trials, worker_overrides)


class TrialProgressCallback(tune.Callback):
    """Logs progress, records why trials failed, and enforces `wait_seconds`."""

    def __init__(self, get_trial: Callable[[TuneConfig], Trial], done_count: int, total_count: int) -> None:
        self.get_trial = get_trial
        self.errors: dict[str, str] = {}  # by trial name
        self.timeout_error: ResourceError | None = None
        self._initial_done_count = done_count
        self._done_count = done_count
        self._total_count = total_count

    def start_timer(self, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self._start_time = time.monotonic()
        self._last_running_time = self._start_time

    def on_step_begin(self, iteration: int, trials: list[TuneTrial], **info: Any) -> None:
        if any(trial.status == TuneTrial.RUNNING for trial in trials):
            self._last_running_time = time.monotonic()
        elif time.monotonic() - self._last_running_time > self._timeout_seconds:
            self.timeout_error = ResourceError(
                f"The cluster did not start a trial in {self._timeout_seconds:.0f} s. Free or add nodes, or "
                "raise wait_seconds, and run the same command again."
            )
            raise self.timeout_error

    def on_trial_complete(
        self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any
    ) -> None:
        self.record_trial_end(trial, trial.last_result.get("error"))

    def on_trial_error(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        crash_count = _MAX_TRIAL_RESTARTS + 1
        self.record_trial_end(trial, f"Its process died {crash_count} times. It may be out of memory.")

    def record_trial_end(self, tune_trial: TuneTrial, error: str | None) -> None:
        trial = self.get_trial(tune_trial.config)
        if error:
            self.errors[trial.name] = error
            status = f"failed: {error}"
        else:
            score = trial.read_validation_score()
            status = "done" if score is None else f"validation {score:.4f}"
        self._done_count += 1
        if remaining_count := self._total_count - self._done_count:
            elapsed_seconds = time.monotonic() - self._start_time
            seconds_per_trial = elapsed_seconds / (self._done_count - self._initial_done_count)
            remaining_time = tqdm.format_interval(seconds_per_trial * remaining_count)
            status += f"; {remaining_count} left, about {remaining_time}"
        logger.info(
            "[%d/%d] %s, %s: %s", self._done_count, self._total_count, trial.dataset.name, trial.label, status
        )


def _deduplicate_tasks(tasks: Sequence[TrialTask]) -> list[TrialTask]:
    """Merge the tasks of identical trials. The merged task evaluates test if any of them does."""
    tested_names = {task.trial.name for task in tasks if task.with_test}
    trials_by_name = {task.trial.name: task.trial for task in tasks}
    return [TrialTask(trial, name in tested_names) for name, trial in trials_by_name.items()]
