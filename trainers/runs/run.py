"""A run directory: its record, items, checkpoints and result. See docs/formats.md."""

import contextlib
import json
from collections.abc import Mapping
from functools import cached_property

from footfall_core.dataset.reader import Dataset
from footfall_core.errors import CorruptionError, InputError, RunStateError
from footfall_core.storage.integrity import read_record
from footfall_core.storage.path import StoragePath
from trainers.data.catalog import ItemCatalog
from trainers.data.final_fit import FinalFitDataset
from trainers.models.registry import get_model_spec
from trainers.runs.checkpoints import CheckpointStore
from trainers.runs.records import (
    METRICS_FILENAME,
    RESULT_FILENAME,
    RUN_FILENAME,
    RunRecord,
    TrainerState,
    TrainingResult,
)
from trainers.runs.stopping import get_stop_reason, has_converged
from trainers.runs.summary import NetworkSummary, RunSummary


class Run:
    """A stored run of any format version, finished or not."""

    def __init__(self, directory: StoragePath) -> None:
        if not (directory / RUN_FILENAME).exists():
            cause = f"has no {RUN_FILENAME}, so it is not a run" if directory.exists() else "does not exist"
            raise InputError(f"{directory} {cause}. Create a run with `footfall train`.")
        self.directory = directory.with_retries()
        self.record = read_record(self.directory / RUN_FILENAME, RunRecord)
        self.spec = get_model_spec(self.record.model)
        self.settings = self.spec.settings_class.resolve(self.record.settings)

    @cached_property
    def catalog(self) -> ItemCatalog:
        return ItemCatalog(self.record.dataset, self.directory, self.record.item_files)

    @cached_property
    def supported_behaviors(self) -> list[int]:
        """The behaviors that a request may select. Empty if the model's ranking ignores the behavior."""
        models = self.spec.build_untrained(self.settings, self.catalog)
        if models and models[0].is_behavior_conditioned:
            return models[0].behaviors.tolist()
        return []

    @property
    def network_names(self) -> list[str]:
        return list(self.spec.get_builders(self.settings, self.catalog))

    def open_dataset(self, dataset_override: StoragePath | None = None) -> Dataset:
        """Open the training dataset, at `dataset_override` if it has moved, and check its fingerprint."""
        dataset = Dataset(dataset_override or StoragePath.from_uri(self.record.dataset_uri))
        if dataset.manifest.fingerprint != self.record.dataset.fingerprint:
            raise InputError(
                f"{dataset.directory} is not the dataset that {self.directory} was trained on. "
                "Pass the training dataset with --dataset."
            )
        if self.record.final:
            return FinalFitDataset(dataset.directory, self.record.dataset)
        return dataset

    def open_checkpoints(self, network: str) -> CheckpointStore:
        run_id = self.record.run_id
        final_state = None
        if run_id is None and self.has_result():
            final_state = self.read_result().networks[network]
        return CheckpointStore(self.directory / "checkpoints" / network, run_id, final_state)

    def verify_checkpoints(self) -> None:
        """Raise `CorruptionError` if another run wrote any of the checkpoints."""
        for network in self.network_names:
            self.open_checkpoints(network).read_states()

    def has_progress(self) -> bool:
        """Return whether the run has a result or a committed checkpoint."""
        if self.has_result():
            return True
        return any(self.open_checkpoints(network).list_steps() for network in self.network_names)

    def has_result(self) -> bool:
        return (self.directory / RESULT_FILENAME).exists()

    def is_finished(self) -> bool:
        """Return whether every network has stopped under `settings`, whose limits a resume may raise."""
        if not self.has_result():
            return False
        return all(get_stop_reason(state, self.settings) for state in self.read_result().networks.values())

    def require_finished(self) -> None:
        """Raise unless the run has a valid result."""
        self.read_result()

    def read_result(self) -> TrainingResult:
        if not self.has_result():
            raise RunStateError(
                f"{self.directory} has not finished training. Run its train command again to resume."
            )
        file = self.directory / RESULT_FILENAME
        try:
            result = TrainingResult.model_validate_json(file.read())
        except ValueError:
            raise CorruptionError(f"{file} is damaged. Delete it and train again to resume.") from None
        if result.run_id != self.record.run_id or set(result.networks) != set(self.network_names):
            raise CorruptionError(
                f"{file} belongs to another run. Restore the original file, or delete it and train again to "
                "resume."
            )
        return result

    def write_result(self, states: dict[str, TrainerState]) -> None:
        result = TrainingResult(networks=states, run_id=self.record.run_id)
        (self.directory / RESULT_FILENAME).write(result.model_dump_json(indent=1).encode())
        self.restore_metrics()

    def write_metrics(self, network: str, state: TrainerState) -> None:
        """Rebuild the metrics file from the `state` of `network` and the other networks' last checkpoints."""
        states = {}
        for name in self.network_names:
            if name == network:
                states[name] = state
            elif stored_states := self.open_checkpoints(name).read_states():
                states[name] = stored_states[-1]
        (self.directory / METRICS_FILENAME).write(_format_metrics(states))

    def restore_metrics(self) -> None:
        """Rebuild a finished run's metrics file if it lacks lines."""
        file = self.directory / METRICS_FILENAME
        expected = _format_metrics(self.read_result().networks)
        actual = file.read() if file.exists() else b""
        if actual.count(b"\n") < expected.count(b"\n"):
            with contextlib.suppress(OSError):  # the run may be read-only
                file.write(expected)

    def summarize(self) -> RunSummary:
        states = self.read_result().networks
        return {
            "model": self.record.model,
            "run": str(self.directory),
            "protocol": self._describe_protocol(),
            "final": self.record.final,
            "from": self.record.origin.uri if self.record.origin else None,
            "settings": self.record.settings,
            "networks": {name: self._summarize_network(name, state) for name, state in states.items()},
        }

    def _summarize_network(self, network: str, state: TrainerState) -> NetworkSummary:
        domain = None
        if self.spec.per_domain:
            domain = self.catalog.domains[int(network.removeprefix("domain-"))]
        return {
            "domain": domain,
            "epochs": len(state.validated_epochs),
            "best_epoch": state.best.epoch,
            "steps": state.step,
            "converged": has_converged(state, self.settings),
            "divergence": state.divergence,
            "validation": state.best.validation,
            "sampled_cases": state.best.sampled_cases,
        }

    def _describe_protocol(self) -> str:
        clauses = [self.record.dataset.protocol]
        if not self.record.final:
            clauses.append("nothing masked")
            origin = self.record.origin
            if origin and (origin.leaks or origin.leaks_validation):
                clauses.append("the run that it started from may have seen the validation events")
        return "; ".join(clauses)


def _format_metrics(states: Mapping[str, TrainerState]) -> bytes:
    lines = [
        json.dumps({"network": network, **epoch.model_dump()}) + "\n"
        for network, state in states.items()
        for epoch in state.validated_epochs
    ]
    return "".join(lines).encode()
