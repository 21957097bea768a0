"""Workers in a plain gloo process group, which starts much faster than one under Ray, and calls for them."""

import contextlib
import itertools
import multiprocessing
import multiprocessing.connection
import os
import pickle
import signal
import sys
from collections import ChainMap
from typing import NamedTuple

import torch

from footfall_core.progress import Progress
from footfall_core.storage.path import StoragePath
from tests.helpers.logs import open_dataset
from tests.helpers.models import CPU, create_train_module, iter_batches
from trainers.distributed import DistributedContext, init_process_group
from trainers.evaluation.evaluator import Evaluator
from trainers.inference.loading import load_ranker
from trainers.inference.ranker import Ranker
from trainers.inference.recommend import UserHistories
from trainers.inference.request import RankingOptions
from trainers.inference.scorer import ModelScorer
from trainers.runs.create import TrainRequest, open_job
from trainers.runs.run import Run
from trainers.training import trainer

_TIMEOUT_SECONDS = 1500
# Importing these takes longer than most calls, so one fork server imports them for all workers.
_PRELOADED_MODULES = [__name__, "trainers.embeddings.torchrec_row_wise"]


class StepTrace(NamedTuple):
    losses: list[float]
    weights: list[dict[str, torch.Tensor]]  # initially, after the first step and after the last


class RunOutcome(NamedTuple):
    weights: dict[str, torch.Tensor]  # the model's state dict, and each table by its name
    epochs: list[dict]  # without their durations


def run_in_process_group(world_size, directory, calls):
    """Call `function(distributed, **kwargs)` on every rank, for each `(function, kwargs)` in `calls`.

    Returns:
        Rank 0's results, or None if a rank was killed.
    """
    directory.mkdir()
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED_MODULES)
    processes = []
    try:
        for rank in range(world_size):
            process = context.Process(
                target=_run_rank, args=(rank, world_size, directory, calls, dict(os.environ))
            )
            process.start()
            processes.append(process)
        exit_codes = _wait_for_exit(processes)
    finally:
        for process in processes:
            process.kill()
            process.join()
    if -signal.SIGKILL in exit_codes:
        return None
    assert exit_codes[0] == 0, (directory / "log").read_text()
    return pickle.loads((directory / "results.pickle").read_bytes())


def gather_weights(train_module):
    """Return a copy of every weight by checkpoint key, with the shards of all ranks concatenated."""
    local_weights = {
        name: {start: shard.clone() for start, shard in shards.iter_shards()}
        for name, shards in train_module.get_weights().items()
    }
    weights_by_rank = train_module.distributed.all_gather_object(local_weights)
    weights = {}
    for name in local_weights:
        shards = ChainMap(*[rank_weights[name] for rank_weights in weights_by_rank])
        weights[name] = torch.cat([shards[start] for start in sorted(shards)])
    return weights


def run_steps(distributed, dataset_directory, model, step_count, capture=None, **overrides):
    """Train a new model for the first `step_count` steps of an epoch."""
    train_module = create_train_module(model, dataset_directory, distributed, capture, **overrides)
    trace = StepTrace([], [gather_weights(train_module)])
    for step, batch in enumerate(itertools.islice(iter_batches(train_module, dataset_directory), step_count)):
        trace.losses.append(train_module.train_step(batch, step).loss.item())
        if step in (0, step_count - 1):
            trace.weights.append(gather_weights(train_module))
    assert len(trace.losses) == step_count, f"step_count={step_count} exceeds the steps in an epoch"
    return trace


def train_run(
    distributed, dataset_directory, model, run_directory, kill_at=None, warm_start_directory=None, **overrides
):
    """Train a run as `footfall.train` does. Rank 0 is killed after the `(epoch, step)` in `kill_at`."""

    def on_progress(progress):
        if kill_at and isinstance(progress, Progress):
            epoch, step = kill_at
            if (progress.title, progress.completed) == (f"epoch {epoch}", step):
                os.kill(os.getpid(), signal.SIGKILL)

    request = TrainRequest(
        StoragePath.from_uri(dataset_directory),
        model,
        StoragePath.from_uri(run_directory),
        overrides,
        warm_start_directory and StoragePath.from_uri(warm_start_directory),
    )
    with open_job(request) if distributed.is_rank_zero else contextlib.nullcontext() as job:
        trainer.train_run(distributed.broadcast_object(job), distributed, on_progress)


def rank_from_checkpoint(distributed, dataset_directory, model, checkpoints, **overrides):
    """Return the test metrics and each user's top 5 embedding indices, from the last of `checkpoints`."""
    train_module = create_train_module(model, dataset_directory, distributed, **overrides)
    checkpoints.load(checkpoints.list_steps()[-1], train_module.get_weights())
    scorer = ModelScorer(train_module.model.eval(), train_module.tables, train_module.settings.window)
    ranker = Ranker([scorer])
    dataset = open_dataset(dataset_directory)
    histories = UserHistories.from_arrow(dataset.read(dataset.row_groups)).inputs
    ranking = ranker.rank(histories, RankingOptions(behavior=0, domain=0, exclude="seen"), k=5)
    metrics, _ = Evaluator(ranker, dataset, 0, distributed).evaluate("test", "targets")
    return metrics, ranking.embedding_indices.tolist()


def read_run_outcome(run_directory):
    """Return the served weights and the epochs of a finished run with one network."""
    run = Run(StoragePath.from_uri(run_directory))
    (scorer,) = load_ranker(run, CPU).scorers
    tables = {name: table.weights.values for name, table in scorer.tables.items()}
    epochs = [epoch.model_dump(exclude={"seconds"}) for epoch in run.read_result().networks["main"].epochs]
    return RunOutcome(scorer.model.state_dict() | tables, epochs)


def _wait_for_exit(processes):
    """Return the exit codes once rank 0 has exited or any rank has failed. A running rank has None."""
    while True:
        exit_codes = [process.exitcode for process in processes]
        if exit_codes[0] is not None or any(exit_codes):
            return exit_codes
        running = zip(processes, exit_codes, strict=True)
        sentinels = [process.sentinel for process, exit_code in running if exit_code is None]
        assert multiprocessing.connection.wait(sentinels, _TIMEOUT_SECONDS), "the process group timed out"


def _run_rank(rank, world_size, directory, calls, environment):
    os.environ.clear()  # the fork server has the environment of the test that started it
    os.environ.update(environment)
    log_descriptor = os.open(directory / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(log_descriptor, stream.fileno())
    init_process_group((directory / "store").as_uri(), rank, world_size)
    distributed = DistributedContext.from_process_group(thread_count=1)
    results = [function(distributed, **kwargs) for function, kwargs in calls]
    distributed.barrier()
    if distributed.is_rank_zero:
        (directory / "results.pickle").write_bytes(pickle.dumps(results))
    os._exit(0)  # skips the group's shutdown, during which rank 0 may already have exited
