"""The rows of an evaluation's table, for reports and for the terminal."""

from collections.abc import Sequence
from typing import NamedTuple

from footfall_core.text_table import format_table
from trainers.evaluation.results import EvaluationResult

DISPLAYED_METRICS = ("hr@5", "hr@10", "hr@20", "ndcg@10", "mrr")


class MetricRow(NamedTuple):
    label: str
    case_count: int
    means: dict[str, float]
    intervals: dict[str, list[float]]  # the lower and upper bound of each mean

    def compute_margin(self, metric: str) -> float:
        """Return the distance from the mean to the farther bound. A Wilson interval is asymmetric."""
        lower_bound, upper_bound = self.intervals[metric]
        return max(self.means[metric] - lower_bound, upper_bound - self.means[metric])


def get_overall_row(result: EvaluationResult, label: str = "all") -> MetricRow:
    return MetricRow(label, result["cases"], result["metrics"], result["intervals"])


def list_metric_rows(result: EvaluationResult) -> list[MetricRow]:
    """Return the row of all cases, and then a row for each slice."""
    slice_rows = [
        MetricRow(name, result["slice_cases"][name], means, result["slice_intervals"][name])
        for name, means in result["slices"].items()
    ]
    return [get_overall_row(result), *slice_rows]


def format_metric_table(title: str, rows: Sequence[MetricRow]) -> str:
    """Format `rows` for a terminal, followed by a legend."""
    table_rows: list[Sequence[object]] = [(title, "cases", *DISPLAYED_METRICS)]
    for row in rows:
        cells = [f"{row.means[name]:.4f} +-{row.compute_margin(name):.3f}" for name in DISPLAYED_METRICS]
        table_rows.append((row.label, row.case_count, *cells))
    return f"{format_table(table_rows)}\n\nhr@k equals recall@k; +- covers the 95% interval over cases"
