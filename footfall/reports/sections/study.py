"""The sections of a report on a study: one for each dataset."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import cast

from cluster.sweeps.labels import format_label
from cluster.sweeps.records import (
    TRIALS_DIRECTORY,
    Comparison,
    DatasetRecord,
    Estimate,
    ExperimentRecord,
    StudyRecord,
    TableRecord,
    TrialRecord,
)
from cluster.sweeps.statistics import SIGNIFICANCE_LEVEL
from footfall.reports.document import Cell, Highlight, Section, Table, create_table
from footfall.reports.published import get_published_value
from footfall.reports.sections.dataset import build_dataset_section, get_synthetic_data_notes
from footfall.reports.sections.study_charts import (
    build_learning_curves,
    build_result_charts,
    format_column_label,
    format_experiment_label,
)
from footfall_core.dataset.summary import DatasetSummary

_NOT_CONVERGED_NOTE = "† A limit or a divergence stopped a seed, so it has not converged and gets no verdict."
_HIGHLIGHTS_BY_RANK: dict[int, Highlight] = {0: "best", 1: "second"}


def build_sweep_sections(studies: list[StudyRecord]) -> list[Section]:
    """Build the sections of every study, and then one for each distinct dataset."""
    sections = [section for study in studies for section in build_study_sections(study)]
    datasets = {
        (dataset.name, dataset.summary["events"]): dataset for study in studies for dataset in study.datasets
    }
    for dataset in datasets.values():
        sections.append(build_dataset_section(dataset.name, _get_summary(dataset), dataset.switch_distances))
    return sections


def build_study_sections(record: StudyRecord) -> list[Section]:
    return [_build_section(record, dataset) for dataset in record.datasets]


def _get_summary(dataset: DatasetRecord) -> DatasetSummary:
    return cast(DatasetSummary, dataset.summary)


def _build_section(record: StudyRecord, dataset: DatasetRecord) -> Section:
    tables = []
    for table in dataset.tables:
        tables.append(_build_results_table(record, dataset, table))
        if any(comparison.claim for comparison in table.comparisons):
            tables.append(_build_claims_table(dataset.rows, table))
    if any(experiment.candidates for experiment in dataset.rows):
        tables.append(_build_selection_table(record, dataset))
    trials = _list_distinct_trials(dataset)
    if failures := [(trial.label, trial.error) for trial in trials if trial.status == "failed"]:
        tables.append(create_table("Failed trials", [("", "cause"), *failures], is_text=True))
    tables.append(_build_trials_table(trials, dataset.criterion))
    title = f"{record.study['title'] or record.name}, on {dataset.name}"
    charts = [*build_result_charts(dataset), *build_learning_curves(dataset)]
    return Section(title, _build_section_notes(record, dataset), tables, charts)


def _build_section_notes(record: StudyRecord, dataset: DatasetRecord) -> list[str]:
    notes = [*get_synthetic_data_notes(_get_summary(dataset)), f"Protocol: {dataset.protocol}."]
    if settings := record.study["settings"]:
        notes.append(f"Settings: {format_label('', settings)}.")
    for mode in ("all-positions", "per-target"):
        models = [experiment.model for experiment in dataset.rows if experiment.window_mode == mode]
        if models:
            notes.append(f"Trained with {mode} windows: {', '.join(dict.fromkeys(models))}.")
    return notes


def _build_results_table(record: StudyRecord, dataset: DatasetRecord, table: TableRecord) -> Table:
    experiments = dataset.rows
    summary = _get_summary(dataset)
    p_values = {
        (comparison.row, comparison.column): comparison.p
        for comparison in table.comparisons
        if not comparison.claim
    }
    is_paper_protocol = record.study["exclude"] == "none" and not record.study["cases"]

    def build_row(row_index: int, group_row_indices: list[int]) -> list[Cell]:
        experiment = experiments[row_index]
        cells = [Cell(format_experiment_label(experiment))]
        for column_index, (slice_name, metric) in enumerate(table.columns):
            published_value = None
            if is_paper_protocol and not experiment.varied:
                published_value = get_published_value(summary, experiment.model, slice_name, metric)
            estimate = table.cells[row_index][column_index]
            group_estimates = [table.cells[index][column_index] for index in group_row_indices]
            p_value = p_values.get((row_index, column_index))
            cells.append(_build_result_cell(estimate, group_estimates, p_value, published_value))
        return cells

    row_groups = []
    for _, group in itertools.groupby(range(len(experiments)), lambda index: experiments[index].contest):
        row_indices = list(group)
        row_groups.append([build_row(row_index, row_indices) for row_index in row_indices])
    notes = _build_results_notes(len(record.study["seeds"]), experiments, table)
    return Table(table.title, _build_header(table), row_groups, notes)


def _build_result_cell(
    estimate: Estimate | None,
    group_estimates: Sequence[Estimate | None],
    p_value: float | None,
    published_value: float | None,
) -> Cell:
    """Build the cell of `estimate`, highlighted by its rank among `group_estimates`, which include it."""
    if estimate is None:
        return Cell("failed")
    group_means = [member.mean for member in group_estimates if member is not None]
    rank = sum(mean > estimate.mean for mean in group_means)
    note = "" if estimate.margin is None else f"± {estimate.margin:.4f}"
    if p_value is not None and p_value < SIGNIFICANCE_LEVEL:
        note += " *"
    return Cell(
        f"{estimate.mean:.4f}",
        note,
        highlight=_HIGHLIGHTS_BY_RANK.get(rank, "") if len(group_means) > 1 else "",
        value=estimate.mean,
        margin=estimate.margin,
        p_value=p_value,
        published_value=published_value,
    )


def _build_results_notes(
    seed_count: int, experiments: list[ExperimentRecord], table: TableRecord
) -> list[str]:
    if seed_count > 1:
        notes = [f"Test, as the mean of {seed_count} seeds ± half its 95% interval."]
    else:
        notes = ["Test, on one seed."]
    if table.tests:
        notes.append(f"* It differs from its best competitor, {_describe_significance_test(table)}.")
    for slice_name, fraction in table.shares.items():
        if "examined" in slice_name:
            notes.append(f"{fraction:.1%} of the cases are {slice_name}.")
    if any(experiment.is_capped for experiment in experiments):
        notes.append(_NOT_CONVERGED_NOTE)
    return notes


def _build_claims_table(experiments: list[ExperimentRecord], table: TableRecord) -> Table:
    # By column index, so that a pair of rows that several claims match appears once.
    cells_by_pair: defaultdict[tuple[int, int], dict[int, Cell]] = defaultdict(dict)
    for comparison in table.comparisons:
        if comparison.claim:
            cells_by_pair[comparison.row, comparison.other][comparison.column] = _build_verdict(comparison)
    rows = []
    for row_indices, cells in cells_by_pair.items():
        label = " > ".join(format_experiment_label(experiments[index]) for index in row_indices)
        rows.append([Cell(label), *cells.values()])
    sentences = ["Differences on test."]
    if table.tests:
        sentences.append(f"Verdicts are {_describe_significance_test(table)}.")
    sentences.append("A verdict needs converged runs on two or more seeds.")
    return Table(f"{table.title}: claims", _build_header(table), [rows], [" ".join(sentences)])


def _build_verdict(comparison: Comparison) -> Cell:
    difference = comparison.difference
    note = _describe_verdict(difference, comparison.p)
    return Cell(f"{difference:+.4f}", note, value=difference, p_value=comparison.p)


def _describe_verdict(difference: float, p_value: float | None) -> str:
    if p_value is None:
        return "no verdict"
    if p_value >= SIGNIFICANCE_LEVEL:
        verdict = "within noise"
    elif difference > 0:
        verdict = "held"
    else:
        verdict = "did not hold"
    return f"{verdict}, p < 0.001" if p_value < 0.001 else f"{verdict}, p = {p_value:.2g}"


def _describe_significance_test(table: TableRecord) -> str:
    return (
        f"at p < {SIGNIFICANCE_LEVEL} in a paired test over seeds and sequences, "
        f"with Holm's correction for {table.tests} comparisons"
    )


def _build_header(table: TableRecord) -> list[str]:
    return ["", *(format_column_label(slice_name, metric) for slice_name, metric in table.columns)]


def _build_selection_table(record: StudyRecord, dataset: DatasetRecord) -> Table:
    """List the settings that each experiment's grid or search selected."""
    rows = [
        (
            format_experiment_label(experiment),
            format_label("", experiment.chosen),
            f"{record.folder}/{TRIALS_DIRECTORY}/{experiment.seeds[0].run}",
        )
        for experiment in dataset.rows
        if experiment.candidates and experiment.chosen
    ]
    title = f"Chosen by validation {dataset.criterion}, on seed {record.study['seeds'][0]}"
    return create_table(title, [("", "settings", "run"), *rows], is_text=True)


def _list_distinct_trials(dataset: DatasetRecord) -> list[TrialRecord]:
    """List each run once: the selected candidate is also the first seed's trial."""
    trials = (trial for experiment in dataset.rows for trial in (*experiment.candidates, *experiment.seeds))
    return list({trial.run: trial for trial in trials}.values())


def _build_trials_table(trials: list[TrialRecord], criterion: str) -> Table:
    rows: list[Sequence[object]] = [("", "status", "epochs", f"validation {criterion}", "seconds", "run")]
    for trial in trials:
        epoch_count = max(map(len, trial.curves.values()), default=0)
        rows.append(
            (trial.label, trial.status, epoch_count, trial.validation, round(trial.seconds), trial.run)
        )
    return create_table("Trials", rows, is_text=True, is_detail=True)
