"""The charts of a report on a study. The number of varied settings determines their kind."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from cluster.sweeps.labels import format_label, format_value
from cluster.sweeps.records import DatasetRecord, Estimate, ExperimentRecord
from footfall.reports.document import Chart, ChartKind

_MAX_CURVES_PER_CHART = 10

LabelFunction = Callable[[ExperimentRecord], str]


class _Point(NamedTuple):
    experiment: ExperimentRecord
    estimate: Estimate | None  # None if the experiment failed


def format_experiment_label(experiment: ExperimentRecord) -> str:
    label = format_label(experiment.model, experiment.varied)
    return f"{label} †" if experiment.is_capped else label


def format_column_label(slice_name: str, metric: str) -> str:
    if slice_name == "all":
        return metric
    slice_label = slice_name.removeprefix("domain:").replace("cold:", "cold ")
    return f"{slice_label} {metric}"


def build_result_charts(dataset: DatasetRecord) -> Iterator[Chart]:
    """Chart the first table's metrics at cutoff 10, or all of its metrics if none has that cutoff."""
    if not dataset.tables or len(dataset.rows) < 2:
        return
    table = dataset.tables[0]
    column_indices = [index for index, (_, metric) in enumerate(table.columns) if metric.endswith("@10")]
    for column_index in column_indices or range(len(table.columns)):
        points = [
            _Point(experiment, estimates[column_index])
            for experiment, estimates in zip(dataset.rows, table.cells, strict=True)
        ]
        yield from _build_metric_charts(points, format_column_label(*table.columns[column_index]))


def _build_metric_charts(points: list[_Point], metric: str) -> list[Chart]:
    varied_names = list(points[0].experiment.varied)
    model_count = len({point.experiment.model for point in points})
    backbone_count = len({_get_backbone(point.experiment) for point in points})
    if len(varied_names) == 2:
        return list(_build_grid_charts(points, metric, *varied_names))
    if len(varied_names) == 1 and len(points) > 2 * model_count:
        return list(_build_line_charts(points, metric, varied_names[0]))
    if varied_names:
        return [_build_chart("bars", metric, "", metric, points, _get_model, _format_varied_settings)]
    if model_count >= 2 * backbone_count:
        return [_build_chart("bars", metric, "", metric, points, _get_backbone, _get_variant)]
    return [_build_chart("bars", metric, "", metric, points, format_experiment_label, lambda _: "")]


def _build_grid_charts(points: list[_Point], metric: str, y_setting: str, x_setting: str) -> Iterator[Chart]:
    """Yield a heat map for each model."""
    get_x_label = _create_value_formatter(x_setting)
    get_y_label = _create_value_formatter(y_setting)
    for model in dict.fromkeys(point.experiment.model for point in points):
        model_points = [point for point in points if point.experiment.model == model]
        title = f"{model}: {metric}"
        yield _build_chart("grid", title, x_setting, y_setting, model_points, get_x_label, get_y_label)


def _build_line_charts(points: list[_Point], metric: str, setting: str) -> Iterator[Chart]:
    """Yield a chart for each backbone, with a line for each of its variants."""
    get_x_label = _create_value_formatter(setting)
    for backbone in sorted({_get_backbone(point.experiment) for point in points}):
        backbone_points = [point for point in points if _get_backbone(point.experiment) == backbone]
        title = f"{backbone}: {metric} by {setting}"
        yield _build_chart("lines", title, setting, metric, backbone_points, get_x_label, _get_model)


def _build_chart(
    kind: ChartKind,
    title: str,
    x_label: str,
    y_label: str,
    points: list[_Point],
    get_tick_label: LabelFunction,
    get_series_name: LabelFunction,
) -> Chart:
    estimates = {
        (get_series_name(experiment), get_tick_label(experiment)): estimate for experiment, estimate in points
    }
    tick_labels = list(dict.fromkeys(tick_label for _, tick_label in estimates))
    means = {}
    margins = {}
    for series_name in dict.fromkeys(series_name for series_name, _ in estimates):
        series = [estimates.get((series_name, tick_label)) for tick_label in tick_labels]
        means[series_name] = [estimate.mean if estimate else None for estimate in series]
        margins[series_name] = [estimate.margin if estimate else None for estimate in series]
    if any(point.experiment.is_capped for point in points):
        title += " (not all converged)"
    return Chart(kind, title, x_label, y_label, tick_labels, means, margins)


def _get_model(experiment: ExperimentRecord) -> str:
    return experiment.model


def _get_backbone(experiment: ExperimentRecord) -> str:
    return experiment.model.partition("+")[0]


def _get_variant(experiment: ExperimentRecord) -> str:
    return experiment.model.removeprefix(_get_backbone(experiment)) or "plain"


def _format_varied_settings(experiment: ExperimentRecord) -> str:
    return format_label("", experiment.varied)


def _create_value_formatter(setting: str) -> LabelFunction:
    return lambda experiment: format_value(experiment.varied[setting])


def build_learning_curves(dataset: DatasetRecord) -> Iterator[Chart]:
    """Chart the validation curve of each experiment's first seed, by comparison group."""
    y_label = f"validation {dataset.criterion}"
    for _, experiments in itertools.groupby(dataset.rows, lambda experiment: experiment.contest):
        curves = [
            (_format_curve_label(dataset, experiment, network), curve)
            for experiment in experiments
            for trial in experiment.seeds[:1]
            for network, curve in trial.curves.items()
        ]
        for chart_curves in itertools.batched(curves, _MAX_CURVES_PER_CHART):
            yield Chart("lines", "Learning curves, first seed", "epoch", y_label, None, dict(chart_curves))


def _format_curve_label(dataset: DatasetRecord, experiment: ExperimentRecord, network: str) -> str:
    label = format_experiment_label(experiment)
    if network == "main":
        return label
    domain_index = int(network.removeprefix("domain-"))
    domain = list(dataset.summary["domains"])[domain_index]
    return f"{label}, {domain}"
