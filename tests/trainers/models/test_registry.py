"""The errors for a model that does not apply to its dataset or its settings."""

import pytest

import footfall
from footfall_core.errors import SettingsError
from tests.helpers.logs import create_multi_behavior_log
from trainers.models.registry import MODELS

BEHAVIOR_MODELS = [*(name for name in MODELS if "+" in name), "rlbl", "rib", "binn"]
DOMAIN_MODELS = ["ds-hrnn", "rnn-sm", "rnn-mm", "rnn-ms", "bob", "covi", "mpf"]


def test_train_rejects_incompatible_model_with_hint(prepare_dataset, tmp_path):
    dataset = prepare_dataset(create_multi_behavior_log(20), recipe="next-item")
    for model_name in BEHAVIOR_MODELS:
        with pytest.raises(SettingsError, match=r"two or more behaviors.*behavior column"):
            footfall.train(dataset, model=model_name, out=tmp_path)
    for model_name in DOMAIN_MODELS:
        with pytest.raises(SettingsError, match=r"two or more domains.*domains.file"):
            footfall.train(dataset, model=model_name, out=tmp_path)
    with pytest.raises(SettingsError, match="window_mode cannot be"):
        footfall.train(dataset, model="caser", out=tmp_path, window_mode="all-positions")
    assert not list(tmp_path.iterdir())
