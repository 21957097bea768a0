"""Warm starts from one day's run to the next day's dataset."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch

import footfall
from footfall_core.errors import RunStateError
from footfall_core.storage.path import StoragePath
from tests.helpers.logs import FORMAT_1, create_multi_domain_log
from tests.helpers.models import CPU
from tests.helpers.worker import read_run_outcome, run_in_process_group, train_run
from trainers.runs.run import Run

SETTINGS = {"width": 8, "window": 8, "batch": 128, "negatives": 16, "learning_rate": 0.02, "device": "cpu"}
FROZEN_SETTINGS = {"learning_rate": 1e-12, "table_learning_rate": 1e-12, "epochs": 1}
TABLE_NAMES = ("input", "output")
SECONDS_PER_DAY = 86_400


@pytest.fixture(scope="module")
def one_day_dataset(prepare_dataset):
    return prepare_dataset(create_multi_domain_log(64))


@pytest.fixture(scope="module")
def two_day_dataset(prepare_dataset):
    """Adds a second day, with the same users and new items."""
    first_day = create_multi_domain_log(64)
    columns = dict(zip(first_day.column_names, first_day.columns, strict=True))
    columns["item"] = pc.binary_join_element_wise(first_day["item"], "-new", "")
    columns["time"] = pc.add(first_day["time"], SECONDS_PER_DAY)
    return prepare_dataset(pa.concat_tables([first_day, pa.table(columns)]))


def read_item_embeddings(run_directory):
    """Return each trained item's rows of all tables, concatenated, by original id."""
    catalog = Run(StoragePath.from_uri(run_directory)).catalog
    weights = read_run_outcome(run_directory).weights
    embeddings = torch.cat([weights[name] for name in TABLE_NAMES if name in weights], 1)
    item_ids = catalog.to_ids(catalog.to_item_indices(np.arange(catalog.item_count))).to_pylist()
    return dict(zip(item_ids, embeddings[: catalog.item_count], strict=True))


def read_dense_weights(run_directory):
    weights = read_run_outcome(run_directory).weights
    return {name: tensor for name, tensor in weights.items() if name not in TABLE_NAMES}


@pytest.mark.parametrize(
    ("model", "tables", "world_size"),
    [("footfall", "replicated", 1), ("ds-hrnn", "replicated", 1), ("footfall", "sharded", 2)],
)
def test_warm_start_matches_embeddings_by_id_and_initializes_new_items(
    one_day_dataset, two_day_dataset, tmp_path, model, tables, world_size
):
    source_run = tmp_path / "source"
    cold_run = tmp_path / "cold"
    warm_run = tmp_path / "warm"
    footfall.train(one_day_dataset, model=model, out=source_run, tables=tables, epochs=2, **SETTINGS)
    footfall.train(two_day_dataset, model=model, out=cold_run, tables=tables, **SETTINGS | FROZEN_SETTINGS)
    arguments = {
        "dataset_directory": two_day_dataset,
        "model": None,
        "run_directory": warm_run,
        "warm_start_directory": source_run,
        **FROZEN_SETTINGS,
    }
    if world_size == 1:
        train_run(CPU, **arguments)
    else:
        run_in_process_group(world_size, tmp_path / "process-group", [(train_run, arguments)])

    source_embeddings = read_item_embeddings(source_run)
    actual = read_item_embeddings(warm_run)
    assert len(source_embeddings) == 96 < len(actual)
    torch.testing.assert_close(actual, read_item_embeddings(cold_run) | source_embeddings, rtol=0, atol=1e-6)
    torch.testing.assert_close(
        read_dense_weights(warm_run), read_dense_weights(source_run), rtol=0, atol=1e-6
    )


@pytest.mark.parametrize("model", ["footfall", "mpf", "covi", "popular"])
def test_warm_start_resumes_exactly_after_source_is_deleted(
    one_day_dataset, two_day_dataset, tmp_path, model
):
    source_run = tmp_path / "source"

    def train_warm(name, epochs):
        footfall.train(two_day_dataset, from_run=source_run, out=tmp_path / name, epochs=epochs, device="cpu")

    footfall.train(one_day_dataset, model=model, out=source_run, epochs=1, **SETTINGS)
    train_warm("uninterrupted", epochs=2)
    train_warm("resumed", epochs=1)
    shutil.rmtree(source_run)
    train_warm("resumed", epochs=2)
    expected = footfall.recommend(tmp_path / "uninterrupted", all_users=True)
    assert footfall.recommend(tmp_path / "resumed", all_users=True) == expected
    assert footfall.evaluate(tmp_path / "resumed")["cases"]


def test_warm_start_loads_format_1_checkpoint(tmp_path):
    source_run = shutil.copytree(FORMAT_1 / "sasrec+bar", tmp_path / "source")
    footfall.train(FORMAT_1 / "dataset", from_run=source_run, out=tmp_path / "warm", **FROZEN_SETTINGS)
    expected = footfall.evaluate(source_run, dataset=FORMAT_1 / "dataset")["metrics"]
    assert footfall.evaluate(tmp_path / "warm")["metrics"] == pytest.approx(expected)


def test_warm_start_is_evaluable_only_if_ancestors_precede_holdout(
    one_day_dataset, two_day_dataset, tmp_path
):
    def train_one_epoch(dataset_directory, name, **options):
        footfall.train(dataset_directory, out=tmp_path / name, epochs=1, **SETTINGS | options)
        return tmp_path / name

    final_run = train_one_epoch(one_day_dataset, "final", final=True)
    assert footfall.evaluate(train_one_epoch(two_day_dataset, "next-day", from_run=final_run))["cases"]

    same_day_run = train_one_epoch(one_day_dataset, "same-day", from_run=final_run)
    descendant_run = train_one_epoch(one_day_dataset, "descendant", from_run=same_day_run)
    later_run = train_one_epoch(two_day_dataset, "later")
    backward_run = train_one_epoch(one_day_dataset, "backward", from_run=later_run)
    for run_directory in (same_day_run, descendant_run, backward_run):
        with pytest.raises(RunStateError, match="may have trained on the events that this dataset holds out"):
            footfall.evaluate(run_directory)
