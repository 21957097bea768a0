"""The source run of a warm start: its identity, and its compatibility with the new run."""

import hashlib
import json

from footfall_core.errors import InputError, SettingsError
from footfall_core.storage.path import StoragePath
from trainers.data.catalog import ItemCatalog
from trainers.runs.records import WarmStartSource
from trainers.runs.run import Run
from trainers.settings import OPERATIONAL_SETTINGS, TrainSettings

# A warm start may change these if no shape changes. Any other setting defines what the weights compute.
_CHANGEABLE_SETTINGS = frozenset(
    {
        "averaging",
        "batch",
        "criterion",
        "dropout",
        "initial_std",
        "l2",
        "lanes",
        "learning_rate",
        "negatives",
        "optimizer",
        "patience",
        "precision",
        "regularizer",
        "seed",
        "supplementary",
        "table_learning_rate",
        "tables",
        "validation_cases",
        "weight_decay",
        "window",
        "window_mode",
    }
)


def describe_source(source: Run) -> WarmStartSource:
    """Return the record that a warm start from the finished run `source` stores."""
    return WarmStartSource(
        uri=str(source.directory),
        fingerprint=_compute_fingerprint(source),
        model=source.record.model,
        settings=source.settings.model_dump(exclude=set(OPERATIONAL_SETTINGS)),
        seen_until=source.record.seen_until,
    )


def open_source_run(run: Run) -> Run:
    """Open the source of the warm start `run` at its recorded URI, and check its identity."""
    assert run.record.origin
    source = Run(StoragePath.from_uri(run.record.origin.uri))
    require_same_source(run, source)
    return source


def require_same_source(run: Run, source: Run) -> None:
    """Raise unless `run` started from the weights that `source` serves, wherever it is stored now."""
    expected = run.record.origin
    assert expected
    actual = describe_source(source)
    if expected.fingerprint:
        is_same = actual.fingerprint == expected.fingerprint
    else:
        is_same = (
            source.record.run_id is None
            and actual.model == expected.model
            and actual.seen_until == expected.seen_until
            and expected.settings.items() <= actual.settings.items()
        )
    if not is_same:
        raise InputError(
            f"{source.directory} does not contain the weights that {run.directory} started from: it is "
            "another run, or was replaced or trained further. Pass the original run as --from, or choose "
            "another --out."
        )


def require_compatible_source(source: Run, settings: TrainSettings, catalog: ItemCatalog) -> None:
    """Raise unless the weights of `source` are valid for a new run's `settings` and `catalog`."""
    _require_same_names(source, "behaviors", source.catalog.behaviors, catalog.behaviors)
    if source.spec.requires == "domains":
        _require_same_names(source, "domains", source.catalog.domains, catalog.domains)
    source_shapes = _compute_shapes(source, source.settings)
    for name, value in settings:
        source_value = getattr(source.settings, name)
        if value == source_value or name in OPERATIONAL_SETTINGS:
            continue
        changed_settings = source.settings.model_copy(update={name: value})
        if name not in _CHANGEABLE_SETTINGS or _compute_shapes(source, changed_settings) != source_shapes:
            raise SettingsError(
                f"{source.directory} has {name}={source_value}, and its weights are incompatible with "
                f"{name}={value}. Omit that setting, or train without --from."
            )


def _require_same_names(source: Run, kind: str, source_names: list[str], names: list[str]) -> None:
    if names != source_names:
        raise InputError(
            f"{source.directory} was trained on the {kind} {', '.join(source_names)}, and the dataset has "
            f"{', '.join(names)}. Prepare it with the same {kind}, or train without --from."
        )


def _compute_shapes(run: Run, settings: TrainSettings) -> list[object]:
    """Return each network's table dimensions and parameter shapes under `settings`."""
    return [
        (model.table_dims, {name: parameter.shape for name, parameter in model.named_parameters()})
        for model in run.spec.build_untrained(settings, run.catalog)
    ]


def _compute_fingerprint(source: Run) -> str:
    """Hash the model name, the dataset and the checkpoint files that a warm start reads. It is stored."""
    source.verify_checkpoints()
    checksums = {}
    for network, state in source.read_result().networks.items():
        metadata = source.open_checkpoints(network).read_metadata(state.best.step)
        checksums[network] = [file.sha256 for file in metadata.files]
    contents = [source.record.model, source.record.dataset.fingerprint, checksums]
    return hashlib.sha256(json.dumps(contents).encode()).hexdigest()
