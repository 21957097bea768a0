"""A run resumes after a worker is killed, at the same world size or at another."""

import shutil

import pytest
import torch

from footfall_core.storage.path import StoragePath
from tests.helpers.models import CPU, TABLE_KINDS
from tests.helpers.worker import rank_from_checkpoint, read_run_outcome, run_in_process_group, train_run
from trainers.runs.run import Run

SETTINGS = {"width": 8, "window": 8, "batch": 256, "negatives": 16, "lanes": 6, "epochs": 2, "device": "cpu"}
SAVE_EVERY_STEP = {"checkpoint_seconds": 0, "log_seconds": 0}


def open_run(run_directory):
    return Run(StoragePath.from_uri(run_directory))


@pytest.mark.parametrize("world_size", [1, 2])
@pytest.mark.parametrize("tables", TABLE_KINDS)
def test_resume_after_kill_is_bit_identical(multi_behavior_dataset, tmp_path, tables, world_size):
    options = {
        "dataset_directory": multi_behavior_dataset,
        "model": "sasrec+bar",
        "tables": tables,
        **SETTINGS,
    }
    uninterrupted = options | {"run_directory": tmp_path / "uninterrupted", "dropout": 0.2}
    killed = uninterrupted | {"run_directory": tmp_path / "killed"}
    calls = [(train_run, uninterrupted), (train_run, killed | SAVE_EVERY_STEP | {"kill_at": (2, 4)})]
    assert run_in_process_group(world_size, tmp_path / "first-group", calls) is None
    assert not (tmp_path / "killed/result.json").exists()

    run_in_process_group(world_size, tmp_path / "second-group", [(train_run, killed)])
    actual = read_run_outcome(tmp_path / "killed")
    expected = read_run_outcome(tmp_path / "uninterrupted")
    torch.testing.assert_close(actual.weights, expected.weights, rtol=0, atol=0)
    assert actual.epochs == expected.epochs


@pytest.mark.parametrize("tables", TABLE_KINDS)
def test_checkpoint_resumes_and_ranks_at_another_world_size(multi_behavior_dataset, tmp_path, tables):
    common_options = {"dataset_directory": multi_behavior_dataset, "model": "sasrec+bar", "tables": tables}
    options = common_options | SETTINGS | {"dropout": 0}
    train_run(CPU, run_directory=tmp_path / "uninterrupted", **options)
    checkpoints = open_run(tmp_path / "uninterrupted").open_checkpoints("main")
    ranking_options = common_options | {"checkpoints": checkpoints}

    killed = options | SAVE_EVERY_STEP | {"run_directory": tmp_path / "one-rank", "kill_at": (1, 5)}
    assert run_in_process_group(2, tmp_path / "first-group", [(train_run, killed)]) is None
    shutil.copytree(tmp_path / "one-rank", tmp_path / "three-ranks")
    train_run(CPU, run_directory=tmp_path / "one-rank", **options)
    calls = [
        (train_run, options | {"run_directory": tmp_path / "three-ranks"}),
        (rank_from_checkpoint, ranking_options),
    ]
    _, ranking = run_in_process_group(3, tmp_path / "second-group", calls)

    assert ranking == rank_from_checkpoint(CPU, **ranking_options)
    expected_epochs = read_run_outcome(tmp_path / "uninterrupted").epochs
    for run_name in ("one-rank", "three-ranks"):
        for actual, expected in zip(
            read_run_outcome(tmp_path / run_name).epochs, expected_epochs, strict=True
        ):
            assert actual["targets"] == expected["targets"]
            assert actual["loss"] == pytest.approx(expected["loss"], rel=1e-4)


def test_per_domain_run_resumes_at_second_network(multi_domain_dataset, tmp_path):
    options = {"dataset_directory": multi_domain_dataset, "model": "rnn-mm", "tables": "sharded", **SETTINGS}
    train_run(CPU, run_directory=tmp_path / "uninterrupted", **options)
    resumed_directory = shutil.copytree(tmp_path / "uninterrupted", tmp_path / "resumed")
    (resumed_directory / "result.json").unlink()
    shutil.rmtree(resumed_directory / "checkpoints/domain-1")
    run_in_process_group(2, tmp_path / "group", [(train_run, options | {"run_directory": resumed_directory})])

    expected = open_run(tmp_path / "uninterrupted").read_result().networks
    actual = open_run(resumed_directory).read_result().networks
    assert actual["domain-0"] == expected["domain-0"]  # including its durations, so it was not retrained
    assert actual["domain-1"].best.validation == pytest.approx(expected["domain-1"].best.validation, abs=2e-3)
