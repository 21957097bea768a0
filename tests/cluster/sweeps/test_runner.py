"""The built-in studies, with their trials in this process. test_private_cluster.py covers Ray Tune."""

import pyarrow as pa
import pytest
import yaml

import footfall
from cluster.sweeps.study import BUILT_IN_STUDIES
from tests.cluster.commands import get_result_mtimes
from tests.helpers.logs import FORMAT_1, create_multi_behavior_log

pytestmark = pytest.mark.usefixtures("in_process_grids")

SETTINGS = {"window": 4, "batch": 1024, "epochs": 1, "seeds": [0]}


@pytest.fixture(scope="module")
def four_behavior_dataset(prepare_dataset):
    events = create_multi_behavior_log(60).to_pylist()
    for event in events[::4]:
        event["behavior"] = ("cart", "fav")[event["time"] % 2]
    log = pa.Table.from_pylist(events)
    return prepare_dataset(log, recipe="bar", min_item_purchases=1, min_user_purchases=3)


def run_built_in_study(study, dataset_directory, sweep_directory, row_count, new_trial_count, **overrides):
    initial_mtimes = get_result_mtimes(sweep_directory)
    record = footfall.sweep(study, dataset_directory, out=sweep_directory, **SETTINGS, **overrides)
    (results,) = record["datasets"]
    assert len(results["rows"]) == row_count, study
    means = [cell["mean"] for table in results["tables"] for row in table["cells"] for cell in row]
    assert all(0 <= mean <= 1 for mean in means), study

    mtimes = get_result_mtimes(sweep_directory)
    assert initial_mtimes.items() <= mtimes.items(), study
    assert len(mtimes) - len(initial_mtimes) == new_trial_count, study

    comparisons = results["tables"][0]["comparisons"]
    claims = yaml.safe_load(BUILT_IN_STUDIES[study].read_text())["claims"]
    assert {comparison["claim"] for comparison in comparisons} == {None, *claims}
    assert {comparison["p"] for comparison in comparisons} == {None}  # the only seed reached `epochs`


def test_bar_studies_reuse_identical_trials(four_behavior_dataset, tmp_path):
    directories = (four_behavior_dataset, tmp_path)
    run_built_in_study("bar-main", *directories, row_count=9, new_trial_count=9, width=8)
    run_built_in_study("bar-ablation", *directories, row_count=20, new_trial_count=14, width=8)
    run_built_in_study("bar-fusion", *directories, row_count=15, new_trial_count=5, width=8)
    run_built_in_study("bar-behaviors", *directories, row_count=10, new_trial_count=5, width=8)
    widths = {"width": [4, 8, 12]}
    run_built_in_study("bar-dimension", *directories, row_count=30, new_trial_count=20, vary=widths)


def test_ds_hrnn_studies_reuse_identical_trials(tmp_path):
    sweep_directory = tmp_path / "sweep"
    directories = (FORMAT_1 / "dataset", sweep_directory)
    run_built_in_study("ds-hrnn-coefficients", *directories, row_count=9, new_trial_count=9, width=8)
    run_built_in_study("ds-hrnn-main", *directories, row_count=7, new_trial_count=6, width=8)
    footfall.report(sweep_directory, out=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    for title in ("Cold start", "Switch distances", "ds-hrnn: sale recall@10"):
        assert title in page


@pytest.mark.parametrize("max_cases", [None, 20])
def test_rollout_protocol_names_no_single_seed(tmp_path, max_cases):
    record = footfall.sweep(
        "ds-hrnn-main", FORMAT_1 / "dataset", out=tmp_path, models="popular", seeds=[3, 4], cases=max_cases
    )
    (results,) = record["datasets"]
    first_run_directory = tmp_path / "trials" / results["rows"][0]["seeds"][0]["run"]
    seed_protocol = footfall.evaluate(first_run_directory, cases=max_cases)["protocol"]
    assert "drawn with seed 3;" in seed_protocol
    assert results["protocol"] == seed_protocol.replace("with seed 3", "anew with each seed")
