"""Stored and partial evaluation results whose files are truncated."""

import shutil

import numpy as np
import pytest

from footfall_core.errors import CorruptionError
from footfall_core.storage.path import StoragePath
from tests.helpers.faults import read_tree
from tests.helpers.logs import FORMAT_1
from trainers.evaluation import partial_results
from trainers.evaluation.partial_results import PartialResults
from trainers.evaluation.storage import StoredScores, load_evaluation_results
from trainers.runs.run import Run


@pytest.fixture
def evaluated_run(tmp_path):
    """A run with stored scores for the test split."""
    return Run(StoragePath.from_uri(shutil.copytree(FORMAT_1 / "footfall-replicated", tmp_path / "run")))


def truncate_file(directory, pattern):
    (file,) = directory.glob(pattern)
    file.write_bytes(file.read_bytes()[:-5])
    return file


@pytest.mark.parametrize("suffix", ["json", "safetensors"])
def test_stored_scores_do_not_exist_when_truncated(evaluated_run, tmp_path, suffix):
    scores = StoredScores(evaluated_run, "test", "none", None)
    scores.save(*scores.load())
    assert scores.exists()
    truncate_file(tmp_path, f"run/scores/*.{suffix}")
    assert not scores.exists()


def test_load_evaluation_results_names_truncated_file(evaluated_run, tmp_path):
    file = truncate_file(tmp_path, "run/scores/*.json")
    with pytest.raises(CorruptionError, match=f"{file.name} is damaged.*footfall evaluate"):
        load_evaluation_results(evaluated_run)


def test_partial_results_skip_truncated_file_and_keep_user_file(tmp_path, monkeypatch):
    monkeypatch.setattr(partial_results, "SAVE_INTERVAL_SECONDS", 0)
    results = PartialResults(StoragePath.from_uri(tmp_path))
    results.add(2, [{"rank": np.array([7, 8])}])
    results.add(3, [{"rank": np.array([9])}])
    truncate_file(tmp_path, "*3.safetensors")
    (tmp_path / "notes.txt").write_text("user data")
    resumed_results = PartialResults(StoragePath.from_uri(tmp_path))
    sequence_count, chunks = resumed_results.load()
    assert sequence_count == 2
    assert [chunk["rank"].tolist() for chunk in chunks] == [[7, 8]]
    resumed_results.remove()
    assert read_tree(tmp_path) == {"notes.txt": b"user data"}
