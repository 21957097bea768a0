"""The types of a finished run's summary. Their keys are those of `footfall train --json`."""

from typing import Any, TypedDict


class NetworkSummary(TypedDict):
    domain: str | None  # None unless the model has a network for each domain
    epochs: int
    best_epoch: int  # counted from 1
    steps: int
    converged: bool
    divergence: str | None  # the symptom, if training diverged
    validation: dict[str, float]  # the best epoch's metrics
    sampled_cases: int | None  # None if validation used all cases


# The class syntax does not allow the key `from`.
RunSummary = TypedDict(
    "RunSummary",
    {
        "model": str,
        "run": str,  # the run's URI
        "protocol": str,
        "final": bool,
        "from": str | None,  # the URI of a warm start's source
        "settings": dict[str, Any],
        "networks": dict[str, NetworkSummary],
    },
)
