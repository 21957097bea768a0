"""An export, served by the example in docs/export.md."""

import re
import subprocess
import sys

import pytest

import footfall
from footfall import FootfallError
from tests.helpers.logs import FORMAT_1, START_TIME, create_multi_domain_log
from tests.helpers.processes import REPOSITORY_ROOT
from trainers.runs import checkpoints

SETTINGS = {"width": 16, "window": 8, "batch": 64, "epochs": 3, "learning_rate": 0.02, "device": "cpu"}
EVENTS = [
    {"item": "i1-2", "behavior": "view", "time": START_TIME},
    {"item": "i1-4", "behavior": "buy", "time": START_TIME + 60},
    {"item": "i1-2", "behavior": "view", "time": START_TIME + 9000},
]


def create_histories():
    """Return histories shorter and longer than the window, with repeats and with an unknown item."""
    events = create_multi_domain_log(40).select(["item", "behavior", "time"]).to_pylist()
    unknown_event = EVENTS[2] | {"item": "unknown"}
    histories = [events[:1], events[:5], events[2:12], EVENTS * 7, [*EVENTS, unknown_event]]
    return [sorted(history, key=lambda event: event["time"]) for history in histories]


def run_documented_service(working_directory, histories):
    """Return the printed recommendations of a process that cannot import torch or footfall."""
    service_inputs = [
        [(event["item"], event["behavior"], event["time"] * 10**6) for event in history]
        for history in histories
    ]
    documentation = (REPOSITORY_ROOT / "docs/export.md").read_text()
    script_lines = [
        "import sys",
        "sys.modules.update(torch=None, footfall=None)",
        re.findall(r"```python\n(.*?)```", documentation, re.S)[0],
        f"print([recommend(events, domain='stock') for events in {service_inputs}])",
    ]
    command = [sys.executable, "-c", "\n".join(script_lines)]
    return subprocess.check_output(command, cwd=working_directory, text=True).splitlines()[-1]


@pytest.mark.parametrize("model", ["footfall", "sasrec+bar", "ds-hrnn"])
def test_onnx_service_matches_recommend(model, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_MAX_FILE_BYTES", 2048)  # splits each table over several files
    footfall.train(FORMAT_1 / "dataset", model=model, out=tmp_path / "run", **SETTINGS)
    footfall.export(tmp_path / "run", out=tmp_path / "exported")
    recommender = footfall.load(tmp_path / "run")
    histories = create_histories()
    expected = [recommender.recommend(history, domain="stock")["item"].to_pylist() for history in histories]
    assert run_documented_service(tmp_path, histories) == str(expected)
    assert str(REPOSITORY_ROOT).encode() not in (tmp_path / "exported/encoder.onnx").read_bytes()


def test_export_rejects_baseline(tmp_path):
    with pytest.raises(FootfallError, match="popular cannot be exported"):
        footfall.export(FORMAT_1 / "models/popular", out=tmp_path)
