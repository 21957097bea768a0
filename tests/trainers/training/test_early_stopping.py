"""The new-item criterion for early stopping, which is the default with the `full` recipe."""

import json
import math
import shutil

import numpy as np
import pyarrow as pa
import pytest

import footfall
from footfall_core.errors import SettingsError
from tests.helpers.logs import FORMAT_1, START_TIME, read_sequences
from tests.helpers.run_files import read_json

SETTINGS = {"width": 16, "window": 4, "device": "cpu"}
CATEGORY_COUNT = 40
ITEMS_PER_CATEGORY = 8


def create_cart_log():
    """Create users who view four items of one category. One user in eight then carts and buys the last."""
    rng = np.random.default_rng(0)
    rows = []
    for user in range(900):
        items = rng.integers(CATEGORY_COUNT) * ITEMS_PER_CATEGORY + rng.permutation(ITEMS_PER_CATEGORY)[:4]
        events = [(item, "view") for item in items]
        if user % 8 == 0:
            events += [(items[-1], "cart"), (items[-1], "buy")]
        rows += [(user, *event, START_TIME + 100 * user + index) for index, event in enumerate(events)]
    return pa.table(list(zip(*rows, strict=True)), ["user", "item", "behavior", "time"])


def compute_new_item_gains(recommender, sequences):
    """Return the NDCG@10 of each event in the validation period whose item is new to its user."""
    times = sorted(time for sequence in sequences for time in sequence["time"])
    validation_start = times[int(0.9 * len(times))]
    test_start = times[int(0.95 * len(times))]
    keys = ("item", "behavior", "time")
    gains = []
    for sequence in sequences:
        events = [{key: sequence[key][index] for key in keys} for index in range(len(sequence["item"]))]
        for index, event in enumerate(events[1:], 1):
            is_new_item = event["item"] not in sequence["item"][:index]
            if is_new_item and validation_start <= event["time"] < test_start:
                top = recommender.recommend(events[:index], behavior=event["behavior"], exclude="seen")
                items = top["item"].to_pylist()
                gains.append(1 / math.log2(items.index(event["item"]) + 2) if event["item"] in items else 0)
    return gains


@pytest.fixture(scope="module")
def cart_dataset(prepare_dataset):
    return prepare_dataset(create_cart_log())


def test_default_stopping_learns_categories_after_purchases_saturate(cart_dataset, tmp_path):
    footfall.train(cart_dataset, out=tmp_path, epochs=60, **SETTINGS)
    viewed_items = np.arange(CATEGORY_COUNT) * ITEMS_PER_CATEGORY
    history = pa.table({"user": viewed_items, "item": viewed_items})
    top = footfall.recommend(tmp_path, history, k=3, behavior="view", exclude="seen").to_pylist()
    is_same_category = [
        int(row["item"]) // ITEMS_PER_CATEGORY == int(row["user"]) // ITEMS_PER_CATEGORY for row in top
    ]
    assert np.mean(is_same_category) > 0.9


@pytest.mark.parametrize("has_test_start", [True, False])
def test_new_item_metrics_cover_validation_period(cart_dataset, tmp_path, has_test_start):
    dataset_directory = shutil.copytree(cart_dataset, tmp_path / "dataset")
    if not has_test_start:
        manifest = read_json(dataset_directory / "manifest.json")
        del manifest["counts"]["times"]["test_from"]
        (dataset_directory / "manifest.json").write_text(json.dumps(manifest))
    summary = footfall.train(dataset_directory, out=tmp_path / "run", epochs=8, **SETTINGS)
    gains = compute_new_item_gains(footfall.load(tmp_path / "run"), read_sequences(dataset_directory))
    assert len(gains) > 100
    expected_ndcg = np.mean(gains)
    expected_hit_rate = np.count_nonzero(gains) / len(gains)
    actual = summary["networks"]["main"]["validation"]
    assert actual["new-item ndcg@10"] == pytest.approx(expected_ndcg)
    assert actual["new-item hr@10"] == pytest.approx(expected_hit_rate)
    assert actual["new-item score"] == pytest.approx((expected_ndcg + expected_hit_rate) / 2)


def test_paper_recipe_keeps_target_criterion(tmp_path):
    settings = footfall.train(FORMAT_1 / "dataset", out=tmp_path, epochs=1, **SETTINGS)["settings"]
    assert settings["criterion"] == "targets"
    assert settings["patience"] == 5
    with pytest.raises(SettingsError, match="needs a dataset of the full recipe"):
        footfall.train(FORMAT_1 / "dataset", out=tmp_path / "other", criterion="new-items")
