"""The result of an evaluation, as it is returned and as it is stored."""

import json
import math

import pyarrow as pa
import pytest

import footfall
from footfall_core.storage.path import StoragePath
from tests.helpers.logs import FORMAT_1, START_TIME
from trainers.evaluation.storage import StoredScores, load_evaluation_results
from trainers.runs.run import Run


def test_evaluate_matches_worked_example(prepare_dataset, tmp_path):
    training = [("t", "a", "buy")] * 7 + [("t", "b", "buy")] * 2 + [("t", "c", "buy"), ("x", "c", "view")]
    validation = [("t", "a", "buy")] * 2
    test = [("x", "c", "buy"), ("x", "a", "buy"), ("t", "a", "view"), ("t", "new", "buy"), ("y", "b", "buy")]
    users, items, behaviors = zip(*training, *validation, *test, strict=True)
    times = range(START_TIME, START_TIME + len(users))
    log = pa.table({"user": users, "item": items, "behavior": behaviors, "time": times})
    footfall.train(prepare_dataset(log, validation_cut=0.62, test_cut=0.73), model="popular", out=tmp_path)
    result = footfall.evaluate(tmp_path)  # x's item has rank 3, y's has rank 2, and t's is untrained
    assert result["cases"] == 3
    assert result["metrics"]["hr@10"] == pytest.approx(2 / 3)
    assert result["metrics"]["ndcg@10"] == pytest.approx((1 / math.log2(4) + 1 / math.log2(3)) / 3)
    assert result["slice_cases"] == {"examined": 1, "unexamined": 2, "unseen": 1, "no-history": 1}
    slice_mrrs = {name: metrics["mrr"] for name, metrics in result["slices"].items()}
    assert slice_mrrs == {"examined": 1 / 3, "unexamined": 1 / 4, "unseen": 0, "no-history": 1 / 2}
    assert result["metrics"]["coverage@10"] == 1
    assert "nothing masked" in result["protocol"]
    assert footfall.evaluate(tmp_path, exclude="seen")["metrics"]["mrr"] == pytest.approx(1 / 6)
    assert footfall.recommend(tmp_path, all_users=True)["item"].to_pylist() == list("abc") * 3


@pytest.mark.parametrize("exclude", ["none", "targets", "seen"])
@pytest.mark.parametrize(
    ("dataset_name", "split_seed", "max_cases"), [("dataset", 7, None), ("full-dataset", None, 2)]
)
def test_protocol_fields_are_inferred_for_older_files(tmp_path, dataset_name, split_seed, max_cases, exclude):
    footfall.train(FORMAT_1 / dataset_name, model="popular", out=tmp_path, seed=7)
    result = footfall.evaluate(tmp_path, exclude=exclude, cases=max_cases)
    expected_fields = {"exclude": exclude, "split_seed": split_seed, "sampled_cases": max_cases}
    assert {key: result[key] for key in expected_fields} == expected_fields
    (file,) = (tmp_path / "scores").glob("*.json")
    file.write_text(json.dumps({key: value for key, value in result.items() if key not in expected_fields}))
    run = Run(StoragePath.from_uri(tmp_path))
    assert load_evaluation_results(run) == [result]
    assert StoredScores(run, "test", exclude, max_cases).load()[0] == result
