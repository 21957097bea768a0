"""Searches one experiment's settings with Optuna and ASHA, so that only trials of one model compete.

A trial trains from rung to rung. ASHA stops it only at a rung, where it holds no lease and no workers.
"""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

import optuna
from pydantic import BaseModel, TypeAdapter
from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from cluster.sweeps.plan import Experiment, Overrides, SweepPlan
from cluster.sweeps.records import SEARCHES_DIRECTORY
from cluster.sweeps.study import SearchRange
from cluster.sweeps.trial import Trial
from cluster.sweeps.tune_executor import TrialProgressCallback, TuneConfig, TuneExecutor
from footfall_core.errors import CorruptionError, WorkerError
from footfall_core.storage.integrity import compute_short_hash

logger = logging.getLogger(__name__)

_FIRST_RUNG_EPOCHS = 2
_REDUCTION_FACTOR = 3


class SearchPoint(BaseModel):
    """A config that Optuna proposed. A setting with a list of values is stored as an index into it."""

    config: TuneConfig
    epochs: int | None = None  # the last rung that it reached; 0 if it failed, and None until it ends
    error: str | None = None


_POINTS_ADAPTER = TypeAdapter(list[SearchPoint])


class Search:
    """Stores its points in the sweep's directory, and resumes from them."""

    def __init__(self, plan: SweepPlan, experiment: Experiment) -> None:
        self._experiment = experiment
        self._seed = plan.study.seeds[0]
        self._trial_count = plan.study.trials
        default_trial = experiment.create_trial({}, self._seed)
        self._default_settings = default_trial.settings
        self._max_epochs = default_trial.settings.epochs
        serialized_space = {
            name: values.model_dump() if isinstance(values, SearchRange) else values
            for name, values in experiment.search_space.items()
        }
        fingerprint = compute_short_hash(default_trial.name, serialized_space, self._max_epochs)
        self._file = (plan.output_directory / SEARCHES_DIRECTORY / f"{fingerprint}.json").with_retries()
        self.points = self._load_points()

    def get_candidates(self) -> list[Overrides]:
        return [self._decode_config(point.config) for point in self.points]

    def get_errors(self) -> dict[str, str]:
        """Return the error of each failed point, by trial name."""
        return {self.create_trial(point.config).name: point.error for point in self.points if point.error}

    def create_trial(self, config: TuneConfig) -> Trial:
        return self._experiment.create_trial(self._decode_config(config), self._seed)

    def save_points(self) -> None:
        self._file.write(_POINTS_ADAPTER.dump_json(self.points, indent=1))

    def run_trials(self, executor: TuneExecutor) -> None:
        """Finish the stored points, and propose new ones until the study's `trials` have ended."""
        done_count = sum(point.epochs is not None for point in self.points)
        logger.info(
            "Searching %s, %s: %d of %d trials are done",
            self._experiment.dataset.name,
            self._experiment.label,
            min(done_count, self._trial_count),
            self._trial_count,
        )
        total_count = max(self._trial_count, len(self.points))
        if done_count >= total_count:
            return
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        # Stored points run first. Those that have ended only report their scores again, to Optuna and ASHA.
        initial_configs = [point.config for point in self.points] or self._get_default_configs()
        executor.run_tuner(
            self._train_rungs,
            {name: self._create_distribution(name) for name in self._experiment.search_space},
            _SearchProgressCallback(self, done_count, total_count),
            num_samples=total_count,
            search_alg=OptunaSearch(
                points_to_evaluate=initial_configs,
                seed=self._seed + len(self.points),
                metric="score",
                mode="max",
            ),
            scheduler=ASHAScheduler(
                time_attr="epochs",
                metric="score",
                mode="max",
                max_t=self._max_epochs,
                grace_period=min(_FIRST_RUNG_EPOCHS, self._max_epochs),
                reduction_factor=_REDUCTION_FACTOR,
            ),
        )

    def _load_points(self) -> list[SearchPoint]:
        if not self._file.exists():
            return []
        try:
            return _POINTS_ADAPTER.validate_json(self._file.read())
        except ValueError:
            raise CorruptionError(f"{self._file} is damaged. Delete it to search again.") from None

    def _decode_config(self, config: TuneConfig) -> Overrides:
        search_space = self._experiment.search_space
        return {name: _decode_sample(config[name], values) for name, values in search_space.items()}

    def _train_rungs(
        self, config: TuneConfig, worker_overrides: Mapping[str, Any]
    ) -> Iterator[dict[str, float]]:
        trial = self.create_trial(config)
        stored_points = (point for point in self.points if point.config == config)
        point = next(stored_points, SearchPoint(config=config))
        if point.error:
            raise WorkerError(point.error)
        epochs = 0
        while epochs < (point.epochs or self._max_epochs):
            epochs = min(max(epochs * _REDUCTION_FACTOR, _FIRST_RUNG_EPOCHS), self._max_epochs)
            trial.train({**worker_overrides, "epochs": epochs})
            yield {"epochs": epochs, "score": trial.read_validation_score(epochs) or 0}

    def _create_distribution(self, name: str) -> Any:
        values = self._experiment.search_space[name]
        if not isinstance(values, SearchRange):
            return tune.choice(range(len(values)))
        if isinstance(self._parse_value(name, values.low), int):
            integer_distribution = tune.lograndint if values.log else tune.randint
            return integer_distribution(int(values.low), int(values.high) + 1)
        float_distribution = tune.loguniform if values.log else tune.uniform
        return float_distribution(values.low, values.high)

    def _get_default_configs(self) -> list[TuneConfig]:
        """Return the config of the model's defaults in a list, which is empty if the space excludes it."""
        config = {}
        for name, values in self._experiment.search_space.items():
            default = getattr(self._default_settings, name)
            if isinstance(values, SearchRange):
                if default is None or not values.low <= default <= values.high:
                    return []
                config[name] = default
            else:
                parsed_values = [self._parse_value(name, value) for value in values]
                if default not in parsed_values:
                    return []
                config[name] = parsed_values.index(default)
        return [config]

    def _parse_value(self, name: str, value: Any) -> Any:
        return self._experiment.parse_settings({name: value})[name]


def _decode_sample(sample: Any, values: SearchRange | list[Any]) -> Any:
    """Convert Optuna's sample to a setting's value. A float is rounded to three significant digits."""
    if not isinstance(values, SearchRange):
        return values[sample]
    if isinstance(sample, int):
        return sample
    return min(max(float(f"{sample:.3g}"), values.low), values.high)


class _SearchProgressCallback(TrialProgressCallback):
    """Saves the search's points when a trial starts or ends."""

    def __init__(self, search: Search, done_count: int, total_count: int) -> None:
        super().__init__(search.create_trial, done_count, total_count)
        self._search = search
        self._points_by_trial_id: dict[str, SearchPoint] = {}

    def on_trial_start(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        self._get_or_add_point(trial)

    def record_trial_end(self, tune_trial: TuneTrial, error: str | None) -> None:
        point = self._get_or_add_point(tune_trial)
        if point.epochs is None:
            point.epochs = 0 if error else tune_trial.last_result["epochs"]
            point.error = error
            self._search.save_points()
            super().record_trial_end(tune_trial, error)

    def _get_or_add_point(self, tune_trial: TuneTrial) -> SearchPoint:
        if tune_trial.trial_id in self._points_by_trial_id:
            return self._points_by_trial_id[tune_trial.trial_id]
        # Optuna may propose a config twice, and each proposal is a separate point.
        assigned_ids = {id(point) for point in self._points_by_trial_id.values()}
        unassigned_points = (point for point in self._search.points if id(point) not in assigned_ids)
        point = next((point for point in unassigned_points if point.config == tune_trial.config), None)
        if point is None:
            point = SearchPoint(config=tune_trial.config)
            self._search.points.append(point)
            self._search.save_points()
        self._points_by_trial_id[tune_trial.trial_id] = point
        return point
