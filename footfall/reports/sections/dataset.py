"""The section of a report that describes a dataset."""

from footfall.reports.document import Chart, Section, create_table
from footfall_core.dataset.summary import (
    DatasetSummary,
    format_published_rows,
    format_step_rows,
    format_summary_rows,
)

_MAX_CHART_DOMAINS = 10
_MAX_BAR_CHART_DOMAINS = 3


def get_synthetic_data_notes(summary: DatasetSummary) -> list[str]:
    if not summary["settings"]["generated"]:
        return []
    return ["The log is generated, so these metrics do not indicate accuracy on real data."]


def build_dataset_section(
    name: str, summary: DatasetSummary, switch_distances: dict[str, list[int]]
) -> Section:
    """Build the section. `switch_distances` has a histogram for each domain, and may be empty."""
    tables = [
        create_table("Contents", [("", "value"), *format_summary_rows(summary)], is_text=True),
        create_table("Events left after each step", format_step_rows(summary)),
    ]
    if summary["published"]:
        tables.append(create_table("Beside the paper", format_published_rows(summary)))
    charts = [_build_switch_distance_chart(switch_distances)] if switch_distances else []
    return Section(f"Dataset {name}", get_synthetic_data_notes(summary), tables, charts)


def _build_switch_distance_chart(histograms: dict[str, list[int]]) -> Chart:
    domains = sorted(histograms, key=lambda domain: -sum(histograms[domain]))[:_MAX_CHART_DOMAINS]
    bin_count = len(histograms[domains[0]])
    return Chart(
        kind="bars" if len(domains) <= _MAX_BAR_CHART_DOMAINS else "lines",
        title="Switch distances: how far apart a domain's consecutive training events are",
        x_label="other domains' events between them",
        y_label="pairs of events",
        x_tick_labels=[*map(str, range(1, bin_count)), f"{bin_count}+"],
        series={domain: histograms[domain] for domain in domains},
    )
