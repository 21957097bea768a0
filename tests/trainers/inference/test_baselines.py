"""The `popular` and `recent` models."""

import pyarrow as pa

import footfall
from tests.helpers.logs import ITEM_COUNT


def test_recent_ranks_latest_items_before_popular_items(multi_behavior_dataset, tmp_path):
    history = pa.table({"user": ["u"] * 4, "item": ["i1", "i2", "i1", "i3"]})
    tables = {}
    for model in ("recent", "popular"):
        footfall.train(multi_behavior_dataset, model=model, out=tmp_path / model)
        tables[model] = footfall.recommend(tmp_path / model, history, k=ITEM_COUNT)
    assert tables["recent"]["item"].to_pylist()[:3] == ["i3", "i1", "i2"]
    other_rows = [row for row in tables["popular"].to_pylist() if row["item"] not in ("i1", "i2", "i3")]
    assert tables["recent"]["score"].to_pylist()[3:] == [row["score"] for row in other_rows]


def test_recent_ranks_repeated_item_by_recency(prepare_dataset, tmp_path):
    log = pa.table({"user": list("uuuuuuvvvvv"), "item": list("abcbcaabcdd"), "time": range(11)})
    footfall.train(prepare_dataset(log, recipe="next-item"), model="recent", out=tmp_path)
    assert footfall.evaluate(tmp_path)["metrics"]["mrr"] == (1 / 3 + 0) / 2  # d has no training event
