"""Ray Train and Ray Tune on one private cluster with two CPUs, which all tests of this module use."""

import json
import logging
from collections import Counter
from statistics import mean

import pandas as pd
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import footfall
from cluster import batch_inference, jobs
from footfall_core.errors import DivergenceError
from footfall_core.progress import ignore_progress
from tests.cluster.commands import format_overrides, get_result_mtimes, write_study
from tests.helpers.cli import run_cli
from tests.helpers.logs import create_multi_behavior_log, read_sequences_by_user
from tests.helpers.processes import wait_until
from trainers.distributed import DistributedContext

pytestmark = pytest.mark.usefixtures("private_ray")


def wait_until_resources_are_released(ray):
    def list_placement_group_states():
        return {group["state"] for group in ray.util.placement_group_table().values()}

    wait_until(lambda: ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"], 120)
    wait_until(lambda: list_placement_group_states() <= {"REMOVED"}, 120)


def test_worker_error_and_rank_zero_logs_reach_driver(multi_behavior_dataset, tmp_path, monkeypatch):
    run_on_workers = jobs.run_on_workers
    driver_errors = []

    def run_and_record_error(function, settings, required_directories):
        def log_and_call(distributed, on_progress):
            logging.getLogger("trainers.test").info("Record of rank %d", distributed.rank)
            on_progress(f"Message of rank {distributed.rank}")
            return function(distributed, on_progress)

        try:
            return run_on_workers(log_and_call, settings, required_directories)
        except Exception as error:
            driver_errors.append(error)
            raise

    monkeypatch.setattr(jobs, "run_on_workers", run_and_record_error)
    settings = {"width": 8, "window": 8, "batch": 256, "dropout": 0, "device": "cpu", "learning_rate": 1e30}
    arguments = ["train", multi_behavior_dataset, "--model", "sasrec+bar", "--out", tmp_path, "--workers", 2]
    result = run_cli([*arguments, *format_overrides(settings)])
    lines = result.stderr.splitlines()
    assert result.exit_code == 1
    assert lines[-1].startswith("Error: Training diverged: the loss became nan at step 2. Lower")
    assert [type(error) for error in driver_errors] == [DivergenceError]
    assert [line for line in lines if " of rank " in line] == ["Record of rank 0", "Message of rank 0"]


def test_recommend_all_matches_single_process_and_reuses_shards(
    multi_behavior_dataset, multi_behavior_run, tmp_path, monkeypatch
):
    options = {"all_users": True, "k": 3, "exclude": "seen", "block": ["i1"]}
    expected_file = tmp_path / "expected.parquet"
    actual_file = tmp_path / "actual.parquet"
    footfall.recommend(multi_behavior_run, out=expected_file, **options)

    def write_shards_and_fail(function, *_):
        function(DistributedContext.single_process("cpu"), ignore_progress)
        raise RuntimeError("driver failure")

    with monkeypatch.context() as patch:
        patch.setattr(batch_inference, "run_on_workers", write_shards_and_fail)
        with pytest.raises(RuntimeError, match="driver failure"):
            footfall.recommend(multi_behavior_run, out=actual_file, workers=2, device="cpu", **options)
    # Only the first shard remains, with offset scores that show whether it is reused.
    first_shard_file, *other_shard_files = sorted(tmp_path.glob("actual.parquet.parts/*/*.parquet"))
    assert len(other_shard_files) >= 2  # so that both ranks write
    for shard_file in other_shard_files:
        shard_file.unlink()
    first_shard = pq.read_table(first_shard_file)
    pq.write_table(first_shard.set_column(3, "score", pc.add(first_shard["score"], 1000)), first_shard_file)

    footfall.recommend(multi_behavior_run, out=actual_file, workers=2, device="cpu", **options)
    actual = pq.read_table(actual_file).to_pandas()
    expected = pq.read_table(expected_file).to_pandas()
    expected.loc[: len(first_shard) - 1, "score"] += 1000
    pd.testing.assert_frame_equal(actual, expected, atol=1e-4)
    users = read_sequences_by_user(multi_behavior_dataset)
    assert actual["user"].value_counts().to_dict() == dict.fromkeys(users, 3)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["actual.parquet", "expected.parquet"]


def test_grid_selects_on_validation_and_isolates_failed_trial(multi_behavior_dataset, tmp_path):
    study_file = write_study(
        tmp_path,
        models=["sasrec", "popular"],
        seeds=[0, 1, 2],
        settings={"width": 16, "window": 4, "batch": 256, "patience": 1},
        grid={"learning_rate": [1e-7, 1e30, 0.01]},
        claims=["sasrec > popular", "popular > sasrec"],
    )
    sweep_directory = tmp_path / "sweep"
    (results,) = footfall.sweep(study_file, multi_behavior_dataset, out=sweep_directory)["datasets"]
    sasrec_row = results["rows"][0]
    assert sasrec_row["chosen"] == {"learning_rate": 0.01}
    assert [trial["status"] == "failed" for trial in sasrec_row["candidates"]] == [False, True, False]
    assert "became nan" in sasrec_row["candidates"][1]["error"]
    tested_runs = {file.parts[-3] for file in sweep_directory.glob("trials/*/scores/*-test-*.json")}
    assert tested_runs == {trial["run"] for row in results["rows"] for trial in row["seeds"]}

    expected_hit_rate = mean(
        footfall.evaluate(sweep_directory / "trials" / trial["run"])["metrics"]["hr@10"]
        for trial in sasrec_row["seeds"]
    )
    (table,) = results["tables"]
    assert table["cells"][0][0]["mean"] == pytest.approx(expected_hit_rate)
    assert table["tests"] == 2  # one pair of models, on two metrics

    footfall.report(sweep_directory, out=tmp_path / "tables.md")
    report = (tmp_path / "tables.md").read_text()
    assert f"| sasrec | **{expected_hit_rate:.4f}** ±" in report
    assert report.count(" held, p") == 2
    assert report.count("did not hold, p") == 2
    assert report.count("Failed trials") == 1


@pytest.mark.usefixtures("in_process_grids")
def test_search_prunes_resumes_and_selects_servable_run(private_ray, multi_behavior_dataset, tmp_path):
    options = {"out": tmp_path, "models": "gru4rec", "width": 8, "window": 4, "batch": 512, "epochs": 7}
    footfall.sweep("tune", multi_behavior_dataset, trials=6, **options)
    (points,) = (json.loads(file.read_text()) for file in tmp_path.glob("searches/*"))
    default_config = {"learning_rate": 0.001, "dropout": 0.2}
    assert default_config in [point["config"] for point in points]
    assert {2, 7} <= {point["epochs"] for point in points}

    initial_mtimes = get_result_mtimes(tmp_path)
    (results,) = footfall.sweep("tune", multi_behavior_dataset, trials=8, **options)["datasets"]
    (row,) = results["rows"]
    assert initial_mtimes.items() <= get_result_mtimes(tmp_path).items()
    assert len(get_result_mtimes(tmp_path)) == len(row["candidates"]) == 8
    best_trial = row["seeds"][0]
    assert best_trial["validation"] == max(trial["validation"] for trial in row["candidates"])

    recommendations = footfall.recommend(tmp_path / "trials" / best_trial["run"], all_users=True, k=1)
    events = create_multi_behavior_log().to_pylist()
    purchase_counts = Counter(event["user"] for event in events if event["behavior"] == "buy")
    expected_users = {user for user, count in purchase_counts.items() if count >= 3}
    assert set(recommendations["user"].to_pylist()) == expected_users
    wait_until_resources_are_released(private_ray)


@pytest.mark.cluster_fault
@pytest.mark.usefixtures("in_process_grids")
def test_search_with_multi_worker_trials_releases_cluster(private_ray, multi_behavior_dataset, tmp_path):
    """Each trial's workers need every CPU, so the second trial starts only if the first releases them."""
    settings = {"width": 8, "window": 4, "dropout": 0, "epochs": 1}
    sweep_directory = tmp_path / "sweep"
    (results,) = footfall.sweep(
        "tune", multi_behavior_dataset, out=sweep_directory, models="gru4rec", trials=2, workers=2, **settings
    )["datasets"]
    trial = results["rows"][0]["candidates"][0]
    run_record = json.loads((sweep_directory / "trials" / trial["run"] / "run.json").read_text())
    assert run_record["settings"]["workers"] == 2
    reference = footfall.train(multi_behavior_dataset, model="gru4rec", out=tmp_path / "run", **settings)
    expected_score = reference["networks"]["main"]["validation"]["ndcg@10"]
    assert trial["validation"] == pytest.approx(expected_score, abs=2e-3)
    wait_until_resources_are_released(private_ray)
