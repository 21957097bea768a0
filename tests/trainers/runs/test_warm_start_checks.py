"""The identity of a warm start's source run, and its compatibility with the new run."""

import shutil

import pytest

import footfall
from footfall_core.errors import InputError, SettingsError
from tests.helpers.logs import FORMAT_1


def test_warm_start_rejects_replaced_source(run_copies, apply_stored_form, train_small_run, tmp_path):
    source_directory, other_directory = run_copies
    train_small_run(tmp_path / "warm", from_run=source_directory)
    apply_stored_form(tmp_path / "warm")
    shutil.rmtree(source_directory)
    other_directory.rename(source_directory)
    message = f"{source_directory} does not contain the weights that .*warm started from"
    with pytest.raises(InputError, match=message):
        train_small_run(tmp_path / "warm", from_run=source_directory)


def test_warm_start_resumes_with_moved_source(run_copies, apply_stored_form, train_small_run, tmp_path):
    train_small_run(tmp_path / "warm", from_run=run_copies[0])
    apply_stored_form(tmp_path / "warm")
    moved_directory = run_copies[0].rename(tmp_path / "moved")
    summary = train_small_run(tmp_path / "warm", from_run=moved_directory, epochs=2)
    assert summary["from"] == str(moved_directory)
    assert summary["networks"]["main"]["epochs"] == 2


@pytest.mark.parametrize(
    ("model", "name", "value"),
    [
        ("sasrec", "heads", 2),
        ("sasrec", "behavior_count", 1),
        ("nextitnet", "dilations", [1, 4] * 3),
        ("footfall", "without", "gate"),
    ],
)
def test_warm_start_rejects_architecture_change_with_equal_shapes(
    train_small_run, tmp_path, model, name, value
):
    train_small_run(tmp_path / "source", model=model)
    with pytest.raises(SettingsError, match=f"weights are incompatible with {name}="):
        train_small_run(tmp_path / "warm", model=model, from_run=tmp_path / "source", **{name: value})


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"width": 16}, "width=8, and its weights are incompatible with width=16"),
        ({"model": "footfall"}, "a run of sasrec, and not of footfall"),
    ],
)
def test_warm_start_rejects_other_width_or_model(finished_runs, tmp_path, overrides, message):
    with pytest.raises(SettingsError, match=message):
        footfall.train(FORMAT_1 / "dataset", from_run=finished_runs[0], out=tmp_path / "warm", **overrides)
    assert not (tmp_path / "warm").exists()


def test_warm_start_rejects_other_behaviors(finished_runs, tmp_path):
    dataset_directory = shutil.copytree(FORMAT_1 / "dataset", tmp_path / "dataset")
    manifest_file = dataset_directory / "manifest.json"
    manifest_file.write_text(
        manifest_file.read_text().replace('"buy"', '"buys"').replace('"view"', '"views"')
    )
    with pytest.raises(InputError, match="buy, view, and the dataset has buys, views"):
        footfall.train(dataset_directory, from_run=finished_runs[0], out=tmp_path / "warm")
    assert not (tmp_path / "warm").exists()


def test_warm_start_accepts_training_settings(finished_runs, train_small_run, tmp_path):
    overrides = {"learning_rate": 0.01, "dropout": 0.1, "batch": 128, "seed": 3, "patience": 2}
    summary = train_small_run(tmp_path, from_run=finished_runs[0], **overrides)
    assert overrides.items() <= summary["settings"].items()
