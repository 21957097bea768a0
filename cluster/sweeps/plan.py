"""Expands a study on its datasets into experiments and their trials."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cluster.sweeps.labels import format_label
from cluster.sweeps.records import TRIALS_DIRECTORY, read_sweep_record
from cluster.sweeps.study import SearchRange, Study
from cluster.sweeps.trial import SweepDataset, Trial
from footfall_core.dataset.reader import Dataset
from footfall_core.errors import InputError, SettingsError
from footfall_core.storage.path import StoragePath
from trainers.models.registry import get_model_spec
from trainers.runs.create import require_trainable
from trainers.settings import WorkerSettings

MAX_TRIALS = 100_000
Overrides = dict[str, Any]


@dataclass
class Experiment:
    """One model at one combination of `vary`, which is a row of the study's tables.

    One of its candidates is selected on validation, and then trained and tested on every seed.
    """

    dataset: SweepDataset
    model: str
    study_settings: Overrides
    varied_settings: Overrides
    comparison_group: int  # experiments are compared within a group
    search_space: dict[str, SearchRange | list[Any]]  # empty without a search
    candidates: list[Overrides] = field(default_factory=list)
    selected_candidate: Overrides | None = None

    @property
    def label(self) -> str:
        return format_label(self.model, self.varied_settings)

    def create_trial(self, candidate: Overrides, seed: int) -> Trial:
        trial_settings = _filter_model_settings(self.model, {**self.varied_settings, **candidate})
        return Trial(self.dataset, self.model, self.study_settings, trial_settings | {"seed": seed})

    def parse_settings(self, settings: Overrides) -> Overrides:
        """Validate `settings` and convert them to the model's types. YAML and CLI values are strings."""
        resolved = self.create_trial(settings, 0).settings
        return {name: getattr(resolved, name, value) for name, value in settings.items()}


@dataclass(frozen=True)
class SweepPlan:
    name: str
    study: Study
    output_directory: StoragePath
    datasets: list[SweepDataset]
    experiments: list[Experiment]
    worker_settings: WorkerSettings

    @classmethod
    def from_study(
        cls,
        name: str,
        study: Study,
        dataset_directories: Sequence[StoragePath],
        output_directory: StoragePath,
    ) -> "SweepPlan":
        """Validate the datasets and every experiment's settings, before any trial starts."""
        if not dataset_directories:
            raise SettingsError("A sweep needs a dataset. Create one with `footfall prepare`.")
        _check_trial_count(study, len(dataset_directories))
        directory_names = [directory.name for directory in dataset_directories]
        datasets = []
        for directory in dataset_directories:
            dataset_name = directory.name if directory_names.count(directory.name) == 1 else str(directory)
            datasets.append(_open_dataset(dataset_name, directory, study, output_directory))
        if len({dataset.manifest.fingerprint for dataset in datasets}) < len(datasets):
            raise InputError("Two of the datasets have the same contents. Pass each dataset once.")
        worker_settings = WorkerSettings.resolve(
            {key: value for key, value in study.settings.items() if key in WorkerSettings.model_fields}
        )
        experiments = [
            experiment for dataset in datasets for experiment in _create_experiments(study, dataset)
        ]
        return cls(name, study, output_directory, datasets, experiments, worker_settings)

    def get_seed_trials(self, experiment: Experiment) -> list[Trial]:
        """Return the trials that are evaluated on test. There are none until a candidate is selected."""
        if experiment.selected_candidate is None:
            return []
        return [experiment.create_trial(experiment.selected_candidate, seed) for seed in self.study.seeds]

    def get_candidate_trials(self, experiment: Experiment) -> list[Trial]:
        """Return the trial of each candidate, on the first seed."""
        first_seed = self.study.seeds[0]
        return [experiment.create_trial(candidate, first_seed) for candidate in experiment.candidates]


def _check_trial_count(study: Study, dataset_count: int) -> None:
    experiment_count = math.prod(map(len, study.vary.values())) * len(study.model_names) * dataset_count
    candidate_count = study.trials if study.search else math.prod(map(len, study.grid.values()))
    if experiment_count * (candidate_count + len(study.seeds)) > MAX_TRIALS:
        raise SettingsError(f"The study has over {MAX_TRIALS:,} trials. Use a smaller grid, or a search.")


def _open_dataset(
    name: str, directory: StoragePath, study: Study, output_directory: StoragePath
) -> SweepDataset:
    dataset = Dataset(directory)
    dataset.require_files()
    manifest = dataset.manifest
    require_trainable(manifest)
    if manifest.target is not None:
        if not manifest.counts.cases["test"]:
            raise InputError(
                f"{directory} has no test cases. Prepare it with another recipe, target or cuts."
            )
        _require_comparable_models(study.model_names, directory)
    return SweepDataset(
        name=name,
        directory=dataset.directory,
        manifest=manifest,
        trials_directory=(output_directory / TRIALS_DIRECTORY).with_retries(),
        exclude=study.exclude,
        max_test_cases=study.cases,
        defaults_version=read_sweep_record(output_directory).defaults_version,
    )


def _require_comparable_models(models: Sequence[str], dataset_directory: StoragePath) -> None:
    domain_models = [model for model in models if get_model_spec(model).requires == "domains"]
    other_models = [model for model in models if model not in domain_models]
    if domain_models and other_models:
        raise SettingsError(
            f"On {dataset_directory}, {domain_models[-1]} would rank only the target's domain and "
            f"{other_models[-1]} all items, so their metrics would not be comparable. Prepare it with "
            "--recipe ds-hrnn."
        )


def _create_experiments(study: Study, dataset: SweepDataset) -> list[Experiment]:
    experiments: dict[str, Experiment] = {}
    comparison_groups: dict[tuple[int, int], int] = {}
    for group_index, models in enumerate(study.models):
        for combination_index, varied_settings in enumerate(_expand_grid(study.vary)):
            # A group's models are compared at each combination. With one model, the combinations are.
            group_key = (group_index, combination_index if len(models) > 1 else 0)
            comparison_group = comparison_groups.setdefault(group_key, len(comparison_groups))
            for model in models:
                experiment = _create_experiment(study, dataset, model, varied_settings, comparison_group)
                if experiment.label in experiments:
                    raise SettingsError(f"The study has {experiment.label} twice. List each value once.")
                experiments[experiment.label] = experiment
    return list(experiments.values())


def _create_experiment(
    study: Study, dataset: SweepDataset, model: str, varied_settings: Overrides, comparison_group: int
) -> Experiment:
    experiment = Experiment(
        dataset=dataset,
        model=model,
        study_settings=_filter_model_settings(model, study.settings),
        varied_settings=varied_settings,
        comparison_group=comparison_group,
        search_space=_filter_model_settings(model, study.search),
    )
    experiment.varied_settings = experiment.parse_settings(varied_settings)
    grid = _expand_grid(_filter_model_settings(model, study.grid))
    candidates = [experiment.parse_settings(candidate) for candidate in grid]
    for name, values in experiment.search_space.items():
        for value in (values.low, values.high) if isinstance(values, SearchRange) else values:
            experiment.parse_settings({name: value})  # raises for an invalid value
    if len(candidates) > 1:
        experiment.candidates = candidates
    elif not experiment.search_space:
        experiment.selected_candidate = candidates[0]
    return experiment


def _expand_grid(axes: Mapping[str, Sequence[Any]]) -> list[Overrides]:
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _filter_model_settings(model: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of `settings` that `model` has. A baseline has none."""
    spec = get_model_spec(model)
    if spec.build is None:
        return {}
    return {name: value for name, value in settings.items() if name in spec.settings_class.model_fields}
