"""Train requests for a directory that already contains a run or other files."""

import shutil

import pytest

import footfall
from footfall_core.errors import InputError, OutputError, SettingsError
from tests.helpers.logs import FORMAT_1, create_multi_behavior_log
from tests.helpers.run_files import read_files


@pytest.fixture
def unchanged_run(finished_runs, tmp_path):
    """A finished run. The test fails if any of its files changes."""
    run_directory = shutil.copytree(finished_runs[0], tmp_path / "run")
    expected = read_files(run_directory)
    yield run_directory
    assert read_files(run_directory) == expected


def test_train_skips_finished_run(unchanged_run, train_small_run):
    assert train_small_run(unchanged_run, workers=2)["networks"]["main"]["epochs"] == 1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"width": 16}, "width=8, not 16"), ({"model": "gru4rec"}, "model=sasrec, not gru4rec")],
)
def test_train_rejects_changed_settings(unchanged_run, train_small_run, overrides, message):
    with pytest.raises(OutputError, match=message):
        train_small_run(unchanged_run, **overrides)


def test_commands_reject_other_dataset(unchanged_run, train_small_run):
    with pytest.raises(OutputError, match="other data"):
        train_small_run(unchanged_run, FORMAT_1 / "full-dataset")
    with pytest.raises(InputError, match="not the dataset"):
        footfall.evaluate(unchanged_run, dataset=FORMAT_1 / "full-dataset")


def test_train_rejects_model_that_needs_more_behaviors(unchanged_run, prepare_dataset):
    dataset_directory = prepare_dataset(create_multi_behavior_log(30), recipe="next-item")
    with pytest.raises(SettingsError, match="needs two or more behaviors"):
        footfall.train(dataset_directory, out=unchanged_run, model="sasrec+bar")


def test_train_rejects_run_as_its_warm_start_source(unchanged_run):
    with pytest.raises(OutputError, match="holds a run with"):
        footfall.train(FORMAT_1 / "dataset", from_run=unchanged_run, out=unchanged_run)


def test_train_keeps_unlisted_item_file(train_small_run, tmp_path):
    (tmp_path / "lease").mkdir()
    (tmp_path / "items").mkdir()
    (tmp_path / "items/00000.parquet").write_text("user data")
    with pytest.raises(OutputError, match="contains other files, such as items"):
        train_small_run(tmp_path)
    assert (tmp_path / "items/00000.parquet").read_text() == "user data"
