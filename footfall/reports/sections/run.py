"""The sections of a report on a run: its evaluations, its training and its dataset."""

from collections.abc import Sequence

from cluster.sweeps.labels import format_value
from footfall.reports.document import Cell, Chart, Section, Table, create_cell, create_table
from footfall.reports.metrics import DISPLAYED_METRICS, MetricRow, list_metric_rows
from footfall.reports.published import get_published_value
from footfall.reports.sections.dataset import build_dataset_section, get_synthetic_data_notes
from footfall_core.dataset.summary import DatasetSummary, summarize
from trainers.evaluation.results import EvaluationResult
from trainers.evaluation.storage import load_evaluation_results
from trainers.runs.leakage import explain_unevaluable
from trainers.runs.records import EpochRecord
from trainers.runs.run import Run
from trainers.runs.summary import NetworkSummary


def build_run_sections(run: Run) -> list[Section]:
    dataset_summary = summarize(run.record.dataset)
    networks = run.summarize()["networks"]
    sections = [_build_evaluation_section(run, networks, dataset_summary)]
    if networks:
        sections.append(_build_training_section(run, networks))
    dataset_name = run.record.dataset_uri.rpartition("/")[2]
    sections.append(build_dataset_section(dataset_name, dataset_summary, {}))
    return sections


def _build_evaluation_section(
    run: Run, networks: dict[str, NetworkSummary], dataset_summary: DatasetSummary
) -> Section:
    notes = get_synthetic_data_notes(dataset_summary)
    if run.record.origin:
        notes.append(f"It was warm-started from {run.record.origin.uri}.")
    if symptoms := [network["divergence"] for network in networks.values() if network["divergence"]]:
        notes.append(f"Training diverged ({symptoms[0]}), so the run serves its best earlier epoch.")
    elif not run.record.final and not all(network["converged"] for network in networks.values()):
        notes.append("The epochs or minutes limit stopped the training, so it has not converged.")
    if reason := explain_unevaluable(run):
        return Section(run.record.model, [*notes, reason])
    tables = [_build_evaluation_table(result, dataset_summary) for result in load_evaluation_results(run)]
    if not tables:
        notes.append("It has not been evaluated. Run `footfall evaluate`, and report again.")
    return Section(run.record.model, notes, tables)


def _build_evaluation_table(result: EvaluationResult, dataset_summary: DatasetSummary) -> Table:
    is_paper_protocol = (
        result["split"] == "test" and result["exclude"] == "none" and result["sampled_cases"] is None
    )

    def build_cell(row: MetricRow, metric: str) -> Cell:
        mean = row.means[metric]
        margin = row.compute_margin(metric)
        published_value = None
        if is_paper_protocol:
            published_value = get_published_value(dataset_summary, result["model"], row.label, metric)
        return Cell(
            f"{mean:.4f}", f"± {margin:.4f}", value=mean, margin=margin, published_value=published_value
        )

    rows = [
        [Cell(row.label), create_cell(row.case_count), *(build_cell(row, name) for name in DISPLAYED_METRICS)]
        for row in list_metric_rows(result)
    ]
    notes = ["± covers the 95% interval over cases.", f"Protocol: {result['protocol']}."]
    return Table(f"Scores on {result['split']}", ["", "cases", *DISPLAYED_METRICS], [rows], notes)


def _build_training_section(run: Run, networks: dict[str, NetworkSummary]) -> Section:
    # A single network has no domain, so its curves have no legend.
    epochs_by_domain = {
        networks[name]["domain"] or "": state.validated_epochs
        for name, state in run.read_result().networks.items()
    }
    criteria = []
    if not run.record.final:
        criteria = sorted({epochs[0].criterion for epochs in epochs_by_domain.values()})
    settings = [
        (name, format_value(value)) for name, value in (run.record.settings | run.record.versions).items()
    ]
    tables = [
        _build_networks_table(networks, criteria),
        create_table("Settings and versions", [("", "value"), *settings], is_text=True, is_detail=True),
    ]
    return Section("Training", (), tables, _build_learning_curves(epochs_by_domain, criteria))


def _build_networks_table(networks: dict[str, NetworkSummary], criteria: list[str]) -> Table:
    rows: list[Sequence[object]] = [
        ("", "epochs", "best epoch", "steps", *(f"validation {criterion}" for criterion in criteria))
    ]
    for name, network in networks.items():
        scores = [network["validation"].get(criterion) for criterion in criteria]
        label = network["domain"] or name
        rows.append((label, network["epochs"], network["best_epoch"], network["steps"], *scores))
    return create_table("Networks", rows)


def _build_learning_curves(
    epochs_by_domain: dict[str, list[EpochRecord]], criteria: list[str]
) -> list[Chart]:
    losses = {domain: [epoch.loss for epoch in epochs] for domain, epochs in epochs_by_domain.items()}
    series_by_label = {"training loss": losses}
    for criterion in criteria:
        series_by_label[f"validation {criterion}"] = {
            domain: [epoch.validation[criterion] for epoch in epochs]
            for domain, epochs in epochs_by_domain.items()
            if criterion in epochs[0].validation
        }
    return [
        Chart("lines", label.capitalize(), "epoch", label, None, series)
        for label, series in series_by_label.items()
    ]
