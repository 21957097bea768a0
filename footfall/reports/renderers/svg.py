"""Charts as SVG."""

import io
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from footfall.reports.document import Chart

_RC_PARAMS = {
    "text.parse_math": False,  # labels contain user text, in which "$" is literal
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "footfall",  # makes the element ids deterministic
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_FIGURE_SIZE_INCHES = (5.2, 3.6)
_BAR_GROUP_WIDTH = 0.8
_COLOR_COUNT = 10  # of Matplotlib's default cycle
_LINE_STYLES = ("-", "--", ":")
_MAX_POINTS_WITH_MARKERS = 20
_WHITE_TEXT_THRESHOLD = 0.6  # a fraction of the color scale

# In characters:
_AXIS_WIDTH = 50
_LEGEND_WIDTH = 52
_LEGEND_HANDLE_WIDTH = 7
_MAX_LEGEND_LABEL_LENGTH = 44


def render_svg(chart: Chart) -> bytes:
    buffer = io.BytesIO()
    with matplotlib.rc_context(_RC_PARAMS), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")  # the browser renders the text with its fonts
        figure = Figure(_FIGURE_SIZE_INCHES, layout="constrained")
        axes = figure.subplots()
        if chart.kind == "grid":
            _draw_grid(axes, chart)
        else:
            _draw_series(axes, chart)
        axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()


def _draw_series(axes: Axes, chart: Chart) -> None:
    handles: list[Any] = []  # legend accepts containers, which its annotation omits
    bar_width = _BAR_GROUP_WIDTH / len(chart.series)
    for series_index, (name, values) in enumerate(chart.series.items()):
        x = np.arange(len(values)) + 1
        y = np.array(values, float)
        margins = np.array(chart.margins[name], float) if name in chart.margins else None
        if chart.kind == "bars":
            offset = bar_width * (series_index + 0.5) - _BAR_GROUP_WIDTH / 2
            handles.append(axes.bar(x + offset, y, bar_width, yerr=margins, error_kw={"linewidth": 1}))
        else:
            marker = "o" if len(x) <= _MAX_POINTS_WITH_MARKERS else ""
            line_style = _LINE_STYLES[series_index // _COLOR_COUNT % len(_LINE_STYLES)]
            handles.append(
                axes.errorbar(x, y, margins, markersize=3, elinewidth=1, marker=marker, linestyle=line_style)
            )
    _set_x_ticks(axes, chart.x_tick_labels)
    axes.set_axisbelow(True)
    axes.grid(axis="y", color="0.9")
    if any(chart.series):  # a single unnamed series has no legend
        _draw_legend(axes, handles, chart.series)


def _set_x_ticks(axes: Axes, labels: Sequence[str] | None) -> None:
    if labels is None:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        return
    positions = np.arange(len(labels)) + 1
    max_length = max(map(len, labels))
    if len(labels) * max_length > _AXIS_WIDTH and max_length > 3:
        axes.set_xticks(positions, labels, rotation=30, ha="right")
    else:
        axes.set_xticks(positions, labels, rotation=0, ha="center")
    axes.tick_params("x", labelsize=8 if len(labels) > 12 else 10)


def _draw_legend(axes: Axes, handles: list[Any], series_names: Iterable[str]) -> None:
    labels = [_truncate_label(name) for name in series_names]
    column_width = max(map(len, labels)) + _LEGEND_HANDLE_WIDTH
    column_count = max(min(_LEGEND_WIDTH // column_width, 4), 1)
    axes.figure.legend(
        handles, labels, loc="outside upper center", ncols=column_count, frameon=False, fontsize=9
    )


def _truncate_label(label: str) -> str:
    if len(label) <= _MAX_LEGEND_LABEL_LENGTH:
        return label
    return f"{label[: _MAX_LEGEND_LABEL_LENGTH - 1]}…"


def _draw_grid(axes: Axes, chart: Chart) -> None:
    values = np.array(list(chart.series.values()), float)
    axes.pcolormesh(values, cmap="Blues")
    axes.set_xticks(np.arange(values.shape[1]) + 0.5, chart.x_tick_labels)
    axes.set_yticks(np.arange(len(values)) + 0.5, list(chart.series))
    threshold = np.interp(_WHITE_TEXT_THRESHOLD, (0, 1), (np.nanmin(values), np.nanmax(values)))
    for row, column in zip(*np.nonzero(~np.isnan(values)), strict=True):
        value = values[row, column]
        color = "white" if value > threshold else "black"
        axes.text(column + 0.5, row + 0.5, f"{value:.4f}", ha="center", va="center", color=color)
