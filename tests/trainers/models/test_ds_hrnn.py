"""DS-HRNN's loss, its rollout protocol, and recommendations by domain."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch
from safetensors.torch import load_file

import footfall
from footfall import FootfallError
from tests.helpers.logs import create_multi_domain_log, open_dataset, read_sequences
from tests.helpers.models import CPU, STORED_DATASET, TABLE_KINDS, create_train_module, iter_batches
from tests.helpers.worker import run_steps

SETTINGS = {"width": 16, "batch": 128, "epochs": 5, "learning_rate": 0.02}
SPLITS = ("validation", "test")
# An item's letter is its domain.
EXAMPLE_TRAINING_ITEMS = ["a1", "a2", "b1", "b2", "a3", "c1", "b3"]
EXAMPLE_HELD_OUT_ITEMS = ["c1", "a1"]


@pytest.fixture(scope="module")
def example_dataset(prepare_dataset):
    items = EXAMPLE_TRAINING_ITEMS + EXAMPLE_HELD_OUT_ITEMS
    log = {"user": ["u"] * 9, "item": items, "domain": [item[0] for item in items], "time": range(9)}
    return prepare_dataset(pa.table(log), recipe="ds-hrnn", min_length=3, held_out=2)


@pytest.fixture(scope="module")
def run_directory(multi_domain_dataset, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    footfall.train(multi_domain_dataset, model="ds-hrnn", out=directory, **SETTINGS)
    return directory


@pytest.fixture(scope="module")
def training_events(multi_domain_dataset):
    rows = read_sequences(multi_domain_dataset)
    return pa.Table.from_pylist(
        [{"user": row["user"], "item": item} for row in rows for item in row["item"][: row["train_end"]]]
    )


def create_history(items):
    return pa.table({"user": ["u"] * len(items), "item": items})


def get_item_domain(item_id):
    """Return the domain of an item of `create_multi_domain_log`."""
    return "stock" if int(item_id.split("-")[1]) % 3 else "sale"


@pytest.mark.parametrize("cell", ["gru", "lstm"])
@pytest.mark.parametrize("overrides", [{}, {"window_mode": "per-target"}, {"window": 1}])
def test_loss_matches_worked_example(example_dataset, cell, overrides):
    train_module = create_train_module(
        "ds-hrnn", example_dataset, cell=cell, supplementary=0.3, regularizer=0.7, **overrides
    )
    item_ids = open_dataset(example_dataset).read_items()["id"].to_pylist()
    inputs = dict(zip(item_ids, train_module.tables["input"].weights.values.normal_(), strict=False))
    outputs = dict(zip(item_ids, train_module.tables["output"].weights.values.normal_(), strict=False))

    def compute_cross_entropy(position, label):
        """Return -log p(label) among the items of its domain, after the event at `position`."""
        window = EXAMPLE_TRAINING_ITEMS[: position + 1][-train_module.settings.window :]
        state = train_module.model.rnn(torch.stack([inputs[item] for item in window]))[0][-1]
        logits = {
            item: (row[:8] @ state + row[8]).item() for item, row in outputs.items() if item[0] == label[0]
        }
        return math.log(sum(map(math.exp, logits.values()))) - logits[label]

    main = sum(
        compute_cross_entropy(position, label) for position, label in enumerate(EXAMPLE_TRAINING_ITEMS[1:])
    )
    # The switches follow a2, b2, a3 and c1. In training, no a comes after a3, and no c after c1.
    supplementary = compute_cross_entropy(1, "a3") + compute_cross_entropy(3, "b3")
    # No b comes before the first switch, and no c before the third.
    regularizer = math.dist(inputs["a2"], inputs["b2"]) + math.dist(inputs["b2"], inputs["c1"])
    (batch,) = iter_batches(train_module, example_dataset)
    result = train_module.train_step(batch, 0)
    assert result.loss.item() == pytest.approx(main + 0.3 * supplementary + 0.7 * regularizer, rel=1e-5)
    assert result.label_count == 6


@pytest.mark.parametrize("tables", TABLE_KINDS)
def test_zero_coefficients_give_rnn_ms(tables):
    options = {"step_count": 10, "batch": 40, "lanes": 2, "tables": tables}
    expected = run_steps(CPU, STORED_DATASET, "rnn-ms", **options)
    actual = run_steps(CPU, STORED_DATASET, "ds-hrnn", supplementary=0, regularizer=0, **options)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    assert run_steps(CPU, STORED_DATASET, "ds-hrnn", **options).losses != expected.losses


def test_rollout_step_is_scored_against_held_out_event_of_domain(
    multi_domain_dataset, run_directory, training_events
):
    results = {split: footfall.evaluate(run_directory, split=split) for split in SPLITS}
    assert [result["cases"] for result in results.values()] == [500, 500]
    sequences = read_sequences(multi_domain_dataset)
    for domain in ("sale", "stock"):
        recommendations = footfall.recommend(run_directory, training_events, domain=domain, steps=5, k=100)
        ranks = {(row["user"], row["step"], row["item"]): row["rank"] for row in recommendations.to_pylist()}
        expected_sum = 0
        for sequence in sequences:
            labels = [item for item in sequence["item"][-5:] if get_item_domain(item) == domain]
            expected_sum += sum(
                1 / ranks[sequence["user"], step, item] for step, item in enumerate(labels, 1)
            )
        slice_name = f"domain:{domain}"
        reciprocal_rank_sum = sum(
            result["slices"][slice_name]["mrr"] * result["slice_cases"][slice_name]
            for result in results.values()
        )
        assert reciprocal_rank_sum == pytest.approx(expected_sum, abs=0.05)
        case_counts = results["test"]["slice_cases"]
        assert 0.1 < case_counts[f"cold:{domain}"] / case_counts[slice_name] < 0.3


def test_rollout_continues_from_top_item(run_directory):
    items = ["i3-1", "i3-2"]
    rollout = footfall.recommend(
        run_directory, create_history(items), domain="stock", steps=3, k=2
    ).to_pylist()
    for step in (1, 2, 3):
        expected = footfall.recommend(run_directory, create_history(items), domain="stock", k=2)[
            "item"
        ].to_pylist()
        assert [row["item"] for row in rollout if row["step"] == step] == expected
        items.append(expected[0])


def test_recommend_defaults_to_latest_domain(run_directory):
    histories = pa.table({"user": ["a", "b"], "item": ["i3-1", "i3-3"]})
    recommendations = footfall.recommend(run_directory, histories, k=100)
    assert recommendations["user"].to_pylist() == ["a"] * 64 + ["b"] * 32


def test_recommend_rejects_unknown_domain(run_directory):
    with pytest.raises(FootfallError, match='Did you mean "sale"'):
        footfall.recommend(run_directory, all_users=True, domain="sail")


def test_seed_determines_splits_and_cold_slice_is_least_active_fifth(prepare_dataset, tmp_path):
    # User n has 6 + n events, and holds out item n, which user 0 makes the n-th most popular.
    sequences = {user: ["x"] * (5 + user) + [f"i{user}"] for user in range(1, 21)}
    sequences[0] = [*(f"i{rank}" for rank in range(1, 21) for _ in range(400 - rank)), "end"]
    rows = [
        {"user": user, "item": item, "time": time}
        for user, items in sequences.items()
        for time, item in enumerate(items)
    ]
    dataset = prepare_dataset(pa.Table.from_pylist(rows), recipe="ds-hrnn", min_length=2, held_out=1)
    test_metrics = []
    for seed in (0, 1):
        footfall.train(dataset, model="popular", out=tmp_path / str(seed), seed=seed)
        results = {split: footfall.evaluate(tmp_path / str(seed), split=split) for split in SPLITS}
        test_metrics.append(results["test"]["metrics"])
        reciprocal_rank_sum = sum(result["metrics"]["mrr"] * result["cases"] for result in results.values())
        assert reciprocal_rank_sum == pytest.approx(sum(1 / rank for rank in range(1, 21)))
        for result in results.values():
            cold_count = result["slice_cases"]["cold:all"]
            hit_count = round(result["metrics"]["hr@5"] * result["cases"])
            assert cold_count == math.ceil(result["cases"] / 5)
            assert result["slices"]["cold:all"]["hr@5"] * cold_count == min(hit_count, cold_count)
    assert test_metrics[0] != test_metrics[1]


def test_held_out_events_do_not_affect_predictions(
    prepare_dataset, multi_domain_dataset, training_events, tmp_path
):
    log = create_multi_domain_log()
    holdout_times = {row["user"]: row["time"][-5] // 10**6 for row in read_sequences(multi_domain_dataset)}
    is_held_out = np.array([row["time"] >= holdout_times[row["user"]] for row in log.to_pylist()])
    for name, value in (("item", "i0-0"), ("domain", "sale"), ("behavior", "buy")):
        log = log.set_column(log.column_names.index(name), name, pc.if_else(is_held_out, value, log[name]))
    datasets = {"original": multi_domain_dataset, "modified": prepare_dataset(log, recipe="ds-hrnn")}
    recommendations = {}
    for name, dataset in datasets.items():
        footfall.train(dataset, model="ds-hrnn", out=tmp_path / name, **SETTINGS | {"epochs": 1})
        recommendations[name] = footfall.recommend(tmp_path / name, training_events, steps=5)
    assert recommendations["modified"] == recommendations["original"]


def test_case_study_reports_ranks_and_cosine_ratio(run_directory, multi_domain_dataset):
    history = ["i3-1", "i3-2", "i3-4"]
    same_item = "i3-5"
    different_item = "i3-6"
    result = footfall.case_study(run_directory, history, same=same_item, different=different_item)
    expected_ranks = []
    for item, domain in ((same_item, "stock"), (different_item, "sale")):
        recommendations = footfall.recommend(run_directory, create_history(history), domain=domain, k=100)
        expected_ranks.append(recommendations["item"].to_pylist().index(item) + 1)
    assert result["ranks"] == expected_ranks

    # The run retains its best checkpoint and its last, so the earliest is the best.
    weights = load_file(min(run_directory.glob("checkpoints/main/*/weights-*")))
    item_ids = open_dataset(multi_domain_dataset).read_items()["id"].to_pylist()
    gru = torch.nn.GRU(16, 16)
    gru.load_state_dict(
        {name.removeprefix("model.rnn."): value for name, value in weights.items() if "rnn" in name}
    )
    state = gru(weights["table.input"][[item_ids.index(item) for item in history]])[0][-1]
    similarities = torch.cosine_similarity(state, weights["table.output"][:, :16])
    expected_ratio = similarities[item_ids.index(same_item)] / similarities[item_ids.index(different_item)]
    assert result["relative_similarity"] == pytest.approx(expected_ratio.item(), rel=1e-4)
    with pytest.raises(FootfallError, match="no training events"):
        footfall.case_study(run_directory, history, same="unknown", different=different_item)


def test_temporal_split_ranks_within_label_domain(prepare_dataset, tmp_path):
    footfall.train(prepare_dataset(create_multi_domain_log()), model="ds-hrnn", out=tmp_path, **SETTINGS)
    result = footfall.evaluate(tmp_path)
    assert "own domain" in result["protocol"]
    assert result["slice_cases"]["domain:sale"] + result["slice_cases"]["domain:stock"] == result["cases"]
    assert result["metrics"]["hr@10"] > 0.9
