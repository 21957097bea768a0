"""Small finished runs that the tests in this directory copy and edit."""

import shutil

import pytest

import footfall
from tests.helpers.logs import FORMAT_1
from tests.helpers.run_files import downgrade_run

SETTINGS = {"model": "sasrec", "width": 8, "window": 8, "batch": 256, "epochs": 1, "device": "cpu"}


@pytest.fixture(scope="session")
def train_small_run():
    """A function that trains or resumes a small run, and returns its summary."""

    def train_run(run_directory, dataset_directory=FORMAT_1 / "dataset", **overrides):
        return footfall.train(dataset_directory, out=run_directory, **SETTINGS | overrides)

    return train_run


@pytest.fixture(scope="session")
def finished_runs(train_small_run, tmp_path_factory):
    """The directories of two runs that differ only in their seed. Tests must not modify them."""
    run_directories = [tmp_path_factory.mktemp("run") for _ in range(2)]
    for seed, run_directory in enumerate(run_directories):
        train_small_run(run_directory, seed=seed)
    return run_directories


@pytest.fixture(params=["with_ids", "without_ids"])
def apply_stored_form(request):
    """A function that leaves a run unchanged, or rewrites it as it was stored before runs had ids."""
    return downgrade_run if request.param == "without_ids" else lambda run_directory: None


@pytest.fixture
def run_copies(finished_runs, apply_stored_form, tmp_path):
    """Modifiable copies of `finished_runs`, in each stored form."""
    copies = []
    for run_directory, name in zip(finished_runs, ("run", "other"), strict=True):
        copies.append(shutil.copytree(run_directory, tmp_path / name))
        apply_stored_form(copies[-1])
    return copies
