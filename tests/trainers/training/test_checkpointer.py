"""Resuming a run from its checkpoints."""

import shutil

import footfall
from tests.helpers.logs import FORMAT_1
from tests.helpers.run_files import read_epochs

SETTINGS = {"model": "sasrec", "width": 8, "window": 8, "batch": 256}


def train_run(run_directory, epochs):
    """Train up to `epochs`, and return every epoch's loss."""
    footfall.train(FORMAT_1 / "dataset", out=run_directory, epochs=epochs, **SETTINGS)
    return [epoch["loss"] for epoch in read_epochs(run_directory)]


def test_resume_falls_back_from_damaged_checkpoint(tmp_path, caplog):
    expected = train_run(tmp_path / "uninterrupted", epochs=3)
    run_directory = tmp_path / "run"
    train_run(run_directory, epochs=1)
    shutil.copytree(run_directory / "checkpoints", tmp_path / "backup")
    train_run(run_directory, epochs=2)
    shutil.copytree(tmp_path / "backup", run_directory / "checkpoints", dirs_exist_ok=True)
    damaged_file = max(run_directory.glob("checkpoints/main/*/weights-*"))
    damaged_file.write_bytes(damaged_file.read_bytes()[::-1])
    assert train_run(run_directory, epochs=3) == expected
    assert f"Falling back to an earlier checkpoint: {damaged_file} is damaged" in caplog.text
