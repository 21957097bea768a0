"""The result of an evaluation. Its keys are those of `footfall evaluate --json` and of the stored files."""

from typing import NotRequired, TypedDict

from footfall_core.types import Exclude, Split

Metrics = dict[str, float]
ConfidenceIntervals = dict[str, list[float]]  # the lower and upper bound of each metric


class SplitMetrics(TypedDict):
    split: Split
    cases: int
    protocol: str  # a description for readers; logic uses the other fields
    exclude: Exclude
    split_seed: int | None  # the seed that assigns a roll-out's sequences to the splits, else None
    sampled_cases: int | None  # `cases` if they are a sample of the split, else None
    metrics: Metrics
    intervals: ConfidenceIntervals
    slices: dict[str, Metrics]
    slice_cases: dict[str, int]
    slice_intervals: dict[str, ConfidenceIntervals]


class EvaluationResult(SplitMetrics):
    model: str
    window_mode: NotRequired[str]  # absent for a baseline
