"""The evaluations stored in a run: the metrics for reports, and the cases for paired tests."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, cast

import safetensors.numpy
from safetensors import SafetensorError

from footfall_core.errors import CorruptionError
from footfall_core.storage.integrity import compute_short_hash
from footfall_core.storage.path import StoragePath
from footfall_core.types import Exclude, Split
from trainers.evaluation.protocols import Cases
from trainers.evaluation.results import EvaluationResult
from trainers.runs.run import Run

_SCORES_DIRECTORY = "scores"
# An older result has `exclude` only in its filename, and `split_seed` and `sampled_cases` only in `protocol`.
_EXCLUDE_PATTERN = re.compile(r"-(?P<exclude>targets|seen)-")
_SPLIT_SEED_PATTERN = re.compile(r"half of the sequences, drawn with seed (?P<seed>[0-9]+);")
_SAMPLE_PATTERN = re.compile(r"; a fixed sample of [0-9,]+ cases$")


class StoredScores:
    """One evaluation of the run's current best weights. A later best epoch has other filenames."""

    def __init__(self, run: Run, split: Split, exclude: Exclude, max_cases: int | None) -> None:
        self.name = f"{compute_weights_fingerprint(run)}-{split}-{exclude}-{max_cases or 'all'}"
        self._result_file = run.directory / _SCORES_DIRECTORY / f"{self.name}.json"
        self._cases_file = run.directory / _SCORES_DIRECTORY / f"{self.name}.safetensors"

    def exists(self) -> bool:
        """Return whether both files are readable. If not, the caller evaluates again."""
        try:
            self.load()
        except CorruptionError:
            return False
        return True

    def save(self, result: EvaluationResult, cases: Cases) -> None:
        self._cases_file.write(safetensors.numpy.save(cases))
        self._result_file.write(json.dumps(result, indent=1).encode())

    def load(self) -> tuple[EvaluationResult, Cases]:
        return _read_result(self._result_file), _decode_file(self._cases_file, safetensors.numpy.load)


def load_evaluation_results(run: Run) -> list[EvaluationResult]:
    """Return every stored evaluation of the run's current best weights."""
    directory = run.directory / _SCORES_DIRECTORY
    fingerprint = compute_weights_fingerprint(run)
    return [
        _read_result(directory / name)
        for name in directory.list_names()
        if name.startswith(fingerprint) and name.endswith(".json")
    ]


def compute_weights_fingerprint(run: Run) -> str:
    """Hash the step and the loss of each network's best epoch."""
    best_epochs = [state.best for state in run.read_result().networks.values()]
    return compute_short_hash(*[(epoch.step, epoch.loss) for epoch in best_epochs])


def _read_result(file: StoragePath) -> EvaluationResult:
    result = _decode_file(file, json.loads)
    if "exclude" not in result:
        result |= _infer_missing_fields(result, file.name)
    return cast(EvaluationResult, result)


def _infer_missing_fields(result: Mapping[str, Any], filename: str) -> dict[str, Any]:
    protocol = result.get("protocol", "")
    exclude_match = _EXCLUDE_PATTERN.search(filename)
    seed_match = _SPLIT_SEED_PATTERN.search(protocol)
    return {
        "exclude": exclude_match["exclude"] if exclude_match else "none",
        "split_seed": int(seed_match["seed"]) if seed_match else None,
        "sampled_cases": result["cases"] if _SAMPLE_PATTERN.search(protocol) else None,
    }


def _decode_file[Value](file: StoragePath, decode: Callable[[bytes], Value]) -> Value:
    try:
        return decode(file.read_if_exists() or b"")
    except (ValueError, SafetensorError):
        raise CorruptionError(
            f"{file} is damaged or missing. Repeat `footfall evaluate` with the split, exclude and cases "
            "in the file name, or delete the file."
        ) from None
