"""The implementation of `footfall.case_study`."""

from typing import Any

from footfall.serving.histories import load_histories
from footfall.serving.item_filters import convert_to_ids
from footfall_core.errors import InputError
from footfall_core.ingest.settings import ReadSettings
from footfall_core.storage.path import StoragePath
from trainers.distributed import DistributedContext
from trainers.inference.case_study import CaseStudyResult, compare_candidates
from trainers.inference.loading import load_ranker
from trainers.runs.run import Run


def run_case_study(run_directory: StoragePath, history: Any, same: str, different: str) -> CaseStudyResult:
    """Compare the items `same` and `different` as the next event of one user's `history`."""
    run = Run(run_directory)
    histories = load_histories(history, ReadSettings(), run.record.dataset, run.catalog)
    if len(histories) != 1:
        raise InputError(f"history must have exactly one user in a case study, got {len(histories)} users.")
    item_ids = convert_to_ids([same, different]).to_pylist()
    ranker = load_ranker(run, DistributedContext.single_process())
    return compare_candidates(ranker, histories.inputs, item_ids, run.settings.width)
