"""BAR with more than two behaviors. `test_backbones.py` checks its equations."""

import numpy as np
import pyarrow as pa
import pytest

import footfall
from footfall import FootfallError

BEHAVIORS = ["view", "cart", "fav", "buy"]
SETTINGS = {"width": 16, "window": 8, "batch": 128, "epochs": 4, "learning_rate": 0.02, "dropout": 0.1}


def test_bar_recommends_for_requested_behavior(prepare_dataset, tmp_path):
    """In the log, each of four behaviors occurs with only one item."""
    behaviors = np.array(BEHAVIORS)[np.random.default_rng(0).integers(4, size=3000)]
    log = {
        "user": np.arange(3000) % 100,
        "item": [f"to-{behavior}" for behavior in behaviors],
        "behavior": behaviors,
        "time": np.arange(3000),
    }
    dataset = prepare_dataset(pa.table(log))
    history = pa.table({"user": ["u"], "item": ["to-view"], "behavior": ["view"]})
    footfall.train(dataset, model="sasrec+bar", out=tmp_path / "bar", device="cpu", **SETTINGS)
    for behavior in BEHAVIORS:
        recommendations = footfall.recommend(tmp_path / "bar", history, k=1, behavior=behavior)
        assert recommendations["item"].to_pylist() == [f"to-{behavior}"]
    assert footfall.evaluate(tmp_path / "bar")["metrics"]["mrr"] == pytest.approx(1, rel=1e-9)

    footfall.train(dataset, model="popular", out=tmp_path / "popular")
    with pytest.raises(FootfallError, match="ranks the same for every behavior"):
        footfall.recommend(tmp_path / "popular", history, behavior="cart")
