"""Time every model and command on a small and a large input, and SASRec at other sizes, on one thread.

python -m benchmarks.shapes [models] [sasrec] [commands]
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

from benchmarks.harness import SINGLE_THREAD_ENVIRONMENT, TableRow, create_parser, get_data_directory
from benchmarks.runners import count_sasrec_flops, count_trained_items, measure_footfall, measure_peak_flops
from footfall_core.text_table import format_table
from trainers.models.registry import MODELS

SHORT_RUN_SETTINGS = {"minutes": 0.03, "validation_cases": 100}
MAX_CASES = 5000
THROUGHPUT_UNITS = {
    "targets_per_second": "targets/s",
    "cases_per_second": "cases/s",
    "users_per_second": "users/s",
}


def time_models() -> Iterator[TableRow]:
    """Time `train`, `evaluate` and `recommend`. Of the BAR variants, only `sasrec+bar` runs."""
    yield "model", *(f"{size}: {unit}" for size in ("small", "large") for unit in THROUGHPUT_UNITS.values())
    for model, spec in MODELS.items():
        if not spec.build or ("+" in model and model != "sasrec+bar"):
            continue
        if spec.requires == "domains":
            dataset_names = ("yoochoose", "ml-1m-genres")
        else:
            dataset_names = ("ml-100k-bar", "ub-shaped-behaviors")
        throughputs = []
        for dataset_name in dataset_names:
            metrics = measure_footfall(
                dataset_name, model, SHORT_RUN_SETTINGS, evaluate=True, max_cases=MAX_CASES, recommend=True
            )
            throughputs += [round(metrics[name]) for name in THROUGHPUT_UNITS]
        yield model, *throughputs


def time_sasrec_sizes() -> Iterator[TableRow]:
    yield "log", "width", "window", "targets/s", "of peak FLOP/s", "cases/s"
    for dataset_name in ("ml-100k", "ml-1m", "ub-shaped"):
        for embedding_dim, window in ((32, 50), (256, 50), (64, 20), (64, 200)):
            settings = SHORT_RUN_SETTINGS | {"width": embedding_dim, "window": window}
            metrics = measure_footfall(dataset_name, "sasrec", settings, evaluate=True, max_cases=MAX_CASES)
            flops_per_label = count_sasrec_flops(count_trained_items(dataset_name), embedding_dim, window)
            utilization = metrics["targets_per_second"] * flops_per_label / measure_peak_flops()
            yield (
                dataset_name,
                embedding_dim,
                window,
                round(metrics["targets_per_second"]),
                f"{utilization:.0%}",
                round(metrics["cases_per_second"]),
            )


def time_commands() -> Iterator[TableRow]:
    """Time the CLI in wall seconds, including its startup. `prepare` uses all cores."""
    yield "log", "--help", "prepare", "inspect", "train an epoch", "evaluate", "recommend"
    for release in ("ml-100k", "ml-1m"):
        log_arguments = [str(get_data_directory() / release), "--source", "movielens"]
        with tempfile.TemporaryDirectory() as temporary_directory:
            dataset_directory = f"{temporary_directory}/dataset"
            run_directory = f"{temporary_directory}/run"
            commands = [
                ["--help"],
                ["prepare", *log_arguments, "--recipe", "next-item", "--out", dataset_directory],
                ["inspect", dataset_directory],
                ["train", dataset_directory, "--out", run_directory, "epochs=1"],
                ["evaluate", run_directory, "--split", "validation"],
                ["recommend", run_directory, "--all-users", "--out", f"{temporary_directory}/top.csv"],
            ]
            yield release, *(f"{_measure_command_seconds(arguments):.1f}" for arguments in commands)


def _measure_command_seconds(arguments: list[str]) -> float:
    command = [sys.executable, "-m", "footfall", *arguments]
    start = time.perf_counter()
    subprocess.run(command, env=os.environ | SINGLE_THREAD_ENVIRONMENT, capture_output=True, check=True)
    return time.perf_counter() - start


BENCHMARKS = {"models": time_models, "sasrec": time_sasrec_sizes, "commands": time_commands}


def main() -> None:
    for name in create_parser(__doc__, BENCHMARKS).parse_args().names or BENCHMARKS:
        print(format_table(list(BENCHMARKS[name]())), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
