"""Aggregates the experiments' test scores over seeds into a table, and tests the differences between rows."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import mean
from typing import Any

import numpy as np

from cluster.sweeps.plan import Experiment
from cluster.sweeps.records import Comparison, Estimate, ExperimentRecord, TableRecord
from cluster.sweeps.statistics import adjust_holm, compute_margin, compute_paired_p_value
from cluster.sweeps.study import TableSpec, parse_claim
from footfall_core.dataset.manifest import Manifest
from trainers.evaluation.metrics import compute_case_metrics
from trainers.evaluation.protocols import Cases
from trainers.evaluation.results import EvaluationResult


@dataclass(frozen=True)
class ExperimentScores:
    """A row of a table. `results` and `cases` have an entry for each seed, or none if any seed failed."""

    experiment: Experiment
    record: ExperimentRecord
    results: list[EvaluationResult]
    cases: list[Cases]

    @property
    def is_testable(self) -> bool:
        return len(self.cases) > 1 and not self.record.is_capped


def compute_table(
    spec: TableSpec, rows: list[ExperimentScores], claims: list[str], manifest: Manifest
) -> TableRecord:
    """Compute the table of `spec`. Its columns omit the slices that any evaluation lacks."""
    is_rollout = manifest.target is None
    slice_kinds = spec.slices or ["domain" if is_rollout and len(manifest.domains) > 1 else "all"]
    metrics = spec.metrics or (["recall@10", "mrr"] if is_rollout else ["hr@10", "ndcg@10"])
    case_counts = [
        {"all": result["cases"], **result["slice_cases"]} for row in rows for result in row.results
    ]
    slice_names = _list_common_slices(slice_kinds, case_counts)
    columns = list(itertools.product(slice_names, metrics))
    cells = [[_compute_estimate(row, slice_name, metric) for slice_name, metric in columns] for row in rows]
    comparisons = list(_iter_comparisons(rows, cells, claims))
    p_values = {}
    for comparison in comparisons:
        first_row = rows[comparison.row]
        second_row = rows[comparison.other]
        if first_row.is_testable and second_row.is_testable:
            p_value = _compute_p_value(first_row, second_row, *columns[comparison.column])
            p_values[_get_test_key(comparison)] = p_value
    adjusted_p_values = dict(zip(p_values, adjust_holm(list(p_values.values())), strict=True))
    for comparison in comparisons:
        comparison.p = adjusted_p_values.get(_get_test_key(comparison))
    return TableRecord(
        title=spec.title,
        columns=columns,
        shares={name: mean(counts[name] / counts["all"] for counts in case_counts) for name in slice_names},
        cells=cells,
        comparisons=comparisons,
        tests=len(p_values),
    )


def _list_common_slices(slice_kinds: list[str], case_counts: list[dict[str, int]]) -> list[str]:
    if not case_counts:
        return []
    common_names = [name for name in case_counts[0] if all(name in counts for counts in case_counts)]
    return [name for kind in slice_kinds for name in common_names if name.partition(":")[0] == kind]


def _compute_estimate(row: ExperimentScores, slice_name: str, metric: str) -> Estimate | None:
    values = [
        result["metrics"][metric] if slice_name == "all" else result["slices"][slice_name][metric]
        for result in row.results
    ]
    return Estimate(mean=mean(values), margin=compute_margin(values), seeds=values) if values else None


def _iter_comparisons(
    rows: list[ExperimentScores], cells: list[list[Estimate | None]], claims: list[str]
) -> Iterator[Comparison]:
    """Yield for each column every row against its best competitor, and then the claims."""
    experiments = [row.experiment for row in rows]
    claim_pairs = [(*pair, claim) for claim in claims for pair in _match_claim(experiments, claim)]
    for column_index, estimates in enumerate(zip(*cells, strict=True)):
        means = {row_index: estimate.mean for row_index, estimate in enumerate(estimates) if estimate}
        competitor_pairs = [(*pair, None) for pair in _pair_with_best_competitors(experiments, means)]
        for row_index, other_index, claim in (*competitor_pairs, *claim_pairs):
            if row_index in means and other_index in means:
                yield Comparison(
                    row=row_index,
                    other=other_index,
                    column=column_index,
                    difference=means[row_index] - means[other_index],
                    claim=claim,
                )


def _pair_with_best_competitors(
    experiments: list[Experiment], means: dict[int, float]
) -> Iterator[tuple[int, int]]:
    """Pair each index in `means` with the best other index in its comparison group."""
    for row_index in means:
        group = experiments[row_index].comparison_group
        competitors = [
            index for index in means if index != row_index and experiments[index].comparison_group == group
        ]
        if competitors:
            yield row_index, max(competitors, key=means.__getitem__)


def _match_claim(experiments: list[Experiment], claim: str) -> Iterator[tuple[int, int]]:
    """Yield the index pairs that match the claim's two sides, and are equal in all that it does not name."""
    sides = parse_claim(claim)
    claimed_names = {name for side in sides for name in side}
    attributes = [{"model": experiment.model, **experiment.varied_settings} for experiment in experiments]
    matching_indices = [
        [index for index, experiment in enumerate(experiments) if _matches_side(experiment, side)]
        for side in sides
    ]
    for left_index, right_index in itertools.product(*matching_indices):
        left = attributes[left_index]
        right = attributes[right_index]
        if left_index != right_index and all(
            left[name] == right[name] for name in left.keys() - claimed_names
        ):
            yield left_index, right_index


def _matches_side(experiment: Experiment, side: dict[str, Any]) -> bool:
    settings = {name: value for name, value in side.items() if name != "model"}
    if side.get("model", experiment.model) != experiment.model:
        return False
    if not settings.keys() <= experiment.varied_settings.keys():
        return False
    return experiment.parse_settings(settings).items() <= experiment.varied_settings.items()


def _get_test_key(comparison: Comparison) -> tuple[int, ...]:
    """Return a key that is equal for both orders of a pair, since they are one two-sided test."""
    return *sorted((comparison.row, comparison.other)), comparison.column


def _compute_p_value(
    first_row: ExperimentScores, second_row: ExperimentScores, slice_name: str, metric: str
) -> float:
    differences = []
    sequence_indices = []
    for first_cases, second_cases in zip(first_row.cases, second_row.cases, strict=True):
        mask = slice(None) if slice_name == "all" else first_cases[slice_name]
        first_values = compute_case_metrics(first_cases["rank"][mask])[metric]
        second_values = compute_case_metrics(second_cases["rank"][mask])[metric]
        differences.append(np.subtract(first_values, second_values, dtype=float))
        sequence_indices.append(first_cases["sequence"][mask])
    return compute_paired_p_value(differences, sequence_indices)
