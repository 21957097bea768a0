"""The contract that every registered model meets, through the public API."""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pytest

import footfall
from tests.helpers.logs import open_dataset, read_sequences
from trainers.models.registry import MODELS

SETTINGS = {
    "width": 16,
    "window": 8,
    "batch": 128,
    "epochs": 2,
    "lanes": 2,
    "learning_rate": 0.02,
    "dropout": 0.1,
    "device": "cpu",
}


class TrainedRun(NamedTuple):
    model_name: str
    directory: Path
    summary: dict
    scores: dict[tuple[str, str], float]  # for the fixture `events`


def compute_scores(run_directory, events):
    """Return the score of each (user, item) in the `stock` domain, in rank order."""
    recommendations = footfall.recommend(run_directory, pa.Table.from_pylist(events), k=1000, domain="stock")
    return {(row["user"], row["item"]): row["score"] for row in recommendations.to_pylist()}


@pytest.fixture(scope="module")
def baseline_mrr(multi_domain_dataset, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("popular")
    footfall.train(multi_domain_dataset, model="popular", out=run_directory)
    return footfall.evaluate(run_directory)["metrics"]["mrr"]


@pytest.fixture(scope="module")
def events(multi_domain_dataset):
    """Return the histories of 12 users, with the lengths 1 to 12."""
    return [
        {"user": row["user"], "item": item, "behavior": behavior}
        for length, row in enumerate(read_sequences(multi_domain_dataset)[:12], 1)
        for item, behavior in zip(row["item"][:length], row["behavior"], strict=False)
    ]


@pytest.fixture(scope="module", params=MODELS)
def run(request, multi_domain_dataset, events, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("run")
    summary = footfall.train(multi_domain_dataset, model=request.param, out=run_directory, **SETTINGS)
    return TrainedRun(request.param, run_directory, summary, compute_scores(run_directory, events))


def test_settings_round_trip(run):
    stored_settings = json.loads((run.directory / "run.json").read_text())["settings"]
    assert stored_settings.items() >= SETTINGS.items()
    assert MODELS[run.model_name].settings_class.resolve(stored_settings).model_dump() == stored_settings
    assert run.summary["settings"] == stored_settings


def test_model_outperforms_popular(run, baseline_mrr):
    result = footfall.evaluate(run.directory)
    if run.model_name == "popular":
        assert result["metrics"]["mrr"] == baseline_mrr
    else:
        assert result["metrics"]["mrr"] > 2 * baseline_mrr
    for metric, (lower_bound, upper_bound) in result["intervals"].items():
        assert lower_bound <= result["metrics"][metric] <= upper_bound


def test_copied_run_reproduces_scores(run, events, tmp_path):
    copy_directory = shutil.copytree(run.directory, tmp_path / "copy")
    result = footfall.evaluate(copy_directory, split="validation")
    for network in run.summary["networks"].values():
        metrics = result["slices"][f"domain:{network['domain']}"] if network["domain"] else result["metrics"]
        assert metrics["mrr"] == network["validation"]["mrr"]
    assert compute_scores(copy_directory, events) == run.scores


def test_scores_ignore_padding_and_other_histories(run, events):
    users = list(dict.fromkeys(event["user"] for event in events))
    for user in (users[0], users[4], users[-1]):
        user_scores = compute_scores(run.directory, [event for event in events if event["user"] == user])
        assert user_scores == pytest.approx({key: run.scores[key] for key in user_scores}, abs=1e-4)


def test_unknown_items_are_skipped_and_empty_history_gets_popular(run, events, multi_domain_dataset):
    unknown_events = [
        {"user": user, "item": "unknown", "behavior": "buy"} for user in ("new", events[0]["user"])
    ]
    scores = compute_scores(run.directory, events + unknown_events)
    known_user_scores = {(user, item): score for (user, item), score in scores.items() if user != "new"}
    assert known_user_scores == pytest.approx(run.scores, abs=1e-4)

    items = open_dataset(multi_domain_dataset).read_items().to_pylist()
    event_counts = {item["id"]: item["train_events"] for item in items if item["domain"] == "stock"}
    ranked_counts = [event_counts[item] for user, item in scores if user == "new"]
    assert ranked_counts == sorted(event_counts.values(), reverse=True)


@pytest.mark.parametrize("model_name", ["sasrec+bar", "gru4rec", "nextitnet+att"])
def test_causal_backbone_trains_per_target(multi_domain_dataset, tmp_path, baseline_mrr, model_name):
    footfall.train(multi_domain_dataset, model=model_name, out=tmp_path, window_mode="per-target", **SETTINGS)
    result = footfall.evaluate(tmp_path)
    assert result["window_mode"] == "per-target"
    assert result["metrics"]["mrr"] > 2 * baseline_mrr
