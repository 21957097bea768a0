"""The result of `footfall inspect`, as data and as text."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict, cast

from footfall_core.dataset.manifest import Manifest
from footfall_core.text_table import format_table

_BAR_COUNT_NAMES = ("users", "items", "training examinations", "purchases")
_YOOCHOOSE_COUNTS = {"sequences": 50_698, "items": 20_197, "events": 1_560_414}


def _name_bar_counts(*counts: int) -> dict[str, int]:
    return dict(zip(_BAR_COUNT_NAMES, counts, strict=True))


# The papers' dataset statistics, by source, recipe and the row count of the complete public log.
_PUBLISHED_COUNTS = {
    ("movielens", "bar", 1_000_209): _name_bar_counts(5_645, 2_357, 628_892, 223_305),
    ("rec15", "bar", 34_154_697): _name_bar_counts(36_917, 9_621, 446_442, 233_263),
    ("ub", "bar", 100_150_807): _name_bar_counts(20_858, 30_793, 470_731, 136_250),
    ("tmall", "bar", 54_925_330): _name_bar_counts(17_209, 16_176, 831_117, 240_901),
    ("rec15", "ds-hrnn", 33_003_944): _YOOCHOOSE_COUNTS,
    ("rec15", "ds-hrnn", 34_154_697): _YOOCHOOSE_COUNTS,
}


class StepSummary(TypedDict):
    step: str
    events: int  # the event count after the recipe step


class PublishedComparison(TypedDict):
    ours: int
    paper: int


class DatasetSummary(TypedDict):
    """The result of `footfall.prepare` and `footfall.inspect`."""

    source: str
    recipe: str
    settings: dict[str, Any]
    protocol: str
    rows: int  # in the input files
    steps: list[StepSummary]
    target: str | None
    users: int
    items: int
    events: int
    sessions: int
    sequences: int
    train_events: dict[str, int]  # by behavior
    behavior_events: dict[str, int]
    cases: dict[str, int]  # by split
    sequence_length: dict[str, float]  # by statistic
    item_events: dict[str, float]  # by statistic
    domain_switches: dict[str, dict[str, int]]  # by an event's domain, then by the next event's domain
    dropped: dict[str, int]  # by cause or recipe step
    bad_row_files: list[str]
    domains: dict[str, int]  # the item count of each domain
    trained_items: int
    switch_rate: float  # domain switches per event
    published: dict[str, PublishedComparison]  # empty unless a paper used the same log and recipe


def summarize(manifest: Manifest) -> DatasetSummary:
    counts = manifest.counts
    switch_count = sum(
        count
        for domain, transition_counts in counts.domain_switches.items()
        for next_domain, count in transition_counts.items()
        if next_domain != domain
    )
    summary = {
        **manifest.model_dump(
            include={"source", "recipe", "protocol", "target", "rows", "steps", "settings"}
        ),
        **counts.model_dump(exclude={"times"}),
        "dropped": _count_dropped_rows(manifest),
        "bad_row_files": [file.name for file in manifest.bad_row_files],
        "domains": {domain.name: domain.stop - domain.start for domain in manifest.domains},
        "trained_items": sum(domain.trained for domain in manifest.domains),
        "switch_rate": switch_count / counts.events,
        "published": _compare_with_paper(manifest),
    }
    return cast(DatasetSummary, summary)


def format_summary(summary: DatasetSummary) -> str:
    sections = [
        format_table(format_summary_rows(summary), align_right=False),
        format_table(format_step_rows(summary)),
    ]
    if summary["bad_row_files"]:
        first_filename = summary["bad_row_files"][0]
        sections.append(f"The bad rows are saved in the dataset directory, starting with {first_filename}.")
    if summary["published"]:
        sections.append(format_table(format_published_rows(summary)))
    return "\n\n".join(sections)


def format_summary_rows(summary: DatasetSummary) -> list[tuple[str, str]]:
    """Return the dataset's statistics as (label, value) rows."""
    rows = [
        ("source, recipe", f"{summary['source']}, {summary['recipe']}"),
        ("protocol", summary["protocol"]),
        ("users", f"{summary['users']:,}"),
        ("sequences", f"{summary['sequences']:,}"),
        ("sessions", f"{summary['sessions']:,}"),
        ("events", f"{summary['events']:,}"),
        ("items", f"{summary['items']:,} ({summary['trained_items']:,} with training events)"),
        ("training events", _format_mapping(summary["train_events"])),
        (
            "cases",
            _format_mapping(summary["cases"]) if summary["target"] else "each sequence's held-out events",
        ),
        ("sequence length", _format_mapping(summary["sequence_length"], _format_statistic)),
        ("events per item", _format_mapping(summary["item_events"], _format_statistic)),
    ]
    if len(summary["domains"]) > 1:
        rows.append(("items by domain", _format_mapping(summary["domains"])))
        rows.append(("domain switches", f"{summary['switch_rate']:.2f} per event"))
        for domain, transition_counts in summary["domain_switches"].items():
            total_count = sum(transition_counts.values())
            switch_rate = f"{1 - transition_counts[domain] / total_count:.1%}" if total_count else "-"
            rows.append((f"  leaving {domain}", switch_rate))
    return rows


def format_step_rows(summary: DatasetSummary) -> list[Sequence[Any]]:
    """Return a header, then the remaining and dropped row counts of each recipe step."""
    remaining_count = summary["rows"]
    rows: list[Sequence[Any]] = [("step", "left", "dropped"), ("rows read", remaining_count, "")]
    for cause in ("blank rows", "bad rows"):
        if dropped_count := summary["dropped"].get(cause):
            remaining_count -= dropped_count
            rows.append((f"skip {cause}", remaining_count, dropped_count))
    for step in summary["steps"][1:]:
        rows.append((step["step"], step["events"], summary["dropped"].get(step["step"], "")))
    return rows


def format_published_rows(summary: DatasetSummary) -> list[Sequence[Any]]:
    """Return a header, then each count of this dataset and of the paper."""
    rows = [(name, counts["ours"], counts["paper"]) for name, counts in summary["published"].items()]
    return [("beside the paper", "ours", "paper"), *rows]


def _count_dropped_rows(manifest: Manifest) -> dict[str, int]:
    dropped_counts = {"blank rows": manifest.blank_rows, "bad rows": manifest.bad_rows}
    for previous_step, step in itertools.pairwise(manifest.steps):
        dropped_counts[step.step] = previous_step.events - step.events
    return {cause: count for cause, count in dropped_counts.items() if count}


def _compare_with_paper(manifest: Manifest) -> dict[str, PublishedComparison]:
    if manifest.settings["generated"]:
        return {}
    published_counts = _PUBLISHED_COUNTS.get((manifest.source, manifest.recipe, manifest.rows), {})
    actual_counts = {
        **manifest.counts.model_dump(),
        "training examinations": manifest.counts.train_events.get("view", 0),
        "purchases": manifest.counts.behavior_events.get("buy", 0),
    }
    return {
        name: PublishedComparison(ours=actual_counts[name], paper=count)
        for name, count in published_counts.items()
    }


def _format_mapping(values: Mapping[str, float], format_value: Callable[[float], str] = "{:,}".format) -> str:
    return ", ".join(f"{key} {format_value(value)}" for key, value in values.items())


def _format_statistic(value: float) -> str:
    return f"{value:,.1f}".removesuffix(".0")
