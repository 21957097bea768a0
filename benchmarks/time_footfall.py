"""Time Footfall's public functions in CPU seconds, excluding imports.

The argument is a JSON object with these keys:
    dataset, model, settings: The arguments of `footfall.train`.
    target_ndcg: Optional. Measure the time to this validation NDCG@10, instead of the throughput.
    evaluate, max_cases: Optional. Also time `footfall.evaluate`, on at most `max_cases` validation cases.
    recommend: Optional. Also time `footfall.recommend` for all users.
"""

import json
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch._dynamo  # noqa: F401  (torch.optim imports it on first use)

import footfall
import trainers.inference.recommend
import trainers.training.trainer  # noqa: F401
from trainers.runs.records import METRICS_FILENAME

MAX_EPOCHS = 20


class TimedCall(NamedTuple):
    result: Any
    cpu_seconds: float
    wall_seconds: float


def time_call(function: Callable[..., Any], *args: Any, **options: Any) -> TimedCall:
    cpu_start = time.process_time()
    wall_start = time.perf_counter()
    result = function(*args, **options)
    return TimedCall(result, time.process_time() - cpu_start, time.perf_counter() - wall_start)


def time_training(job: dict[str, Any], run_directory: str, **overrides: Any) -> TimedCall:
    return time_call(
        footfall.train, job["dataset"], model=job["model"], out=run_directory, **job["settings"], **overrides
    )


def read_epoch_records(run_directory: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in Path(run_directory, METRICS_FILENAME).read_text().splitlines()]


def measure_time_to_accuracy(job: dict[str, Any], run_directory: str) -> dict[str, float]:
    """Train one epoch at a time, until the validation NDCG@10 reaches `target_ndcg`."""
    seconds = 0.0
    ndcg = 0.0
    epoch_count = 0
    while ndcg < job["target_ndcg"] and epoch_count < MAX_EPOCHS:
        seconds += time_training(job, run_directory, epochs=epoch_count + 1).cpu_seconds
        epochs = read_epoch_records(run_directory)
        if len(epochs) == epoch_count:
            break  # early stopping has ended the run
        ndcg = epochs[-1]["validation"]["ndcg@10"]
        epoch_count = len(epochs)
    return {"seconds": seconds, "ndcg": ndcg, "epoch_count": epoch_count}


def measure_training_throughput(job: dict[str, Any], run_directory: str) -> dict[str, float]:
    call = time_training(job, run_directory)
    epochs = read_epoch_records(run_directory)
    wall_throughput = sum(epoch["targets"] for epoch in epochs) / sum(epoch["seconds"] for epoch in epochs)
    cpu_utilization = call.cpu_seconds / call.wall_seconds
    return {
        "targets_per_second": wall_throughput / cpu_utilization,
        "targets_per_wall_second": wall_throughput,
        "peak_memory_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def main() -> None:
    job = json.loads(sys.argv[1])
    with tempfile.TemporaryDirectory() as run_directory:
        if "target_ndcg" in job:
            metrics = measure_time_to_accuracy(job, run_directory)
        else:
            metrics = measure_training_throughput(job, run_directory)
        if job.get("evaluate"):
            call = time_call(footfall.evaluate, run_directory, split="validation", cases=job.get("max_cases"))
            metrics["cases_per_second"] = call.result["cases"] / call.cpu_seconds
        if job.get("recommend"):
            call = time_call(footfall.recommend, run_directory, all_users=True)
            metrics["users_per_second"] = len(call.result["user"].unique()) / call.cpu_seconds
    print(json.dumps(metrics))


if __name__ == "__main__":
    main()
