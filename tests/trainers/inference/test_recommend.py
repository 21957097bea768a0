"""Recommendations of a trained model, compared with its evaluation and with the dataset."""

import math
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import footfall
from tests.helpers.logs import ITEM_COUNT, read_sequences


@pytest.mark.parametrize("exclude", ["none", "seen"])
def test_recommend_ranks_match_evaluation(multi_behavior_dataset, multi_behavior_run, exclude):
    sequences = read_sequences(multi_behavior_dataset)
    events = [
        {"user": sequence["user"], "item": sequence["item"][index], "behavior": sequence["behavior"][index]}
        for sequence in sequences
        for index in range(sequence["test_input"])
    ]
    history = pa.Table.from_pylist(events)
    table = footfall.recommend(multi_behavior_run, history, k=ITEM_COUNT, exclude=exclude)
    ranks = {(row["user"], row["item"]): row["rank"] for row in table.to_pylist()}
    targets = [(sequence["user"], sequence["item"][sequence["test_target"]]) for sequence in sequences]
    expected_mrr = np.mean([1 / ranks.get(target, math.inf) for target in targets])
    actual_mrr = footfall.evaluate(multi_behavior_run, exclude=exclude)["metrics"]["mrr"]
    assert actual_mrr == pytest.approx(expected_mrr, abs=1e-4)


def test_recommend_skips_unknown_items_and_falls_back_to_popularity(
    multi_behavior_dataset, multi_behavior_run, caplog
):
    history = {"user": list("abbc"), "item": ["i3", "i3", "unknown", "unknown"], "behavior": ["view"] * 4}
    actual = footfall.recommend(multi_behavior_run, pa.table(history), k=3).to_pydict()
    assert actual["user"] == list("aaabbbccc")
    assert actual["item"][0] == "i5"
    assert actual["item"][:3] == actual["item"][3:6]
    purchase_counts = Counter(
        sequence["item"][index]
        for sequence in read_sequences(multi_behavior_dataset)
        for index in range(sequence["train_end"])
        if sequence["behavior"][index] == "buy"
    )
    expected_counts = [count for _, count in purchase_counts.most_common(3)]
    assert [purchase_counts[item] for item in actual["item"][6:]] == expected_counts
    assert "2 events skipped" in caplog.text
