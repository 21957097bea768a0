"""The public functions, one for each command.

A URI is a local path or an fsspec URI such as `s3://bucket/key`. `**settings` are listed in docs/settings.md.
Besides the errors that it documents, any function raises `SettingsError` for an invalid setting or argument,
`StorageError` if the storage fails, and `CorruptionError` or `FormatVersionError` for an unreadable dataset,
run or sweep. One that starts workers may also raise `ResourceError` and `WorkerError`.

The implementations are imported on call, so that `import footfall` and `footfall --help` are fast.
"""

from __future__ import annotations

import os
import tempfile
from typing import TYPE_CHECKING, Any, Literal, cast, overload

from footfall_core.errors import SettingsError
from footfall_core.types import Device, Exclude, Split, Uri, check_choice

if TYPE_CHECKING:
    import pyarrow as pa

    from footfall import results
    from footfall.serving.recommender import Recommender
    from footfall_core.storage.path import StoragePath


def prepare(
    log: Any,
    /,
    *,
    out: Uri,
    source: str = "events",
    recipe: str = "full",
    overwrite: bool = False,
    **settings: Any,
) -> results.DatasetSummary:
    """Convert a raw log to a dataset, on Spark.

    Args:
        log: A file, directory or glob, a list of those, or a pandas, Polars, Arrow or Spark DataFrame.
        out: The dataset directory.
        source: The log's format: `events`, `movielens`, `ub`, `tmall` or `rec15`.
        recipe: The filters and the split: `full`, `bar`, `ds-hrnn` or `next-item`.
        overwrite: Replace the dataset in `out` once the new one is complete.
        **settings: The reading settings, and those of the recipe.

    Returns:
        The same summary as `inspect`.

    Raises:
        InputError: The log is missing or invalid, or the recipe drops all events.
        OutputError: `out` contains other files, or a dataset without `overwrite`.
        ResourceError: Java is missing.
    """
    from footfall_core.dataset.summary import summarize
    from spark_jobs.pipeline import prepare_dataset

    return summarize(prepare_dataset(log, source, recipe, out, settings, overwrite))


@overload
def inspect(dataset: Uri, *, user: None = None) -> results.DatasetSummary: ...
@overload
def inspect(dataset: Uri, *, user: str) -> results.UserEvents: ...
def inspect(dataset: Uri, *, user: str | None = None) -> results.DatasetSummary | results.UserEvents:
    """Describe a dataset, or one of its users.

    Args:
        dataset: The dataset directory.
        user: A user id from the log.

    Returns:
        The dataset's counts and the events that each recipe step dropped, or else the events of `user`.

    Raises:
        InputError: `dataset` is not a dataset, or does not contain `user`.
    """
    from footfall_core.dataset.reader import Dataset
    from footfall_core.dataset.summary import summarize

    reader = Dataset(_to_path(dataset))
    reader.require_files()
    if user is None:
        return summarize(reader.manifest)
    return {"user": str(user), "events": reader.read_user_events(str(user))}


def train(
    dataset: Uri,
    /,
    *,
    out: Uri,
    model: str | None = None,
    from_run: Uri | None = None,
    final: bool = False,
    **settings: Any,
) -> results.RunSummary:
    """Train a model, or resume the run in `out`.

    Args:
        dataset: The dataset directory.
        out: The run directory.
        model: The model's name. By default that of `from_run`, or else `footfall`.
        from_run: A finished run to warm-start from. It provides the model, the settings and the weights.
        final: Also train on the held-out events. Such a run can serve, but cannot be evaluated.
        **settings: The training and worker settings, and those of the model.

    Returns:
        The run's settings, and the epoch count and best validation metrics of each network.

    Raises:
        InputError: `dataset` is not a dataset, or `from_run` is not a run.
        OutputError: `out` contains other files, or a run with other settings.
        LeaseError: Another job is writing to `out`.
        RunStateError: `from_run` is unfinished.
        DivergenceError: Training diverged, and there is no earlier epoch to serve.
    """
    from cluster.jobs import train_run
    from trainers.runs.create import TrainRequest

    source_directory = None if from_run is None else _to_path(from_run)
    request = TrainRequest(_to_path(dataset), model, _to_path(out), settings, source_directory, final)
    return train_run(request).summarize()


def evaluate(
    run: Uri,
    *,
    split: Split = "test",
    exclude: Exclude = "none",
    cases: int | None = None,
    dataset: Uri | None = None,
    **settings: Any,
) -> results.EvaluationResult:
    """Evaluate a run's best weights against all candidates, and store the result in the run.

    Args:
        run: The run directory.
        split: `test` or `validation`.
        exclude: The input items to mask: `none`, `targets` (those with the target behavior) or `seen` (all).
        cases: The size of a fixed sample of the cases. By default all cases.
        dataset: The run's dataset directory, if it has moved since training.
        **settings: The worker settings.

    Returns:
        The protocol, and the metrics with their 95% intervals, for all cases and for each slice.

    Raises:
        InputError: `run` is not a run, or its dataset is missing or is another one.
        RunStateError: The run is unfinished, or may have trained on the events of `split`.
    """
    check_choice("split", split, Split)
    check_choice("exclude", exclude, Exclude)
    if cases is not None and cases < 1:
        raise SettingsError(f"cases must be at least 1, got cases={cases}.")
    from cluster.jobs import evaluate_run

    dataset_override = _to_path(dataset) if dataset else None
    return evaluate_run(_to_path(run), dataset_override, split, exclude, cases, settings)


@overload
def sweep(
    study: Uri, /, *datasets: Uri, out: Uri, dry_run: Literal[False] = False, **settings: Any
) -> results.StudyResult: ...
@overload
def sweep(
    study: Uri, /, *datasets: Uri, out: Uri, dry_run: Literal[True], **settings: Any
) -> results.DryRunResult: ...
def sweep(
    study: Uri, /, *datasets: Uri, out: Uri, dry_run: bool = False, **settings: Any
) -> results.StudyResult | results.DryRunResult:
    """Run a study's trials on Ray Tune, or resume the sweep in `out`.

    Args:
        study: The name of a built-in study, or a YAML file.
        *datasets: The dataset directories.
        out: The sweep directory. Studies in one directory reuse identical trials.
        dry_run: Only list the trials, and write nothing.
        **settings: Overrides of the study's keys, or else training settings for every model that has them.

    Returns:
        Each dataset's trials and result tables, or with `dry_run` the planned trials. A failed trial is
        recorded in the result, and raises no error.

    Raises:
        InputError: The YAML file is missing, or one of `datasets` is not a dataset.
        OutputError: `out` contains files that are not a sweep's.
    """
    from cluster.sweeps.plan import SweepPlan
    from cluster.sweeps.runner import list_trials, run_sweep
    from cluster.sweeps.study import load_study

    name, definition = load_study(os.fspath(study), settings)
    plan = SweepPlan.from_study(name, definition, [_to_path(dataset) for dataset in datasets], _to_path(out))
    if dry_run:
        return list_trials(plan)
    return cast("results.StudyResult", run_sweep(plan).model_dump())


def report(uri: Uri, *, out: Uri) -> None:
    """Write a report on a dataset, a run or a sweep.

    Args:
        uri: The directory of the dataset, run or sweep.
        out: The report file. `.html` has tables and charts; `.csv`, `.md` and `.tex` have the tables.

    Raises:
        InputError: `uri` is not a dataset, a run or a sweep.
        OutputError: `out` exists and is not a report.
        RunStateError: The run or the sweep is unfinished.
    """
    from footfall.reports.writer import write_report

    write_report(_to_path(uri), _to_path(out))


def recommend(
    run: Uri,
    history: Any = None,
    *,
    all_users: bool = False,
    k: int = 10,
    behavior: str | None = None,
    domain: str | None = None,
    steps: int = 1,
    exclude: Exclude = "none",
    allow: Any = None,
    block: Any = None,
    out: Uri | None = None,
    dataset: Uri | None = None,
    **settings: Any,
) -> pa.Table | None:
    """Recommend the top `k` items for each user.

    Args:
        run: The run directory.
        history: The users' events, as a file or a DataFrame. Pass exactly one of this and `all_users`.
        all_users: Recommend for every user of the run's dataset.
        k: The number of items for each user and step.
        behavior: The behavior to predict. By default the dataset's target.
        domain: Rank only the items of this domain.
        steps: The number of steps to predict. Each step appends its top item to the history.
        exclude: The history's items to mask, as in `evaluate`.
        allow: Recommend only these items: a list of ids, or a file or DataFrame with an item column.
        block: Never recommend these items, in the same forms as `allow`.
        out: A `.csv` or `.parquet` file to stream the result to.
        dataset: With `all_users`, the run's dataset directory, if it has moved since training.
        **settings: The reading settings of `history`, `allow` and `block`, and the worker settings.

    Returns:
        The columns `user`, `item`, `rank` and `score`, and `step` if `steps` exceeds 1. None with `out`.

    Raises:
        InputError: `run` is not a run, or `history`, `allow` or `block` is invalid.
        OutputError: `out` exists and does not contain recommendations.
        RunStateError: The run is unfinished.
    """
    from footfall.serving.recommend import recommend as run_recommend

    return run_recommend(
        _to_path(run),
        history,
        all_users=all_users,
        k=k,
        behavior=behavior,
        domain=domain,
        steps=steps,
        exclude=exclude,
        allow=allow,
        block=block,
        output_file=None if out is None else _to_path(out),
        dataset_override=_to_path(dataset) if dataset else None,
        settings=settings,
    )


def load(run: Uri, *, device: Device = "cpu") -> Recommender:
    """Load a finished run for serving. It needs no dataset, Ray or Java, and memory-maps its tables.

    Args:
        run: The run directory.
        device: `cpu`, `cuda`, or `auto` for a GPU if there is one.

    Returns:
        A recommender, whose `recommend` method can be called repeatedly.

    Raises:
        InputError: `run` is not a run.
        RunStateError: The run is unfinished.
        ResourceError: `device` is `cuda`, and there is no GPU.
    """
    check_choice("device", device, Device)
    from footfall.serving.recommender import Recommender
    from trainers.runs.run import Run

    return Recommender(Run(_to_path(run)), device)


def export(run: Uri, *, out: Uri) -> None:
    """Write a run's query encoder as ONNX, with its item embeddings and id mappings as Parquet.

    Args:
        run: The run directory.
        out: A new directory, or an earlier export to replace.

    Raises:
        InputError: `run` is not a run.
        SettingsError: The run's model does not support export.
        OutputError: `out` contains files that are not an export's.
        RunStateError: The run is unfinished.
    """
    from trainers.export.writer import export_run
    from trainers.runs.run import Run

    export_run(Run(_to_path(run)), _to_path(out))


def case_study(run: Uri, history: Any, *, same: str, different: str) -> results.CaseStudyResult:
    """Compare two candidate items for one history, as in the DS-HRNN paper's case study.

    Args:
        run: The run directory.
        history: A list of item ids in chronological order, or one user's events as a file or a DataFrame.
        same: An item id. In the paper it is in the domain of the last event.
        different: Another item id. In the paper it is in another domain.

    Returns:
        Each item's rank within its domain, and its embedding's cosine similarity to the history's state.

    Raises:
        InputError: `run` is not a run, `history` is not one user's, or an item is unknown.
        RunStateError: The run is unfinished.
    """
    from footfall.serving.case_study import run_case_study

    return run_case_study(_to_path(run), history, same, different)


def check(*, storage: Uri | None = None, **settings: Any) -> results.ClusterCheckResult:
    """Check that sharded training, resuming and ranking on the workers match a single process.

    Args:
        storage: A directory that all workers can access. The check writes a temporary subdirectory in it.
            By default the local temporary directory.
        **settings: The worker settings. Here `workers` defaults to 2.

    Returns:
        Each comparison's difference and limit, whether all passed, and the storage throughput. A failed
        comparison raises no error.
    """
    from footfall.cluster_check import run_cluster_check

    return run_cluster_check(_to_path(storage or tempfile.gettempdir()), settings)


def generate(*, out: Uri, source: str = "events", **settings: Any) -> list[str]:
    """Write a synthetic log in the raw format of a source.

    Args:
        out: A new or empty directory.
        source: The log's format, as in `prepare`.
        **settings: The generator's settings.

    Returns:
        The URIs of the log's files.

    Raises:
        OutputError: `out` contains other files.
    """
    from spark_jobs.synthetic.logs import GenerateSettings, generate_log

    return generate_log(source, _to_path(out), GenerateSettings.resolve(settings))


def _to_path(uri: Uri) -> StoragePath:
    from footfall_core.storage.path import StoragePath

    return StoragePath.from_uri(uri)
