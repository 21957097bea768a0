"""The commands. Results go to standard output, and progress and errors to standard error.

Modules that load a heavy dependency are imported inside the commands, so that `--help` is fast.
"""

import json
import signal
import sys
from collections.abc import Callable
from typing import Annotated

import typer
from typer import Argument, Option

from footfall import api
from footfall.cli import formatting
from footfall.cli.options import (
    ConfigOption,
    DatasetOption,
    ExcludeOption,
    JsonOption,
    OverridesArgument,
    SourceOption,
    WorkersOption,
    parse_settings,
)
from footfall_core.errors import FootfallError, WorkerError
from footfall_core.logs import configure_logging
from footfall_core.redaction import redact
from footfall_core.types import Split

app = typer.Typer(
    help="From raw behavior logs to a model of what each user does next.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


@app.command()
def demo(
    out: Annotated[
        str | None, Option(metavar="DIR", help="Keep the log, dataset, runs and report here.")
    ] = None,
) -> None:
    """Run the complete pipeline on a synthetic log."""
    from footfall.demo import run_demo

    for text in run_demo(out):
        print(text, flush=True)


@app.command()
def prepare(
    arguments: Annotated[
        list[str], Argument(metavar="INPUT... [KEY=VALUE]...", help="Files, directories or globs; settings.")
    ],
    out: Annotated[str, Option(metavar="URI", help="The dataset directory.")],
    source: SourceOption = "events",
    recipe: Annotated[str, Option(help="full, bar, ds-hrnn or next-item.")] = "full",
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace the dataset at --out, once the new one is complete.")
    ] = False,
    config: ConfigOption = None,
    json_output: JsonOption = False,
) -> None:
    """Convert raw logs to a dataset, on Spark."""
    from footfall_core.dataset.summary import format_summary
    from footfall_core.settings import split_arguments

    inputs, overrides = split_arguments(arguments)
    settings = parse_settings(api.prepare, overrides, config)
    summary = api.prepare(inputs, out=out, source=source, recipe=recipe, overwrite=overwrite, **settings)
    _print_result(summary, json_output, format_summary)


@app.command()
def inspect(
    dataset: str,
    user: Annotated[str | None, Option(metavar="ID", help="Show this user's events.")] = None,
    json_output: JsonOption = False,
) -> None:
    """Show a dataset's counts, and what each recipe step dropped."""
    from footfall_core.dataset.summary import format_summary

    if user is None:
        _print_result(api.inspect(dataset), json_output, format_summary)
    else:
        _print_result(api.inspect(dataset, user=user), json_output, formatting.format_user_events)


@app.command()
def train(
    dataset: str,
    out: Annotated[str, Option(metavar="URI", help="The run directory.")],
    overrides: OverridesArgument = None,
    model: Annotated[
        str | None,
        Option(metavar="NAME", help="footfall by default; or sasrec+bar, ds-hrnn, popular and others."),
    ] = None,
    from_run: Annotated[
        str | None, Option("--from", metavar="RUN", help="Start from this run's weights and settings.")
    ] = None,
    final: Annotated[bool, Option("--final", help="Also train on the held-out events, for serving.")] = False,
    workers: WorkersOption = None,
    config: ConfigOption = None,
    json_output: JsonOption = False,
) -> None:
    """Train a model. Repeat the command to resume."""
    settings = parse_settings(api.train, overrides, config, workers)
    summary = api.train(dataset, out=out, model=model, from_run=from_run, final=final, **settings)
    _print_result(summary, json_output, formatting.format_training_summary)


@app.command()
def evaluate(
    run: str,
    overrides: OverridesArgument = None,
    split: Split = "test",
    exclude: ExcludeOption = "none",
    cases: Annotated[int | None, Option(metavar="N", help="Evaluate a fixed sample of the cases.")] = None,
    workers: WorkersOption = None,
    dataset: DatasetOption = None,
    json_output: JsonOption = False,
) -> None:
    """Evaluate a run against the full catalog. Repeat the command to resume."""
    settings = parse_settings(api.evaluate, overrides, workers=workers)
    result = api.evaluate(run, split=split, exclude=exclude, cases=cases, dataset=dataset, **settings)
    _print_result(result, json_output, formatting.format_evaluation)


@app.command()
def recommend(
    run: str,
    out: Annotated[str, Option(metavar="FILE", help="A .csv or .parquet file.")],
    overrides: OverridesArgument = None,
    history: Annotated[
        str | None, Option(metavar="FILE", help="Events, with the columns of --source events.")
    ] = None,
    all_users: Annotated[
        bool, Option("--all-users", help="Recommend for every user in the dataset.")
    ] = False,
    k: Annotated[int, Option(help="The number of items for each user.")] = 10,
    behavior: Annotated[
        str | None, Option(metavar="NAME", help="Predict this behavior, not the target.")
    ] = None,
    domain: Annotated[str | None, Option(metavar="NAME", help="Rank only this domain's items.")] = None,
    steps: Annotated[
        int, Option(help="The number of steps to predict. Each appends its top item to the history.")
    ] = 1,
    exclude: ExcludeOption = "none",
    allow: Annotated[
        str | None, Option(metavar="FILE", help="Recommend only the items in its item column.")
    ] = None,
    block: Annotated[
        str | None, Option(metavar="FILE", help="Never recommend the items in its item column.")
    ] = None,
    workers: WorkersOption = None,
    dataset: DatasetOption = None,
    config: ConfigOption = None,
) -> None:
    """Write each user's top items, with original ids."""
    settings = parse_settings(api.recommend, overrides, config, workers)
    api.recommend(
        run,
        history,
        all_users=all_users,
        k=k,
        behavior=behavior,
        domain=domain,
        steps=steps,
        exclude=exclude,
        allow=allow,
        block=block,
        out=out,
        dataset=dataset,
        **settings,
    )


@app.command()
def export(
    run: str, out: Annotated[str, Option(metavar="DIR", help="A new directory, or an earlier export.")]
) -> None:
    """Write the query encoder as ONNX, and item embeddings and id mappings as Parquet."""
    api.export(run, out=out)


@app.command()
def sweep(
    study: Annotated[str, Argument(help="A built-in study, such as bar-main or tune, or a YAML file.")],
    arguments: Annotated[
        list[str], Argument(metavar="DATASET... [KEY=VALUE]...", help="Datasets; settings.")
    ],
    out: Annotated[
        str, Option(metavar="URI", help="The sweep directory. Its studies reuse identical trials.")
    ],
    dry_run: Annotated[bool, Option("--dry-run", help="List the trials without running them.")] = False,
    workers: Annotated[int | None, Option(metavar="N", help="The workers of each trial.")] = None,
    config: ConfigOption = None,
    json_output: JsonOption = False,
) -> None:
    """Run a study's trials on Ray Tune, and print its tables. Repeat the command to resume."""
    from cluster.sweeps.records import StudyRecord
    from footfall.reports.renderers.text import render_terminal
    from footfall.reports.sections.study import build_study_sections
    from footfall_core.settings import split_arguments

    datasets, overrides = split_arguments(arguments)
    settings = parse_settings(api.sweep, overrides, config, workers)
    if dry_run:
        listing = api.sweep(study, *datasets, out=out, dry_run=True, **settings)
        _print_result(listing, json_output, formatting.format_trial_listing)
        return
    result = api.sweep(study, *datasets, out=out, dry_run=False, **settings)
    record = StudyRecord.model_validate(result)
    _print_result(result, json_output, lambda _: render_terminal(build_study_sections(record)))
    experiments = [experiment for dataset in record.datasets for experiment in dataset.rows]
    if incomplete_count := sum(not experiment.is_complete for experiment in experiments):
        raise WorkerError(
            f"Trials failed, so {incomplete_count} rows have no results. Repeat the command to retry them."
        )


@app.command()
def report(
    uri: Annotated[str, Argument(help="A dataset, a run or a sweep.")],
    out: Annotated[str, Option(metavar="FILE", help="An .html page, or the tables as .csv, .md or .tex.")],
) -> None:
    """Write a report with tables and charts."""
    api.report(uri, out=out)


@app.command()
def check(
    overrides: OverridesArgument = None,
    workers: Annotated[int | None, Option(metavar="N", help="2 by default.")] = None,
    storage: Annotated[
        str | None, Option(metavar="URI", help="A directory that all workers can access, such as the runs'.")
    ] = None,
    json_output: JsonOption = False,
) -> None:
    """Check that this cluster and storage give the results of a single process."""
    result = api.check(storage=storage, **parse_settings(api.check, overrides, workers=workers))
    _print_result(result, json_output, formatting.format_check_result)
    if not result["passed"]:
        raise WorkerError("A check failed, so runs on these workers or this storage may be incorrect.")


@app.command()
def generate(
    out: Annotated[str, Option(metavar="URI", help="A new directory.")],
    overrides: OverridesArgument = None,
    source: SourceOption = "events",
) -> None:
    """Write a synthetic raw log, for tests and benchmarks."""
    log_files = api.generate(out=out, source=source, **parse_settings(api.generate, overrides))
    print(*log_files, sep="\n")


def main() -> None:
    # SIGTERM from a scheduler raises KeyboardInterrupt, so it runs the same cleanup as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    configure_logging()
    try:
        app(prog_name="footfall")
    except (FootfallError, OSError) as error:
        print(redact(f"Error: {error}"), file=sys.stderr, flush=True)
        sys.exit(1)


def _print_result[Result](result: Result, json_output: bool, format_text: Callable[[Result], str]) -> None:
    print(json.dumps(result, indent=2) if json_output else format_text(result))
