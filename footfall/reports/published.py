"""The metrics that the BAR and DS-HRNN papers report."""

import csv
from functools import cache
from pathlib import Path

from footfall_core.dataset.summary import DatasetSummary

_PUBLISHED_PATH = Path(__file__).with_name("published.csv")
_PAPER_BEHAVIOR_COUNT = 2


def get_published_value(summary: DatasetSummary, model: str, slice_name: str, metric: str) -> float | None:
    """Return a paper's value of `metric`, or None unless the dataset has the paper's counts and protocol."""
    if not _matches_paper(summary):
        return None
    return _load_published_values().get((summary["source"], summary["recipe"], model, slice_name, metric))


def _matches_paper(summary: DatasetSummary) -> bool:
    counts = summary["published"].values()
    return (
        len(counts) > 0
        and all(count["ours"] == count["paper"] for count in counts)
        and summary["settings"].get("protocol") != "easier"
        and len(summary["train_events"]) <= _PAPER_BEHAVIOR_COUNT
    )


@cache
def _load_published_values() -> dict[tuple[str, str, str, str, str], float]:
    values = {}
    with _PUBLISHED_PATH.open(newline="") as file:
        for row in csv.DictReader(file):
            for assignment in row["metrics"].split():
                metric, value = assignment.split("=")
                values[row["source"], row["recipe"], row["model"], row["slice"], metric] = float(value)
    return values
