"""The files of a run directory, and files in it that another run wrote."""

import json
import shutil

import pytest

import footfall
from footfall_core.errors import CorruptionError
from tests.helpers.run_files import read_files, read_json


def test_run_contains_only_json_parquet_and_safetensors(finished_runs):
    files = [file for file in read_files(finished_runs[0]) if not {"lease", "tensorboard"} & {*file.parts}]
    assert {file.suffix for file in files} == {".json", ".jsonl", ".parquet", ".safetensors"}


def test_new_run_has_format_version_2(finished_runs):
    (metadata_file,) = finished_runs[0].glob("checkpoints/main/*/checkpoint.json")
    assert read_json(metadata_file)["format_version"] == 2
    record = read_json(finished_runs[0] / "run.json")
    assert record["format_version"] == 2
    assert record["dataset"]["format_version"] == 1


def test_commands_reject_foreign_checkpoints(run_copies, train_small_run, tmp_path):
    run_directory, other_directory = run_copies
    shutil.rmtree(run_directory / "checkpoints")
    shutil.copytree(other_directory / "checkpoints", run_directory / "checkpoints")
    (checkpoint_directory,) = run_directory.glob("checkpoints/main/*")
    expected = read_files(run_directory)
    for command in (
        lambda: footfall.evaluate(run_directory),
        lambda: footfall.load(run_directory),
        lambda: footfall.export(run_directory, out=tmp_path / "export"),
        lambda: footfall.recommend(run_directory, all_users=True),
        lambda: train_small_run(run_directory),
        lambda: train_small_run(run_directory, epochs=2),
        lambda: train_small_run(tmp_path / "warm", from_run=run_directory),
    ):
        with pytest.raises(CorruptionError, match=f"{checkpoint_directory} belongs to another run"):
            command()
    assert read_files(run_directory) == expected


def test_evaluate_rejects_foreign_result(run_copies):
    run_directory, other_directory = run_copies
    shutil.copy(other_directory / "result.json", run_directory)
    message = r"result\.json belongs to another run|another run than the result"
    with pytest.raises(CorruptionError, match=message):
        footfall.evaluate(run_directory)


@pytest.mark.parametrize(("model", "epochs", "line_count"), [("sasrec", 1, 1), ("rnn-mm", 2, 4)])
def test_train_rebuilds_truncated_metrics(train_small_run, tmp_path, model, epochs, line_count):
    train_small_run(tmp_path, model=model)
    file = tmp_path / "metrics.jsonl"
    expected = file.read_text().splitlines()
    file.write_text(expected[0][:40])
    train_small_run(tmp_path, model=model, epochs=epochs)
    actual = file.read_text().splitlines()
    assert len(actual) == line_count
    assert [line for line in actual if json.loads(line)["epoch"] == 1] == expected
