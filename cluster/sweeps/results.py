"""Computes a study's results on one dataset from its trials' stored scores."""

from collections.abc import Mapping

from cluster.sweeps.plan import Experiment, SweepPlan
from cluster.sweeps.records import DatasetRecord, ExperimentRecord, TrialRecord, TrialStatus
from cluster.sweeps.tables import ExperimentScores, compute_table
from cluster.sweeps.trial import SweepDataset, Trial, read_validation_curves
from footfall_core.dataset.reader import Dataset
from footfall_core.dataset.summary import summarize
from trainers.data.domain_switches import count_switch_distances
from trainers.evaluation.protocols import describe_rollout_evaluation
from trainers.runs.run import Run
from trainers.runs.stopping import has_converged

_DEFAULT_CRITERION = "ndcg@10"


def compute_results(plan: SweepPlan, dataset: SweepDataset, errors: Mapping[str, str]) -> DatasetRecord:
    """Return the records and tables of the experiments on `dataset`. `errors` is keyed by trial name."""
    experiments = [experiment for experiment in plan.experiments if experiment.dataset is dataset]
    rows = [_load_scores(plan, experiment, errors) for experiment in experiments]
    tables = [compute_table(spec, rows, plan.study.claims, dataset.manifest) for spec in plan.study.tables]
    return DatasetRecord(
        name=dataset.name,
        summary=dict(summarize(dataset.manifest)),
        switch_distances=count_switch_distances(Dataset(dataset.directory)),
        protocol=_describe_protocol(dataset, rows),
        criterion=_get_criterion(plan, experiments),
        rows=[row.record for row in rows],
        tables=[table for table in tables if table.columns],
    )


def _describe_protocol(dataset: SweepDataset, rows: list[ExperimentScores]) -> str:
    """Describe the evaluation of all seeds. A roll-out's description would name only its seed."""
    result = next((result for row in rows for result in row.results), None)
    if result is None:
        return dataset.manifest.protocol
    if result["split_seed"] is None:
        return result["protocol"]
    return describe_rollout_evaluation(dataset.manifest, None, result["exclude"], result["sampled_cases"])


def _get_criterion(plan: SweepPlan, experiments: list[Experiment]) -> str:
    """Return the name of the validation metric by which the trials of `experiments` were selected."""
    runs = (trial.open_run() for experiment in experiments for trial in plan.get_seed_trials(experiment))
    states = (state for run in runs if run for state in run.read_result().networks.values())
    return next((state.best.criterion for state in states), _DEFAULT_CRITERION)


def _load_scores(plan: SweepPlan, experiment: Experiment, errors: Mapping[str, str]) -> ExperimentScores:
    seed_trials = plan.get_seed_trials(experiment)
    record = ExperimentRecord(
        model=experiment.model,
        varied=experiment.varied_settings,
        contest=experiment.comparison_group,
        chosen=experiment.selected_candidate,
        candidates=[_create_trial_record(trial, errors) for trial in plan.get_candidate_trials(experiment)],
        seeds=[_create_trial_record(trial, errors) for trial in seed_trials],
    )
    scores = ExperimentScores(experiment, record, results=[], cases=[])
    if not record.is_complete:
        return scores
    for trial in seed_trials:
        if run := trial.open_run():
            result, cases = trial.open_test_scores(run).load()
            scores.results.append(result)
            scores.cases.append(cases)
    if scores.results:
        record.window_mode = scores.results[0].get("window_mode")
    return scores


def _create_trial_record(trial: Trial, errors: Mapping[str, str]) -> TrialRecord:
    error = errors.get(trial.name)
    run = trial.open_run() if error is None else None
    if run is None:
        return TrialRecord(label=trial.label, run=trial.name, status="failed", error=error)
    return TrialRecord(
        label=trial.label,
        run=trial.name,
        status=_get_status(run),
        validation=trial.read_validation_score(),
        curves=read_validation_curves(run),
        seconds=sum(state.total_seconds for state in run.read_result().networks.values()),
    )


def _get_status(run: Run) -> TrialStatus:
    states = run.read_result().networks.values()
    if all(has_converged(state, run.settings) for state in states):
        return "converged"
    if any(state.divergence for state in states):
        return "diverged"
    return "capped" if run.is_finished() else "stopped early"
