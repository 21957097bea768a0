"""Footfall: from raw behaviour logs to a model of what each user does next."""

from footfall.api import (
    case_study,
    check,
    evaluate,
    export,
    generate,
    inspect,
    load,
    prepare,
    recommend,
    report,
    sweep,
    train,
)
from spark_jobs.base.messages import FootfallError

__all__ = [
    "FootfallError",
    "case_study",
    "check",
    "evaluate",
    "export",
    "generate",
    "inspect",
    "load",
    "prepare",
    "recommend",
    "report",
    "sweep",
    "train",
]
