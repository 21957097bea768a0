"""Runs a sweep: selects each experiment's settings on validation, then trains and tests every seed."""

from collections.abc import Mapping

from cluster.sweeps.plan import Experiment, SweepPlan
from cluster.sweeps.records import (
    STUDIES_DIRECTORY,
    SWEEP_FILENAME,
    DryRunResult,
    PlannedTrial,
    StudyRecord,
    read_sweep_record,
)
from cluster.sweeps.results import compute_results
from cluster.sweeps.search import Search
from cluster.sweeps.trial import TrialTask
from cluster.sweeps.tune_executor import TuneExecutor
from footfall_core.storage.integrity import compute_short_hash


def run_sweep(plan: SweepPlan) -> StudyRecord:
    """Execute the plan's unfinished trials, then store and return the study's results."""
    sweep_record = read_sweep_record(plan.output_directory)
    (plan.output_directory / SWEEP_FILENAME).write(sweep_record.model_dump_json().encode())
    with TuneExecutor(plan) as executor:
        for experiment in plan.experiments:
            if experiment.search_space:
                search = Search(plan, experiment)
                search.run_trials(executor)
                experiment.candidates = search.get_candidates()
                executor.errors |= search.get_errors()
        if grid_tasks := _list_grid_tasks(plan):
            # Experiments that have no candidates to select from train their seeds concurrently.
            executor.run_trials("The grid", grid_tasks + _list_seed_tasks(plan))
        for experiment in plan.experiments:
            _select_candidate(plan, experiment, executor.errors)
        executor.run_trials("The seeds", _list_seed_tasks(plan))
    record = StudyRecord(
        name=plan.name,
        study=plan.study.model_dump(),
        folder=str(plan.output_directory),
        datasets=[compute_results(plan, dataset, executor.errors) for dataset in plan.datasets],
    )
    fingerprint = compute_short_hash(sorted(dataset.manifest.fingerprint for dataset in plan.datasets))
    record_file = plan.output_directory.with_retries() / STUDIES_DIRECTORY / f"{plan.name}-{fingerprint}.json"
    record_file.write(record.model_dump_json().encode())
    return record


def list_trials(plan: SweepPlan) -> DryRunResult:
    """List the plan's trials and whether each is done, without writing anything."""
    trials = [trial for experiment in plan.experiments for trial in _list_experiment_trials(plan, experiment)]
    return DryRunResult(name=plan.name, trials=trials)


def _list_experiment_trials(plan: SweepPlan, experiment: Experiment) -> list[PlannedTrial]:
    planned_trials: list[PlannedTrial] = []

    def add_trial(label: str, run_name: str | None = None, is_done: bool = False) -> None:
        dataset_name = experiment.dataset.name
        planned_trials.append(PlannedTrial(dataset=dataset_name, trial=label, run=run_name, done=is_done))

    errors: dict[str, str] = {}
    if experiment.search_space:
        search = Search(plan, experiment)
        experiment.candidates = search.get_candidates()
        errors = search.get_errors()
        for trial, point in zip(plan.get_candidate_trials(experiment), search.points, strict=True):
            add_trial(trial.label, trial.name, point.epochs is not None)
        for _ in range(plan.study.trials - len(search.points)):
            add_trial(f"{experiment.label}, as the search proposes")
    else:
        for trial in plan.get_candidate_trials(experiment):
            add_trial(trial.label, trial.name, trial.is_done(with_test=False))
    if all(planned_trial["done"] for planned_trial in planned_trials):
        _select_candidate(plan, experiment, errors)
    if experiment.selected_candidate is None:
        for seed in plan.study.seeds:
            add_trial(f"{experiment.label} seed={seed}, as chosen")
    for trial in plan.get_seed_trials(experiment):
        add_trial(trial.label, trial.name, trial.is_done(with_test=True))
    return planned_trials


def _list_grid_tasks(plan: SweepPlan) -> list[TrialTask]:
    return [
        TrialTask(trial, with_test=False)
        for experiment in plan.experiments
        if not experiment.search_space
        for trial in plan.get_candidate_trials(experiment)
    ]


def _list_seed_tasks(plan: SweepPlan) -> list[TrialTask]:
    trials = [trial for experiment in plan.experiments for trial in plan.get_seed_trials(experiment)]
    trials.sort(key=lambda trial: trial.settings.seed)
    return [TrialTask(trial, with_test=True) for trial in trials]


def _select_candidate(plan: SweepPlan, experiment: Experiment, errors: Mapping[str, str]) -> None:
    """Select the candidate with the best validation score, if any has one. The first wins a tie."""
    scores = [
        None if trial.name in errors else trial.read_validation_score()
        for trial in plan.get_candidate_trials(experiment)
    ]
    best_score = max((score for score in scores if score is not None), default=None)
    if best_score is not None:
        best_candidate = experiment.candidates[scores.index(best_score)]
        experiment.selected_candidate = experiment.parse_settings(best_candidate)
