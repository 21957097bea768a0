"""Runs one function on every worker of a job: in this process, or under Ray Train."""

import contextlib
import signal
import socket
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cluster.connection import connect_to_ray
from cluster.relay import SendUpdate, forward_logs, open_relay
from cluster.resources import create_scaling_config
from footfall_core.errors import StorageError
from footfall_core.logs import configure_logging
from footfall_core.progress import ProgressCallback, ProgressReporter, ignore_progress
from footfall_core.storage.path import StoragePath
from trainers.distributed import DistributedContext, init_process_group, limit_threads, retain_freed_memory
from trainers.settings import WorkerSettings

type WorkerFunction[Result] = Callable[[DistributedContext, ProgressCallback], Result]


@dataclass(frozen=True)
class _WorkerConfig:
    function: WorkerFunction[Any]
    required_directories: Sequence[StoragePath]
    send_update: SendUpdate
    thread_count: int
    rendezvous_directory: str | None  # None if Ray Train creates the process group


def run_on_workers[Result](
    function: WorkerFunction[Result], settings: WorkerSettings, required_directories: Sequence[StoragePath]
) -> Result:
    """Call `function` on every rank, and return rank 0's result.

    Args:
        function: Takes the rank's context and a progress callback. After a failure Ray calls it again,
            possibly at a smaller world size, so it must resume from its stored state.
        settings: With `workers=1`, `function` runs in this process.
        required_directories: Must be visible to every Ray worker.

    Raises:
        FootfallError: The error that a worker raised, with its subclass.
        WorkerError: If workers failed in another way more than `settings.restarts` times.
    """
    with contextlib.closing(ProgressReporter()) as reporter:
        if settings.workers > 1:
            return _run_on_ray(function, settings, required_directories, reporter)
        with limit_threads(settings.threads):
            retain_freed_memory()
            return function(DistributedContext.single_process(settings.device), reporter)


def require_visible(directory: StoragePath) -> None:
    if not directory.exists():
        raise StorageError(
            f"The worker on {socket.gethostname()} cannot access {directory}. On a cluster, use storage "
            "that every node can access, such as s3://."
        )


def _run_on_ray[Result](
    function: WorkerFunction[Result],
    settings: WorkerSettings,
    required_directories: Sequence[StoragePath],
    reporter: ProgressReporter,
) -> Result:
    with (
        connect_to_ray(settings.workers * (settings.threads or 1)) as is_private,
        tempfile.TemporaryDirectory(prefix="footfall-") as temporary_directory,
    ):
        from ray.train import FailureConfig, RunConfig, TrainingFailedError
        from ray.train.torch import TorchTrainer
        from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

        from cluster.supervisor import Supervisor, translate_failure

        scaling_config, thread_count = create_scaling_config(settings, is_private)
        # PyTorch's TCPStore listens on every interface, so local CPU workers use a FileStore.
        uses_file_store = is_private and not scaling_config.use_gpu
        trainer_class = DataParallelTrainer if uses_file_store else TorchTrainer
        with open_relay(reporter) as send_update:
            worker_config = _WorkerConfig(
                function=function,
                required_directories=required_directories,
                send_update=send_update,
                thread_count=thread_count,
                rendezvous_directory=temporary_directory if uses_file_store else None,
            )
            trainer = trainer_class(
                _run_worker,
                train_loop_config={"worker_config": worker_config},
                scaling_config=scaling_config,
                run_config=RunConfig(
                    name="footfall",
                    storage_path=temporary_directory,  # checkpoints go to the run directory instead
                    failure_config=FailureConfig(max_failures=settings.restarts),
                    callbacks=[Supervisor(settings, send_update)],  # type: ignore[list-item]
                ),
            )
            try:
                with _preserve_keyboard_interrupt():
                    result: Result = trainer.fit().return_value  # type: ignore[attr-defined]
            except TrainingFailedError as failure:
                raise translate_failure(failure, settings) from None
    return result


def _run_worker(train_loop_config: dict[str, Any]) -> Any:
    configure_logging()
    config: _WorkerConfig = train_loop_config["worker_config"]
    if config.rendezvous_directory:
        _init_file_process_group(config.rendezvous_directory)
    for directory in config.required_directories:
        require_visible(directory)
    distributed = DistributedContext.from_process_group(config.thread_count)
    retain_freed_memory()
    if distributed.is_rank_zero:
        with forward_logs(config.send_update):
            result = config.function(distributed, config.send_update)
    else:
        result = config.function(distributed, ignore_progress)
    # A rank that exited early would break the last collective of the others.
    distributed.barrier()
    return result


def _init_file_process_group(rendezvous_directory: str) -> None:
    from ray.train import get_context
    from ray.train.collective import broadcast_from_rank_zero

    # Every restart needs a new file.
    store_file = Path(rendezvous_directory, broadcast_from_rank_zero(uuid.uuid4().hex))
    context = get_context()
    init_process_group(store_file.as_uri(), context.get_world_rank(), context.get_world_size())


@contextlib.contextmanager
def _preserve_keyboard_interrupt() -> Iterator[None]:
    """Undo Ray Train's SIGINT handler, which exits with status 0 and stays installed after `fit`."""
    previous_handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit:
        raise KeyboardInterrupt from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, previous_handler)
