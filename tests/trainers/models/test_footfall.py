"""The `footfall` model's repeat head and time gaps."""

import numpy as np
import pyarrow as pa
import pytest
import torch

import footfall
from tests.helpers.logs import START_TIME
from tests.helpers.models import (
    CPU,
    STORED_DATASET,
    TABLE_KINDS,
    UNIT_SGD,
    build_model,
    create_sequences,
    iter_windows,
    randomize_parameters,
)
from trainers.data.collate import Windows
from trainers.data.negative_sampler import MixedNegativeSampler
from trainers.inference.ranker import Ranker
from trainers.inference.request import RankingOptions
from trainers.inference.scorer import ModelScorer
from trainers.training.train_module import TrainModule

ITEM_COUNT = 96  # also the embedding index of all items with no training events
WINDOW = 20


def create_randomized_module(**overrides):
    model, settings = build_model(
        "footfall",
        STORED_DATASET,
        window=WINDOW,
        lanes=1,
        batch=120,
        initial_std=0.3,
        averaging=0,
        **overrides,
    )
    return TrainModule(randomize_parameters(model).float().train(), settings, CPU)


def compute_expected_logits(model, table, query, items, behaviors):
    """Return every item's logit after the history `items`, from the formula in the docs."""
    head = model.logit_adjustment
    distances = torch.arange(len(items)).flip(0)
    keys = head.key_proj(table[items]) + head.behavior_embeddings[behaviors]
    event_weights = (keys @ head.query_proj(query) + head.position_bias(distances)).exp()
    is_item_event = torch.arange(ITEM_COUNT)[:, None] == torch.tensor(items)
    biases = (0.01 + (is_item_event * event_weights).sum(1)).log() * is_item_event.any(1)
    return table[:ITEM_COUNT] @ query + biases


@pytest.mark.parametrize("window_mode", ["all-positions", "per-target"])
@pytest.mark.parametrize("tables", TABLE_KINDS)
def test_loss_is_cross_entropy_of_adjusted_logits(tables, window_mode):
    train_module = create_randomized_module(tables=tables, window_mode=window_mode, negatives=16, **UNIT_SGD)
    model = train_module.model
    events = next(iter_windows(train_module, STORED_DATASET))
    windows = Windows.for_training(events)
    label_count = len(windows.query_indices)
    table = train_module.tables["input"].weights.values.clone().requires_grad_()
    negative_indices, logq_correction = MixedNegativeSampler(model.catalog, None, 16, 0).sample(0)

    expected_loss = 0
    repeat_count = 0
    queries = model(table[events["embedding_index"]], model.collate(windows))
    for query, event_index in zip(queries, windows.query_indices, strict=True):
        window_index = events.sequence_indices[event_index]
        history = slice(events.starts[window_index], event_index + 1)
        items = events["embedding_index"][history].tolist()
        logits = compute_expected_logits(model, table, query, items, events["behavior"][history].tolist())
        item_weights = np.ones(ITEM_COUNT)
        if tables == "sharded":  # the negatives estimate the terms of all items outside the window
            window_labels = events["label"][history.start : events.ends[window_index]]
            item_weights = np.bincount(negative_indices, np.exp(logq_correction), ITEM_COUNT)
            item_weights[[*items, *window_labels[window_labels >= 0]]] = 1
        label = events["label"][event_index]
        expected_loss += (logits + torch.tensor(item_weights).log()).logsumexp(0) - logits[label]
        repeat_count += label in items
    weights = {f"model.{name}": parameter for name, parameter in model.named_parameters()}
    weights["table.input"] = table
    gradients = torch.autograd.grad(expected_loss / label_count, [*weights.values()])
    expected_weights = {
        name: weights[name].detach() - gradient for name, gradient in zip(weights, gradients, strict=True)
    }

    assert 0 < repeat_count < label_count
    result = train_module.train_step(train_module.collate(events, 0), 0)
    assert result.loss.item() == pytest.approx(expected_loss.item(), rel=1e-5)
    actual_weights = {name: shards.values for name, shards in train_module.get_weights().items()}
    torch.testing.assert_close(actual_weights, expected_weights, rtol=0, atol=1e-4)


@torch.no_grad()
def test_ranking_adjusts_for_full_history_except_predictions():
    train_module = create_randomized_module()
    model = train_module.model.eval()
    table = train_module.tables["input"].weights.values
    scorer = ModelScorer(model, train_module.tables, WINDOW)
    ranker = Ranker([scorer])
    options = RankingOptions(behavior=1)
    items = [3, 5, 3, *range(10, 40), 11]  # longer than the window
    behaviors = [0, 1] * 17
    histories = create_sequences([items], [behaviors])
    for _ in range(2):
        ranking = ranker.rank(histories, options, k=ITEM_COUNT)
        (query,) = scorer.encode_queries(scorer.transform_sequences(histories), options)
        expected = compute_expected_logits(model, table, query, items, behaviors)
        assert ranking.scores[0] == pytest.approx(expected[ranking.embedding_indices[0]].numpy(), abs=1e-4)
        # A prediction increases every event's distance, as an item with no training events would.
        histories = ranker.append_predictions(histories, ranking, options)
        items.append(ITEM_COUNT)
        behaviors.append(1)


def create_time_gap_log():
    """Each user views two of 300 items and buys the second, or item 300 if the views are an hour apart."""
    rng = np.random.default_rng(0)
    rows = []
    for user in range(1500):
        first_item, second_item = rng.choice(300, 2, replace=False)
        has_long_gap = rng.integers(2)
        first_time = START_TIME + user * 9000
        second_time = first_time + (3605 if has_long_gap else 5)
        purchased_item = 300 if has_long_gap else second_item
        rows += [
            {"user": user, "item": first_item, "behavior": "view", "time": first_time},
            {"user": user, "item": second_item, "behavior": "view", "time": second_time},
            {"user": user, "item": purchased_item, "behavior": "buy", "time": second_time + 5},
        ]
    return pa.Table.from_pylist(rows)


def test_model_learns_repeats_and_time_gaps(prepare_dataset, tmp_path):
    dataset = prepare_dataset(create_time_gap_log())
    settings = {"width": 16, "window": 8, "batch": 128, "learning_rate": 0.02, "dropout": 0, "patience": 99}

    def train_and_get_mrr(without, epochs):
        run_directory = tmp_path / (without or "complete")
        footfall.train(dataset, out=run_directory, without=without, epochs=epochs, device="cpu", **settings)
        return footfall.evaluate(run_directory)["metrics"]["mrr"]

    assert train_and_get_mrr("repeats", 1) < train_and_get_mrr(None, 1)
    assert train_and_get_mrr("gaps", 6) < 0.85  # a random order of the two possible items gives 0.75
    assert train_and_get_mrr(None, 6) > 0.95

    recommender = footfall.load(tmp_path / "complete")
    for gap_seconds, expected_item in ((5, "8"), (3605, "300")):
        history = [
            {"item": 7, "behavior": "view", "time": START_TIME},
            {"item": 8, "behavior": "view", "time": START_TIME + gap_seconds},
        ]
        assert recommender.recommend(history, k=1)["item"].to_pylist() == [expected_item]
