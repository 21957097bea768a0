"""Measure the accuracy results that no built-in study reports. Each run is evaluated on test once.

python -m benchmarks.accuracy [rivals] [shop] [warm] [rules] [genres] [regimes]

Interrupted runs resume.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

import footfall
from benchmarks.datasets import DEFAULT_GENRE_GROUP, GENRE_GROUPS, prepare_dataset
from benchmarks.harness import TableRow, create_parser
from benchmarks.runners import train_model
from cluster.sweeps.statistics import compute_paired_p_value
from footfall_core.storage.path import StoragePath
from footfall_core.text_table import format_table
from footfall_core.types import Exclude
from trainers.evaluation.metrics import compute_case_metrics, compute_metrics
from trainers.evaluation.protocols import Cases
from trainers.evaluation.results import EvaluationResult
from trainers.evaluation.storage import StoredScores
from trainers.runs.records import TrainerState
from trainers.runs.run import Run

METRIC_NAMES = ("hr@10", "ndcg@10")


class Comparison(NamedTuple):
    """A competitor of the `footfall` model, with the time limit and the seeds of both."""

    dataset_name: str
    competitor: str
    competitor_settings: dict[str, Any]
    minutes: int
    seeds: tuple[int, ...]


# The competitors use the learning rate of the `footfall` model.
COMPARISONS = (
    Comparison("ml-1m-bar", "sasrec+bar", {"learning_rate": 0.004}, minutes=5, seeds=(0, 1, 2)),
    Comparison("ml-1m", "sasrec", {"learning_rate": 0.004, "window": 100}, minutes=8, seeds=(0, 1)),
)


def compare_with_competitors() -> Iterator[TableRow]:
    """Train both models for the same time, on one thread. It requires an idle core."""
    yield "test", "model", "masked", *METRIC_NAMES, "epochs", "paired p, hr", "ndcg"
    for dataset_name, competitor, competitor_settings, minutes, seeds in COMPARISONS:
        run_directories_by_model = {
            model: [
                train_model(dataset_name, model, minutes=minutes, threads=1, seed=seed, **settings)
                for seed in seeds
            ]
            for model, settings in ((competitor, competitor_settings), ("footfall", {}))
        }
        for exclude in ("none", "seen"):
            cases_by_model = {
                model: [_evaluate_test_split(directory, exclude)[1] for directory in run_directories]
                for model, run_directories in run_directories_by_model.items()
            }
            for model, cases_by_seed in cases_by_model.items():
                metrics_by_seed = [compute_metrics(cases["rank"]) for cases in cases_by_seed]
                means = [mean(metrics[name] for metrics in metrics_by_seed) for name in METRIC_NAMES]
                epoch_counts = [
                    len(_read_trainer_state(directory).validated_epochs)
                    for directory in run_directories_by_model[model]
                ]
                p_values = [""] * len(METRIC_NAMES)
                if model != competitor:
                    p_values = [
                        f"{_compute_p_value(cases_by_model[competitor], cases_by_seed, name):.2g}"
                        for name in METRIC_NAMES
                    ]
                yield dataset_name, model, exclude, *means, str(epoch_counts), *p_values


def evaluate_on_ub_head() -> Iterator[TableRow]:
    yield "UB's head, test", "cases", "unseen", *METRIC_NAMES
    settings = {"learning_rate": 0.004, "patience": 3, "criterion": "targets"}
    for model, model_settings in (("footfall", settings), ("sasrec+bar", settings), ("recent", {})):
        result, _ = _evaluate_test_split(train_model("ub-head", model, **model_settings), "none")
        cells = []
        for name in METRIC_NAMES:
            lower_bound, upper_bound = result["intervals"][name]
            cells.append(f"{result['metrics'][name]:.3f} ({lower_bound:.3f} to {upper_bound:.3f})")
        yield model, result["cases"], result["slice_cases"].get("unseen", 0), *cells


def compare_warm_and_cold_start() -> Iterator[TableRow]:
    """Warm-start from a run without the log's last 5%, and train until it matches the cold run's best."""
    yield "dataset", "start", "steps", "validation ndcg@10"
    for dataset_name, settings in (
        ("ml-1m", {"minutes": 8, "threads": 1, "seed": 0}),
        ("ml-1m-full", {"patience": 2, "criterion": "targets"}),
    ):
        source_directory = train_model(f"{dataset_name}-earlier", "footfall", **settings)
        cold_directory = train_model(dataset_name, "footfall", **settings)
        warm_directory = cold_directory.with_name("warm")
        best_cold_epoch = _read_trainer_state(cold_directory).best
        cold_ndcg = best_cold_epoch.validation["ndcg@10"]
        yield dataset_name, "cold", best_cold_epoch.step, cold_ndcg
        for epoch_count in range(1, best_cold_epoch.epoch + 1):
            footfall.train(
                prepare_dataset(dataset_name),
                from_run=source_directory,
                out=warm_directory,
                epochs=epoch_count,
                criterion="targets",  # a warm start does not inherit `criterion` from `from_run`
            )
            # A resumed run may already have more epochs, and one that stopped early has fewer.
            epoch = _read_trainer_state(warm_directory).validated_epochs[:epoch_count][-1]
            yield dataset_name, "warm", epoch.step, epoch.validation["ndcg@10"]
            if epoch.validation["ndcg@10"] >= cold_ndcg:
                break


def evaluate_baselines() -> Iterator[TableRow]:
    yield "test", "ML-1M hr@10", "ndcg@10", "Normal recall@10", "Special recall@10"
    for model in ("popular", "recent"):
        metrics = footfall.evaluate(train_model("ml-1m-bar", model))["metrics"]
        # The seed determines which half of Yoochoose's sequences is the test split.
        slices_by_seed = [
            footfall.evaluate(train_model("yoochoose", model, seed=seed))["slices"] for seed in range(5)
        ]
        recalls = [
            mean(slices[f"domain:{domain}"]["recall@10"] for slices in slices_by_seed)
            for domain in ("Normal", "Special")
        ]
        yield model, metrics["hr@10"], metrics["ndcg@10"], *recalls


def evaluate_on_genre_domains() -> Iterator[TableRow]:
    slice_names = [f"domain:{domain}" for domain in (*GENRE_GROUPS, DEFAULT_GENRE_GROUP)]
    yield "ML-1M in genre groups, test recall@10", *slice_names
    for model, settings in (
        ("ds-hrnn", {"batch": 1024, "learning_rate": 0.005, "epochs": 5}),
        ("popular", {}),
    ):
        slices = footfall.evaluate(train_model("ml-1m-genres", model, **settings))["slices"]
        yield model, *(slices[name]["recall@10"] for name in slice_names)


def compare_replicated_and_sharded_tables() -> Iterator[TableRow]:
    yield "sasrec, validation ndcg@10", "replicated", "sharded", "sharded / replicated"
    for dataset_name, settings in (
        ("ml-1m", {"learning_rate": 0.005, "patience": 5}),
        ("shop-100k-items", {"learning_rate": 0.005, "epochs": 3}),
    ):
        ndcg = {}
        for tables in ("replicated", "sharded"):
            run_directory = train_model(dataset_name, "sasrec", tables=tables, **settings)
            ndcg[tables] = footfall.evaluate(run_directory, split="validation")["metrics"]["ndcg@10"]
        yield dataset_name, ndcg["replicated"], ndcg["sharded"], ndcg["sharded"] / ndcg["replicated"]


def _evaluate_test_split(run_directory: Path, exclude: Exclude) -> tuple[EvaluationResult, Cases]:
    """Return the stored test results, evaluating the run if it has none."""
    stored_scores = StoredScores(Run(StoragePath.from_uri(run_directory)), "test", exclude, None)
    if not stored_scores.exists():
        footfall.evaluate(run_directory, exclude=exclude)
    return stored_scores.load()


def _compute_p_value(first_cases: Sequence[Cases], second_cases: Sequence[Cases], metric_name: str) -> float:
    """Test the difference between two models, given each model's cases for each seed."""
    differences = [
        compute_case_metrics(second["rank"])[metric_name].astype(float)
        - compute_case_metrics(first["rank"])[metric_name]
        for first, second in zip(first_cases, second_cases, strict=True)
    ]
    return compute_paired_p_value(differences, [cases["sequence"] for cases in first_cases])


def _read_trainer_state(run_directory: Path) -> TrainerState:
    return Run(StoragePath.from_uri(run_directory)).read_result().networks["main"]


BENCHMARKS = {
    "rivals": compare_with_competitors,
    "shop": evaluate_on_ub_head,
    "warm": compare_warm_and_cold_start,
    "rules": evaluate_baselines,
    "genres": evaluate_on_genre_domains,
    "regimes": compare_replicated_and_sharded_tables,
}


def main() -> None:
    for name in create_parser(__doc__, BENCHMARKS).parse_args().names or BENCHMARKS:
        print(format_table(list(BENCHMARKS[name]())), flush=True)


if __name__ == "__main__":
    main()
