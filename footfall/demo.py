"""The complete pipeline on a synthetic log. It needs no data and no network."""

import logging
import tempfile
from collections.abc import Iterator

from footfall import api
from footfall.reports.metrics import format_metric_table, get_overall_row
from footfall_core.text_table import format_table
from spark_jobs.java import require_java

logger = logging.getLogger(__name__)

_MODEL = "footfall"
_BASELINE = "popular"
_EXAMPLE_USER_COUNT = 3
_EXAMPLE_EVENT_COUNT = 3
_EXAMPLE_ITEM_COUNT = 5


def run_demo(output_directory: str | None) -> Iterator[str]:
    """Yield the text to print. Without `output_directory`, keep only a report in the working directory."""
    require_java()
    if output_directory:
        yield from _run_pipeline(output_directory, f"{output_directory}/report.html")
    else:
        with tempfile.TemporaryDirectory(prefix="footfall-demo-") as temporary_directory:
            yield from _run_pipeline(temporary_directory, "footfall-demo.html")


def _run_pipeline(directory: str, report_uri: str) -> Iterator[str]:
    dataset_uri = f"{directory}/dataset"
    run_uri = f"{directory}/run"
    baseline_uri = f"{directory}/{_BASELINE}"

    logger.info("1/4  Generating an e-commerce log")
    log_files = api.generate(out=f"{directory}/log", rows=120_000, items=1000)

    logger.info("2/4  Preparing it on local Spark")
    summary = api.prepare(log_files, out=dataset_uri, generated=True)

    logger.info("3/4  Training %s on two local Ray workers, with TorchRec sharded tables", _MODEL)
    api.train(
        dataset_uri,
        model=_MODEL,
        out=run_uri,
        workers=2,
        tables="sharded",
        device="cpu",
        negatives=256,
        batch=1024,
        epochs=5,
    )
    api.train(dataset_uri, model=_BASELINE, out=baseline_uri)

    logger.info("4/4  Evaluating the test split")
    yield (
        f"\nA generated e-commerce log: {summary['users']:,} users, {summary['items']:,} items and "
        f"{summary['events']:,} events.\n"
        "The metrics show that the system works. They do not indicate its accuracy on real data.\n"
    )
    yield _format_model_comparison([run_uri, baseline_uri])
    yield f"\n{_format_example_recommendations(run_uri, dataset_uri)}\n"
    api.report(run_uri, out=report_uri)


def _format_model_comparison(run_uris: list[str]) -> str:
    results = [api.evaluate(run_uri) for run_uri in run_uris]
    rows = [get_overall_row(result, label=result["model"]) for result in results]
    return f"{format_metric_table(results[0]['split'], rows)}\nprotocol: {results[0]['protocol']}"


def _format_example_recommendations(run_uri: str, dataset_uri: str) -> str:
    recommendations = api.recommend(run_uri, all_users=True, k=_EXAMPLE_ITEM_COUNT)
    assert recommendations is not None
    rows = [("user", "latest events", "likely to buy next")]
    for user_index in range(_EXAMPLE_USER_COUNT):
        user_recommendations = recommendations.slice(user_index * _EXAMPLE_ITEM_COUNT, _EXAMPLE_ITEM_COUNT)
        user: str = user_recommendations["user"][0].as_py()
        events = api.inspect(dataset_uri, user=user)["events"][-_EXAMPLE_EVENT_COUNT:]
        history = ", ".join(f"{event['behavior']} {event['item']}" for event in events)
        rows.append((user, history, ", ".join(user_recommendations["item"].to_pylist())))
    return format_table(rows, align_right=False)
